"""Runs the trials of one replay. They share its seed, its standard input, its time limit and the machine's cores."""

import contextlib
import dataclasses
import os
import random
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from assertdoc.common.paths import tail_of
from assertdoc.protocol.facts import Undecided
from assertdoc.protocol.messages import Mistake
from assertdoc.protocol.reasons import Reason
from assertdoc.protocol.serving import Request
from assertdoc.protocol.settings import FALLING, Layout
from assertdoc.protocol.way import Way
from assertdoc.replay import debugging, sifting
from assertdoc.replay.expiry import clear_abandoned
from assertdoc.replay.footprint import Footprint
from assertdoc.replay.head_starts import HeadStarts, Launch
from assertdoc.replay.kept_folder import keep_finished
from assertdoc.replay.launching import make_scratch, shielded_job
from assertdoc.replay.monitor import Monitor
from assertdoc.replay.observer import Observer
from assertdoc.replay.options import Options
from assertdoc.replay.piped_input import PipedInput
from assertdoc.replay.result import Shield
from assertdoc.replay.shield.written_files import harvest, is_full, new_names, remove_machinery
from assertdoc.replay.stop_signals import ASKS_TO_STOP, handling
from assertdoc.replay.trial import Trial, TrialResult
from assertdoc.replay.verdict import Ending

# Called several times a second while a trial runs. It returns True once it has seen enough.
Watcher = Callable[[Trial, Monitor], bool | None]

_TAIL_BYTES = 16 << 10
_TICK_SECONDS = 0.1
_SEEDS = range(1, 100_000)  # Short enough to type.


