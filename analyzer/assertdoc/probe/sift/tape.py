"""The job's checks on one batch and the ops that lead to them, in a form that runs on another batch.

The job's Python is not run. Of a batch it sees only sizes, and the values that it reads. So a tape holds for batches in
which each of those lies within what the job has run, and the numbers that the job passes to ops are fitted to sizes.
"""

from __future__ import annotations

import math
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from ..gpu.tags import CPU
from ..pipeline import Check, internals, tensors_in
from ..pipeline.guards.check import IndexRange
from .bad_floats import FINITE, kind_of
from .fields import Fields
from .op_log import Blank, Entry, Slice, Texts, key_of, memory_of

Place = tuple[Any, Any]  # A list or a dict among a step's arguments, and a key of it.
Ranges = dict[object, tuple[float, float]]

_COPIES = ("_to_copy", "detach", "alias", "_pin_memory")
# Each value in their results is one of their input's, or a constant.
_MOVING = {"view", "_unsafe_view", "slice", "select", "squeeze", "unsqueeze", "transpose", "clone", "constant_pad_nd"}
_FEWEST_TO_FIT = 3  # Different values. Two fit too much by chance.
_MOST_REMEMBERED = 4096
_aminmax, _item = internals.functions.aminmax, internals.TensorBase.item


class Outcome(Enum):
    PASSES = 1
    MAY_FAIL = 2  # Or shows the job's Python something new.
    DOES_NOT_APPLY = 3  # The job does other things with such a batch.


class _Number:
    """An argument, or a size of one that is skipped. If it varies, it may be some earlier size plus a constant."""

    def __init__(self, value: Any, sizes: list[float]) -> None:
        self.values = {value}
        self._offsets = {at: value - size for at, size in enumerate(sizes)}
        self._after: dict[tuple[float, ...], Any] = {}

    def learn(self, value: Any, sizes: list[float], seen: list[float]) -> None:
        self._offsets = {at: offset for at, offset in self._offsets.items() if value - sizes[at] == offset}
        if len(self._after) < _MOST_REMEMBERED:
            self.values.add(value)
            self._after[tuple(seen)] = value

    def predict(self, sizes: list[float], seen: list[float]) -> Any:
        """None if it cannot be known."""
        known = self._after.get(tuple(seen))
        fitted = {sizes[at] + offset for at, offset in self._offsets.items()}
        is_clear = known is None and len(fitted) == 1 and len(self.values) >= _FEWEST_TO_FIT
        return fitted.pop() if is_clear else known


class _Step:
    def __init__(self, entry: Entry, computes: bool, slots: dict[object, int], names: list[object]) -> None:
        self.op, self.run, self.is_read = entry.op, entry.run if computes else None, entry.is_read
        self.spot = entry.spot
        self.inputs: list[tuple[Place, int]] = []
        self.constants: list[Place] = []
        self.numbers: list[Place] = []
        self.blanks: list[tuple[Place, list[int], torch.dtype]] = []
        self.varying: list[tuple[Place, _Number]] = []
        self.args, self.kwargs = list(entry.args), dict(entry.kwargs)
        if entry.op is not None and entry.op.takes_device:
            self.kwargs.update(device=CPU, **({"pin_memory": False} if "pin_memory" in self.kwargs else {}))
        places = [*((self.args, at) for at in range(len(self.args))), *((self.kwargs, key) for key in self.kwargs)]
        forms = tuple(self._take_apart(place, slots, names) for place in places)
        self.name = hash((entry.name, computes, forms, tuple(self.kwargs)))
        self.given = [holder[key] for holder, key in self.numbers]

    def _take_apart(self, place: Place, slots: dict[object, int], names: list[object]) -> object:
        """Returns what must be the same for two steps to count as one."""
        holder, key = place
        value = holder[key]
        if isinstance(value, Blank):
            shape = list(value.shape)
            self.numbers += [(shape, dim) for dim in range(len(shape))]
            self.blanks.append((place, shape, value.dtype))
            return len(shape), value.dtype
        if isinstance(value, (Tensor, Texts)):
            if (slot := slots.get(key_of(value))) is None:
                self.constants.append(place)
                return "constant"
            self.inputs.append((place, slot))
            return names[slot]
        if isinstance(value, (list, tuple)):
            parts = holder[key] = list(value)
            return tuple(self._take_apart((parts, at), slots, names) for at in range(len(parts)))
        if type(value) is int or (type(value) is float and math.isfinite(value)):
            self.numbers.append(place)
            return type(value)
        return type(value) if isinstance(value, torch.Generator) else repr(value)

    def make_checks(self, values: list[Any]) -> list[Check]:
        assert self.op is not None
        for (holder, key), slot in self.inputs:
            holder[key] = values[slot]
        if self.varying:
            self.make_blanks()
        return [check for check in self.op.checks(tuple(self.args), self.kwargs) if not check.tensor.is_meta]

    def make_blanks(self) -> None:
        for (holder, key), shape, dtype in self.blanks:
            holder[key] = internals.functions.empty(shape, dtype=dtype, device="meta")


