"""The Sink of a replay: findings go to the records folder, and the runner stops the job."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from ...protocol import messages
from ...protocol.facts import FaultFacts, Progress, Substitution, Undecided
from ...protocol.reasons import Reason
from ...protocol.settings import Layout, Settings
from ..cells import running_shell, with_cell_names
from ..mistakes import dispensable, foreign_code
from ..patching import do_nothing
from ..sink import Excuse, Sink
from .server_requests import Requests

_exit, _sleep, _clock = os._exit, time.sleep, time.monotonic
_PROGRESS_SECONDS = 0.2
_STOP_WAIT_SECONDS = 30


class ReplaySink(Sink):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._substituted: set[str] = set()
        self._totals = Progress()
        self._unsaved = False
        self._save_after = 0.0
        self._excuse: Excuse = lambda kind, message, stack: None
        self._fault_stacks: set[int] = set()
        self._last_answers: list[Callable[[], None]] = []
        self._has_ended = False
        self.requests = Requests(self, Layout(settings.scratch), self._end_without_exiting)

    def at_the_end(self, send: Callable[[], None]) -> None:
        super().at_the_end(send)
        self._last_answers.append(send)

    def _end_without_exiting(self) -> None:
        """A server's processes fail once one of them is gone, and that would pass for the job's own error."""
        for send in self._last_answers:
            send()
        self.record(messages.Ended(None))
        self._has_ended = True

    def excuse_with(self, excuse: Excuse) -> None:
        self._excuse = excuse

    def record(self, fact: Any) -> None:
        if self._has_ended:
            return
        if isinstance(fact, messages.Raised) or (isinstance(fact, messages.Ended) and fact.status):
            kind = fact.type if isinstance(fact, messages.Raised) else "SystemExit"
            fact = dataclasses.replace(fact, stand_in=self._excuse(kind, fact.message, fact.stack))
        if hasattr(fact, "stack"):  # The stubs in the scratch folder would pass for the user's code.
            stubs = Layout(self._settings.scratch).launcher
            fact = dataclasses.replace(fact, stack=tuple(frame for frame in fact.stack if frame.file != stubs))
            if running_shell():
                fact = with_cell_names(fact)
        with contextlib.suppress(FileNotFoundError):  # The replay is over and its records are gone.
            messages.append(self._settings.records, fact)

    def checked(self, place: int, limit: int, checksum: int) -> None:
        try:
            messages.append_check(self._settings.records, place, limit, checksum)
        except OSError as error:  # Runs with gaps in their records would seem to agree.
            self.give_up(Undecided(Reason.PROBE_FAILURE, f"cannot write to the scratch folder: {error}"))

    def forked(self) -> None:
        self._unsaved = False  # Those totals are the parent's.
        self.record(messages.Started(tuple(sys.argv), worker=True))

    def fault(self, facts: FaultFacts) -> None:
        if not self._fault_stacks:
            self.requests.tell()
        if self._settings.keep_going:
            self.record(self._without_repeats(facts))
            return
        self.flush()
        self.record(facts)
        if self._settings.pdb:
            from .debugger import debug

            debug(facts.stack, Layout(self._settings.scratch))
        self._wait_to_be_stopped()

    def _without_repeats(self, facts: FaultFacts) -> FaultFacts:
        """A job may fault at every step. After the first time, the user's line is enough to tell the place."""
        if hash(facts.stack) not in self._fault_stacks:
            self._fault_stacks.add(hash(facts.stack))
            return facts
        return dataclasses.replace(facts, stack=tuple(frame for frame in facts.stack if frame.user)[-1:])

    def give_up(self, reason: Undecided) -> NoReturn:
        self.flush()
        self.record(reason)
        self._wait_to_be_stopped()

    def substituted(self, substitution: Substitution) -> None:
        if substitution.id not in self._substituted:
            self._substituted.add(substitution.id)
            self.record(substitution)

    def progress(self, totals: Progress) -> None:
        stepped = totals.steps > self._totals.steps
        self._totals, self._unsaved = totals, True
        limit = self._settings.max_steps
        if stepped and limit is not None and totals.steps >= limit:
            self.give_up(Undecided(Reason.MAX_STEPS, f"--max-steps {limit}"))
        if not stepped or _clock() >= self._save_after:  # A call without a new step may be the last.
            self.save_progress()

    def flush(self) -> None:
        """Save what would be lost if the process were killed now."""
        self.save_progress()
        for stream in (sys.stdout, sys.stderr):
            with dispensable(), foreign_code():
                getattr(stream, "flush", do_nothing)()  # The job may have put anything in its place.

    def save_progress(self) -> None:
        if self._unsaved:
            self._unsaved, self._save_after = False, _clock() + _PROGRESS_SECONDS
            with contextlib.suppress(FileNotFoundError):
                messages.save_progress(self._settings.records, self._totals)

    def _wait_to_be_stopped(self) -> NoReturn:
        # Exiting would let a launcher go on to its next command, and make the other ranks fail.
        try:
            _sleep(_STOP_WAIT_SECONDS)
        finally:
            _exit(1)
