"""What the survey has shown about a fault's values: their counts, and the expressions that make them."""

import ast
import math
import re
import statistics
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property

from assertdoc.inquiry.fault_cause import find_cause
from assertdoc.inquiry.fault_traits import gather
from assertdoc.inquiry.fixes.data_flow import Flow
from assertdoc.inquiry.fixes.ideas import place_of
from assertdoc.inquiry.fixes.limit_settings import Change, Knobs
from assertdoc.inquiry.fixes.limit_trail import MOST_SIZES, LimitTrail
from assertdoc.inquiry.fixes.project_code import Code, calls_in, covers
from assertdoc.inquiry.fixes.tally_sums import Sums, has_ended
from assertdoc.protocol.facts import FaultFacts, Origin
from assertdoc.protocol.survey import FileUse, Sighting
from assertdoc.replay.fix_result import Place
from assertdoc.replay.result import Replay, user_frame
from assertdoc.replay.trial import TrialResult

SMALL_EXCESS = 4  # As for padding and a few special tokens.

_DRAWS = {"randint", "random_integers", "randrange", "integers", "randperm", "permutation", "choice", "arange", "range"}
_FACTORIES = {"zeros", "ones", "full", "empty", "eye", "randn", "rand", "linspace", "cumprod"}
_ROUNDINGS = {"floor", "ceil", "round", "rint", "int", "long", "astype", "to"}
_LOSSES = ("cross_entropy", "nll_loss")
_NEAREST = 4
_FEW = 8  # Different values, which may be so by chance.
_RARITY = 8  # A value is rare if the usual one is this many times as common.
_LOOSEST_FIT = 1.25


