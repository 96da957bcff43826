"""Trials that start before their changed files are known, so that they have imported their libraries by then."""

import contextlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from assertdoc.common.paths import is_inside
from assertdoc.common.probed_commands import LAUNCHERS, PYTHON_NAME
from assertdoc.replay.job import Job
from assertdoc.replay.trial import Trial


class Launch(NamedTuple):
    job: Job
    clean_up: contextlib.ExitStack
    head_start: float = 0  # The seconds of work that it had done when its trial began.


class HeadStarts:
    def __init__(self, launch: Callable[[Trial], Launch]) -> None:
        self._launch, self._pool = launch, ThreadPoolExecutor()
        self._waiting: dict[Future[Launch], Trial] = {}

    def expect(self, trials: Sequence[Trial]) -> None:
        """Starts those that are not waiting yet, and ends all others."""
        missing = [_without_files(trial) for trial in trials if _can_wait(trial)]
        for launching, trial in list(self._waiting.items()):
            if trial in missing:
                missing.remove(trial)
            else:
                del self._waiting[launching]
                self._pool.submit(_end, launching)
        self._waiting |= {self._pool.submit(self._launch, trial): trial for trial in missing}

    def take(self, trial: Trial) -> Launch | None:
        """A job that is now running with the trial's files. Several threads may ask at once."""
        if not trial.files or not all(is_inside(os.path.realpath(path), os.getcwd()) for path in trial.files):
            return None
        for launching, expected in list(self._waiting.items()):
            if expected == _without_files(trial) and self._waiting.pop(launching, None) is not None:
                launch = launching.result()
                head_start = launch.job.cpu_seconds()
                if launch.job.release(trial.files):
                    return launch._replace(head_start=head_start)
                launch.clean_up.close()
        return None

    def close(self) -> None:
        self.expect(())
        self._pool.shutdown()


def _without_files(trial: Trial) -> Trial:
    return replace(trial, files={}, seconds=None)


def _can_wait(trial: Trial) -> bool:
    """A shell would have read its script, and run its first steps, before the probe could hold it."""
    program = os.path.basename(trial.command[0])
    return program in LAUNCHERS or bool(PYTHON_NAME.fullmatch(program))


def _end(launching: Future[Launch]) -> None:
    launching.result().clean_up.close()
