"""What the search for a fix found, as plain frozen data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from assertdoc.protocol.facts import Site


@dataclass(frozen=True)
class Name:
    """A word from the job."""

    text: str


Sentence = tuple[str | Name | Site, ...]  # The strings are our own words, with code between backticks.


class Place(NamedTuple):
    """A file, perhaps with a line, or else a flag of the command."""

    file: str | None = None
    line: int | None = None
    flag: str | None = None


class Coverage(NamedTuple):
    """How much of the data a trial saw."""

    samples: int | None  # None for a job without a loader.
    of: int | None
    calls: int  # Of the failing check.
    is_whole: bool
    seconds_needed: float | None = None  # For a whole pass, at the pace of this one.


@dataclass(frozen=True)
class Counts:
    """The values that reached the failing check."""

    total: int
    bad: int
    low: float | None
    high: float | None
    kinds: int
    values: Mapping[float, int] = field(repr=False)  # Only the extremes, if there are very many kinds.
    coverage: Coverage


class LimitSource(NamedTuple):
    place: Place
    text: str
    is_proved: bool  # A trial changed it, and the limit moved.
    key: str | None = None  # Of a setting.


@dataclass(frozen=True)
class Fix:
    summary: Sentence
    place: Place
    shown: tuple[tuple[Place, str, str], ...] = ()  # Each changed line, before and after.
    patch: str | None = None
    command: tuple[str, ...] | None = None
    passed: Coverage | None = None  # None if it was not tried.
    later_error: str | None = None  # The type of one that ended its trial, and ends the job without it too.


@dataclass(frozen=True)
class Remedy:
    counts: Counts | None = None
    limit: LimitSource | None = None
    made_at: tuple[Place, str] | None = None  # The project's expression that first held the value.
    cause: str | None = None  # With `why`, in place of what the rules say.
    why: Sentence = ()
    fixes: tuple[Fix, ...] = ()
    rejected: int = 0  # Changes that failed their trial.
    unfinished: str | None = None  # What cut the search short.
    trials: int = 0
    seconds: float = 0
