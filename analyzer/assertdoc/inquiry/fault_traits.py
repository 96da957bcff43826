"""Reduces a replayed fault to the traits and numbers that the rules in patterns/replay/ are written in."""

from __future__ import annotations

import re
from typing import NamedTuple

from assertdoc.inquiry.data_traits import from_data
from assertdoc.protocol.facts import Change, FaultFacts, Limit, NonFinite, Number, Origin, Site, Spread

# The usual codes for a missing value or label.
MARKERS = (-1, -9, -99, -100, -200, -999, -9999, -99999, -32768, 99, 250, 255, 999, 9999, 32767, 65535, 2**31 - 1)

_NOT_FINITE = ("nan", "inf", "-inf")
_SCALINGS = {"mul", "div", "floor_divide", "round", "floor", "ceil", "trunc"}
# Their results are places in their input.
_PLACE_FINDERS = {"nonzero", "sort", "topk", "argmax", "argmin", "multinomial"}
_BLENDING = re.compile(r"upsample_(bi|tri)?(linear|cubic)|grid_sampler|avg_pool")
_PARTIAL_FUNCTIONS = {"log", "log2", "log10", "log1p", "sqrt", "rsqrt", "pow", "acos", "asin", "atanh", "logit"}
_HUGE = 1e12

_POSITION_NAMES = re.compile(r"(?i)position|wpe|rotary|rope|cache")
_GRAPH_NAMES = re.compile(r"torch_geometric|torch_scatter|\bdgl\b")


class Evidence(NamedTuple):
    traits: frozenset[str]
    numbers: dict[str, Number]  # Safe to print as our own words.
    places: dict[str, Site]
    words: dict[str, str]  # From the job.
    names: str


def gather(fault: FaultFacts, largest: Number | None = None) -> Evidence:
    """`largest` is the largest value over the whole run, where the job went on past the fault."""
    found, origin, limit = fault.violation, fault.origin or Origin("unknown"), fault.limit
    minimum, maximum = _extremes(fault, largest)
    names = _names(fault)
    traits = {f"op:{found.op}": True, f"argument:{found.argument}": True}
    traits |= {
        "total": found.position is None,
        "offsets": found.rule.startswith("offsets"),
        "probability": found.family in ("bce-range", "bad-probabilities"),
        "squashed": origin.squashed_by is not None,
        "from-layer": origin.layer is not None,
        f"origin:{origin.op}": not origin.changes,
        "log-probability": origin.op in ("_log_softmax", "log_sigmoid_forward") and not origin.changes,
    }
    numbers = {"value": found.value, "minimum": minimum, "maximum": maximum, "allowed": found.rule}
    numbers |= {"bound": found.bound, "last": None if found.bound is None else found.bound - 1}
    numbers["promised"] = found.rule.removeprefix("a sum of ")
    numbers["squasher"] = origin.squashed_by
    places = {"made_at": origin.site, "bound_at": limit.site if limit else None}
    if origin.changes:
        places["changed_at"] = origin.changes[-1].site
        if origin.squashed_by:
            places["made_at"] = origin.changes[-1].site

    if found.value in _NOT_FINITE or fault.non_finite or any(c.before in _NOT_FINITE for c in origin.changes):
        traits["not-finite"] = True
        if fault.non_finite:
            traits |= _birth_traits(fault.non_finite)
            birth = next((birth for birth in fault.non_finite if not birth.constant), fault.non_finite[0])
            places["nan_at"] = birth.site
            numbers |= {"nan_value": birth.value.replace("nan", "NaN"), "nan_step": birth.step}
            numbers |= {"nan_input": next(iter(birth.operands), None), "nan_largest": birth.largest}
        elif origin.source in ("data", "loader", "constant") and (start := origin.value) in _NOT_FINITE:
            traits["nan-in-data"], numbers["nan_value"] = True, str(start).replace("nan", "NaN")
    elif isinstance(found.value, int) and found.bound is not None and found.position is not None:
        traits |= _index_traits(fault, found.value, found.bound, maximum, names)
        if isinstance(maximum, int):
            numbers |= {"needed": maximum + 1, "excess": maximum + 1 - found.bound}
        traits["can-ignore"], numbers["ignored"] = found.ignored is not None, found.ignored
        numbers["first_value"] = next((c.before for c in origin.changes if c.before is not None), "a coordinate")
        if cast := _lossy_cast(origin.changes, found.bound):
            traits["rounded" if "float" in cast.dtype else "wrapped"] = True
            numbers |= {"cast_from": cast.before, "cast_to": cast.after, "cast_dtype": cast.dtype}
            places["cast_at"] = cast.site
        if shift := _shift(origin.changes, found.bound):
            traits["shifted-by-library" if shift.site and shift.site.library else "shifted"] = True
            numbers["shift_from"], places["shift_at"] = shift.before, shift.site
    told = from_data(fault)
    traits, numbers, places = traits | told.traits, numbers | told.numbers, places | told.places
    words = {"layer": origin.layer, **told.words}
    return Evidence(
        frozenset(trait for trait, holds in traits.items() if holds),
        {name: number for name, number in numbers.items() if number is not None},
        {name: site for name, site in places.items() if site is not None},
        {name: word for name, word in words.items() if word},
        names,
    )


