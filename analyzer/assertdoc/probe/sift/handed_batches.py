"""The batches that the job has been handed, and how many of its steps the skipped ones stand for."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .fields import Fields

_LONGEST_HISTORY = 2048
_MOST_MERGED = 16  # Batches that one rank joins, to share them out.
_MOST_WITHOUT_A_STEP = 512  # Batches.
_MOST_WITHOUT_A_RHYTHM = 64  # Steps.


@dataclass(eq=False)
class HandedBatch:
    """Libraries fetch ahead, so a batch may wait some time before the job works on it."""

    pace: Pace
    fields: Fields | None  # Dropped once they have been learnt, or will not be.
    number: int  # Among those that the job got in this pass.
    skipped: int  # Before it, in this pass.
    is_awaited: bool  # Nothing more is skipped until it has run.
    leader: HandedBatch | None = None  # Of the loader that this one is read beside.
    followers: list[HandedBatch] = field(default_factory=list)
    thread: int | None = None  # That works on it.
    has_faulted: bool = False
    copy: Fields | None = None  # From before the job could change them.
    first_entry: int = 0  # In the log of ops.

    @property
    def loose(self) -> list[Any]:
        return [self.fields.values[at] for at in self.fields.loose] if self.fields else []

    def drop_fields(self) -> None:
        self.fields = self.copy = None


class Pace:
    """The rhythm of the job's steps in one pass: (1,) as a rule, and (0, 0, 0, 1) when it accumulates gradients."""

    def __init__(self, steps: Callable[[], int], earlier: tuple[int, ...] | None) -> None:
        self.rhythm: tuple[int, ...] | None = None  # From the first batch. Empty where there is none to be found.
        self.current: HandedBatch | None = None
        self.waiting: collections.deque[HandedBatch] = collections.deque()
        self.is_open = False  # The job is still working on the current batch.
        self.trains = False  # A backward pass has followed one of its batches.
        self.counts = True  # Of loaders that are read side by side, only one does.
        self.has_learnt = False  # A new batch has passed.
        self._steps, self._earlier = steps, earlier
        self._history: list[int] = []
        self._first = 0  # The number of the batch with which the history starts.
        self._began = 0  # The job's steps before the current batch.

    @property
    def period(self) -> int:
        return len(self.rhythm or ()) or 1

    @property
    def is_busy(self) -> bool:
        is_working = self.is_open and self.current is not None and self.current.is_awaited
        return is_working or any(handed.is_awaited for handed in self.waiting)

    @property
    def has_lost_count(self) -> bool:
        """Batches were skipped, and the job has kept to no rhythm, as when its gradient accumulation grows."""
        return self.counts and not self.rhythm and self.current is not None and self.current.skipped > 0

    def begin(self, handed: HandedBatch) -> None:
        """The job works on this batch. Any that it got earlier and has not used, it has dropped or merged."""
        if self.current is None and handed.number > _MOST_MERGED:  # A resumed job has passed over those before.
            while self.waiting and self.waiting[0].number < handed.number:
                self.waiting.popleft().drop_fields()
            self._first = handed.number
        while handed.thread is None and self.waiting:
            self._close()
            self.current = self.waiting.popleft()
            self.current.thread, self.is_open, self._began = threading.get_ident(), True, self._steps()
            if self.current is not handed:
                self.current.drop_fields()

    def asked_for_more(self) -> None:
        if self.current is not None and self.current.thread == threading.get_ident():
            self._close()

    def _close(self) -> None:
        if self.is_open and len(self._history) < _LONGEST_HISTORY:
            self._history.append(self._steps() - self._began)
        self.is_open = False

    def find_rhythm(self, fewest: int) -> bool:
        """Whether skipping may start. A new rhythm must have shown twice, and over the `fewest` batches."""
        history = self._history
        if self.rhythm == () or (self.rhythm and self._fits(self.rhythm)):
            return True
        self.rhythm = self._shortest_rhythm(fewest)
        if self.rhythm is None and sum(history) > _MOST_WITHOUT_A_RHYTHM:
            self.rhythm = ()
        return self.rhythm is not None

    def _shortest_rhythm(self, fewest: int) -> tuple[int, ...] | None:
        history, earlier = self._history, self._earlier
        if earlier and len(history) == len(earlier) and sum(history) == sum(earlier):
            return tuple(history)
        if not any(history):
            return (0,) if len(history) >= (_MOST_WITHOUT_A_STEP if self.trains else 2) else None
        start = 0 if history[0] else 1  # As with `if i and i % 4 == 0`.
        for period in range(1, len(history) // 2 + 1 if len(history) >= fewest else 0):
            last = len(history) - period
            rhythm = tuple(history[last + (place - last) % period] for place in range(period))
            if self._fits(rhythm) and sum(history[start:]) >= 2 * sum(rhythm) > 0:
                return rhythm
        return None

    def _fits(self, rhythm: tuple[int, ...]) -> bool:
        history = self._history
        return all(history[at] == rhythm[at % len(rhythm)] for at in range(0 if history[0] else 1, len(history)))

    def _ahead(self, number: int, batches: int) -> int:
        """The steps that the job would take on so many batches, from the one of this number."""
        rhythm = self.rhythm or self._earlier or (0,)
        whole, rest = divmod(batches, len(rhythm))
        return whole * sum(rhythm) + sum(rhythm[(number - self._first + at) % len(rhythm)] for at in range(rest))

    def skipped_steps(self) -> int:
        """What the real job's count of steps is ahead by."""
        handed = self.current
        if handed is None or not handed.skipped or not self.counts:
            return 0
        has_stepped = not self.is_open or self._steps() > self._began
        return self._ahead(handed.number + has_stepped, handed.skipped)

    def position_after(self, steps: int) -> int | None:
        """How many batches the real job has had in this pass, when it has taken so many more steps."""
        handed, total = self.current, sum(self.rhythm or ())
        if handed is None or not total:
            return None
        position = handed.number + handed.skipped + (not self.is_open or self._steps() > self._began)
        whole = max(0, (steps - 1) // total)
        batches = whole * self.period
        while self._ahead(position, batches) < steps:
            batches += 1
        return position + batches