class Tape:
    def __init__(self, found: Slice, fields: Fields) -> None:
        """`fields` has the very tensors that the job got."""
        slots = {key_of(value): at for at, value in enumerate(fields.values)}
        names: list[object] = list(fields.paths)
        written = {memory_of(tensor) for entry in found.entries for tensor in entry.written}
        # Writes must reach neither a batch that the job may yet get, nor the job's own tensors.
        self._changed = [at for at, value in enumerate(fields.values) if memory_of(value) in written]
        self._buffers: list[Tensor] = []
        for value in (value for entry in found.entries for value in entry.inputs if memory_of(value) in written):
            made_here = (key_of(t) for entry in found.entries if not entry.written for t in entry.outputs)
            if key_of(value) not in slots and key_of(value) not in made_here:
                slots[key_of(value)] = len(names)
                names.append(("buffer", len(names)))
                self._buffers.append(value)
        self.steps: list[_Step] = []
        made: dict[object, int] = {}
        self._field_of = {at: at for at in range(len(fields.values))}  # For each slot that holds a field's values.
        for entry in found.entries:
            is_pure = written.isdisjoint(map(memory_of, (*entry.inputs, *entry.outputs)))
            is_pure = is_pure and not (entry.op and entry.op.is_random)
            if is_pure and _is_a_copy(entry) and key_of(entry.args[0]) in slots:
                slots[key_of(entry.outputs[0])] = slots[key_of(entry.args[0])]
                continue
            step = _Step(entry, entry in found.computed, slots, names)
            same = step.name, *step.given, *(s for _, s in step.inputs), *(key_of(h[k]) for h, k in step.constants)
            outputs = entry.outputs if step.run else ()
            if not is_pure or step.spot or same not in made:  # Each layer of a model may do the same.
                made[same] = len(names)
                names += [(step.name, at) for at in range(len(outputs))]
                self.steps.append(step)
                if outputs and _only_moves(entry) and step.inputs and step.inputs[0][1] in self._field_of:
                    self._field_of[made[same]] = self._field_of[step.inputs[0][1]]
            slots.update((key_of(tensor), made[same] + at) for at, tensor in enumerate(outputs))
        self.name = hash(tuple(step.name for step in self.steps))
        self.inputs = {slot for step in self.steps for _, slot in step.inputs}
        self._is_random = any(step.op and step.op.is_random for step in self.steps)
        self._fitted: list[list[_Number]] = []
        self._ranges: Ranges = {}
        self._is_fixed = True
        self._limits: tuple[object, list[tuple[int, IndexRange]]] | None = None

    def learn(self, fields: Fields, earlier: Tape | None, ranges: Ranges) -> None:
        """From the batch that it was made from. `earlier` has the same name, and `ranges` are those of all tapes."""
        if earlier is not None:
            self._fitted, self._ranges = earlier._fitted, earlier._ranges
        state = torch.default_generator.get_state()
        values = self._start(fields)
        sizes, seen = _sizes(values), self._widen(ranges, _named_sizes(fields))
        try:
            for at, step in enumerate(self.steps):
                if at == len(self._fitted):
                    self._fitted.append([_Number(value, sizes) for value in step.given])
                for number, value in zip(self._fitted[at], step.given):
                    number.learn(value, sizes, seen)
                step.varying = [pair for pair in zip(step.numbers, self._fitted[at]) if len(pair[1].values) > 1]
                self._is_fixed &= not step.varying
                step.make_blanks()
                seen += self._widen(ranges, _compute(step, values, sizes))
        finally:
            torch.default_generator.set_state(state)
        if self._is_fixed and len(self._field_of) == len(values) and not any(step.is_read for step in self.steps):
            field_of = {id(value): self._field_of[slot] for slot, value in enumerate(values)}
            checks = [check for step in self.steps if step.op for check in step.make_checks(values)]
            limits = [(field_of[id(c.tensor)], c) for c in checks if type(c) is IndexRange and id(c.tensor) in field_of]
            self._limits = (_named_sizes(fields), limits) if len(limits) == len(checks) else None

    def passes_as_a_whole(self, first: Fields, stacks: dict[int, Tensor]) -> bool:
        """A tape that only moves values about need not be played if all of each field is within its limits."""
        sizes, limits = self._limits or (None, [])
        return sizes == _named_sizes(first) and all(_is_within(check, stacks[at]) for at, check in limits)

    def _widen(self, ranges: Ranges, read: list[tuple[object, float]]) -> list[float]:
        for name, value in read:
            for each in (ranges, self._ranges) if value == value else ():
                low, high = each.get(name, (value, value))
                each[name] = min(low, value), max(high, value)
        return [value for _, value in read]

    def play(self, fields: Fields, ranges: Ranges) -> Outcome:
        if not self._is_random:
            return self._play(fields, ranges)
        state = torch.default_generator.get_state()  # The job's shuffles come from it.
        try:
            return self._play(fields, ranges)
        finally:
            torch.default_generator.set_state(state)

    def _play(self, fields: Fields, ranges: Ranges) -> Outcome:
        seen: list[float] = []
        if (outcome := self._outside(ranges, _named_sizes(fields), seen)) is not None:
            return outcome
        values, passed = self._start(fields), []
        sizes = None if self._is_fixed else _sizes(values)
        for step in self.steps:
            for (holder, key), number in step.varying:
                holder[key] = number.predict(sizes or [], seen)
                if holder[key] is None:
                    return Outcome.MAY_FAIL
            for check in step.make_checks(values) if step.op and step.op.guards else ():
                if _fails(check):
                    return Outcome.MAY_FAIL
                passed += [(check, step.spot)] if step.spot else []
            if (outcome := self._outside(ranges, _compute(step, values, sizes), seen)) is not None:
                return outcome
        if len(passed) > len(fields.passed):  # The tape of a repaired batch lacks its check.
            fields.passed[:] = passed
        return Outcome.PASSES

    def _outside(self, ranges: Ranges, read: list[tuple[object, float]], seen: list[float]) -> Outcome | None:
        for name, value in read:
            seen.append(value)
            low, high = self._ranges.get(name, (1, 0))
            if not low <= value <= high:
                low, high = ranges.get(name, (1, 0))
                return Outcome.DOES_NOT_APPLY if low <= value <= high else Outcome.MAY_FAIL
        return None

    def _start(self, fields: Fields) -> list[Any]:
        values = [*fields.values, *map(Tensor.clone, self._buffers)]
        for at in self._changed:
            values[at] = values[at].clone()
        return values