def _extremes(fault: FaultFacts, largest: Number | None) -> tuple[Number | None, Number | None]:
    """Over all that is known of the data, and without the label that the loss already ignores."""
    found = fault.violation
    ends = [found.minimum, found.maximum if largest is None else largest]
    if not isinstance(found.value, int) or not all(isinstance(end, int) for end in ends):
        return ends[0], ends[1]
    known = [*ends, found.value, *(fault.spread.bad_values if fault.spread else ())]
    numbers = [n for n in known if isinstance(n, int) and n != found.ignored]
    return min(numbers, default=found.value), max(numbers, default=found.value)


def _is_reapplied(origin: Origin) -> bool:
    """Whether one line changed the stored value in place twice running."""
    last = origin.changes[-2:]
    is_same = len({(change.op, change.site, change.operand) for change in last}) == 1
    return len(last) == 2 and is_same and all(change.in_place for change in last)


def is_counter(changes: tuple[Change, ...]) -> bool:
    """Whether one line added the same amount time after time."""
    steps = {(change.op, change.operand, change.site) for change in changes[-3:]}
    return len(changes) >= 3 and len(steps) == 1 and changes[-1].op == "add" and changes[-1].operand is not None


def _names(fault: FaultFacts) -> str:
    """What a library's code calls the things involved. The user's own names decide nothing."""
    below = next((n for n, frame in reversed(list(enumerate(fault.stack))) if frame.user), 0)
    frames = [f for f in fault.stack[below:] if not f.user and "/torch/" not in f.file.replace("\\", "/")]
    words = [frame.source.partition("#")[0] for frame in frames[-1:]]
    words += [f"{_package(frame.file)} {frame.function}" for frame in frames]
    return "\n".join(words)


def _package(file: str) -> str:
    return file.replace("\\", "/").rpartition("-packages/")[2].partition("/")[0]


def _birth_traits(births: tuple[NonFinite, ...]) -> dict[str, bool]:
    first = next((birth for birth in births if not birth.constant), None)
    if first is None:
        return {}
    if births[0].constant:
        is_softmax = "softmax" in (first.op or "") or first.operands == ("-inf", "-inf")  # Categorical spells it out.
        return {"masked-row": is_softmax, "zero-times-infinity": first.op == "mul"}
    by_zero = first.op in ("div", "reciprocal") and first.operands[-1:] == (0,)
    undefined = first.op in _PARTIAL_FUNCTIONS and (first.value == "nan" or first.operands[:1] == (0,))
    # An op that works in place leaves no operands, which alone tell a pole from an overflow.
    has_pole = (first.op or "").removeprefix("_foreach_") in {*_PARTIAL_FUNCTIONS, "div", "reciprocal"}
    may_be_pole = by_zero or undefined or (has_pole and not first.operands and not _is_huge(first))
    return {
        "nan-in-data": first.op is None and not first.loaded,
        "nan-in-checkpoint": first.loaded,
        "zero-times-infinity": first.op == "mul" and 0 in first.operands,
        "spread-of-one": first.op in ("std", "var", "std_mean", "var_mean") and first.value == "nan",
        "in-optimizer": first.op in ("addcdiv", "_foreach_addcdiv"),
        "nan-in-backward": first.backward is not None and not _is_huge(first),
        "nan-from-cast": first.op == "cast",
        "zero-division": by_zero or (first.op == "mean" and first.largest is None),
        "outside-domain": undefined,
        "overflow": first.op is not None and first.value != "nan" and not may_be_pole,
        "in-float16": first.dtype == "float16",
        "huge-inputs": _is_huge(first),
    }


def _is_huge(birth: NonFinite) -> bool:
    return isinstance(birth.largest, (int, float)) and birth.largest > _HUGE


