"""The runner's handle on a job and on the supervisor process that holds it."""

import contextlib
import json
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from assertdoc.protocol.settings import Layout
from assertdoc.replay import leftovers
from assertdoc.replay.full_disk import Overflow
from assertdoc.replay.plan import Plan
from assertdoc.replay.shield.stops import Stop, without_early_calls

_MOST_STOPS = 1000  # Distinct ones.
_RELEASE_SECONDS = 0.002
_SHARING_SECONDS = 2  # Between two measures of it, which walk every page.
# -I keeps the user's project and PYTHONPATH out of the supervisor; our own import path is handed over instead.
_SUPERVISOR = "import sys; sys.path[:] = sys.argv[1:]; from assertdoc.replay.supervisor import main; main()"


class ShieldUnavailable(Exception):
    """This machine does not offer the kind of shield that was tried."""


class Job:
    """Made shielded but not yet running: call `start`, and always `stop`."""

    def __init__(self, plan: Plan, given_input: int | None) -> None:
        self.layout = Layout(plan.settings.scratch)
        self.shield = plan.settings.shield
        self._seen: list[psutil.Process] = []
        self._measured: list[psutil.Process] = []
        self._overcount, self._next_measure = 0.0, 0.0
        self.overflow = Overflow(self.layout)
        stdin = None if given_input is None else os.dup(given_input)
        self._supervisor = subprocess.Popen(
            [sys.executable, "-I", "-c", _SUPERVISOR, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=() if stdin is None else (stdin,),
            start_new_session=True,  # Ctrl-C is for the runner alone.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        if stdin is not None:
            os.close(stdin)
        self._messages: queue.Queue[Any] = queue.Queue()
        self._stops: Counter[Stop] = Counter()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self.status: int | None = None
        self.lost_supervisor = False
        self.failure: str | None = None  # Why the command could not be started or followed.
        self._send(replace(plan, stdin=stdin))
        if isinstance(answer := self._messages.get(), str):
            self.stop()
            raise ShieldUnavailable(answer)
        self.gaps: tuple[str, ...] = answer[0]
        self.sealed: bool = answer[1]
        # A filter of system calls can have the job listen on other ports, and show native code other files.
        self.moves_ports = self.sealed and sys.platform == "linux"
        self.shows_changed_files = self.moves_ports or self.shield == "overlay"

    @property
    def stops(self) -> dict[Stop, int]:
        """How often the shield has stopped each thing, in the order of the first times."""
        return without_early_calls(dict(self._stops))

    def start(self) -> None:
        self._send("start")

    def release(self, files: Mapping[str, bytes | Path | None]) -> bool:
        """Gives a job that is held its changed files. False if it has ended, or they cannot be put in place."""
        files = {os.path.realpath(path): content for path, content in files.items()}
        Path(self.layout.changed).write_text(json.dumps([*files]))
        self._send(files)
        while True:
            self.wait(_RELEASE_SECONDS)
            if self.status is not None or self.failure or not os.path.exists(self.layout.held):
                return self.status is None and not self.failure

    def wait(self, seconds: float) -> None:
        """Sleep, but wake as soon as the command ends."""
        with contextlib.suppress(queue.Empty):
            if isinstance(message := self._messages.get(timeout=seconds), int):
                self.status = message
            else:
                self.failure = self.failure or message

    def processes(self) -> list[psutil.Process]:
        try:
            found = psutil.Process(self._supervisor.pid).children(recursive=True)
        except psutil.Error:
            return []
        self._seen = found or self._seen
        return found

    def memory(self) -> int:
        """Of the processes that were last seen. On Linux, what a loader's forked workers share counts once."""
        processes = self._seen
        if sys.platform == "linux" and (processes != self._measured or time.monotonic() > self._next_measure):
            self._measured, self._next_measure = processes, time.monotonic() + _SHARING_SECONDS
            self._overcount = _total(processes, _shared_bytes) if len(processes) > 1 else 0
        return int(_total(processes, lambda process: process.memory_info().rss) - self._overcount)

    def cpu_seconds(self) -> float:
        return _total(self.processes(), lambda process: sum(process.cpu_times()[:2]))

    def stop(self) -> None:
        assert self._supervisor.stdin is not None
        with contextlib.suppress(OSError):
            self._supervisor.stdin.close()
        self.lost_supervisor = bool(self._supervisor.wait())
        if self.lost_supervisor:  # It has left the job running.
            leftovers.kill_all(lambda: leftovers.strays(self.layout, self._seen))
        self._listener.join(1)
        self.overflow.close()

    def _send(self, message: object) -> None:
        assert self._supervisor.stdin is not None
        with contextlib.suppress(OSError):  # A broken pipe, for which Windows has another error.
            pickle.dump(message, self._supervisor.stdin)
            self._supervisor.stdin.flush()

    def _listen(self) -> None:
        assert self._supervisor.stdout is not None
        with self._supervisor.stdout as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                if not isinstance(message := pickle.load(pipe), Stop):
                    self._messages.put(message)
                elif message in self._stops or len(self._stops) < _MOST_STOPS:
                    self._stops[message] += 1
        self._messages.put("the process that supervises the job has gone")


def _total(processes: list[psutil.Process], size_of: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += size_of(process)
    return total


def _shared_bytes(process: psutil.Process) -> int:
    """The part of its resident memory that is put down to other processes."""
    sizes = process.memory_full_info()
    return int(sizes.rss - sizes.pss)
