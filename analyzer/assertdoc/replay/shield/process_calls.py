"""Judges the system calls that act on another process, or on memory and queues that are shared with one."""

import errno
import os
import re
from pathlib import Path

from assertdoc.common.file_view.os_functions import WRITES
from assertdoc.protocol.gate import StopKind
from assertdoc.replay.shield.ownership import is_in_the_job
from assertdoc.replay.shield.policy import Policy
from assertdoc.replay.shield.seccomp import Call, Rule, refusal
from assertdoc.replay.shield.stops import Stop

# The position of the signal. The process comes first.
_SIGNALS = {"kill": 1, "tkill": 1, "tgkill": 2, "rt_sigqueueinfo": 1, "rt_tgsigqueueinfo": 2, "pidfd_send_signal": 1}
# The position of the process, which is 0 for the caller.
_SETTINGS = {
    **dict.fromkeys(("ptrace", "setpriority", "ioprio_set"), 1),
    **dict.fromkeys(("sched_setaffinity", "sched_setparam", "sched_setscheduler", "sched_setattr", "prlimit64"), 0),
}
# The kind of System V object, whose id comes first.
_SYSTEM_V = {
    **dict.fromkeys(("shmat", "shmctl"), "shm"),
    **dict.fromkeys(("semop", "semtimedop", "semctl"), "sem"),
    **dict.fromkeys(("msgsnd", "msgrcv", "msgctl"), "msg"),
}
_SHM_READ_ONLY, _IPC_STAT = 0o10000, 2


class ProcessCalls:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._older_objects = {kind: _system_v_ids(kind) for kind in set(_SYSTEM_V.values())}

    def rules(self) -> dict[str, Rule]:
        return {
            **dict.fromkeys(_SIGNALS, Rule(self._signal)),
            **{name: Rule(self._setting, argument=position) for name, position in _SETTINGS.items()},
            **dict.fromkeys(_SYSTEM_V, Rule(self._system_v)),
            "mq_open": Rule(errno.EACCES, argument=1, bits=WRITES),
            "mq_unlink": Rule(errno.EACCES),
        }

    def _signal(self, call: Call) -> int | None:
        pid = call.integer(0)
        if call.name == "pidfd_send_signal":
            found = re.search(r"^Pid:\s+(\d+)", Path(f"/proc/{call.thread}/fdinfo/{pid}").read_text(), re.MULTILINE)
            if not found:
                raise refusal(errno.ESRCH)
            pid = int(found[1])
        elif _has_its_own_processes(call):
            return None
        delivers = self._policy.signal(pid, call.integer(_SIGNALS[call.name]))
        if delivers is None:
            raise refusal(errno.ESRCH)
        return None if delivers else 0

    def _setting(self, call: Call) -> None:
        pid = call.integer(_SETTINGS[call.name])
        if not _has_its_own_processes(call) and not is_in_the_job(pid, self._policy.layout):
            raise refusal(errno.EPERM if os.path.exists(f"/proc/{pid}") else errno.ESRCH)

    def _system_v(self, call: Call) -> None:
        kind, id = _SYSTEM_V[call.name], call.integer(0)
        reads = {"shmat": call.integer(2) & _SHM_READ_ONLY, "shmctl": call.integer(1) & 0xFF == _IPC_STAT}
        if id in self._older_objects[kind] and not reads.get(call.name):
            self._policy.note(Stop(StopKind.FILE, f"System V {kind} {id}"))
            raise refusal(errno.EACCES)


def _has_its_own_processes(call: Call) -> bool:
    """In a PID namespace that the job has made, the numbers are others, and nobody outside can be named."""
    return os.readlink(f"/proc/{call.thread}/ns/pid") != os.readlink("/proc/self/ns/pid")


def _system_v_ids(kind: str) -> set[int]:
    table = Path("/proc/sysvipc", kind)
    return {int(line.split()[1]) for line in table.read_text().splitlines()[1:]} if table.exists() else set()
