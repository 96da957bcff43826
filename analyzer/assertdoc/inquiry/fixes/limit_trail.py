"""Where the limit comes from, and the ways to change it."""

import ast
import re
from collections.abc import Iterable
from functools import cached_property

from assertdoc.inquiry.fixes.data_flow import Flow
from assertdoc.inquiry.fixes.limit_settings import MOST_KNOBS, Change, Knob, Knobs, Source, sources_of
from assertdoc.inquiry.fixes.project_code import arguments_of, called_name, calls_in
from assertdoc.protocol.facts import FaultFacts

MOST_SIZES = 11  # One line may size several tables. An expression that has had more values is data.

_SIZE_KEYWORDS = re.compile("out|class|label|vocab|embeddings|positions")


class LimitTrail:
    def __init__(
        self, flow: Flow, knobs: Knobs, fault: FaultFacts, line: list[ast.expr], values: tuple[float, float]
    ) -> None:
        """The `line` made the table, the layer or the tensor. The `values` at the check run from one to the other."""
        self._flow, self._knobs, self._fault, self.line, self._values = flow, knobs, fault, line, values
        self._bound = fault.violation.bound or 0

    @cached_property
    def entries(self) -> list[ast.expr]:
        """The expressions of the line that gave the size."""
        flow, made, (low, high) = self._flow, self._fault.limit, self._values
        at = int(made is not None and made.kind == "layer")  # Its first argument is the number of its inputs.
        built = [call for call in calls_in(self.line) if made and called_name(call) == made.owner and call.args[at:]]
        sizes = [call.args[at] for call in built if self._bound in flow.numbers(call.args[at])]
        if sizes or not self._bound:
            return sizes[::-1]
        steady = [node for node in flow.nearest(self.line, self._bound) if len(flow.numbers(node)) <= MOST_SIZES]
        return self._likeliest_first(node for node in steady if flow.span(node) != (low, high) or low == high)

    @cached_property
    def sources(self) -> list[Source]:
        return sources_of(self._flow, self.entries, self._bound)

    @cached_property
    def knobs(self) -> list[tuple[Source, Knob]]:
        return self._knobs.of_all(self.sources)

    @cached_property
    def untraced_knobs(self) -> list[Knob]:
        """Where no expression leads to the limit, a library may have it from any setting or argument of that value."""
        if self.sources:
            return []
        flow, bound = self._flow, self._bound
        given = [node for call in flow.calls for node in arguments_of(call) if flow.numbers(node) == (bound,)]
        knobs = [knob for knob in self._knobs.settings if knob.value == bound]
        knobs += self._knobs.behind(self._likeliest_first(given)[:MOST_KNOBS])
        return list(dict.fromkeys(knobs))[:MOST_KNOBS]

    def set_to(self, wanted: int) -> list[Change]:
        return self._knobs.set_to(self.sources, wanted) or [knob.set_to(wanted) for knob in self.untraced_knobs]

    def is_given_as_a_size(self, node: ast.expr) -> bool:
        """By a keyword of a library, whose code cannot be traced."""
        parents = self._flow.code.parents
        if not isinstance(keyword := parents[node], ast.keyword) or not isinstance(call := parents[keyword], ast.Call):
            return False
        return not self._flow.functions_called_by(call) and bool(_SIZE_KEYWORDS.search(keyword.arg or ""))

    def _likeliest_first(self, nodes: Iterable[ast.expr]) -> list[ast.expr]:
        return sorted(nodes, key=lambda node: not self.is_given_as_a_size(node))
