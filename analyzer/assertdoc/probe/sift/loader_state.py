"""What a sift keeps from one pass to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...protocol.facts import SiftEvent, Sifting
from ..loaders import Feed
from ..mistakes import dispensable
from ..pipeline import Probe
from ..pipeline.sites import Spot, describe_spot
from .fields import Fields
from .flow import Flow
from .handed_batches import HandedBatch
from .repeats import Repeats
from .tapes import Tapes
from .unprobed_loading import unprobed


class Source:
    """One dataset, as one part of the job reads it."""

    def __init__(self) -> None:
        self.tapes = Tapes()
        self.repeats = Repeats(self.tapes)
        self.rhythm: tuple[int, ...] | None = None
        self.needs_the_probe = False
        self.spare: Any = None  # A skipped batch, with which the job can finish a step.
        self.drawn = bytearray()  # For each sample, whether it has been read.
        self.unlearnt: list[HandedBatch] = []

    def learn(self, flow: Flow) -> None:
        """From the batches that the job has finished with. One that faulted stays new, so that its like will run."""
        for handed in self.unlearnt:
            pace, together = handed.pace, [handed, *handed.followers]
            if handed.leader is None and handed.thread and (handed is not pace.current or not pace.is_open):
                given = [each.fields for each in together if each.fields]
                copies = [each.copy for each in together if each.copy and not each.has_faulted]
                if len(copies) == len(together) and (entries := flow.entries_for(handed)) is not None:
                    pace.has_learnt |= handed.is_awaited or bool(handed.followers)
                    with dispensable(RuntimeError, IndexError), unprobed():  # What is not learnt stays new.
                        self.tapes.learn(Fields.side_by_side(given), Fields.side_by_side(copies), entries)
                for each in together:
                    each.drop_fields()
        self.unlearnt = [handed for handed in self.unlearnt if (handed.leader or handed).copy]
        flow.tidy()


class Shared:
    """By all the passes of a process."""

    def __init__(self, probe: Probe, flow: Flow) -> None:
        self.probe, self.flow = probe, flow
        self.unread: dict[int, Spot | None] = {}  # Datasets that have a loader, and have had no pass.
        # From whatever runs the training loop: the steps, or the batches of this pass, after which it acts next.
        self.steps_until: list[Callable[[], int | None]] = []
        self.positions: list[Callable[[], int | None]] = []
        self.is_counted = False  # Such a library's counts include the skipped batches.
        self.begun: set[int] = set()  # Datasets, and those of which every sample has been read.
        self.whole: set[int] = set()
        self._told: set[str] = set()

    def count_unfinished(self) -> None:
        self.probe.batches.unfinished = len(self.unread) + len(self.begun - self.whole)

    def read_whole(self, feed: Feed) -> None:
        self.whole.add(feed.identity)
        self.count_unfinished()

    def tell_of_unread_loaders(self) -> None:
        """As the sift ends."""
        for site in self.unread.values():
            self.probe.sink.record(Sifting("unread", describe_spot(site)))
        if self.unread and not self.is_counted:
            self.probe.sink.record(Sifting("uncounted"))

    def tell(self, event: SiftEvent, site: Spot | None) -> None:
        if event not in self._told:
            self._told.add(event)
            self.probe.sink.record(Sifting(event, describe_spot(site)))

    @property
    def has_skipped(self) -> bool:
        return "skipped" in self._told
