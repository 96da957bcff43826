"""Turns live frames and tracebacks into plain data, and tells the user's code from libraries. No torch here."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FrameType, TracebackType

from ..common.paths import is_inside
from ..protocol.facts import Frame

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_IN_THE_JOB = tuple(os.path.join(_PACKAGE, name, "") for name in ("probe", "protocol", "common"))
_PACKAGE_FOLDERS = {"site-packages", "dist-packages", "__pypackages__"}
_MOST_ENTRIES = 64
# Library code that lives elsewhere, because it was downloaded or generated. The libraries add their own.
GENERATED_FILES = {r"/(torch/hub|torchinductor_[^/]*)/"}


def current_stack(project: str) -> tuple[Frame, ...]:
    """The calling thread's stack, outermost first."""
    return stack_of(sys._getframe(), project)


def stack_of(innermost: FrameType, project: str) -> tuple[Frame, ...]:
    return _describe(reversed(list(traceback.walk_stack(innermost))), project)


def running_frames() -> Iterator[FrameType]:
    """Innermost first, without the probe's own."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if not is_probe_file(frame.f_code.co_filename):
            yield frame


def user_frames(project: str) -> Iterator[FrameType]:
    """Innermost first."""
    return (frame for frame in running_frames() if is_user_file(frame.f_code.co_filename, project))


def variables(project: str, innermost_first: bool = False) -> Iterator[tuple[str, object]]:
    """The job's variables, and then what they hold."""
    frames = list(user_frames(project))
    scopes = [scope for frame in frames for scope in (frame.f_locals, frame.f_globals)][:: 1 if innermost_first else -1]
    direct = [(name, value) for scope in scopes for name, value in list(scope.items()) if _is_written(name)]
    yield from direct
    for name, value in direct:
        if isinstance(value, dict) and len(value) <= _MOST_ENTRIES:
            yield from ((f"{name}[{key!r}]", item) for key, item in value.items() if isinstance(key, (str, int)))
        elif not isinstance(value, (type, type(sys))):
            attributes = getattr(value, "__dict__", {})
            yield from ((f"{name}.{key}", item) for key, item in attributes.items() if _is_written(key))


def _is_written(name: object) -> bool:
    """Not private, and not the interpreter's own, such as the `.0` of a comprehension."""
    return isinstance(name, str) and name.isidentifier() and not name.startswith("_")


def forget_variables() -> None:
    """Before Python 3.13, reading a function's `f_locals` leaves a copy that keeps deleted tensors alive."""
    for frame, _ in traceback.walk_stack(sys._getframe()) if sys.version_info < (3, 13) else ():
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED and frame.f_trace is None:
            copied = frame.f_locals
            for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars):
                copied.pop(name, None)


def traceback_stack(tb: TracebackType | None, project: str) -> tuple[Frame, ...]:
    """The frames that an exception passed through, outermost first."""
    return _describe(traceback.walk_tb(tb), project)


def _describe(entries: Iterable[tuple[FrameType, int]], project: str) -> tuple[Frame, ...]:
    frames = []
    for frame, line in entries:
        name = frame.f_code.co_filename
        file = name if name.startswith("<") else os.path.abspath(name)
        if is_probe_file(file):
            continue
        source = linecache.getline(file, line or 0, frame.f_globals).strip()
        frames.append(Frame(file, line or 0, frame.f_code.co_name, source, is_user_file(file, project)))
    return tuple(frames)


@lru_cache(maxsize=32)
def syntax_tree(file: str) -> ast.AST:
    """An empty one for a file without Python source."""
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.parse("")


@lru_cache(maxsize=4096)
def is_probe_file(file: str) -> bool:
    return not file.startswith("<") and os.path.realpath(file).startswith(_IN_THE_JOB)


@lru_cache(maxsize=4096)
def is_user_file(file: str, project: str) -> bool:
    """Editable installs count as the user's: they are source trees that the user can change."""
    if file.startswith("<"):
        if file == "<string>":  # Also the name of code that dataclasses and multiprocessing generate.
            return sys.argv[:1] == ["-c"]
        return file == "<stdin>" or file.startswith("<ipython-input")
    path, project = os.path.realpath(file), os.path.realpath(project)
    # Only the part below the project counts, so that a project kept inside a library folder is still the user's.
    in_project = is_inside(path, project)
    parts = (os.path.relpath(path, project) if in_project else path).split(os.sep)
    if _PACKAGE_FOLDERS.intersection(parts):
        return False
    if not in_project and re.search("|".join(GENERATED_FILES), "/".join(parts)):
        return False
    for folder in _interpreter_folders():
        if is_inside(path, folder) and not (in_project and is_inside(project, folder)):
            return False
    return not _is_console_script(path) and not _is_installed_elsewhere(path, project)


def _is_installed_elsewhere(path: str, project: str) -> bool:
    """`pip install --target` fills a folder of any name, and leaves a `.dist-info` beside each package."""
    for folder in {os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)}:
        if is_inside(path, folder):
            package = os.path.relpath(path, folder).split(os.sep)[0]
            if package.lower() in _distributions(folder) and not is_inside(project, os.path.join(folder, package)):
                return True
    return False


@lru_cache(maxsize=64)
def _distributions(folder: str) -> frozenset[str]:
    try:
        return frozenset(name.partition("-")[0].lower() for name in os.listdir(folder) if name.endswith(".dist-info"))
    except OSError:
        return frozenset()


@lru_cache(maxsize=1)
def _interpreter_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [os.path.dirname(os.__file__), *(paths[name] for name in ("stdlib", "purelib", "platlib"))]
    return tuple(os.path.realpath(folder) for folder in folders)


def _is_console_script(path: str) -> bool:
    """Installers write a few lines that import one function and exit with its result."""
    if ".exe" + os.sep in path:
        return True
    if path.endswith(".py") or os.path.basename(os.path.dirname(path)) not in ("bin", "Scripts"):
        return False
    lines = linecache.getlines(path)
    return len(lines) < 40 and any("sys.exit(" in line for line in lines) and any("argv[0]" in line for line in lines)