def _is_within(check: IndexRange, values: Tensor) -> bool:
    """It runs for every batch, so it goes around the job's patched methods."""
    low, high = map(_item, _aminmax(values)) if values.numel() else (0, -1)
    if low == check.ignored:
        low = _item(_aminmax(internals.functions.threshold(values, low, 0))[0])  # Thrice as fast as `amin`.
    return bool(low >= 0 and high < check.size)


def _fails(check: Check) -> bool:
    if type(check) is IndexRange and _is_within(check, _of_all_batches(check.tensor)):
        return False
    if internals.is_transformed(check.tensor):
        return bool(_of_all_batches(check.suspicion()).any())
    return check.judge() is not None


def _of_all_batches(values: Tensor) -> Tensor:
    """In a bundle, one tensor stands for those of many batches."""
    return internals.untransformed(values) if internals.is_transformed(values) else values


def _read_alike(step: _Step) -> Any:
    """A number that the job's Python gets. It raises unless that is the same for all the batches of a bundle."""
    assert step.run is not None
    if step.run is kind_of and kind_of(_of_all_batches(step.args[0])) == FINITE:
        return FINITE
    if step.op is not None and step.op.name == "_local_scalar_dense":
        low, high = map(_item, _aminmax(_of_all_batches(step.args[0])))
        if low == high:
            return low
    return step.run(*step.args, **step.kwargs)


def _compute(step: _Step, values: list[Any], sizes: list[float] | None) -> list[tuple[object, float]]:
    """Adds the step's results to `values` and `sizes`. Returns what the job's Python would see of them."""
    if step.run is None:
        return []
    for (holder, key), slot in step.inputs:
        holder[key] = values[slot]
    if step.blanks and step.varying:
        step.make_blanks()
    is_bundled = step.is_read and isinstance(step.args[0], Tensor) and internals.is_transformed(step.args[0])
    result = _read_alike(step) if is_bundled else step.run(*step.args, **step.kwargs)
    if sizes is None and not step.is_read and type(result) is Tensor:
        values.append(result)
        return []
    outputs = list(tensors_in(result))
    values += outputs
    read: list[tuple[object, float]] = []
    if step.is_read:
        numbers = [size for tensor in outputs for size in tensor.shape] if outputs else [result]
        read = [((step.name, at), number) for at, number in enumerate(numbers)]
    if sizes is not None:
        sizes += _sizes(outputs) if outputs else [number for _, number in read]
    return read


def _only_moves(entry: Entry) -> bool:
    return entry.op is not None and entry.op.name in _MOVING and entry.args[0].dtype == entry.outputs[0].dtype


def _is_a_copy(entry: Entry) -> bool:
    if entry.op is None or entry.op.name not in _COPIES or not isinstance(entry.args[0], Tensor):
        return False
    return (entry.args[0].dtype, entry.args[0].stride()) == (entry.outputs[0].dtype, entry.outputs[0].stride())


def _named_sizes(fields: Fields) -> list[tuple[object, float]]:
    shapes = (() if value is None else (len(value),) if type(value) is list else value.shape for value in fields.values)
    return [((path, dim), size) for path, shape in zip(fields.paths, shapes) for dim, size in enumerate(shape)]


def _sizes(values: list[Any]) -> list[float]:
    return [size for value in values if isinstance(value, Tensor) for size in (*value.shape, value.numel())]
