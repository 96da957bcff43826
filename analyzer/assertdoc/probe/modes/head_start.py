"""In a trial that starts before its changes are known: runs the script's first imports, and waits for the changes.

Only the imports of libraries that open the script are run, in their order. Any other line might change what they do.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
import json
import linecache
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from time import sleep
from typing import Any

from ...common.paths import is_inside
from ...protocol.settings import Layout, Settings
from ..equivalents.importing import FINDER
from ..frames import is_user_file, syntax_tree
from ..mistakes import dispensable, foreign_code

_POLL_SECONDS = 0.01


def import_and_wait(layout: Layout) -> None:
    script, project = os.path.abspath(sys.argv[0]), Settings.load(layout.settings).project
    imports, environment, is_sound = _first_imports(script), {**os.environ}, False
    with _noting_reads() as read, dispensable():
        _import_libraries(script, imports, project)
        is_sound = True
    while os.path.exists(layout.held):
        sleep(_POLL_SECONDS)
    linecache.checkcache()  # Torch looks up its callers' lines, and so has read the script.
    syntax_tree.cache_clear()
    changed = {*json.loads(Path(layout.changed).read_bytes())} - {os.path.realpath(script)}
    if not is_sound or _has_any(read, changed) or [*map(ast.dump, imports)] != [*map(ast.dump, _first_imports(script))]:
        command = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
        os.execve(sys.executable, command, environment)  # Afresh, with no head start.


@contextlib.contextmanager
def _noting_reads() -> Iterator[list[Any]]:
    """Collects what is opened, and at its end the files of all modules. A library may read or import the project."""
    read, is_on = list[Any](), True
    sys.addaudithook(lambda event, args: read.append(args[0]) if is_on and event == "open" else None)
    yield read
    is_on = False
    read += [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]


def _has_any(read: list[Any], files: set[str]) -> bool:
    names = set(map(os.path.basename, files))  # There are too many paths to resolve them all.
    paths = (os.fsdecode(path) for path in read if isinstance(path, (str, bytes, os.PathLike)))
    return any(os.path.basename(path) in names and os.path.realpath(path) in files for path in paths)


def _import_libraries(script: str, imports: list[ast.stmt], project: str) -> None:
    folders = [] if getattr(sys.flags, "safe_path", False) else [os.path.dirname(os.path.realpath(script))]
    sys.path[:0] = folders  # As Python will, since a module there may hide a library.
    for statement in itertools.takewhile(lambda each: not _names_the_project(each, project), imports):
        with foreign_code():
            exec(compile(ast.Module([statement], []), script, "exec"), {"__name__": "__main__"})
    for folder in folders:
        sys.path.remove(folder)


def _first_imports(script: str) -> list[ast.stmt]:
    try:
        module = ast.parse(Path(script).read_bytes())
    except (OSError, SyntaxError, ValueError):  # As after `-m`.
        return []
    statements = module.body[ast.get_docstring(module) is not None :]
    return [*itertools.takewhile(lambda each: isinstance(each, (ast.Import, ast.ImportFrom)), statements)]


def _names_the_project(statement: Any, project: str) -> bool:
    names = [alias.name for alias in statement.names] if isinstance(statement, ast.Import) else [statement.module or ""]
    specs = [spec for name in names if (spec := FINDER.found_by_others(name.partition(".")[0], None))]
    paths = [path for spec in specs for path in spec.submodule_search_locations or ()]
    paths += [spec.origin for spec in specs if spec.has_location and spec.origin]
    return any(is_inside(os.path.realpath(path), project) and is_user_file(path, project) for path in paths)
