"""Readings of a NaN, and of a number that is no probability."""

import ast
from collections.abc import Iterator

from assertdoc.inquiry.fault_traits import MARKERS
from assertdoc.inquiry.fixes.carried_state import restarted, written_into
from assertdoc.inquiry.fixes.ideas import Idea, place_of, say
from assertdoc.inquiry.fixes.limit_settings import Change
from assertdoc.inquiry.fixes.project_code import called_name, calls_in, subject_of
from assertdoc.inquiry.fixes.survey_facts import Case
from assertdoc.protocol.facts import NonFinite
from assertdoc.replay.fix_result import Place

_NEAR = 12  # Expressions.
_FEW_RECORDS = 3
_LEAST_INPUT = {"log": 0, "log2": 0, "log10": 0, "log1p": -1, "sqrt": 0}
_JOINS = {"merge", "join", "map", "reindex"}
_FILLED = "{}.pipe(lambda table: table.fillna(table.median(numeric_only=True)))"
_WITH_LOGITS = {"BCELoss": "BCEWithLogitsLoss", "binary_cross_entropy": "binary_cross_entropy_with_logits"}
_ACTIVATIONS = {"tanh", "relu", "leaky_relu", "gelu", "silu", "softplus", "exp", "_log_softmax", "log_sigmoid_forward"}


def not_finite(case: Case) -> Iterator[Idea]:
    if "not-finite" not in case.traits or case.rule is None:
        return
    readings = (
        _diverged,
        _masked_row,
        _zero_divisor,
        _outside_the_domain,
        _unstable_weights,
        _unmatched,
        _missing_values,
    )
    birth = _birth(case)
    if ideas := next(filter(None, (list(read(case)) for read in readings)), None):
        yield from ideas
    elif place := place_of(birth.site) if birth else case.made_at:
        yield Idea((), case.rule.fix, place)


def _birth(case: Case) -> NonFinite | None:
    """None if no torch op made it."""
    birth = next((birth for birth in case.fault.non_finite if not birth.constant), None)
    return birth if birth and birth.op else None


def _making(case: Case) -> list[ast.AST]:
    """The parts of the line or the expression that made it."""
    birth = _birth(case)
    nodes = case.code.at(birth.site.user if birth.site else None) if birth else case.makers[:1]
    return [part for node in nodes for part in ast.walk(node)]


def _diverged(case: Case) -> Iterator[Idea]:
    if case.rule and not case.traits.isdisjoint({"climbing", "huge-inputs"}) and "nan-in-data" not in case.traits:
        rates = [k.value for call in case.flow.calls for k in call.keywords if k.arg == "lr"]
        yield from (Idea((), case.rule.fix, knob.place) for knob in case.knobs.behind(rates)[:1])


def _masked_row(case: Case) -> Iterator[Idea]:
    masks = [call.args[0] for call in case.calls_to(case.feeding, "masked_fill", "masked_fill_") if call.args]
    if "masked-row" not in case.traits or not (place := _mask_made_at(case, masks)):
        return
    for mask in written_into(case, case.flow.upstream(masks[:1])[:_NEAR])[:1] if case.fault.step else ():
        filled = "{} is only ever added to, until all of a row is masked and its softmax is NaN."
        yield from restarted(case, mask, say(filled, case.code.text(mask)), None)
        return
    words = [node for node in case.flow.upstream(masks[:1]) if isinstance(node, ast.Call) and case.seen(node).names]
    if case.fault.sample and words and case.counts.bad * 2 < case.counts.total:
        why = say("Some samples are all padding, so their whole row is masked and its softmax is NaN.")
        summary = say(
            "Find out why this leaves nothing of sample {}. If it is truly empty, drop it.", case.fault.sample.index
        )
        yield Idea(why, summary, case.code.place(words[0]))
        return
    yield Idea(
        (), say("Check that True means hidden in this mask. If so, leave one entry of each row unmasked."), place
    )


def _zero_divisor(case: Case) -> Iterator[Idea]:
    code = case.code
    divisions = [node for node in _making(case) if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)]
    for division in [node for node in divisions if case.seen(node.right).low == 0][:1]:
        when = "" if case.seen(division.right).high == 0 else " for some of the data"
        why = say(f"{{}} is 0{when}, and the division by it gives no number.", code.text(division.right))
        # Only 0 / 0 has a harmless result. Any other number would become a huge one.
        is_harmless = case.fault.violation.value == "nan" and all(b.value == "nan" for b in case.fault.non_finite)
        changes = [Change((code.rewrite(division.right, "{} + 1e-8"),))] * is_harmless
        summary = say("Keep the divisor away from 0, or leave out what has a divisor of 0.")
        yield Idea(why, summary, code.place(division), changes, "nan-values", keeps_place=True)


