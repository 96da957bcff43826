"""One pass of one loader: which batches are skipped, and how the job gets to what comes after them."""

from __future__ import annotations

import collections
import time
from collections.abc import Iterator, Sequence
from typing import Any

from ...protocol.reasons import Reason
from ...protocol.sift_messages import WaitForLoaders
from ..loaders import Batch, Feed, Fetch
from ..mistakes import dispensable
from ..pipeline import internals
from .bundles import SIZE, Bundler
from .loader_state import Shared, Source
from .peers import EVERYTHING, Peers
from .reader import Item, Reader
from .unprobed_loading import unprobed

_SHORT_PASS = 16  # Batches. The first time, such a pass runs whole.
_TAIL = 2  # Before the job acts on a count: one batch to bring the count up to date, and the last itself.
_VOTE_SECONDS, _VOTE_BATCHES = 0.05, 64
_PROGRESS_SECONDS = 0.25

Round = list[Item]  # A batch of this loader, and those that the job takes from others to go with it.


class Pass(Reader):
    def __init__(self, shared: Shared, source: Source, feed: Feed, serial: int, peers: Peers) -> None:
        super().__init__(shared, source, feed, serial)
        self.peers = peers
        self.limit: int | None = None  # The job takes no more batches than this.
        self.epoch_end: int | None = None  # It then does something else, and comes back for more.
        self._is_short = not feed.epoch and (feed.length or _SHORT_PASS + 1) <= _SHORT_PASS
        self._waits_for_loaders = shared.probe.settings.asks(WaitForLoaders) is not None
        self._has_run_out = False
        self._bundler = Bundler(source.tapes)
        self._report_after = 0.0

    @property
    def has_an_odd_end(self) -> bool:
        """It ended within a step, and the job's count of its batches was too low to tell."""
        return self.is_over and self.skipped > 0 and self.position % self.pace.period > 0

    def close(self) -> None:
        if not self.is_over:
            self.is_over = True
            self.ahead.clear()
            self.early.clear()
            self.peers.leave()

    def next(self, fetch: Fetch, others: Sequence[Pass] | None, fewest: int) -> tuple[Batch, Any]:
        """`others` are read beside this pass. With None, nothing may be skipped now."""
        pace, source = self.pace, self.source
        pace.asked_for_more()
        source.learn(self.shared.flow)
        self.is_beside = others is None or bool(others)
        knows_the_rhythm = self._has_run_out or (pace.current is not None and pace.find_rhythm(fewest))
        source.rhythm = pace.rhythm or source.rhythm
        if not self.chosen:
            end, mark = self.limit, self._landmark()
            if self._has_run_out or (end is not None and self.position >= end and self.skipped):
                return self._after_the_end(fetch)
            stop = min((position for position in (end, mark) if position is not None), default=None)
            is_near = stop is not None and stop - self.position <= pace.period + _TAIL
            if is_near and self.skipped % pace.period and not others:
                return self._repeat(fetch)
            if knows_the_rhythm and others is not None and not is_near and self._may_skip(others):
                self._skip(stop, others)
            else:
                self.peers.agree(0, stops=True)
        if self.chosen:
            item, is_awaited = self.chosen.popleft()
            through: Fetch | None = fetch
        else:
            (item, through), is_awaited = self.take(fetch), False
        if item.is_the_end:
            self._has_run_out = True
            return self._after_the_end(fetch)
        return self.hand_over(item, through, is_awaited)

    def _may_skip(self, others: Sequence[Pass]) -> bool:
        for other in others:
            other.pace.asked_for_more()
        if any(other.chosen or other.pace.current is None or other._has_run_out for other in others):
            return False
        if self._is_short or (self._waits_for_loaders and self.shared.unread):
            return False
        return not any(each.pace.is_busy for each in (self, *others))

    def _landmark(self) -> int | None:
        """The position at which the job does something that waits for a count."""
        steps = (until() for until in self.shared.steps_until)
        marks = [self.pace.position_after(count) for count in steps if count is not None and count > 0]
        marks += [position() for position in self.shared.positions if self.pace.trains]
        return min((mark for mark in (*marks, self.epoch_end) if mark is not None), default=None)

    def _skip(self, stop: int | None, others: Sequence[Pass]) -> None:
        """Reads on to the next batch that is new, or to the last ones before `stop` or the end, and chooses those."""
        members, counts, period = (self, *others), self.shared.probe.batches, self.pace.period
        behind: collections.deque[Round] = collections.deque(maxlen=period + _TAIL - 1)
        room = EVERYTHING if stop is None else stop - self.position
        length = self.feed.length or self.source.repeats.length
        passed = unread = 0
        self.peers.meet()
        with unprobed():
            stops = False
            while not stops:
                if not others and self.peers.is_alone and not self.source.repeats.may_be_a_repeat:
                    passed += self._pass_over(behind, room - passed)
                rest = None if length is None else length - self.position - passed
                can_leave = rest is not None and 0 < rest <= room - passed and len(behind) == behind.maxlen
                if can_leave and all(each.source.repeats.is_a_repeat for each in members):
                    dull, stops = self.peers.agree(EVERYTHING, stops=True)
                else:
                    dull, stops = self.peers.agree(*self._dull_ahead(members, room - passed))
                if dull >= EVERYTHING:
                    unread = (rest or 0) - len(self.ahead)
                    passed += rest or 0
                    counts.skipped += len(self.ahead)
                    self.ahead = collections.deque([Item(error=StopIteration())])
                    self.early.clear()
                    break
                for _ in range(dull):
                    if not self._has_round(members, 0):
                        stops = True
                        break
                    self._put_behind(behind, [each.ahead.popleft() for each in members])
                    counts.skipped += len(members)
                    passed += 1
                if stop is None and all(each.seems_endless for each in members):
                    self._leave(members, passed)
                if time.monotonic() > self._report_after:
                    self._report(min(room - passed, rest or (0 if stop is None else EVERYTHING)))
            is_at_a_stop = passed >= room or (not self._has_round(members, 0) and self._is_at_an_end(members))
        last = 1 if unread and not self.shared.is_counted else _TAIL  # A job may have hundreds of such epochs.
        tail = min(len(behind), last + (self.skipped + passed - last) % period) if is_at_a_stop else 0
        if len(behind) > tail or (behind and self.source.spare is None):
            self.source.spare = behind[0][0].batch, behind[0][0].data
        for chosen in list(behind)[len(behind) - tail :]:
            for each, item in zip(members, chosen):
                each.chosen.append((item, passed >= room))
        for left_out in list(behind)[: len(behind) - tail]:
            self._count(left_out)
        counts.skipped -= tail * len(members)
        counts.repeats += unread
        self._account(members, passed - tail)

    def _leave(self, members: Sequence[Pass], passed: int) -> None:
        """The job would never get another batch."""
        self._account(members, passed)
        self._report(0)
        self.shared.tell_of_unread_loaders()
        self.shared.probe.give_up(Reason.SIFTED, "the job was stopped, because its sampler does not seem to end")

    def _put_behind(self, behind: collections.deque[Round], newest: Round) -> None:
        """The last few may have to run after all."""
        if self.shared.probe.count_skipped and len(behind) == behind.maxlen:
            self._count(behind[0])
        behind.append(newest)

    def _count(self, left_out: Round) -> None:
        count, fields = self.shared.probe.count_skipped, left_out[0].fields
        if count is not None and fields is not None:
            with dispensable(), internals.unwatched():
                for check, spot in fields.passed:
                    count(check, spot)

    def _pass_over(self, behind: collections.deque[Round], room: int) -> int:
        """The usual case, with nobody to agree with. Skips until a batch is new or progress is due."""
        passed, bundler = 0, self._bundler
        # Each batch from a worker holds open files, and costs far more than its checks.
        may_bundle = not (self.feed.workers or self.source.needs_the_probe or self.shared.probe.count_skipped)
        while passed < room and not self.ahead and time.monotonic() < self._report_after:
            if bundler.is_ready and not self.early and room - passed >= SIZE:
                has_passed, dropped = self.read_bundle(bundler, self.pace.period + _TAIL)
                if has_passed:
                    passed += dropped + len(self.early)
                    behind.extend([[self.read()] for _ in range(len(self.early))])
                    continue
            item = self.read()
            if item.fields is None or self.is_new([item]):
                self.ahead.append(item)
            else:
                self._put_behind(behind, [item])
                passed += 1
                if may_bundle and not bundler.is_ready:
                    bundler.passed_alone(item.data, item.fields)
        self.shared.probe.batches.skipped += passed
        return passed

    def _dull_ahead(self, members: Sequence[Pass], room: int) -> tuple[int, bool]:
        """How many rounds may be skipped, and whether the next must run."""
        deadline = time.monotonic() + _VOTE_SECONDS
        for dull in range(1 if self.peers.is_alone else _VOTE_BATCHES):
            if dull >= room or not self._has_round(members, dull):
                return dull, True
            if self.is_new([each.ahead[at] for each, at in _places(members, dull)]):
                return dull, True
            if time.monotonic() > deadline:
                break
        return dull + 1, False

    def _has_round(self, members: Sequence[Pass], number: int) -> bool:
        """Reads it if need be. False if a loader ends or fails in it."""
        if len(members) == 1 and number < len(self.ahead):
            return self.ahead[number].error is None
        for each, at in _places(members, number):
            if at >= len(each.ahead):
                each.ahead.append(each.read())
            if each.ahead[at].error is not None:
                return False
        return True

    def _is_at_an_end(self, members: Sequence[Pass]) -> bool:
        return any(item.is_the_end for each in members for item in each.ahead)

    def _account(self, members: Sequence[Pass], skipped: int) -> None:
        if skipped:
            self.shared.tell("skipped", self.feed.site)
            if self.source.tapes.goes_by_value:
                self.shared.tell("by-value", self.feed.site)
        for each in members:
            each.skipped += skipped
            each.pace.counts &= each is self

    def _report(self, to_read: int) -> None:
        probe, self._report_after = self.shared.probe, time.monotonic() + _PROGRESS_SECONDS
        probe.batches.to_read = max(to_read, 0)
        probe.sink.progress(probe.totals())

    def _after_the_end(self, fetch: Fetch) -> tuple[Batch, Any]:
        """The real job would be done with this loader. This one may still have a step to finish."""
        if self.source.spare is not None and self.skipped % self.pace.period:
            return self._repeat(fetch)
        self.feed.finish()
        self.close()
        self._has_run_out = True
        raise StopIteration

    def _repeat(self, fetch: Fetch) -> tuple[Batch, Any]:
        """A batch that stands for a skipped one."""
        self.skipped = max(self.skipped - 1, 0)
        return self.hand_over(self.again(), fetch, is_awaited=False)


def _places(members: Sequence[Pass], number: int) -> Iterator[tuple[Pass, int]]:
    """Where each batch of a round is among those that its loader has read ahead."""
    turns, taken = collections.Counter(members), collections.Counter[Pass]()
    for each in members:
        yield each, number * turns[each] + taken[each]
        taken[each] += 1
