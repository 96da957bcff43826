"""Keeps what it takes to blame an op for a NaN later, without reading a value while the job is healthy.

Each floating-point result leaves its smallest and largest value on its device. A fault reads them.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...protocol.facts import NonFinite
from ..pipeline import Args, counting, storage_of
from .non_finite import Inputs, Write, as_number
from .notes import Note, Suspicion, Taint, View, covers_storage
from .plans import Plan
from .unread_values import Ledger, Reader, Slot

_KEPT = 1 << 14  # Entries: several steps of a large model.
_SLOTS = 5  # For each: two ends, a position and two operands.
# For these, only the operands tell a pole from an overflow.
_FAIL_AT_THE_LOWEST = frozenset(("log", "log2", "log10", "log1p", "sqrt", "rsqrt"))
_PARTIAL = frozenset(("div", "reciprocal", "pow", "atanh", "logit"))
_UNKNOWN = Taint(False, None, None, None)


def can_measure(tensor: Tensor) -> bool:
    return tensor.itemsize > 1 and tensor.numel() > 0


class Extremes:
    def __init__(self) -> None:
        self.entries: dict[int | None, _Entry] = {}  # They refer to each other by number, so old ones are freed.
        self.ledger = Ledger(_KEPT * _SLOTS)
        self._numbers, self._weakly = itertools.count(), weakref.proxy(self)
        self._looks: weakref.WeakKeyDictionary[object, tuple[Note | None, int]] = weakref.WeakKeyDictionary()

    def explain(self, note: Note, old: Note | None, inputs: Inputs, args: Args, result: Tensor, step: int) -> Suspicion:
        """In place of `non_finite.explain`."""
        parents = [self._look_at(tensor, source) for tensor, source in inputs if can_measure(tensor)]
        entry = self._measure(result)
        write = entry.write = _Kept(entry, parents, note, old, args, result, step)
        entry.earlier = _number(old)
        if write.overwrote_unseen:
            entry.keep_trail(result, old)
        self.entries[entry.number] = entry
        return _Unread(self._weakly, entry.number)

    def _look_at(self, tensor: Tensor, source: Note | None) -> int:
        """The entry for exactly these values. Another part of their storage may be to blame for nothing."""
        storage, number = storage_of(tensor), _number(source)
        look = self._looks.get(storage)
        known = self.entries.get(look[1] if look and look[0] is source else number)
        if known and known.is_whole and covers_storage(tensor):
            return known.number
        entry = self._measure(tensor)
        entry.earlier = number
        entry.keep_trail(tensor, source)
        self.entries[entry.number] = entry
        if entry.is_whole:
            self._looks[storage] = source, entry.number
        return entry.number

    def _measure(self, tensor: Tensor) -> _Entry:
        number = next(self._numbers)
        self.entries.pop(number - _KEPT, None)  # Its slots are about to be overwritten.
        return _Entry(self._weakly, number, tensor)

    def settled(self, number: int) -> Taint | None:
        entry = self.entries.get(number)
        if entry and entry.taint is _UNKNOWN:
            unread = [each for each in list(self.entries.values()) if each.taint is _UNKNOWN]  # Parents first.
            read = self.ledger.reader()
            for each in unread:
                each.settle(read)
        return entry.taint if entry else _UNKNOWN

    def taint_of(self, number: int | None, is_nan: bool) -> Taint | None:
        """An entry that has been forgotten may have held such a value."""
        if number is None:
            return None
        taint = self.entries[number].taint if number in self.entries else Taint(is_nan, None, None, None)
        return taint if taint and taint.is_nan == is_nan else None


class _Unread(NamedTuple):
    """What a note holds. A tensor that outlives the guard must not keep the ledger alive."""

    extremes: Extremes
    number: int
    is_nan: bool = False  # As far as is known.

    def settled(self) -> Taint | None:
        return self.extremes.settled(self.number)


class _Entry:
    """A tensor that an op wrote, or only read."""

    taint: Taint | None = _UNKNOWN
    write: _Kept | None = None
    earlier: int | None = None  # The storage's entry before this one.
    ends = (0.0, 0.0)
    _trail: tuple[View, Slot] | None = None  # For values that the notes follow: where the first bad one would be.
    _position = 0

    def __init__(self, extremes: Extremes, number: int, tensor: Tensor) -> None:
        self.extremes, self.number, self.is_whole = extremes, number, covers_storage(tensor)
        lowest, highest = self._ends = extremes.ledger.slots(number * _SLOTS, 2, tensor)
        if tensor.is_contiguous():
            torch.aminmax(tensor, out=(lowest.tensor(), highest.tensor()))
        else:  # `aminmax` would first copy it, and it may be a transposed weight.
            torch.amin(tensor, out=lowest.tensor())
            torch.amax(tensor, out=highest.tensor())

    def keep(self, slot: int, value: Tensor) -> Slot:
        return self.extremes.ledger.keep(self.number * _SLOTS + slot, value)

    def keep_trail(self, tensor: Tensor, note: Note | None) -> None:
        # A note that has an entry for all its values needs no trail, which would keep copies of each step's operands.
        if note and not note.learned and not (note.taint and note.checked):
            self._trail = View.of(tensor, note), self.keep(2, _first_bad(tensor))

    def settle(self, read: Reader) -> None:
        self.ends = read(self._ends[0]), read(self._ends[1])
        self._position = int(read(self._trail[1])) if self._trail else 0
        is_nan = math.isnan(self.ends[0])
        if all(map(math.isfinite, self.ends)):
            rest = self.extremes.entries.get(self.earlier) if self.write and not self.is_whole else None
            self.taint = rest.taint if rest else None
        elif self.write is None:
            self.taint = self.extremes.taint_of(self.earlier, is_nan) or self.trail(is_nan)
        else:
            self.write.read_operands(read)
            self.taint = self.write.blame(is_nan)

    def trail(self, is_nan: bool) -> Taint:
        if self._trail is None:  # They are older than the guard.
            return Taint(is_nan, NonFinite("nan" if is_nan else "inf", None, None), None, None)
        return Taint(is_nan, None, self._trail[0], counting(1) + self._position)


class _Kept(Write):
    def __init__(
        self, entry: _Entry, parents: list[int], note: Note, old: Note | None, args: Args, result: Tensor, step: int
    ) -> None:
        super().__init__(note, old, args, result, step)
        self._entry: _Entry = weakref.proxy(entry)
        self._parents = parents
        self._operands: list[Any] = [
            entry.keep(slot, value) if isinstance(value, Tensor) else value
            for slot, value in enumerate(_operands(self.plan, args, result)[:2], start=3)
        ]

    def read_operands(self, read: Reader) -> None:
        self._operands = [as_number(read(value) if isinstance(value, Slot) else value) for value in self._operands]

    def causes(self, is_nan: bool) -> Iterator[Taint]:
        entry = self._entry
        numbers = (entry.earlier if self.updates else None, *self._parents)
        return filter(None, (entry.extremes.taint_of(number, is_nan) for number in numbers))

    def birth(self) -> NonFinite:
        (lowest, highest), entries = self._entry.ends, self._entry.extremes.entries
        sizes = [abs(end) for number in self._parents if number in entries for end in entries[number].ends]
        largest = max(filter(math.isfinite, sizes), default=None)
        return self.described(lowest if math.isfinite(highest) else highest, tuple(self._operands), largest)

    def bad_already(self, is_nan: bool) -> Taint:
        return self._entry.trail(is_nan)


def _number(note: Note | None) -> int | None:
    return note.taint.number if note and isinstance(note.taint, _Unread) else None


def _operands(plan: Plan, args: Args, result: Tensor) -> list[Any]:
    if plan.name in _FAIL_AT_THE_LOWEST and not plan.in_place:
        return [args[0].amin()]
    if plan.name in _PARTIAL and (numbers := plan.operands(args)) and _is_risky(plan, args, result):
        at = _first_bad(result)
        return [_element(value, result, at) for value in numbers]
    return []


def _is_risky(plan: Plan, args: Args, result: Tensor) -> bool:
    """Dividing by a number, or raising to a whole power, has no pole, and the search costs two more passes."""
    if plan.name not in ("div", "pow") or type(args[1]) not in (int, float) or result.dtype is torch.float16:
        return True
    return bool(args[1] == 0 if plan.name == "div" else args[1] < 0 or args[1] % 1)


def _first_bad(tensor: Tensor) -> Tensor:
    """The position of a NaN, which `argmax` ranks highest, or else of an infinity."""
    return tensor.abs().argmax()


def _element(value: Any, result: Tensor, at: Tensor) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.expand(result.shape).take(at) if value.dim() else value
