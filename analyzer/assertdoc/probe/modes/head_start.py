"""In a trial that starts before its changes are known: runs the script's first imports, and waits for the changes.

Only the imports of libraries that open the script are run, in their order. Any other line might change what they do.
"""

from __future__ import annotations

import ast
import itertools
import os
import sys
from importlib import import_module
from pathlib import Path
from time import sleep
from typing import Any

from ...common.paths import is_inside
from ...protocol.settings import Layout, Settings
from ..equivalents.importing import FINDER
from ..frames import is_probe_file, is_user_file
from ..mistakes import dispensable, foreign_code

_POLL_SECONDS = 0.01


def import_and_wait(layout: Layout) -> None:
    script, project = os.path.abspath(sys.argv[0]), Settings.load(layout.settings).project
    imports, environment, ours, is_sound = _first_imports(script), {**os.environ}, set(sys.modules), False
    with dispensable():
        _import_libraries(script, imports, project)
        if "torch" in sys.modules and os.path.exists(layout.held):
            with foreign_code():  # The first optimiser imports it. A replay compiles nothing, so no setting matters.
                import_module("torch._dynamo")
        files = [getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in set(sys.modules) - ours]
        is_sound = not any(_may_change(file, project) for file in files)  # A library may import the project.
    while os.path.exists(layout.held):
        sleep(_POLL_SECONDS)
    if not is_sound or [*map(ast.dump, imports)] != [*map(ast.dump, _first_imports(script))]:
        command = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
        os.execve(sys.executable, command, environment)  # Afresh, with no head start.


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
    paths = [path for spec in specs for path in (spec.origin, *(spec.submodule_search_locations or ()))]
    return any(_may_change(path, project) for path in paths)


def _may_change(path: object, project: str) -> bool:
    if not isinstance(path, str) or not is_inside(path, project):
        return False
    return is_user_file(path, project) and not is_probe_file(path)
