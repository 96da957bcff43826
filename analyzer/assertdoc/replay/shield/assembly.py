"""Raises one kind of shield in the supervisor, proves it, and starts processes behind it."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from assertdoc.protocol.gate import Question
from assertdoc.protocol.settings import Layout
from assertdoc.replay.plan import Plan
from assertdoc.replay.shield import canary, sandbox_exec
from assertdoc.replay.shield.addresses import Opening
from assertdoc.replay.shield.changed_files import put_in_place
from assertdoc.replay.shield.gate_server import GateServer
from assertdoc.replay.shield.policy import Policy
from assertdoc.replay.shield.stops import Stop

_NATIVE_READS = "Native programs cannot rename or delete your files, and may not find the job's new ones."
_UNSEALED = "This system cannot hold native code in, so only Python and programs known to be harmless may run."


class Shield:
    def __init__(self, plan: Plan, tell: Callable[[Stop], None]) -> None:
        """Raises OSError where this machine does not offer the kind, or the kind fails its test."""
        self.gaps: list[str] = []
        self.sealed = False  # The system itself stops whatever would leave the job.
        self._plan, self._kind, self._layout = plan, plan.settings.shield, Layout(plan.settings.scratch)
        self._prefix: list[str] = []
        self._cleanup = contextlib.ExitStack()
        # Landlock and seccomp bind one thread and all that it starts. The others stay free to answer for it.
        self._launcher = ThreadPoolExecutor(1)
        plan.settings.save(self._layout.settings)
        if self._kind != "off":
            self._policy = Policy(self._layout, [Opening.parse(text) for text in plan.allow_reads])
            with contextlib.closing(canary.Canary(self._layout)) as bait:
                self._raise(bait)
            plan.settings.supervisor = os.getpid()  # The canary's process is not the command's own.
            plan.settings.save(self._layout.settings)
            self._policy.begin(tell)
            put_in_place(plan, plan.changed_files)

    def start(self, command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        options |= {"cwd": self._plan.settings.project, "env": self._plan.environment, "start_new_session": True}
        return self._launcher.submit(lambda: subprocess.Popen([*self._prefix, *command], **options)).result()

    def close(self) -> None:
        """Once the job's processes have gone."""
        self._cleanup.close()

    def _raise(self, bait: canary.Canary) -> None:
        breaches = {canary.FILES, canary.MODES, canary.NETWORK, canary.SIGNALS}
        questions: dict[Question, Callable[..., Any]] = {}
        if self._kind == "sandbox-exec":
            breaches, questions = set(), {"relay": self._raise_sandbox(bait).relay}
        elif sys.platform == "linux":
            breaches = self._raise_on_linux(bait)
        self.sealed = not breaches
        gate = GateServer(self._policy, questions)
        settings = self._plan.settings
        settings.sealed, settings.gate = self.sealed, f"{gate.port} {gate.token}"
        settings.save(self._layout.settings)
        if not self.sealed:
            if failed := bait.breaches(self._start_quietly, through_the_probe=True):
                raise OSError(f"it failed its own test, on {' and '.join(sorted(failed))}")
            self.gaps.append(_UNSEALED)

    def _raise_sandbox(self, bait: canary.Canary) -> sandbox_exec.Sandbox:
        sandbox = sandbox_exec.Sandbox(self._policy, self._plan.environment)
        self._prefix = sandbox.prefix
        failed = bait.breaches(self._start_quietly, through_the_probe=False)
        if failed or not sandbox.reaches_new_ports(self._start_quietly):
            raise OSError(f"it failed its own test, on {' and '.join(sorted(failed)) or canary.WORK}")
        self.gaps += sandbox_exec.GAPS
        return sandbox

    def _raise_on_linux(self, bait: canary.Canary) -> set[str]:
        """Returns what native code can still reach."""
        from assertdoc.replay.shield.overlay import enter_overlay

        if self._kind == "overlay":  # Before any thread starts, or Linux refuses a user namespace.
            self.gaps += enter_overlay(self._plan, self._policy.open_sockets)
        self._restrict_launcher()
        is_filtered = self._filter_calls()
        breaches = bait.breaches(self._start_quietly, through_the_probe=False)
        if is_filtered and canary.WORK in breaches:  # A filter cannot be lifted, but its thread can be left.
            self._launcher = ThreadPoolExecutor(1)
            self._restrict_launcher()
            breaches = bait.breaches(self._start_quietly, through_the_probe=False)
        if self._kind != "python" and (failed := breaches & {canary.FILES, canary.WORK}):
            raise OSError(f"it failed its own test, on {' and '.join(sorted(failed))}")
        if self._kind != "overlay" and not breaches:
            self.gaps.append(_NATIVE_READS)
        return breaches

    def _restrict_launcher(self) -> None:
        from assertdoc.replay.shield.landlock import restrict_writes
        from assertdoc.replay.shield.linux import give_up_the_machine

        self._launcher.submit(give_up_the_machine).result()
        if self._kind == "landlock":
            self._launcher.submit(restrict_writes, self._layout).result()

    def _filter_calls(self) -> bool:
        from assertdoc.replay.shield import seccomp
        from assertdoc.replay.shield.file_calls import FileCalls
        from assertdoc.replay.shield.network_calls import NetworkCalls
        from assertdoc.replay.shield.process_calls import ProcessCalls

        has_changes = bool(self._plan.changed_files) or os.path.exists(self._layout.held)
        files = None if self._kind == "overlay" else FileCalls(self._policy, has_changes)
        rules = {**NetworkCalls(self._policy, files).rules(), **ProcessCalls(self._policy).rules()}
        if files:
            rules |= files.rules()
            self._cleanup.callback(files.remove_shared_memory)
        try:
            listener = self._launcher.submit(seccomp.install, rules).result()
        except OSError:
            return False
        os.set_inheritable(listener, False)
        threading.Thread(target=seccomp.serve, args=(listener, rules), daemon=True).start()
        return True

    def _start_quietly(self, command: Sequence[str]) -> "subprocess.Popen[bytes]":
        return self.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
