"""The range that made-up integers would lie in whatever the weights are, which settles most checks on them.

An `argmax` over 8 experts gives 0..7. The rules here carry such a span through the ops that routers use. Any other op
loses it.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from ..pipeline import Args, Check, Kwargs, Op, internals, own_state_of, state_of, storage_of, tensors_in
from ..pipeline.guards.check import IndexRange, Offsets
from .hollow_memory import is_inexact
from .marks import GUESSED, mark_of

_IGNORED = -100
_EXACT_IN_A_FLOAT = 1 << 24


class Span(NamedTuple):
    low: int
    high: int
    or_ignored: bool = False  # It may also be -100, the label that losses skip.
    total: int | None = None  # For counts: the most that they add up to.
    ascending: bool = False
    is_permutation: bool = False
    columns: tuple[int, ...] = ()  # For rows of coordinates: the size that each column counts up to.

    @property
    def ends(self) -> tuple[int, int]:
        return min(self.low, _IGNORED) if self.or_ignored else self.low, self.high


Found = Optional[Span]
Rule = Callable[[Kwargs], Sequence[Found]]  # From an op's arguments to a span for each result.
_RULES: dict[str, Rule] = {}


def must_pass(check: Check) -> bool:
    span = span_of(check.tensor)
    if span is None:
        return False
    if isinstance(check, Offsets):
        return span.ascending and span.low >= 0 and (check.end is None or span.high <= check.end)
    if not isinstance(check, IndexRange):
        return False
    low, high = (span.low, span.high) if check.ignored == _IGNORED else span.ends
    return (-check.size if check.wraps or check.ignored == -1 == low else 0) <= low and high < check.size


def span_of(value: object) -> Found:
    if not isinstance(value, Tensor):
        return _exactly(int(value)) if isinstance(value, int) else None
    if value.dtype == torch.bool:
        return Span(0, 1)
    if mark_of(value) < GUESSED:
        return _measured(value)
    dtype, span = state_of(value).span or (None, None)
    if span is None or dtype != value.dtype:
        return None
    width = len(span.columns)
    if width and all(stride % width == 0 for size, stride in zip(value.shape, value.stride()) if size > 1):
        return Span(0, max(span.columns[value.storage_offset() % width] - 1, 0))
    return span if _fills_its_storage(value) else span._replace(total=None, is_permutation=False)  # type: ignore[no-any-return]


def foresee(op: Op, args: Args, kwargs: Kwargs) -> Sequence[Found]:
    """The spans that the storages of the op's results will have. Ask before it writes to any."""
    rule = _RULES.get(op.name)
    if rule is None or op.written not in ((), ("self",)):
        return ()
    try:
        spans = rule(op.bind(args, kwargs))
    except (KeyError, IndexError, TypeError, RuntimeError):  # Another overload, or a call that the op will refuse.
        return ()
    if op.written and spans[0] is not None and not _fills_its_storage(args[0]):
        whole = internals.functions.empty(0, dtype=args[0].dtype, device="cpu").set_(storage_of(args[0]))
        return [_union([spans[0], span_of(whole)])]
    return spans


def keep(result: object, spans: Sequence[Found]) -> None:
    for tensor, span in zip(tensors_in(result), spans):
        if span is not None and _can_hold(tensor.dtype, span):
            own_state_of(tensor).span = tensor.dtype, span


def _can_hold(dtype: torch.dtype, span: Span) -> bool:
    low, high = span.ends
    if is_inexact(dtype) or dtype == torch.bool:
        return dtype in (torch.float32, torch.float64) and max(-low, high) <= _EXACT_IN_A_FLOAT
    return bool(torch.iinfo(dtype).min <= low and high <= torch.iinfo(dtype).max)


def _fills_its_storage(tensor: Tensor) -> bool:
    return bool(tensor.is_contiguous() and tensor.numel() * tensor.element_size() == storage_of(tensor).nbytes())


def _exactly(number: int) -> Span:
    return Span(0, 0, or_ignored=True) if number == _IGNORED else Span(number, number)


def _measured(tensor: Tensor) -> Found:
    if is_inexact(tensor.dtype) or tensor.layout is not torch.strided or tensor.is_meta:
        return None
    low, high = map(int, torch.aminmax(tensor)) if tensor.numel() else (0, 0)
    if low != _IGNORED:
        return Span(low, high)
    return Span(int(tensor.masked_fill(tensor == _IGNORED, 0).min()), max(high, 0), or_ignored=True)


def _union(spans: Iterable[Found]) -> Found:
    known = []
    for span in spans:
        if span is None:
            return None
        known.append(span)
    return Span(min(s.low for s in known), max(s.high for s in known), any(s.or_ignored for s in known))


def _either(*values: object) -> Found:
    return _union(map(span_of, values))


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _length(call: Kwargs) -> int:
    tensor, dim = call["self"], call.get("dim")
    dims = range(tensor.dim()) if dim in (None, [], ()) or not tensor.dim() else [dim] if type(dim) is int else dim
    return torch.Size(tensor.shape[axis] for axis in dims).numel()


def _positions(count: int) -> Span:
    return Span(0, max(count - 1, 0))