def _outside_the_domain(case: Case) -> Iterator[Idea]:
    code = case.code
    for call in dict.fromkeys(calls_in(_making(case))):
        given, least = subject_of(call), _LEAST_INPUT.get(case.callee(call))
        low, high = case.seen(given).low, case.seen(given).high or 0
        if low is None or least is None or low > least:
            continue
        if low in MARKERS and low < -1:
            yield _coded_gaps(case, int(low), given)
        elif low < least:
            why = say("{} goes down to {}, and {} has no value there.", code.text(given), low, case.callee(call))
            summary = say(
                "If such values are right, use a function that takes them, such as `asinh`. If not, correct them."
            )
            yield Idea(why, summary, code.place(call))
        elif isinstance(call.func, ast.Attribute) and call.func.attr == "log":
            why = say("{} is 0 for some of the data, and its logarithm is -inf.", code.text(given))
            if high > 1:
                summary, edit = (
                    say("Take the logarithm of 1 + it."),
                    code.replace(call.func, f"{code.text(call.func)}1p"),
                )
            else:  # A probability.
                summary, edit = say("Keep it away from 0."), code.rewrite(given, "{} + 1e-8")
            yield Idea(why, summary, code.place(call), [Change((edit,))], keeps_place=True)


def _coded_gaps(case: Case, gap: int, values: ast.expr) -> Idea:
    reads = [node for node in case.flow.upstream([values]) if isinstance(node, ast.Call) and _is_a_read(case, node)]
    reads = [read for read in reads if case.seen(read).low in (None, gap)][:1]
    changes = [Change(case.code.with_keywords(read, {"na_values": f"[{gap}]"})) for read in reads]
    why = say("The data holds {}, which is probably its code for a missing value.", gap)
    summary = say("Read it as missing, and fill in or drop what is missing.")
    return Idea(why, summary, case.code.place([*reads, values][0]), changes, keeps_place=True)


def _is_a_read(case: Case, node: ast.expr) -> bool:
    """By pandas."""
    return case.callee(node).startswith("read_") and isinstance(getattr(node, "func", None), ast.Attribute)


def _unstable_weights(case: Case) -> Iterator[Idea]:
    """Sampling needs the weights only in proportion, and a softmax gives those without overflowing."""
    birth = _birth(case)
    is_sampled = case.fault.violation.op == "multinomial" and birth is not None and birth.op == "exp"
    for call in case.calls_to(_making(case), "exp")[:1] if is_sampled else ():
        change = Change((case.code.replace(call, case.code.rewrite(subject_of(call), "{}.softmax(-1)").text),))
        yield Idea((), say("Use a softmax, which cannot overflow."), case.code.place(call), [change], keeps_place=True)


def _unmatched(case: Case) -> Iterator[Idea]:
    """A join or a lookup gives NaN for the keys that it does not find."""
    for join in (call for call in case.makers[:1] if case.callee(call) in _JOINS and not _birth(case)):
        table = getattr(getattr(join, "func", join), "value", join)
        reads = (node for node in case.flow.upstream([table]) if _is_a_read(case, node))
        why = say("The {} at {} finds no match for some rows, and gives NaN.", case.callee(join), case.code.place(join))
        summary = (
            "Read the keys alike on both sides: their type, case, spaces and leading zeros. Do not fill the gaps in."
        )
        yield Idea(why, say(summary), case.code.place(next(reads, join)), cause="nan-values")


def _missing_values(case: Case) -> Iterator[Idea]:
    reads = [node for node in case.makers[:1] if _is_a_read(case, node)]
    if "nan-in-data" not in case.traits or not (case.record or reads):
        return
    if case.record and case.counts.bad <= _FEW_RECORDS:
        summary = say("Fill in this record's missing value, or drop such records where you load the data.")
        yield Idea((), summary, Place(case.record.file, case.record.line))
        return
    lacks_targets = any(tally.argument == "target" for tally in case.sums.failed)  # Those have no stand-in.
    changes = [Change((case.code.rewrite(read, _FILLED),)) for read in reads if not lacks_targets]
    summary = say("Fill in the missing values where the data is read, or drop their records.")
    yield Idea((), summary, case.made_at, changes, keeps_place=True)


