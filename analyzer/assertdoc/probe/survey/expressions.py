"""Describes the values of the project's own expressions, and the files that they open. It starts before torch."""

from __future__ import annotations

import builtins
import collections
import contextlib
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import thread_time, time
from typing import Any

from ...protocol.facts import Frame
from ...protocol.survey import WATCH, FileUse, Sighting, Survey
from ..frames import user_frames
from ..mistakes import dispensable
from ..sink import Sink

_SECONDS_EACH = 0.1  # After that, an expression is only watched for the bad value as a plain integer.
_FLOAT_WEIGHT = 20  # A model has thousands of expressions of floats, and a bad index is seldom in one.
_FEW = 12
_NAMES = 64
_LONGEST_LIST = 1 << 20
_MOST_FILES = 256
_COLLECTIONS = (list, tuple, dict, set)
_ARRAYS = ("torch.Tensor", "torch.Parameter", "numpy.ndarray", "pandas.DataFrame", "pandas.Series")


@contextlib.contextmanager
def _no_tensors(tensor: Any) -> Iterator[bool]:
    yield False


class Expressions:
    reading: Callable[[Any], Any] = staticmethod(_no_tensors)  # Enters to read a tensor, and says whether it may.

    def start(self, survey: Survey, sink: Sink, project: str) -> None:
        self._sink, self._project, self._bound = sink, project, survey.bound or 0
        wanted = [float(value) for value in (survey.value, *survey.earlier_values) if value is not None]
        self._wants_nan, self._wanted = not all(map(math.isfinite, wanted)), set(filter(math.isfinite, wanted))
        self._seen: dict[int, Sighting] = {}
        self._spent: dict[int, float] = {}
        self._changes: dict[int, int] = {}
        self._unsent: set[int] = set()
        self._collections: dict[int, tuple[Any, int]] = {}
        self._files: set[tuple[str, bool]] = set()
        setattr(builtins, WATCH, self.watch)
        sys.addaudithook(self._audit)

    def watch(self, expression: int, value: Any) -> Any:
        known, kind = self._seen.get(expression), _plain_type(value)
        if known is not None:
            is_news = kind is int and known.held_at is None and value in self._wanted
            if kind is str or (not is_news and self._spent.get(expression, 0) > _SECONDS_EACH):
                return value
        began = thread_time()
        now = known or Sighting(expression, time(), f"{str(kind.__module__).partition('.')[0]}.{kind.__name__}")
        with dispensable(RuntimeError, TypeError, ValueError, OverflowError):  # A sparse tensor has no minimum, say.
            now = self._described(now, value)
        if now is not known:
            self._seen[expression] = now
            changes = self._changes[expression] = self._changes.get(expression, 0) + 1
            # A worker may end without warning, so nothing waits. A counter changes for ever, so it is thinned out.
            if known is None or changes < 4 * _FEW or changes & (changes - 1) == 0 or now.held_at != known.held_at:
                self._sink.record(now)
            else:
                self._unsent.add(expression)
        is_unlikely = self._bound and len(now.shape) > 1 and bool((now.low or 0) % 1 or (now.high or 0) % 1)
        cost = (thread_time() - began) * (_FLOAT_WEIGHT if is_unlikely else 1)
        self._spent[expression] = self._spent.get(expression, 0) + cost
        return value

    def send_the_rest(self) -> None:
        while self._unsent:
            self._sink.record(self._seen[self._unsent.pop()])

    def note_growth(self) -> None:
        for expression, (collection, length) in self._collections.items():
            if len(collection) > length:
                self._sink.record(replace(self._seen[expression], grew_to=len(collection)))
        self._collections.clear()

    def _described(self, seen: Sighting, value: Any) -> Sighting:
        kind = _plain_type(value)
        if kind in _COLLECTIONS:
            if seen.length is None and value:
                names = tuple(itertools.islice(value.values() if _is_numbered(value) else value, _NAMES))
                is_names = all(type(name) is str for name in names)
                seen = replace(seen, length=len(value), names=tuple(name[:80] for name in names) if is_names else ())
            if kind is not tuple and 0 <= self._bound - len(value) <= _FEW:
                self._collections[seen.expression] = value, len(value)
        if seen.low is None and not seen.shape and seen.type in _ARRAYS and hasattr(kind, "shape"):
            seen = _with_shape(seen, value)
        measured = self._measure(value)
        if measured is None:
            return seen
        low, high, holds, is_single = measured
        if holds and seen.held_at is None:
            seen = replace(seen, held_at=time(), kinds=self._kinds(value) if seen.shape and not self._wants_nan else 0)
        if low is None:
            return seen
        if is_single and low not in seen.numbers and (len(seen.numbers) < _FEW or low == self._bound):
            seen = replace(seen, numbers=(*seen.numbers, low))
        if seen.low is None or seen.high is None:
            return replace(seen, low=low, high=high)
        is_wider = low < seen.low or high > seen.high
        return replace(seen, low=min(low, seen.low), high=max(high, seen.high)) if is_wider else seen

    def _kinds(self, array: Any) -> int:
        if type(array).__module__.startswith(("numpy", "pandas")):
            return len(sys.modules["numpy"].unique(array))
        with self.reading(array):
            return len(array.detach().double().unique())

    def _measure(self, value: Any) -> tuple[Any, Any, bool, bool] | None:
        """The finite extremes, whether it holds the bad value, and whether it is a single number."""
        kind, numpy, torch = _plain_type(value), sys.modules.get("numpy"), sys.modules.get("torch")
        if numpy and issubclass(kind, numpy.number):
            value = value.item()
            kind = type(value)
        if kind in (int, float):
            is_finite = math.isfinite(value)
            return (value, value, value in self._wanted, True) if is_finite else (None, None, self._wants_nan, True)
        if kind in _COLLECTIONS:
            items = value.values() if kind is dict else value
            if 0 < len(value) <= _LONGEST_LIST and all(type(item) is int for item in items):
                return min(items), max(items), not self._wanted.isdisjoint(items), False
            return None
        if torch and issubclass(kind, torch.Tensor):
            with self.reading(value) as is_readable:
                is_numbers = is_readable and value.dtype is not torch.bool
                return self._measure_array(value.detach().double(), torch.isfinite) if is_numbers else None
        if numpy and kind.__module__.startswith("pandas") and kind.__name__ in ("Series", "DataFrame"):
            if kind.__name__ == "DataFrame":  # A table is no one index's place.
                value = value.select_dtypes("number") if self._wants_nan else None
            value = None if value is None else value.to_numpy()
        if numpy and issubclass(type(value), numpy.ndarray) and value.dtype.kind in "iuf":
            is_mapped = isinstance(value, numpy.memmap) and value.size > _LONGEST_LIST  # It may fill a disk.
            return None if is_mapped else self._measure_array(value, numpy.isfinite)
        return None

    def _measure_array(self, array: Any, isfinite: Callable[[Any], Any]) -> tuple[Any, Any, bool, bool] | None:
        if 0 in array.shape:
            return None
        low, high = array.min().item(), array.max().item()
        holds = self._wants_nan and not (math.isfinite(low) and math.isfinite(high))
        if not (math.isfinite(low) and math.isfinite(high)):
            array = array[isfinite(array)]
            low, high = (array.min().item(), array.max().item()) if len(array) else (None, None)
        if low is not None:
            holds = holds or any(low <= value <= high and bool((array == value).any()) for value in self._wanted)
        return low, high, holds, not array.shape

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event != "open" or len(self._files) >= _MOST_FILES or not isinstance(args[0], (str, os.PathLike)):
            return
        with contextlib.suppress(OSError):  # The working folder may be gone.
            file, is_written = os.path.abspath(os.fsdecode(args[0])), bool(args[2] & (os.O_WRONLY | os.O_RDWR))
            is_wanted = not file.endswith((".py", ".pyc")) and "__pycache__" not in file and "-packages" not in file
            if is_wanted and file.startswith(self._project) and (file, is_written) not in self._files:
                self._files.add((file, is_written))
                self._sink.record(FileUse(file, self._running_line(), is_written))

    def _running_line(self) -> Frame | None:
        frame = next(user_frames(self._project), None)
        return frame and Frame(
            os.path.abspath(frame.f_code.co_filename), frame.f_lineno, frame.f_code.co_name, "", True
        )


def _plain_type(value: Any) -> type:
    """The standard library's kinds of dict run none of the job's code as they are read."""
    return dict if type(value) in (collections.defaultdict, collections.OrderedDict) else type(value)


def _with_shape(seen: Sighting, array: Any) -> Sighting:
    shape = tuple(size for size in array.shape if type(size) is int)
    return replace(seen, shape=shape) if shape else seen


def _is_numbered(collection: Any) -> bool:
    return _plain_type(collection) is dict and type(next(iter(collection))) is int


EXPRESSIONS = Expressions()