_rule("argmax argmin")(lambda call: [_positions(_length(call))])
_rule("multinomial")(lambda call: [_positions(call["self"].shape[-1])])
_rule("searchsorted")(lambda call: [Span(0, call["sorted_sequence"].shape[-1])])
_rule("bucketize")(lambda call: [Span(0, call["boundaries"].numel())])
_rule("cat stack")(lambda call: [_either(*call["tensors"])])
_rule("where maximum minimum")(lambda call: [_either(call["self"], call["other"])])
_rule("masked_fill index_fill constant_pad_nd")(lambda call: [_either(call["self"], call["value"])])
_rule("masked_scatter index_copy")(lambda call: [_either(call["self"], call["source"])])
_rule("tril triu")(lambda call: [_either(call["self"], 0)])
_rule("copy")(lambda call: [_either(call["src"])])
_rule("fill")(lambda call: [_either(call["value"])])
_rule("embedding")(lambda call: [_either(call["weight"])])
_rule("index index_select gather take masked_select repeat flip roll amax amin _unique2 unique_dim unique_consecutive")(
    lambda call: [_either(call["self"])]
)


@_rule("clone _to_copy")
def _copied(call: Kwargs) -> list[Found]:
    span = span_of(call["self"])
    return [span and span._replace(columns=(), ascending=span.ascending and call["self"].dim() == 1)]


@_rule("max min topk sort kthvalue median nanmedian mode cummax cummin")
def _chosen(call: Kwargs) -> list[Found]:
    is_sort = "descending" in call and call["self"].dim() == 1
    return [
        _either(call["self"], call.get("other", call["self"])),
        _positions(_length(call))._replace(is_permutation=is_sort),
    ]


@_rule("nonzero")
def _coordinates(call: Kwargs) -> list[Found]:
    shape = tuple(call["self"].shape)
    return [_positions(max(shape, default=0))._replace(columns=shape)]


@_rule("histc bincount")
def _counts(call: Kwargs) -> list[Found]:
    count = call["self"].numel()
    return [Span(0, count, total=count) if call.get("weights") is None else None]


@_rule("sum cumsum")
def _summed(call: Kwargs) -> list[Found]:
    span, count = span_of(call["self"]), _length(call)
    if span is None:
        return [None]
    low, high = span.ends
    is_ascending = low >= 0 and call["self"].dim() == 1
    return [
        Span(
            min(low * count, low), max(high * count, high) if span.total is None else span.total, ascending=is_ascending
        )
    ]


@_rule("index_put _index_put_impl scatter")
def _written_into(call: Kwargs) -> list[Found]:
    if call.get("accumulate") or call.get("reduce"):
        return [None]
    target, indices = call["self"], list(tensors_in(call.get("indices", call.get("index"))))
    values = next(call[name] for name in ("values", "src", "value") if name in call)
    order = span_of(indices[0]) if len(indices) == 1 and mark_of(indices[0]) >= GUESSED else None
    if order is not None and order.is_permutation and indices[0].shape == target.shape:
        return [_either(values)]  # Nothing is left of the target, which is often uninitialised.
    return [_either(target, values)]


@_rule("clamp clamp_min clamp_max")
def _clamped(call: Kwargs) -> list[Found]:
    if is_inexact(call["self"].dtype):  # A NaN would pass.
        return [None]
    limits = torch.iinfo(torch.int64)
    span = span_of(call["self"]) or Span(limits.min, limits.max)
    for name, choose in (("min", max), ("max", min)):
        if call.get(name) is not None:
            span = _combined(choose, span, span_of(call[name]))  # type: ignore[assignment]
    return [span]


def _combined(operation: Callable[..., int], *operands: Found) -> Found:
    """For an operation whose extremes lie at the ends of its operands' spans."""
    ends = [span.ends for span in operands if span is not None]
    if len(ends) < len(operands):
        return None
    corners = list(itertools.starmap(operation, itertools.product(*ends)))
    return Span(min(corners), max(corners))


def _arithmetic(operation: Callable[[int, int, int], int]) -> Rule:
    def operand(value: Any) -> Found:
        return Span(value, value) if type(value) is int else span_of(value)

    return lambda call: [_combined(operation, *map(operand, (call["self"], call["other"], call.get("alpha", 1))))]


_rule("add")(_arithmetic(lambda left, right, alpha: left + alpha * right))
_rule("sub")(_arithmetic(lambda left, right, alpha: left - alpha * right))
_rule("rsub")(_arithmetic(lambda left, right, alpha: right - alpha * left))
_rule("mul")(_arithmetic(lambda left, right, _: left * right))


@_rule("div")
def _divided(call: Kwargs) -> list[Found]:
    span, divisor, rounding = span_of(call["self"]), span_of(call["other"]), call.get("rounding_mode")
    if span is None or divisor is None or divisor.ends[0] <= 0 or not rounding:
        return [None]
    return [_combined(operator.floordiv, span, divisor) if rounding == "floor" or span.ends[0] >= 0 else None]


_rule("floor_divide")(lambda call: _divided({**call, "rounding_mode": "floor"}))


@_rule("remainder")
def _remainder(call: Kwargs) -> list[Found]:
    divisor = span_of(call["other"])
    is_whole = not is_inexact(call["self"].dtype)
    return [_positions(divisor.high) if is_whole and divisor is not None and divisor.ends[0] > 0 else None]
