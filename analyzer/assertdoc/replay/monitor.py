"""Follow a running job until there is an answer, or no more to wait for."""

import contextlib
import os
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from assertdoc.common.probed_commands import SHELLS
from assertdoc.protocol.facts import Progress, Undecided
from assertdoc.protocol.gate import StopKind
from assertdoc.protocol.messages import Reader
from assertdoc.protocol.reasons import Reason
from assertdoc.protocol.serving import Listening, is_a_server
from assertdoc.protocol.way import Way
from assertdoc.replay.evidence import Evidence
from assertdoc.replay.job import Job

_POLL_SECONDS = 0.1
_SCAN_SECONDS = 0.3  # Shorter than any `import torch`.
_LINGER_SECONDS = 5  # How long something left in the background gets to import torch.
_PATIENCE_SECONDS = 30  # The same, when it is a shell script or nothing has imported torch yet.
_STALL_SECONDS = 15
_WAITING_SECONDS = 2
_LONGEST_STEP_SECONDS = 30  # A longer silence is something else, such as a download.
_IDLE_SHARE = 0.05  # Of one core.


@dataclass(frozen=True)
class _Look:
    time: float
    progress: Progress = field(default_factory=Progress)
    cpu: float = 0
    tries: dict[str, int] = field(default_factory=dict)


class Monitor:
    def __init__(self, job: Job, way: Way, keep_going: bool, head_start: float) -> None:
        self.evidence = Evidence()
        self.job, self.way = job, way
        self.idle_seconds = 0.0  # Since it last took the CPU.
        self.stale_seconds = 0.0  # For which the job has gone on, without new data whose end is known.
        self._keep_going = keep_going
        self._reader = Reader(job.layout.records, job.overflow.received)
        self._last_scan = self._last_busy = self._last_news = time.monotonic()
        self._began = self._last_scan - head_start  # So that all trials' times can be compared.
        self._left_running: Undecided | None = None
        self._last_look = self._last_glance = _Look(self._last_scan)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def ports(self) -> list[int]:
        return [fact.port for fact in list(self.evidence.circumstances) if isinstance(fact, Listening)]

    @property
    def is_a_server(self) -> bool:
        return is_a_server(list(self.evidence.circumstances), self.evidence.progress)

    @property
    def awaits_requests(self) -> bool:
        return self.idle_seconds >= _WAITING_SECONDS and self.is_a_server

    def follow(self, reason_to_stop: Callable[[], Undecided | None]) -> Undecided | None:
        """Returns the runner's own reason for ending the job, if it has one."""
        while True:
            self.job.wait(_POLL_SECONDS)
            try:
                self.evidence.update(self._reader)
            except FileNotFoundError:
                return Undecided(Reason.PROBE_FAILURE, "the replay's scratch folder was deleted while the job ran")
            self._glance()
            reason = reason_to_stop()
            answered = self.evidence.faults and not self._keep_going
            if answered or self.evidence.undecided or self.job.failure:
                return None
            if self._finished():
                return self._left_running
            if reason:
                return reason
            if escaped := self._escaped():
                return Undecided(Reason.ESCAPED, escaped)
            if address := self._stalled_on():
                detail = f"{address} was out of reach; the job kept trying it"
                return Undecided(Reason.NETWORK_STOPPED, detail, address=address)

    def read_the_rest(self) -> Evidence:
        """Once the job has been stopped."""
        with contextlib.suppress(FileNotFoundError):
            self.evidence.update(self._reader)
        return self.evidence

    def _glance(self) -> None:
        before = self._last_glance
        if (seconds := time.monotonic() - before.time) < 1:
            return
        now = self._last_glance = _Look(time.monotonic(), self.evidence.progress, self.job.cpu_seconds())
        self.idle_seconds = self.idle_seconds + seconds if abs(now.cpu - before.cpu) < _IDLE_SHARE * seconds else 0
        if now.progress != before.progress:
            since, self._last_news = now.time - self._last_news, now.time
            is_stale = before.progress.ops and now.progress.fresh == before.progress.fresh
            self.stale_seconds = self.stale_seconds + min(since, _LONGEST_STEP_SECONDS) if is_stale else 0

    def _finished(self) -> bool:
        """A launcher may exit and leave the real job running, as `nohup python train.py &` does."""
        if os.path.exists(self.job.layout.answered):  # A server has answered the request that it was sent again.
            probed = (self.evidence.processes.get(process.pid) for process in self.job.processes())
            return all(process.ended for process in probed if process)
        if self.job.status is None:
            self._last_busy = time.monotonic()
            return False
        running = self.job.processes()
        known = {process.pid: self.evidence.processes.get(process.pid) for process in running}
        # Orphaned workers wait for ever, so we shall be the ones to end them.
        self.evidence.signalled.update(pid for pid, process in known.items() if process and process.worker)
        left = [process for process in known.values() if process is None or not process.worker]
        if not left or self.job.status != 0:
            self.evidence.signalled.update(known)
            return True
        if any(process and process.torch for process in left):
            self._last_busy = time.monotonic()
        idle = time.monotonic() - self._last_busy
        script = next(filter(None, map(_shell_command, running)), None)
        if script and idle > _PATIENCE_SECONDS:
            self._left_running = Undecided(Reason.LEFT_RUNNING, script)  # It may yet start the real job.
        return idle > (_PATIENCE_SECONDS if script or self.evidence.torch is None else _LINGER_SECONDS)

    def _stalled_on(self) -> str | None:
        """The address that a job tries again and again, while it does nothing else."""
        before = self._last_look
        if time.monotonic() - before.time < _STALL_SECONDS:
            return None
        tries = {s.target: n for s, n in self.job.stops.items() if s.kind in (StopKind.CONNECTION, StopKind.REQUEST)}
        now = self._last_look = _Look(time.monotonic(), self.evidence.progress, self.job.cpu_seconds(), tries)
        if now.progress != before.progress or abs(now.cpu - before.cpu) > _IDLE_SHARE * _STALL_SECONDS:
            return None
        return next((target for target, count in tries.items() if count > before.tries.get(target, 0) + 1), None)

    def _escaped(self) -> str | None:
        """The command line of a process that has loaded torch without the probe."""
        if time.monotonic() - self._last_scan < _SCAN_SECONDS:
            return None
        self._last_scan = time.monotonic()
        for process in self.job.processes():
            with contextlib.suppress(psutil.Error, OSError):
                if not self._probed(process.pid) and _has_torch(process) and not self._is_fresh_fork(process):
                    self.evidence.update(self._reader)
                    if not self._probed(process.pid):
                        return shlex.join(process.cmdline())
        return None

    def _probed(self, pid: int) -> bool:
        return pid in self.evidence.processes

    def _is_fresh_fork(self, process: psutil.Process) -> bool:
        """Between fork and exec, a child looks like its parent but has said nothing."""
        parent = process.parent()
        command = process.cmdline()
        return not command or not _has_torch(process) or (parent is not None and parent.cmdline() == command)


def _shell_command(process: psutil.Process) -> str | None:
    with contextlib.suppress(psutil.Error):
        return shlex.join(process.cmdline()) if process.name() in SHELLS else None
    return None


def _has_torch(process: psutil.Process) -> bool:
    maps = Path(f"/proc/{process.pid}/maps")
    is_a_helper = process.name() == "torch_shm_manager"  # It links torch, but only cleans up shared memory.
    return not is_a_helper and maps.exists() and b"libtorch" in maps.read_bytes()
