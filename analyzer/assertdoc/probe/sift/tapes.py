"""Decides whether a batch must run, by the tapes of those that have."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from ..loaders import Path
from ..mistakes import report
from ..pipeline import internals
from .fields import Fields
from .op_log import Entry, slice_of
from .tape import Outcome, Ranges, Tape

_MOST_TAPES = 16  # For one layout. A job that does more different things with its batches runs them all.
_MOST_STEPS = 1000
_REFUSALS = (RuntimeError, IndexError, ValueError)  # What ops raise.
_MOST_WORDS = 1 << 22
_LARGEST_FOLLOWED = 1 << 16  # Elements.
_PROOFS = 4  # That a field has changed while nothing that came from Python did.


class Tapes:
    def __init__(self) -> None:
        self.used: set[Path] = set()  # The fields on which a check may depend.
        self.version = 0  # Rises when the job has done something new.
        self._tapes: dict[object, dict[int, Tape]] = {}
        self._ranges: Ranges = {}
        self._followed: dict[Path, _Words] = {}
        self._hidden: dict[int, object] = {}  # By tape, what first came from out of sight.

    @property
    def goes_by_value(self) -> bool:
        return any(words.may_matter for words in self._followed.values())

    def is_new(self, fields: Fields) -> bool:
        return (bool(self._followed) and self._has_new_words(fields.paths, fields.values)) or self._may_fail(fields)

    def _may_fail(self, fields: Fields) -> bool:
        tapes = self._tapes.get(_layout(fields), {})
        if len(tapes) > _MOST_TAPES:
            return True
        try:
            outcomes = [tape.play(fields, self._ranges) for tape in tapes.values()]
        except Exception as error:
            if not isinstance(error, _REFUSALS):  # The job will meet one of those itself, if it is real.
                report(error)
            return True
        return Outcome.MAY_FAIL in outcomes or Outcome.PASSES not in outcomes

    def all_pass(self, first: Fields, columns: Sequence[Sequence[Any]]) -> bool:
        """For batches that differ from the first only in their values. False where they cannot be judged together."""
        if any(self._has_new_words(first.paths, values) for values in (zip(*columns) if self._followed else ())):
            return False
        tapes = self._tapes.get(_layout(first), {}).values()
        used = {slot for tape in tapes for slot in tape.inputs if slot < len(columns)}
        if not all(isinstance(first.values[at], Tensor) for at in used):
            return False
        stacks = {at: internals.functions.stack(columns[at]) for at in used}
        if 0 < len(tapes) <= _MOST_TAPES and all(tape.passes_as_a_whole(first, stacks) for tape in tapes):
            return True
        together = copy.copy(first)
        with internals.vectorized(len(columns[0])) as as_one:
            together.values = [as_one(stacks[at]) if at in used else value for at, value in enumerate(first.values)]
            return not self._may_fail(together)

    def _has_new_words(self, paths: list[Path], values: Sequence[Any]) -> bool:
        return any(path in self._followed and self._followed[path].is_new(new) for path, new in zip(paths, values))

    def learn(self, given: Fields, copy: Fields, entries: list[Entry]) -> None:
        """The job has run these fields, and no check failed. `copy` has their values from before."""
        found, tapes = slice_of(entries, given.values), self._tapes.setdefault(_layout(copy), {})
        tape = Tape(found, given) if len(tapes) <= _MOST_TAPES else None
        if tape is None or len(tape.steps) > _MOST_STEPS:
            return
        tape.learn(copy, tapes.get(tape.name), self._ranges)
        self.version += tape.name not in tapes
        tapes[tape.name] = tape
        suspects = {*found.escaped, *(set(copy.loose) - found.used)} if found.hidden else set()
        self.used.update(copy.paths[at] for at in (*found.used, *suspects))
        hidden = [_fingerprint(tensor) for tensor in found.hidden]
        has_changed = self._hidden.setdefault(tape.name, hidden) != hidden
        for at in suspects:
            self._followed.setdefault(copy.paths[at], _Words()).learn(copy.values[at], has_changed)


class _Words:
    """For a field that may reach a check by way of Python, where no tape can follow: its words or numbers so far."""

    def __init__(self) -> None:
        self._known: set[int] = set()
        self._harmless: set[object] | None = set()  # Its contents, for as long as they have changed nothing.

    @property
    def may_matter(self) -> bool:
        return self._harmless is None

    def is_new(self, value: Any) -> bool:
        if self._harmless is not None and len(self._harmless) >= _PROOFS:
            return False
        return not _can_follow(value) or not self._known.issuperset(_words(value))

    def learn(self, value: Any, has_changed: bool) -> None:
        if has_changed:
            self._harmless = None
        elif self._harmless is not None and len(self._harmless) < _PROOFS:
            self._harmless.add(_fingerprint(value) if _can_follow(value) else len(self._harmless))
        if _can_follow(value) and len(self._known) < _MOST_WORDS:
            self._known.update(_words(value))


def _can_follow(value: Any) -> bool:
    return value is not None and not (isinstance(value, Tensor) and value.numel() > _LARGEST_FOLLOWED)


def _words(value: Any) -> Iterable[Any]:
    if isinstance(value, Tensor):
        return value.reshape(-1).tolist()
    return (hash(word) for text in value for word in (*text.split(), len(text), (len(text.split()),)))


def _fingerprint(value: Any) -> int:
    return hash(tuple(value.reshape(-1)[:_LARGEST_FOLLOWED].tolist() if isinstance(value, Tensor) else value))


def _layout(fields: Fields) -> object:
    kinds = [
        value is None if value is None or type(value) is list else (value.dtype, value.ndim) for value in fields.values
    ]
    return *fields.paths, *kinds