class Session(contextlib.ExitStack):
    """Use it as a context manager."""

    def __init__(self, command: Sequence[str], options: Options, observer: Observer) -> None:
        super().__init__()
        seed = random.SystemRandom().choice(_SEEDS) if options.seed is None else options.seed
        self.command, self.options, self.observer = tuple(command), dataclasses.replace(options, seed=seed), observer
        self.footprint = Footprint()
        self.way: Way = Way.FULL if options.way is Way.AUTO else options.way  # Later, the way that gave the verdict.
        self._began = time.monotonic()
        own = make_scratch(options)
        self.interrupted = threading.Event()  # A flag, so that a signal cannot cut the clean-up short.
        self.enter_context(handling(ASKS_TO_STOP, lambda _: self.interrupted.set()))
        self.callback(shutil.rmtree, own.root, ignore_errors=True)
        self._cleaner = self.enter_context(ThreadPoolExecutor(1))  # Some disks take a large part of a trial to delete.
        clear_abandoned(Path(own.root).parent)
        self.folder = own.run  # For what trials share. If we are killed, the next replay clears it.
        self._stdin = self.enter_context(PipedInput(self.may_rerun and not options.pdb, self.folder))
        self.request: Request | None = None  # That a server failed on. Each later trial is sent it.
        self._shows_later_changes = False  # As a shield does that filters system calls. The first trial tells.
        self._head_starts = HeadStarts(lambda trial: self._launch(trial, is_held=True))
        self.callback(self._head_starts.close)
        self.mistakes: list[str] = []  # Tracebacks of our own errors, in any trial or between them.

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def may_rerun(self) -> bool:
        """Without the shield, each run's writes are real."""
        return self.options.shield != "off"

    @property
    def input_is_a_file(self) -> bool:
        """Runs then share one position in it, and must take turns."""
        return self._stdin.is_file

    @property
    def must_stop(self) -> Undecided | None:
        """Why no trial may go on, if that is so."""
        if self.interrupted.is_set():
            return Undecided(Reason.INTERRUPTED, "stopped by Ctrl-C or a signal")
        if self.options.timeout is not None and self.seconds >= self.options.timeout:
            return Undecided(Reason.TIMEOUT, f"--timeout {self.options.timeout:g}")
        return None

    def report(self, mistake: Mistake) -> None:
        if mistake.traceback not in self.mistakes:
            self.mistakes.append(mistake.traceback)
            mistake.log()

    def trial(self, **changes: Any) -> Trial:
        """The job as the user gave it, but for these fields."""
        return dataclasses.replace(Trial(self.command, self.way, max_steps=self.options.max_steps), **changes)

    def run(self, trial: Trial, watcher: Watcher | None = None) -> TrialResult:
        """Runs the job once, behind the shield, in a new scratch folder."""
        assert self.may_rerun or (trial.is_shown and not trial.way.skims and not trial.files)
        launch = self._head_starts.take(trial) or self._launch(trial)
        with launch.clean_up:
            return self._follow(launch, trial, watcher)

    def expect(self, trials: Sequence[Trial]) -> None:
        """If there is room, gives a head start to trials that will be these but for their files and seconds."""
        can_wait = self._shows_later_changes and not (self.input_is_a_file or self.options.on_gpu or self.request)
        room = self.footprint.room()
        self._head_starts.expect(trials[:room] if can_wait and room > 1 else ())

    def run_together(
        self, trials: Iterable[Trial], doing: Callable[[], str], watcher: Watcher | None = None
    ) -> Generator[TrialResult, None, None]:
        """Runs independent trials, as many at once as fit, and yields each result as it comes.

        `doing` words the progress line. Closing the generator ends those that still run, and so does `must_stop`.
        """
        at_once, cancelled, waiting = 1 if self.input_is_a_file else self.footprint.room(), False, iter(trials)
        running: set[Future[TrialResult]] = set()

        def watch(trial: Trial, monitor: Monitor) -> bool:
            return cancelled or bool(watcher and watcher(trial, monitor))

        with ThreadPoolExecutor(at_once) as pool:
            try:
                while not self.must_stop:
                    while len(running) < at_once and (trial := next(waiting, None)):
                        running.add(pool.submit(self.run, trial, watch))
                    if not running:
                        break
                    self.observer.working(self.seconds, doing())
                    finished, running = wait(running, _TICK_SECONDS, FIRST_COMPLETED)
                    yield from (future.result() for future in finished if not self.must_stop)
            finally:
                cancelled = True

    def _over_budget(self, trial: Trial, monitor: Monitor) -> Undecided | None:
        """For work whose end is not in sight, where the user has set no limit."""
        has_a_limit = trial.max_steps is not None or self.options.timeout is not None
        if has_a_limit or monitor.stale_seconds < sifting.BUDGET_SECONDS:
            return None
        if monitor.evidence.progress.skipped:
            return sifting.NO_END
        is_our_choice = self.options.way is Way.AUTO and trial.way.skims and trial.is_shown
        return sifting.NOTHING_TO_SKIP if is_our_choice and not monitor.is_a_server else None

    def _maps_for(self, trial: Trial) -> str:
        """A map may depend on anything that the job reads, so only trials of the very same job share their results."""
        return "" if trial.files or trial.command != self.command else os.path.join(self.folder, "maps")

    def _launch(self, trial: Trial, is_held: bool = False) -> Launch:
        if self.request is not None:
            trial = dataclasses.replace(trial, watch=(*trial.watch, self.request), leaves_ports=True)
        with contextlib.ExitStack() as clean_up:
            layout = make_scratch(self.options)
            clean_up.callback(self._clear, layout, trial.is_shown)
            if is_held:
                Path(layout.held).touch()
            stdin = clean_up.enter_context(self._stdin.opened())
            maps = "" if is_held else self._maps_for(trial)
            job = shielded_job(trial, self.options, layout, None if self.options.pdb else stdin, maps)
            clean_up.callback(job.stop)
            self._shows_later_changes = job.moves_ports
            if trial.is_shown:
                self.observer.starting(job.shield, job.gaps, layout.output)
            job.start()
            return Launch(job, clean_up.pop_all())

    def _clear(self, layout: Layout, keeps_output: bool) -> None:
        with contextlib.suppress(OSError):
            spent = Layout(tempfile.mkdtemp(dir=self.folder))
            os.rename(layout.run, spent.run)
            self._cleaner.submit(remove_machinery, spent)
        remove_machinery(layout)  # Whatever could not be moved.
        if not keeps_output or not os.path.exists(layout.output):
            shutil.rmtree(layout.root, ignore_errors=True)

    def _follow(self, launch: Launch, trial: Trial, watcher: Watcher | None) -> TrialResult:
        job, layout, was_ended = launch.job, launch.job.layout, False
        monitor = Monitor(job, trial.way, trial.keep_going, launch.head_start)

        def reason_to_stop() -> Undecided | None:
            nonlocal was_ended
            self.footprint.look_at(job, monitor.evidence)
            if was_ended := bool(watcher and watcher(trial, monitor)):
                return Undecided(Reason.INTERRUPTED, "the trial had shown enough")
            if trial.seconds is not None and monitor.seconds - launch.head_start >= trial.seconds:
                return Undecided(Reason.TIMEOUT, f"a trial's limit of {trial.seconds:.0f} s")
            return self._over_budget(trial, monitor) or self.must_stop

        stopped = monitor.follow(reason_to_stop)
        seconds, status = monitor.seconds, job.status
        if debugging.stops_in(trial, self.options) and monitor.evidence.faults:
            self.observer.debugging(monitor.evidence.faults[0])
            debugging.relay(layout, lambda: bool(job.processes()) and not self.interrupted.is_set())
        job.stop()
        evidence = monitor.read_the_rest()
        for mistake in (answer for answer in evidence.answers if isinstance(answer, Mistake)):
            self.report(mistake)
        was_ended = was_ended and stopped is not None  # The job may have ended at the same moment.
        if evidence.trace.reads or trial.stand_ins != FALLING:
            evidence.trace.read_checks(layout.records)
        if job.failure:
            reason = Reason.KILLED if evidence.processes or job.lost_supervisor else Reason.NOT_STARTED
            stopped = Undecided(reason, f"{trial.command[0]}: {job.failure}")
        tail, on_gpu = (tail_of(layout.output, _TAIL_BYTES) or b"").decode(errors="replace"), self.options.on_gpu
        ending = Ending(status, stopped, job.shield, tail, new_names(layout), on_gpu, is_full(layout), job.stops)
        kept = keep_finished(layout, self._maps_for(trial), evidence.trusted_until)
        shield = Shield(job.shield, job.gaps, sealed=job.sealed, stopped=job.stops)
        shield = harvest(layout, shield) if trial.is_shown else shield
        saw_the_changes = not trial.files or job.shows_changed_files
        return TrialResult(trial, evidence, ending, seconds, was_ended, saw_the_changes, shield, layout.output, kept)
