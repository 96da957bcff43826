"""The ways into a job's interpreter. The runner generates a stub for each, which loads this package by path."""

from __future__ import annotations

import importlib
import os
import shutil
import signal
import sys
from typing import NoReturn

from ...common.probed_commands import (
    AS_A_BATCH_JOB,
    FILE_TOOLS,
    IF_ABSENT,
    NOT_FOUND,
    RUNS_ELSEWHERE,
    SLURM_PROGRAMS,
    probed_command,
    probed_environment,
)
from ...protocol.reasons import Reason
from ...protocol.recording.ring import DEFAULT_BATCHES
from ...protocol.settings import Layout, Settings


def from_site_hook(scratch: str) -> None:
    """Called by a .pth file that exists only inside the overlay."""
    from .startup import start

    start(Layout(scratch))


def from_sitecustomize(scratch: str) -> None:
    from_site_hook(scratch)
    try:
        _run_their_sitecustomize(scratch)
    finally:  # Python goes on after an error there, and would run the job without its changes.
        _wait_if_held(scratch)


def from_recorder(folder: str) -> None:
    """Called by the sitecustomize of `assertdoc run`, in a job that runs for real."""
    from .recorder import start

    start(folder, int(os.environ.get("ASSERTDOC_BATCHES") or DEFAULT_BATCHES))
    _run_their_sitecustomize(folder)


def _wait_if_held(scratch: str) -> None:
    if os.path.exists((layout := Layout(scratch)).held):
        from .head_start import import_and_wait

        import_and_wait(layout)


def _run_their_sitecustomize(scratch: str) -> None:
    _leave_import_path(scratch)
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")  # The user's own, which ours was hiding.
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
        sys.modules["sitecustomize"] = ours


def from_launcher(scratch: str) -> None:
    """Called as the main script, in place of a program run with -I, -E or -S."""
    adds_script_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if adds_script_folder:
        del sys.path[0]
    from_site_hook(scratch)
    _leave_import_path(scratch)
    _wait_if_held(scratch)
    from ..inject.program import run_program

    run_program(sys.argv[1:], adds_script_folder)


def from_shim(scratch: str) -> None:
    """Called in place of `python` or a console script that a shell found on PATH."""
    layout = Layout(scratch)
    name = os.path.basename(sys.argv[1])
    if name in (*SLURM_PROGRAMS, AS_A_BATCH_JOB):
        from ...common.slurm.slurm_programs import Slurm

        _judge_slurms_tasks(layout)
        sys.exit(Slurm(layout).run(name, sys.argv[2:]))
    if name in (*IF_ABSENT, NOT_FOUND):
        from ...common.absent_programs import answer_for

        sys.exit(answer_for(name, sys.argv[2:], layout))
    if name in RUNS_ELSEWHERE:
        _refuse(layout, Reason.RUNS_ELSEWHERE, f"the job called {name}, which was not run")
    if name in FILE_TOOLS:
        _run_file_tool(layout, name)
    folders = [folder for folder in os.get_exec_path() if folder != layout.shims]
    program = shutil.which(name, path=os.pathsep.join(folders))
    if program is None:
        print(f"{name}: command not found", file=sys.stderr)
        sys.exit(127)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execve(program, probed_command([program, *sys.argv[2:]], layout), probed_environment(os.environ, layout))


def _judge_slurms_tasks(layout: Layout) -> None:
    settings = Settings.load(layout.settings)
    if settings.shield != "off" and not settings.sealed:
        from ..patching import Patches
        from ..shield.child_programs import refuse_unknown_programs

        refuse_unknown_programs(
            Patches(print), settings, lambda named, _: _refuse(layout, Reason.PROGRAM_REFUSED, named)
        )


def _run_file_tool(layout: Layout, name: str) -> NoReturn:
    from getopt import GetoptError

    from ...common.file_view import shell_tools
    from ...common.file_view.view import View
    from ..patching import Patches
    from ..shield.install import redirect_file_functions

    redirect_file_functions(Patches(on_missing=print), View(layout))
    try:
        sys.exit(shell_tools.run(name, sys.argv[2:]))
    except GetoptError as error:
        _refuse(layout, Reason.WRITE_REFUSED, f"the shield cannot imitate this {name}, so it was not run: {error}")


def _refuse(layout: Layout, reason: Reason, detail: str) -> NoReturn:
    from ...protocol.facts import Undecided
    from ...protocol.messages import append

    append(layout.records, Undecided(reason, detail))
    sys.exit(1)


def _leave_import_path(scratch: str) -> None:
    site = Layout(scratch).site
    sys.path[:] = [entry for entry in sys.path if entry != site]
    sys.path_importer_cache.pop(site, None)