def _index_traits(fault: FaultFacts, value: int, bound: int, maximum: Number | None, names: str) -> dict[str, bool]:
    found, limit = fault.violation, fault.limit
    origin, spread = fault.origin or Origin("unknown"), fault.spread or Spread()
    kind = limit.kind if limit else None
    is_lookup = found.op in ("embedding", "embedding_bag")
    is_table = is_lookup or kind in ("parameter", "buffer")
    # A range that went into a dataset is data: it numbers classes or ids, not positions or rows of a batch.
    is_range = origin.source == "range" and fault.sample is None
    is_named_position = bool(_POSITION_NAMES.search(names))
    # So is one that entries were picked from.
    is_counted = (is_range or origin.op == "cumsum") and (is_named_position or not origin.selected)
    is_range &= not origin.selected
    # A decoding loop passes one position at a time, and fails at the first that is too far.
    is_next = found.minimum == found.maximum == bound and spread.earlier > 0
    is_sorted_data = fault.sample is not None and not fault.length and len(found.shape) == 1
    walks = (is_next and spread.earlier == bound * found.bad) or (
        spread.counts_up and found.minimum == 0 and not is_sorted_data
    )
    is_past = spread.counts_up or is_next or (origin.source == "constant" and value == bound)
    is_scaled = any(_scales(change) for change in origin.changes)
    is_filler = origin.source == "padding" or (origin.source == "constant" and origin.op not in ("fill", "copy"))
    is_written = is_filler and not origin.changes and fault.sample is None
    stands_apart = value < 0 or value > bound + 1
    is_marker = stands_apart and (value in MARKERS or origin.value in MARKERS)
    is_marker = (is_marker or is_written) and spread.bad_values[1:] == ()
    is_label = found.family == "class-target" or kind == "layer"
    is_class = is_label or found.op == "one_hot" or " one_hot" in names  # Libraries write their own with `scatter`.
    ops = [change.op for change in origin.changes]
    is_class_number = found.family == "class-target" or found.op == "one_hot"
    is_pairs = len(shape := origin.shape or ()) == 2 and shape[0] == 2 < shape[1] and "cast" not in ops
    picks_columns = limit is not None and len(limit.shape) > 1 and bound not in limit.shape[:-1]  # Nodes are rows.
    is_edge_list = is_pairs and not is_table and not picks_columns
    is_place = origin.op in _PLACE_FINDERS and not is_class_number
    return {
        "index": True,
        f"value:{value}": True,
        "reapplied": _is_reapplied(origin) and origin.source in ("data", "loader"),
        "on-edges": spread.on_edges,
        "labels": is_label,
        "counter": is_counter(origin.changes) and (found.minimum == found.maximum or is_named_position or not is_class),
        "from-places": is_place and not ops,
        "from-flat-places": is_place and bool({"div", "floor_divide"} & set(ops)) and "mul" not in ops,
        "empty-count": origin.op == "sum" and origin.value == 0 and ops == ["sub"] and not is_class_number,
        "offset-range": is_range and ops == ["add"] and kind == "tensor" and found.family == "class-target",
        "lowest-integer": value in (-(2**63), -(2**31)),
        "before-the-first": origin.op == "cumsum" and origin.value == 0 and ops == ["sub"],
        "unwritten": origin.source == "unwritten",
        "blended": bool(_BLENDING.search(origin.op or "")) and found.family == "class-target",
        "truncated": ops[-1:] == ["cast"] and isinstance(last := origin.changes[-1].before, float) and last % 1 != 0,
        "split-batch": _is_in_a_replica(fault),
        "negative": value < 0,
        "one-past": value == maximum == bound,
        "sentinel": is_marker,
        "written": is_written,
        "bucketed": origin.changes[-1].op == "bucketize" if origin.changes else origin.op == "searchsorted",
        "new-data": spread.new_data,
        "from-randint": origin.op in ("randint", "randperm", "random") and not origin.changes and not fault.sample,
        "from-range": is_range and not (is_class and origin.changes) and kind != "layer",
        "positions": ((is_counted or walks) and is_table) or ((is_counted or is_past) and is_named_position),
        "scaled": is_scaled and found.family != "class-target" and not (is_class and is_marker and value > 0),
        "vmapped": any("_functorch/vmap" in frame.file.replace("\\", "/") for frame in fault.stack),
        "layer-width": kind == "layer",
        "classes": is_class,
        "table": is_table,
        "graph": (bool(_GRAPH_NAMES.search(names)) or _counts_nodes(limit, bound) or is_edge_list)
        and found.family != "class-target",
        "tokens": is_lookup and "\ntransformers " in names,
        "transformers": "\ntransformers " in names,
        "bound-in-library": bool(limit and kind == "tensor" and limit.site and limit.site.library),
    }


def _counts_nodes(limit: Limit | None, bound: int) -> bool:
    """A graph layer's output has a row for each node."""
    if limit is None or limit.kind != "tensor" or limit.shape[:1] != (bound,) or not limit.site:
        return False
    return limit.site.library is not None and _package(limit.site.library.file) in ("torch_geometric", "dgl")


def _is_in_a_replica(fault: FaultFacts) -> bool:
    return any(frame.function == "parallel_apply" and not frame.user for frame in fault.stack)


def _scales(change: Change) -> bool:
    return change.op in _SCALINGS or (
        change.op == "cast" and isinstance(change.before, float) and "int" in change.dtype
    )


def _lossy_cast(changes: tuple[Change, ...], bound: int) -> Change | None:
    """A cast that broke an id which was in range."""
    last = changes[-1] if changes else None
    if last is None or last.op != "cast" or not isinstance(last.before, (int, float)) or last.before % 1:
        return None
    return last if 0 <= last.before < bound or ("int" in last.dtype and last.before < 0) else None


def _shift(changes: tuple[Change, ...], bound: int) -> Change | None:
    """The addition that took the value out of range."""
    last = changes[-1] if changes else None
    if last is None or last.op not in ("add", "sub") or not isinstance(last.before, (int, float)):
        return None
    return last if 0 <= last.before < bound else None