class Case:
    def __init__(self, replay: Replay, fault: FaultFacts, code: Code, survey: TrialResult) -> None:
        self.replay, self.fault, self.code = replay, fault, code
        self.flow = flow = Flow(code, survey.answers(Sighting))
        self.callee, self.calls_to = flow.callee, flow.calls_to
        self.sums = sums = Sums(survey.evidence, fault)
        self.counts = counts = sums.counts(sums.coverage(has_ended(survey), survey.seconds))
        self.later_problem = survey.problem  # With the bad values repaired, so it is none of their doing.
        self.files = [use for use in survey.answers(FileUse) if not use.is_written]
        self.knobs = Knobs(flow, replay.command, (use.file for use in self.files))
        self.traits, self.rule = gather(fault, counts.high).traits, find_cause(fault, counts.high)
        self.origin, self.bound = fault.origin or Origin("unknown"), fault.violation.bound or 0
        failing = [tally for tally in sums.own if tally.failed_at and tally.low is not None]
        # Of the datasets that fail: one split may be numbered unlike the others.
        self.low, self.high = min((tally.low or 0 for tally in failing), default=0), counts.high or 0
        self.needed = int(max([self.high, *(tally.high or 0 for tally in sums.failed)])) + 1
        self.record = fault.data.place if fault.data else None
        self.line = self.code.at(user_frame(fault.stack))
        lines = {(frame.file, frame.line): frame for frame in reversed(fault.stack) if frame.user}
        self.callers = [self.code.at(frame) for frame in lines.values()]
        self.is_label, self.is_table = "classes" in self.traits, "table" in self.traits
        made = fault.limit and fault.limit.site
        limit_line = self.code.at(made.user) if made else self.line
        # A plain tensor with an entry for each of the model's outputs, such as a one-hot mask, is indexed by labels.
        self.is_built_to_size = fault.limit is not None and fault.limit.name in _FACTORIES
        may_be_rows = not self.is_built_to_size and fault.limit is not None and self.bound in fault.limit.shape[:-1][:1]
        is_data = self.origin.source in ("data", "loader")
        if sums.head and is_data and not (self.is_table or self.is_label or may_be_rows):
            self.is_label = True
            limit_line = self.code.at(sums.head.line) if made and made.library else limit_line
        self.limit = LimitTrail(flow, self.knobs, fault, limit_line, (self.low, self.high))
        # So is one whose indices go on to fail in a classification loss.
        self.is_label |= not self.is_table and any(t.op in _LOSSES and t.bound == self.bound for t in sums.failed)
        self.bad = {value: count for value, count in counts.values.items() if not fault.violation.allows(value)}
        self.valid = {value: count for value, count in counts.values.items() if value not in self.bad}

    @property
    def is_shifted(self) -> bool:
        """Whether the values' range is exactly as wide as the limit, and only starts elsewhere."""
        return self.low != 0 and self.high - self.low == self.bound - 1

    @property
    def is_written_out(self) -> bool:
        """Whether the record holds the bad number itself, and no word that the job numbers."""
        return bool(self.record and str(self.fault.violation.value) in re.findall(r"-?[\w.]+", self.record.text or ""))

    @property
    def are_sample_numbers(self) -> bool:
        """Whether each sample brings its own index."""
        sample, counts = self.fault.sample, self.counts
        return bool(sample and sample.index == self.fault.violation.value and counts.kinds == counts.total > _FEW)

    @cached_property
    def numbered_up_to(self) -> int | None:
        """How many values their tokenizer, mapping, range or type has. The data need not use them all."""
        carriers = map(self.seen, filter(self._may_carry, self.behind(self.makers)))
        mappings = [seen for seen in carriers if seen.type == "builtins.dict"]
        sizes = [(seen.high or 0) + 1 for seen in mappings if seen.held_at]
        sizes += [end for _, given in self.ends_of_draws() for end in self.flow.numbers(given) if self.is_filled(end)]
        token = self.fault.data and self.fault.data.token
        sizes += [token.vocabulary] if token and token.text is not None else []
        sizes += [
            256 for node in self.making[:_NEAREST] if self.seen(node).type == "builtins.bytes" and self.high < 256
        ]
        return int(max(sizes)) if sizes else None

    def is_filled(self, size: float | None) -> bool:
        """Whether the values would fill a table of that size."""
        return size is not None and size != self.bound and self.needed <= size <= self.needed * _LOOSEST_FIT

    def is_rare(self, value: float) -> bool:
        count, usual = self.counts.values[value], statistics.median(self.valid.values() or [0])
        return count * _RARITY <= usual or count == 1 < usual / 2

    @cached_property
    def roots(self) -> list[ast.expr]:
        others = [tally.line for tally in self.sums.failed]
        others += [site.user for site in (self.origin.site, *(birth.site for birth in self.fault.non_finite)) if site]
        lines = [*self.callers, *map(self.code.at, dict.fromkeys(others)), self.flow.results_for_libraries()]
        parts = [part for line in lines for node in line for part in ast.walk(node)]
        return [part for part in parts if isinstance(part, ast.expr) and self.flow.has_run(part)]

    @cached_property
    def feeding(self) -> list[ast.expr]:
        """Every expression that may feed the failing line."""
        return self.flow.upstream(self.roots)

    def seen(self, node: ast.AST) -> Sighting:
        return self.flow.seen.get(node) or Sighting(-1, 0, "")

    def is_fixed(self, node: ast.AST) -> bool:
        """Whether all of its numbers, if it has any, are the same."""
        return self.seen(node).low == self.seen(node).high

    def _may_carry(self, node: ast.expr) -> bool:
        """The bad value can only have come through what has held it, or through an object that hides its numbers."""
        seen = self.seen(node)
        is_setting = len(seen.numbers) == 1 and "not-finite" not in self.traits  # As the limit is.
        is_setting |= seen.type == "builtins.dict" and (seen.length or 0) < self.counts.kinds / 2
        return not is_setting if seen.held_at else seen.low is None

    def behind(self, nodes: Iterable[ast.expr]) -> list[ast.expr]:
        return self.flow.upstream(nodes, self._may_carry)

    def first_to_hold(self, fits: Callable[[Sighting], bool], skip: Container[ast.expr] = ()) -> list[ast.expr]:
        """The expressions that held the bad value without having been given it, in order of time."""
        held = {node: self.seen(node).held_at for node in self.behind(self.roots) if self._may_carry(node)}
        times = {node: time for node, time in held.items() if time and fits(self.seen(node)) and node not in skip}
        firsts = [n for n in times if not any(times.get(o, times[n]) < times[n] for o in self.behind([n]))]
        return sorted(firsts, key=times.__getitem__)

    @cached_property
    def makers(self) -> list[ast.expr]:
        """Many numbers equal the bad one by chance, so a maker's values must end where those at the check do."""
        if "not-finite" in self.traits:
            return self.first_to_hold(lambda seen: True)
        is_low = isinstance(value := self.fault.violation.value, int | float) and value < 0

        def distance(seen: Sighting) -> float:
            return abs((seen.low or 0) - self.low if is_low else (seen.high or 0) - self.high)

        sizes = {node for source in self.limit.sources for node in source.trail}  # The bad value often equals them.
        spans = {self.flow.span(node) for node in sizes if len(self.flow.numbers(node)) > 1} - {(self.low, self.high)}
        sizes |= {node for node in self.feeding if self.flow.span(node) in spans}  # A list of several tables' sizes.
        if self.record:  # Then it is no constant of the code either.
            sizes |= {n for n in self.flow.seen if isinstance(n, ast.expr) and self.is_fixed(n)}
        for most in (self._most_kinds, math.inf):
            for slack in (0, (self.high - self.low) / 5):
                if found := self.first_to_hold(lambda s: distance(s) <= slack and s.kinds <= most, sizes):  # noqa: B023
                    return [*map(self._before_rounding, [*filter(self._has_all_the_values, found)] or found)]
        return []

    @property
    def _most_kinds(self) -> float:
        """An image holds every value, and its mask a few. Fractions are counted only while they are few."""
        return 2 * self.counts.kinds + 2 if self.bound or self.counts.kinds < _FEW else math.inf

    def _before_rounding(self, maker: ast.expr) -> ast.expr:
        """Rounding adds less than 1, so values that are further out were so before it."""
        if self.callee(maker) not in _ROUNDINGS or self.high <= self.bound:
            return maker
        near = self.flow.upstream([maker], lambda node: not isinstance(node, ast.BinOp))
        computed = [node for node in near if isinstance(node, ast.BinOp) and self.seen(node).high is not None]
        return next((node for node in computed if abs((self.seen(node).high or 0) - self.high) < 1), maker)

    def _has_all_the_values(self, node: ast.expr) -> bool:
        lacks_some = 0 < len(self.flow.numbers(node)) < min(self.counts.kinds, MOST_SIZES)
        return self.flow.span(node) == (self.low, self.high) and not lacks_some

    @cached_property
    def making(self) -> list[ast.expr]:
        """All that the first maker is computed from, nearest first."""
        return self.flow.upstream(self.makers[:1])

    @cached_property
    def is_computed(self) -> bool:
        """Whether the job's own arithmetic makes the values. To add a fixed number only moves them."""
        if any(len(self.flow.numbers(part)) > 1 for part in self._added_to_the_maker):
            return True
        for node in (part for maker in self.makers[:1] for part in ast.walk(maker) if isinstance(part, ast.BinOp)):
            varying = sum(not self.is_fixed(side) for side in (node.left, node.right))
            is_inside_a_lookup = any(self.seen(outer).held_at for outer in self.code.around(node, ast.Subscript))
            is_scaled = isinstance(node.op, ast.Mult | ast.Div | ast.FloorDiv) and self.seen(node).length is None
            if not is_inside_a_lookup and (varying == 2 or (varying and is_scaled)):
                return True
        return False

    @property
    def is_made_with_the_limit(self) -> bool:
        """The same size may be written out in both places."""
        sizes = {self.code.text(source.node) for source in self.limit.sources if isinstance(source.node, ast.Call)}
        is_repeated = any(self.code.text(call) in sizes for call in self.making if isinstance(call, ast.Call))
        return is_repeated or any(source.node in self.making for source in self.limit.sources)

    @property
    def is_filled_in(self) -> bool:
        """Whether the bad value starts as a constant, such as a lookup's default."""
        return any(map(self.is_fixed, self.makers[:1]))

    @property
    def checked_at(self) -> Place | None:
        return place_of(self.sums.own[0].line)

    @property
    def limit_made_at(self) -> Place | None:
        return place_of(self.fault.limit.site if self.fault.limit else None)

    def ends_of_draws(self) -> Iterator[tuple[ast.Call, ast.expr]]:
        """Each call that draws or counts the values, with the argument that ends its range."""
        site = self.origin.site if self.origin.source in ("random", "range") else None
        for draw in dict.fromkeys(calls_in([*self.makers[:1], *self.code.at(site.user if site else None)])):
            given = [*draw.args[:2], *(keyword.value for keyword in draw.keywords if keyword.arg in ("high", "b"))]
            given = given[:1] if self.callee(draw) in ("choice", "randperm", "permutation") else given
            ends = [end for end in given if max(self.flow.numbers(end), default=-1) >= self.high]
            yield from ((draw, end) for end in ends[-1:] if self.callee(draw) in _DRAWS)

    @property
    def made_at(self) -> Place | None:
        site = self.origin.site
        if not self.makers or (self.origin.source == "constant" and not self.origin.changes and site):
            is_only_the_call = site and site.library and place_of(site) == place_of(user_frame(self.fault.stack))
            return None if is_only_the_call else place_of(site)
        return self.code.place(self.made_by)

    @property
    def made_by(self) -> ast.expr:
        """Only if there are makers. A running total is made where it is added to."""
        return [*self._added_to_the_maker, *self.makers][0]

    @property
    def _added_to_the_maker(self) -> list[ast.expr]:
        sources = [part for maker in self.makers[:1] for part in self.flow.sources(maker)]
        return [part for part in sources if isinstance(self.code.parents[part], ast.AugAssign)]

    def at_the_source(self, template: str | Callable[[ast.expr], str]) -> list[Change]:
        """Converts the values where they first have their range: in all such places, on one line, or a step later."""

        most = self._most_kinds if self.makers and self.seen(self.makers[0]).kinds <= self._most_kinds else math.inf

        def has_the_range(seen: Sighting) -> bool:
            return (seen.low, seen.high) == (self.low, self.high) and _is_numeric(seen) and seen.kinds <= most

        firsts = self.first_to_hold(has_the_range)
        on_one_line = [node for node in firsts if self.code.place(node) == self.code.place(firsts[0])]
        spans = {
            (t.low, t.high)
            for t in self.sums.other_tables
            if self.is_shifted and (t.low, t.high) == (self.low, self.low + (t.bound or 0) - 1)
        }
        holders = [
            [n for n in self.feeding if self.flow.span(n) == span and _is_numeric(self.seen(n))] for span in spans
        ]
        alike = [min(nodes, key=lambda node: self.seen(node).time) for nodes in holders if nodes and firsts]
        ways = [
            tuple(self.code.rewrite(n, template if isinstance(template, str) else template(n)) for n in nodes + alike)
            for nodes in (firsts, on_one_line, self.first_to_hold(has_the_range, firsts))
        ]
        return [Change(edits, renumbers=True) for edits in dict.fromkeys(ways) if edits]

    def read_by(self, nodes: Iterable[ast.expr]) -> list[FileUse]:
        calls = [(node, self.code.place(node).file) for node in nodes if isinstance(node, ast.Call)]
        places = [(use, place) for use in self.files if (place := place_of(use.line))]
        return [
            use for use, at in places if any(at.file == file and covers(call, at.line or 0) for call, file in calls)
        ]


def _is_numeric(seen: Sighting) -> bool:
    """Arithmetic works on it, as it does not on a list."""
    return seen.length is None
