"""Reads one pass of one loader ahead of the job, and hands over the batches that were chosen."""

from __future__ import annotations

import collections
import copy
import functools
import time
from typing import Any, NamedTuple

from torch import Tensor

from ..loaders import Batch, Feed, Fetch
from ..mistakes import dispensable, foreign_code, report_if_ours
from ..pipeline import internals, thread
from .bundles import SIZE, Bundler
from .fields import Fields, Unreadable
from .handed_batches import HandedBatch, Pace
from .loader_state import Shared, Source
from .peers import ranks
from .unprobed_loading import needs_the_probe, unprobed

_MOST_WAITING = 2048  # A job that only counts its batches never works on them.
_MOST_SAMPLES = 1 << 28
_LAPPING_SECONDS = 20  # For a sampler that goes on after it has drawn every sample.
_MOST_KEPT = 4  # Copies of batches that are not new.


class Item(NamedTuple):
    batch: Any = None
    data: Any = None
    fields: Fields | None = None  # None where they cannot be read.
    error: Exception | None = None  # What the loader raised instead, as at its end.

    @property
    def is_the_end(self) -> bool:
        return isinstance(self.error, StopIteration)


class Reader:
    def __init__(self, shared: Shared, source: Source, feed: Feed, serial: int) -> None:
        self.shared, self.source, self.feed, self.serial = shared, source, feed, serial
        self.pace = Pace(lambda: shared.probe.steps, source.rhythm)
        self.ahead: collections.deque[Item] = collections.deque()  # Read, and neither skipped nor chosen yet.
        self.early: collections.deque[Item] = collections.deque()  # Loaded for a bundle, after those.
        self.chosen: collections.deque[tuple[Item, bool]] = collections.deque()  # And whether it must be awaited.
        self.given = self.skipped = self.rows = 0
        self.latest: HandedBatch | None = None
        self.is_over = False
        self.is_beside = False  # The job takes turns with another loader.
        self._loaded = 0
        if feed.is_indexed and not source.drawn:
            with dispensable(), foreign_code():  # With a sampler of its own, a dataset needs no length.
                samples = len(feed.dataset())
                source.drawn = bytearray(samples if samples <= _MOST_SAMPLES else 0)
        self._drawn_before = self._drawn_last_lap = self._count_drawn()
        # A sampler may never end. It has then gone a lap once it has drawn this rank's share of the samples.
        self._lap = self._rest_of_lap = -(-len(source.drawn) // ranks())
        self.whole_since: float | None = None  # When a lap ended with every sample read.

    @property
    def position(self) -> int:
        """How many batches the real job has had."""
        return self.given + self.skipped

    def read(self) -> Item:
        """Call it without the probe."""
        item = self.early.popleft() if self.early else self._load()
        self.shared.probe.batches.read += item.error is None
        return self._counted(item)

    def read_bundle(self, bundler: Bundler, kept: int) -> tuple[bool, int]:
        """Returns whether all passed, and how many were then dropped. `read` gives the rest, at least `kept`."""
        feed, first, end = self.feed, self.feed.delivered, None
        bundle: list[tuple[list[int], Any, Any]] = []
        try:
            for indices, data in feed.read_many(SIZE):
                bundle.append((indices, data, data if bundler.is_flat else _fields(data)))
        except Exception as error:
            report_if_ours(error)
            end = Item(error=error)
        if end is None and len(bundle) < SIZE:
            feed.finish()
            end = Item(error=StopIteration())
        has_passed = end is None and bundler.all_pass([judged for _, _, judged in bundle])
        dropped = max(len(bundle) - kept, 0) if has_passed and not self.source.repeats.is_looking else 0
        if dropped:
            self.shared.probe.batches.read += dropped
            self._count_samples([index for indices, _, _ in bundle[:dropped] for index in indices], dropped)
        for number, (indices, data, judged) in enumerate(bundle[dropped:], first + dropped):
            self.early.append(Item(Batch(feed, indices, number), data, _fields(data) if judged is data else judged))
        self.early.extend(filter(None, [end]))
        return has_passed, dropped

    def _load(self) -> Item:
        try:
            if self.source.needs_the_probe:
                with thread.setting("unprobed", False), self.shared.probe.mode.watching():
                    batch, data = self.feed.read()
            else:
                batch, data = self.feed.read()
        except Exception as error:
            return Item(error=error)
        return Item(batch, data, _fields(data))

    def take(self, fetch: Fetch) -> tuple[Item, Fetch | None]:
        """The next batch, which will run whatever it holds. With `fetch`, if the other listeners have yet to see it."""
        if self.ahead or self.early:
            with unprobed():
                return self.ahead.popleft() if self.ahead else self.read(), fetch
        try:
            batch, data = fetch()
        except Exception as error:
            return self._counted(Item(error=error)), None
        with unprobed():
            self.source.needs_the_probe |= not self.feed.workers and needs_the_probe(data)
            return self._counted(Item(batch, data, _fields(data))), None

    def _reached_the_end(self) -> None:
        has_drawn_all = self._has_drawn_all(self._drawn_before)
        self.source.repeats.read_whole(self._loaded, has_drawn_all, was_quiet=not self.pace.has_learnt)
        if has_drawn_all:
            self.shared.read_whole(self.feed)

    def _finish_lap(self) -> None:
        self._rest_of_lap += self._lap
        if self._has_drawn_all(self._drawn_last_lap):
            self.shared.read_whole(self.feed)
            self.whole_since = time.monotonic()
        self._drawn_last_lap = self._count_drawn()

    @property
    def seems_endless(self) -> bool:
        has_lapped = self.whole_since is not None and time.monotonic() > self.whole_since + _LAPPING_SECONDS
        return has_lapped and self._loaded > self._stated_length

    @functools.cached_property
    def _stated_length(self) -> int:
        return self.feed.stated_length() or 0

    def _count_drawn(self) -> int:
        return len(self.source.drawn) - self.source.drawn.count(0)

    def _has_drawn_all(self, before: int) -> bool:
        """A sampler may leave samples for a later pass: a weighted one, or one that drops the last batch.

        Then a pass that draws no sample for the first time also counts. The ranks' shares add up to the whole.
        """
        drawn, now = self.source.drawn, self._count_drawn()
        return not drawn or now == before or now * ranks() >= len(drawn)

    def _counted(self, item: Item) -> Item:
        repeats, (batch, _, fields, error) = self.source.repeats, item
        if error is not None:
            if item.is_the_end:
                self._reached_the_end()
            return item
        if fields is not None and repeats.is_looking:
            with dispensable():  # Without marks, each pass is read whole.
                repeats.look_at(batch, self._loaded, fields)
        self._count_samples(batch.indices, 1)
        return item

    def _count_samples(self, indices: list[int], batches: int) -> None:
        self._loaded += batches
        drawn = self.source.drawn
        try:
            has_an_end = self.feed.is_indexed or self.shared.is_counted
            is_fresh = not drawn[indices[0]] if drawn and indices else has_an_end and not self.feed.epoch
            self.shared.probe.batches.fresh += is_fresh * batches
            for index in indices:
                drawn[index] = 1
        except IndexError:  # The sampler's keys are not places.
            pass
        if self._loaded == self.feed.length:  # The job may not ask again.
            self._reached_the_end()
        if self._lap and self.whole_since is None:
            self._rest_of_lap -= len(indices)
            if self._rest_of_lap <= 0:
                self._finish_lap()

    def is_new(self, together: list[Item]) -> bool:
        """For a batch of this loader, and those that the job takes from others to go with it."""
        batches = [item.fields for item in together if item.fields is not None]
        return len(batches) < len(together) or self.source.tapes.is_new(Fields.side_by_side(batches))

    def again(self) -> Item:
        batch, data = self.source.spare
        with dispensable(), foreign_code(), internals.unwatched():  # The job may change what it gets.
            data = copy.deepcopy(data)
        return Item(Batch(self.feed, batch.indices), data, _fields(data))

    def hand_over(self, item: Item, fetch: Fetch | None, is_awaited: bool) -> tuple[Batch, Any]:
        """With `fetch`, for a batch that the other listeners have yet to see."""
        if item.error is not None:
            raise item.error
        batch, data, fields = item.batch, item.data, item.fields
        if fetch is not None:
            if self.feed.pins_late:
                with unprobed():
                    data = internals.pin_batch(data)
                    fields = _fields(data)
                    item = Item(batch, data, fields)
            self.feed.held.append((batch, data))
            batch, data = fetch()
        pace = self.pace
        with unprobed():
            is_awaited = is_awaited or (not self.is_beside and self.is_new([item]))
            handed = self.latest = HandedBatch(pace, fields, self.given, self.skipped, is_awaited)
            if fields is not None:
                self.rows += len(batch.indices) or _rows_of(fields)
                if len(pace.waiting) < (_MOST_KEPT if pace.current is None or not is_awaited else _MOST_WAITING):
                    handed.copy = fields.copy()
                    self.source.unlearnt.append(handed)
            self.shared.flow.arrived(handed)
            if handed.copy is None:
                handed.drop_fields()
        if len(pace.waiting) >= _MOST_WAITING:
            pace.waiting.popleft().drop_fields()
        pace.waiting.append(handed)
        self.given += 1
        return batch, data


def _fields(data: Any) -> Fields | None:
    try:
        return Fields(data)
    except (Unreadable, ValueError, OverflowError, RuntimeError):  # Such as a number that no tensor can hold.
        return None


def _rows_of(fields: Fields) -> int:
    return next((len(value) for value in fields.values if isinstance(value, Tensor) and value.dim()), 0)
