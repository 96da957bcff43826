"""The process between the runner and the job: it raises the shield, adopts orphans and leaves no process behind.

It ends the job when its control pipe closes, so that happens even if the runner is killed outright. It answers with
pickles: the shield's gaps and whether it is sealed, each Stop, and the command's exit status. A string is a failure.
"""

import contextlib
import ctypes
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from assertdoc.protocol.settings import Layout
from assertdoc.replay.leftovers import kill_all, strays
from assertdoc.replay.plan import Plan
from assertdoc.replay.shield.assembly import Shield
from assertdoc.replay.shield.changed_files import put_in_place

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    plan: Plan = pickle.load(sys.stdin.buffer)
    layout = Layout(plan.settings.scratch)
    try:
        shield = Shield(plan, _say)
        _say((tuple(shield.gaps), shield.sealed))
    except OSError as error:
        _say(str(error))
        return
    if not _hear():  # The runner first tells the user what is not covered.
        return
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: None)  # A launcher's `kill 0` must not take us with it.
    try:
        with open(layout.output, "ab") as output, open(os.devnull, "rb") as nothing:
            stdin = nothing if plan.stdin is None else plan.stdin
            job = shield.start(plan.command, stdin=stdin, stdout=output, stderr=output)
    except OSError as error:
        _say(error.strerror or str(error))
        return
    threading.Thread(target=_report_status, args=(job,), daemon=True).start()
    try:
        while changed_files := _hear():
            _release(plan, changed_files)
    finally:
        _kill_descendants(job.pid, layout)
        shield.close()


def _hear() -> Any:
    """None once the runner has closed the pipe."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        return pickle.load(sys.stdin.buffer)


def _release(plan: Plan, changed_files: Mapping[str, bytes | Path | None]) -> None:
    try:
        put_in_place(plan, changed_files)
        os.unlink(Layout(plan.settings.scratch).held)
    except OSError as error:
        _say(str(error))


def _say(message: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, pickle.dumps(message))


def _report_status(job: subprocess.Popen[bytes]) -> None:
    if os.name != "posix":
        _say(job.wait())
        return
    with contextlib.suppress(ChildProcessError):
        while True:  # Adopted orphans must be reaped too.
            pid, status = os.wait()
            if pid == job.pid:
                _say(os.waitstatus_to_exitcode(status))


def _kill_descendants(group: int, layout: Layout) -> None:
    supervisor = psutil.Process()
    if sys.platform == "linux":
        kill_all(lambda: supervisor.children(recursive=True))
    else:  # No adoption there, but orphans keep their environment and their process group.
        kill_all(lambda: strays(layout, supervisor.children()))
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)