def _mask_made_at(case: Case, masks: list[ast.expr]) -> Place | None:
    """A store into it, or else the nearest line that gives a variable such a mask."""
    stores = [case.code.parents[node] for node in case.flow.upstream(masks[:1])]
    assignments = [store for store in stores if isinstance(store, ast.Assign)]
    updates = [store for store in assignments if isinstance(store.targets[0], ast.Subscript)]
    made = [each for each in assignments if isinstance(each.value, ast.Compare) or case.seen(each.value).shape]
    places: list[ast.stmt | ast.expr] = [*updates, *made, *masks]
    return case.code.place(places[0]) if places else None


def not_a_probability(case: Case) -> Iterator[Idea]:
    found, code, rule = case.fault.violation, case.code, case.rule
    if "probability" not in case.traits or rule is None:
        return
    losses = [*dict.fromkeys(case.calls_to(case.flow.upstream(case.line), *_WITH_LOGITS))]
    if found.argument == "target" and "from-layer" not in case.traits:
        values = sorted(case.counts.values)
        if values[:2] == [0, 1] and len(values) == 3 and values[2] > 2:
            why = say("The other targets are 0 and 1, so {} probably marks those that have no label.", values[2])
            yield Idea(why, say("Leave those places out of the loss."), case.checked_at)
            return
        template = None
        if len(values) == 2 and case.counts.coverage.is_whole:
            template = {(1, 2): "{} - 1", (-1, 1): "({} + 1) // 2"}.get((values[0], values[1]))  # type: ignore[arg-type]
        scale = next((top for top in (100, 255) if case.low >= 0 and top * 0.8 < case.high <= top), None)
        template = template or (f"{{}} / {scale}" if scale else None)
        changes = case.at_the_source(template) if template else []
        summary = say("Bring the targets into 0..1 where they are read.") if template else rule.fix
        if not template and (round(case.low, 1), round(case.high, 1)) == (-1, 1):  # Normalised, as inputs are.
            targets = [
                call.args[1] for call in calls_in(case.line) if call.args[1:] and case.seen(call.args[1]).held_at
            ]
            changes = [Change((code.rewrite(target, "({} + 1) / 2"),)) for target in targets[-1:]]
            summary = say("Bring the targets from -1..1 back into 0..1.")
        yield Idea((), summary, case.made_at, changes)
    elif "squashed" in case.traits or case.origin.op in _ACTIVATIONS:
        yield Idea((), rule.fix, place_of(case.origin.changes[-1].site if case.origin.changes else case.origin.site))
    elif any(tally.argument == "target" and tally.failed_at for tally in case.sums.failed):
        # A loss that takes logits does not check its targets.
        summary = say("Both arguments leave 0..1. Check their order and the targets, before you change the loss.")
        yield Idea((), summary, case.checked_at)
    elif found.argument == "input" and found.op == "binary_cross_entropy":
        # The same loss may get real probabilities at another line.
        inputs = [tally for tally in case.sums.all if (tally.op, tally.argument) == (found.op, "input")]
        sound = [node for tally in inputs if not tally.failed_at for node in code.at(tally.line)]
        is_mixed = any(case.callee(node).lower() in ("sigmoid", "softmax") for node in case.flow.upstream(sound))
        names = {loss.func: called_name(loss) for loss in losses if called_name(loss) in _WITH_LOGITS}
        edits = (code.replace(node, code.text(node).replace(old, _WITH_LOGITS[old])) for node, old in names.items())
        change = Change(tuple(edits), ends_the_check=True)
        given = [
            call.args[0] for call in calls_in(case.line) if len(call.args) == 2 and case.seen(call.args[0]).held_at
        ]
        squashed = [Change((code.rewrite(node, "{}.sigmoid()"),)) for node in given[-1:]]
        summary = say("Give the loss raw outputs as logits. Where you compare those with 0.5, compare them with 0.")
        if names and not is_mixed:
            yield Idea((), summary, code.place(losses[0]), [change])
        yield Idea(
            (),
            say("Put the raw outputs through a sigmoid."),
            case.checked_at,
            squashed,
            keeps_place=True,
        )
    elif found.op == "multinomial" and "total" not in case.traits:
        given = [subject_of(call) for call in case.calls_to(case.line, "multinomial")]
        changes = [Change((code.rewrite(node, "{}.softmax(-1)"),)) for node in given if "from-layer" in case.traits]
        yield Idea((), rule.fix, case.checked_at, changes)
