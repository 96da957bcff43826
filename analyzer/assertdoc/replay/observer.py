"""Hears about a replay while it runs."""

from collections.abc import Iterable, Mapping

from assertdoc.protocol.facts import FaultFacts, Progress
from assertdoc.protocol.settings import ShieldKind
from assertdoc.protocol.way import Way
from assertdoc.replay.result import Replay
from assertdoc.replay.shield.stops import Stop


class Observer:
    """This one keeps quiet."""

    def starting(self, shield: ShieldKind, gaps: tuple[str, ...], output: str) -> None:
        """Called before the command starts."""

    def running(self, seconds: float, reached: Mapping[Way, Progress], torch_loaded: bool) -> None:
        """Called several times a second."""

    def serving(self, seconds: float, ports: Iterable[int]) -> None:
        """Called in place of `running` while the job waits for requests."""

    def loader_unread(self, progress: Progress, budget: float) -> None:
        """A sift has found nothing, and starts again without skipping."""

    def sifted(self, replay: Replay, budget: float | None) -> None:
        """A sift or a skim has ended, and its result may yet change. The full maths go on for `budget` seconds."""

    def found(self, replay: Replay) -> None:
        """The verdict stands. Later steps only add to it."""

    def stopped(self, stops: Iterable[Stop]) -> None:
        """Called several times a second, with all that the shield has stopped."""

    def working(self, seconds: float, doing: str) -> None:
        """Called several times a second during later trials, with a few words on what they are for."""

    def debugging(self, fault: FaultFacts) -> None:
        """Called before the debugger takes over the terminal."""
