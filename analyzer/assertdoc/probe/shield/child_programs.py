"""Where the system does not confine the job, a child program starts only if it is known to be harmless."""

from __future__ import annotations

import errno
import itertools
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ...common.file_view.view import real
from ...common.probed_commands import probed_environment
from ...common.programs.batch_text import split_command_line
from ...common.programs.judge import refusal
from ...common.programs.shell_text import UNKNOWN
from ...protocol.facts import Substitution
from ...protocol.gate import StopKind
from ...protocol.reasons import NOT_RUN
from ...protocol.settings import Layout, Settings
from ..frames import is_user_file, running_frames
from ..patching import SOME, AnyFunction, Patches
from ..sink import Sink
from .gate import Gate


def refuse_unknown_programs(patches: Patches, settings: Settings, refuse: Callable[[str, Sequence[str]], None]) -> None:
    """`refuse` gets what was refused and the command, and must not return. This cannot be undone."""
    layout = Layout(settings.scratch)

    def judge(program: Any, argv: Any, folder: Any = None, given: Any = None) -> None:
        if isinstance(argv, str):  # Windows passes one line, whose rest cmd reads by its own rules.
            for_cmd = re.fullmatch(r'"?([^"]*\bcmd(?:\.exe)?)"? /c +(?:"(.*)"|(.*))', argv, re.IGNORECASE | re.DOTALL)
            argv = [for_cmd[1], "/c", for_cmd[2] or for_cmd[3]] if for_cmd else split_command_line(argv)
        program = UNKNOWN if isinstance(program, int) else program or argv[0]
        command = [os.fsdecode(word) for word in (program, *argv[1:])]
        variables = probed_environment(os.environ, layout) if given is None else given
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
        if refused := refusal(command, variables, os.path.join(real.getcwd(), os.fsdecode(folder or "")), settings):
            refuse(refused, command)

    @patches.wrap("multiprocessing.util", "spawnv_passfds", releases=SOME)
    def spawn_worker(original: AnyFunction, path: Any, args: Any, passfds: Any) -> Any:
        judge(path, args)  # It raises no event.
        return original(path, args, passfds)

    shell = ["cmd", "/c"] if os.name == "nt" else ["/bin/sh", "-c"]
    events: dict[str, Callable[..., None]] = {
        "subprocess.Popen": judge,
        "os.system": lambda text: judge(None, [*shell, text]),
        "os.exec": lambda path, argv, given: judge(path, argv, None, given),
        "os.posix_spawn": lambda path, argv, given: judge(path, argv, None, given),
        "os.spawn": lambda mode, path, argv, given: judge(path, argv, None, given),
        "os.startfile": lambda path, operation: refuse(os.fsdecode(path), ["start", os.fsdecode(path)]),
    }

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events:
            events[event](*arguments)

    sys.addaudithook(hook)


def raise_in_the_job(project: str, gate: Gate, sink: Sink, refused: str, command: Sequence[str]) -> None:
    """Libraries are ready for a program to be missing, so that is the kind of error."""
    if _is_a_librarys_question(command, project):
        sink.substituted(Substitution(f"no-{os.path.basename(command[0])}", f"A library could not run {refused}."))
    else:  # If the job goes on without this work, its end proves nothing.
        gate.stopped(StopKind.PROGRAM, refused)
    raise FileNotFoundError(errno.ENOENT, f"{NOT_RUN} {refused}")


def _is_a_librarys_question(command: Sequence[str], project: str) -> bool:
    """Whether a library only looks at the machine: while it is imported, or with a program that is given no work."""
    frames = itertools.takewhile(lambda frame: not is_user_file(frame.f_code.co_filename, project), running_frames())
    modules = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames}
    libraries = modules - {"subprocess", "os", "asyncio"}
    has_no_work = all(word.startswith("-") for word in command[1:])
    return bool(
        libraries & {"importlib", "_frozen_importlib", "ctypes", "platform", "uuid"} or (libraries and has_no_work)
    )
