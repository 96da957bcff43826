"""The sift's listener to the loaders, its observer of ops, and what the libraries that run training loops tell it."""

from __future__ import annotations

import atexit
import collections
import contextlib
import inspect
import itertools
import os
import weakref
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CodeType
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, get_worker_info

from ...protocol.facts import FaultFacts
from ...protocol.reasons import Doubt, Reason
from ...protocol.sift_messages import Unconfirmed
from ..frames import running_frames, user_frames
from ..loaders import Batch, Feed, Fetch, Listener
from ..patching import AnyFunction, around
from ..pipeline import Args, Check, Kwargs, Op, Probe, own_state_of, state_of, thread
from ..pipeline.guards.check import Elementwise
from ..pipeline.sites import Sites
from . import accumulation, peers, unprobed_loading
from .flow import Flow
from .gathered import Gathered
from .handed_batches import Pace
from .loader_state import Shared, Source
from .passes import Pass

_MOST_TURNS = 8  # Batches that the job takes from another loader for each of one.
_MOST_BESIDE = 1024  # From all others.
_FEWEST_WITH_TWO_OPTIMIZERS = 12  # Batches. One of them may step only now and then, as a GAN's generator does.
_MOST_SOURCES = 1024


class Sifter(Listener):
    def __init__(self, probe: Probe, unreadable: Callable[[Tensor], bool]) -> None:
        """The values of `unreadable` tensors depend on the model's weights."""
        self.probe, self.flow = probe, Flow(probe, unreadable)
        self.shared = Shared(probe, self.flow)
        self.limits: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # Batches a pass, by loader.
        self._sites, self._pid = Sites(probe.project), os.getpid()
        self._sources: dict[object, Source] = {}
        self._passes: dict[Feed, Pass] = {}
        # Every pass that has begun, with the position at which its epoch ends, if that is not the end of the pass.
        self._epoch_ends: weakref.WeakKeyDictionary[Feed, int | None] = weakref.WeakKeyDictionary()
        self._read: set[int] = set()
        self._serials = itertools.count()
        self._names: collections.Counter[int] = collections.Counter()
        self._beside: dict[Pass, tuple[list[Pass], list[Pass]]] = {}  # Asked since its last request, and before that.
        self._past_steps = 0  # Skipped in passes that are long over.
        self._has_lost_count = False  # In one of those.
        self._has_an_odd_end = False  # One of those ended within a step.
        self._readers: set[CodeType] = set()  # The functions that were running when a pass began.
        self._step_lines: set[tuple[str, int]] = set()  # Those that led from one of them to an optimiser's step.
        self._short_sizes: collections.deque[int] = collections.deque(maxlen=8)
        self._gathered = Gathered(self._rows_given)
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        probe.skipped_steps = lambda: self._past_steps + sum(pace.skipped_steps() for pace in self._paces)
        if (most := probe.settings.max_steps) is not None:
            self.shared.steps_until.append(lambda: most - probe.real_steps)
        unprobed_loading.free_the_workers(probe.patches)
        probe.patches.enter_context(register_optimizer_step_post_hook(self._stepped))
        atexit.register(self._at_exit)

        @probe.patches.wrap("torch.optim:Optimizer", "add_param_group")
        def add_param_group(original: AnyFunction, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._optimizers.add(optimizer)
            return original(optimizer, *args, **kwargs)

    @property
    def _paces(self) -> list[Pace]:
        return [each.pace for each in self._passes.values()]

    def _stepped(self, *_: object) -> None:
        for frame in running_frames():
            if not str(frame.f_globals.get("__name__")).startswith("torch."):
                self._step_lines.add((frame.f_code.co_filename, frame.f_lineno))
                if frame.f_code in self._readers:
                    return

    def loader_made(self, loader: DataLoader[Any]) -> None:
        if id(loader.dataset) not in self._read:
            self.shared.unread[id(loader.dataset)] = self._sites.here()
            self.shared.count_unfinished()
        if inspect.isgeneratorfunction(epoch := type(loader).__iter__):
            setattr(type(loader), "__iter__", around(epoch, self._epoch))  # noqa: B010

    def _epoch(self, original: AnyFunction, loader: Any) -> Any:
        """To keep its workers, a subclass may have one endless iterator, and count out an epoch's batches from it."""
        feed = next((feed for feed in reversed(list(self._epoch_ends)) if feed.loader() is loader), None)
        current = None if feed is None else self._passes.get(feed)
        if feed is None or (current and current.is_over) or not feed.is_indexed or not (length := feed.stated_length()):
            return original(loader)
        end = self._epoch_ends[feed] = length + (current.position if current else 0)
        return self._until_its_end(original(loader), feed, end)

    def _until_its_end(self, batches: Iterator[Any], feed: Feed, end: int) -> Iterator[Any]:
        for batch in batches:
            yield batch
            if (current := self._passes.get(feed)) and current.skipped and current.position >= end:
                return

    def pass_began(self, loader: DataLoader[Any], feed: Feed) -> None:
        self._read.add(id(loader.dataset))
        self.shared.unread.pop(id(loader.dataset), None)
        for inner in ("dataset", "datasets"):  # Libraries wrap a dataset, and make a loader of their own for it.
            found = getattr(loader.dataset, "__dict__", {}).get(inner)
            if found is not None and not isinstance(loader.dataset, torch.utils.data.Subset):
                self.shared.unread.pop(id(found), None)
        self._epoch_ends[feed] = None
        self.shared.begun.add(feed.identity)
        self.shared.count_unfinished()

    def fetch(self, feed: Feed, fetch: Fetch) -> tuple[Batch, Any]:
        if get_worker_info() is not None:  # A dataset's own loader, all of whose batches it needs.
            return fetch()
        current = self._passes.get(feed) or self._begin(feed)
        with contextlib.suppress(TypeError):
            current.limit = self.limits.get(feed.loader())
        current.epoch_end = self._epoch_ends.get(feed)
        others, leader = self._read_beside(current)
        fewest = _FEWEST_WITH_TWO_OPTIMIZERS if len(self._optimizers) > 1 else 2
        with thread.setting("is_fetching", True):
            fetched = current.next(fetch, others, fewest)
        if current.latest is not None and leader is not None and leader.latest is not None:
            current.latest.leader = leader.latest
            leader.latest.followers.append(current.latest)
        return fetched

    def _begin(self, feed: Feed) -> Pass:
        """The same data may meet other checks in another part of the job, as in training and in validation."""
        self._readers.update(frame.f_code for frame in running_frames())
        frames = list(user_frames(self.probe.project))
        place = tuple((frame.f_code.co_filename, frame.f_code.co_name) for frame in frames)
        lines = tuple(frame.f_lineno for frame in frames[1:])
        key = feed.identity, place, lines, torch.is_grad_enabled()
        source = self._sources[key] = self._sources.pop(key) if key in self._sources else Source()
        if len(self._sources) > _MOST_SOURCES:
            del self._sources[next(iter(self._sources))]
        for handed in source.unlearnt:
            handed.pace.asked_for_more()
        source.repeats.begin_pass()
        name = zlib.crc32(repr((place, lines, feed.kind, key[-1])).encode())
        self._names[name] += 1
        new = Pass(self.shared, source, feed, next(self._serials), peers.Peers(f"{name}-{self._names[name]}"))
        self._forget_old_passes()
        self._passes[feed] = new
        feed.when_dropped(new.close)
        return new

    def _forget_old_passes(self) -> None:
        """The job may still be working on the last batches of one that has only just ended."""
        for old in [each for each in self._passes.values() if each.is_over][:-2]:
            self._past_steps += old.pace.skipped_steps()
            self._has_lost_count |= old.pace.has_lost_count
            self._has_an_odd_end |= old.has_an_odd_end
            self._short_sizes += [old.rows] if old.skipped else []
            del self._passes[old.feed]
            self._beside.pop(old, None)

    def _read_beside(self, current: Pass) -> tuple[list[Pass] | None, Pass | None]:
        """Loaders that the job takes turns with may hold parts of the same samples, so they skip together.

        Returns those that this one leads, or None if it may not skip; and the one that leads it.
        """
        since, before = self._beside.get(current, ([], []))
        since = [other for other in since if not other.is_over]
        self._beside[current] = [], since
        for other, (asked, _) in self._beside.items():
            if other is not current and len(asked) <= _MOST_BESIDE:
                asked.append(current)
        leader = min(since, key=lambda other: other.serial, default=current)
        are_few = len(since) <= _MOST_BESIDE and max(collections.Counter(since).values(), default=0) <= _MOST_TURNS
        if leader.serial < current.serial:
            return None, leader if are_few else None
        return (since if not since or (since == before and are_few) else None), None

    def _rows_given(self) -> list[int]:
        return [*self._short_sizes, *(each.rows for each in self._passes.values() if each.skipped)]

    def uncounted(self) -> tuple[int, int]:
        """For a library's counters: the whole steps' worth of batches that the pass in use has skipped, and its id."""
        handed = self.flow.current
        if handed is None or not self.moves_in_step:
            return 0, 0
        handed = handed.leader or handed
        return handed.skipped - handed.skipped % handed.pace.period, id(handed.pace)

    @property
    def moves_in_step(self) -> bool:
        """Whether all ranks know of the skipping. If one reads for all, its counters must stay like the others'."""
        return all(each.peers.is_whole_job for each in self._passes.values() if each.skipped and each.pace.trains)

    def saw(self, op: Op, args: Args, kwargs: Kwargs, result: Any) -> None:
        self.flow.saw(op, args, kwargs, result)
        if self.shared.has_skipped:
            self._gathered.saw(op, args, result)

    def judged(self, check: Check) -> bool:
        """Called for each check that is about to be judged."""
        if self._gathered.is_short(check.bound_from) and (found := check.judge()) is not None:
            detail = f"{found.op} got {found.value}, allowed {found.rule}, in a tensor made from the batches that ran"
            self.probe.give_up(Reason.SKIPPING, detail)
        return True

    def unjudged(self, check: Check) -> bool:
        """Called for each check on skipped values. Returns False."""
        if isinstance(check, Elementwise) and check.tensor.is_floating_point():
            self.flow.has_float_checks = True
            sources, own_state_of(check.tensor).bad_floats = state_of(check.tensor).bad_floats, ()
            for data in sources:
                on_the_data = replace(check, tensor=data, accepts=torch.isfinite, repair=torch.nan_to_num)
                if (violation := on_the_data.judge()) is not None:
                    self.probe.sink.record(Unconfirmed(Doubt.MATHS))
                    facts = self.probe.mode.facts_of(on_the_data, replace(violation, minimum=None, maximum=None))
                    self.probe.sink.progress(self.probe.totals())
                    self.probe.sink.fault(facts)
        return False

    def mark_as_faulted(self, check: Check) -> None:
        """The batch must not be learnt from, or its like would be skipped."""
        source, handed = state_of(check.tensor).sources, self.flow.current
        if source is not None:
            self.flow.begin(source)
            source.has_faulted = True
        elif handed is None or not handed.pace.is_open or not handed.is_awaited:
            waiting = (each for pace in reversed(self._paces) for each in pace.waiting if each.is_awaited)
            if (awaited := next(waiting, None)) is not None:  # As with positions, which are made from a shape.
                self.flow.begin(awaited)
        for pace in self._paces:
            if pace.current is not None and pace.is_open:
                pace.current.has_faulted = True

    def enrich(self, facts: FaultFacts, check: Check) -> FaultFacts:
        is_uncounted = self.shared.has_skipped and not (self.shared.is_counted and self.moves_in_step)
        if is_uncounted:
            self.probe.sink.record(Unconfirmed(Doubt.LENGTH))
        facts = replace(facts, step=self.probe.real_steps, job_step=self.probe.job_step())
        return replace(facts, is_step_estimated=is_uncounted, is_step_known=self._knows_the_step())

    def _knows_the_step(self) -> bool:
        if not self._passes:
            return not peers.another_rank_has_skipped()
        if self._has_lost_count or any(pace.has_lost_count for pace in self._paces):
            return False
        has_an_odd_end = self._has_an_odd_end or any(each.has_an_odd_end for each in self._passes.values())
        lines = self._step_lines if self.probe.skipped_steps() and not self.shared.is_counted else ()
        return not any(accumulation.may_change(file, line, has_an_odd_end) for file, line in lines)

    def _at_exit(self) -> None:
        if self.shared.has_skipped and os.getpid() == self._pid:
            self.shared.tell_of_unread_loaders()
