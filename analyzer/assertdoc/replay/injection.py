"""Write the small files that lead each Python of the job to the probe. Nothing is installed.

No single route survives every launcher, so there are several: a sitecustomize on PYTHONPATH, shims on PATH, a bash
trap that restores both, a launcher for `python -I`, and site hooks that exist only inside the overlay.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from assertdoc.common.probed_commands import (
    FILE_TOOLS,
    IF_ABSENT,
    LAUNCHERS,
    NOT_FOUND,
    PYTHON_NAME,
    RUNS_ELSEWHERE,
    SLURM_PROGRAMS,
)
from assertdoc.probe import libraries
from assertdoc.protocol.settings import PORTABLE_SHIELDS, Layout, ShieldKind

SITE_HOOK = "00-assertdoc.pth"
_LAUNCHERS = {*LAUNCHERS, "uv", "poetry", "pixi"}
_PACKAGE = str(Path(__file__).parents[1])

_STUB = """\
import sys

if sys.version_info >= (3, 9):
    if "_assertdoc" not in sys.modules:  # Under a name of its own, since the job may import another assertdoc.
        from importlib.machinery import ModuleSpec
        from importlib.util import module_from_spec

        sys.modules["_assertdoc"] = module_from_spec(ModuleSpec("_assertdoc", None, is_package=True))
        sys.modules["_assertdoc"].__path__.append({package!a})

    from _assertdoc.probe.modes.entry import {entry}

    {entry}({scratch!a})
"""

# The trap runs before each command. Its last word puts back `$_`, and its redirect keeps it out of `set -x`.
_BASH_ENV = """\
__assertdoc_keep() {{
    local site={site} shims={shims}
    [[ ${{PYTHONPATH-}}: == "$site":* ]] || export PYTHONPATH="$site${{PYTHONPATH:+:$PYTHONPATH}}"
    [[ ${{PATH-}}: == "$shims":* ]] || export PATH="$shims:${{PATH-}}"
}}
if [[ -n ${{ASSERTDOC_BASH_ENV-}} ]]; then source "$ASSERTDOC_BASH_ENV"; fi
set -o functrace
trap '{{ __assertdoc_keep "$_"; }} 2>/dev/null' DEBUG
"""


def prepare(layout: Layout) -> None:
    messages = (layout.records, layout.requests)
    for folder in (*messages, layout.site, layout.shims, layout.temp, layout.upper, layout.tombstones):
        os.makedirs(folder, exist_ok=True)
    if layout.short_temp != layout.temp:
        os.symlink(layout.temp, layout.short_temp)
    _write_stub(Path(layout.site, "sitecustomize.py"), "from_sitecustomize", layout)
    _write_stub(Path(layout.launcher), "from_launcher", layout)
    bash_env = _BASH_ENV.format(site=shlex.quote(layout.site), shims=shlex.quote(layout.shims))
    Path(layout.bash_env).write_bytes(os.fsencode(_bash_functions(layout) + bash_env))
    if os.name == "posix":
        _write_shims(layout)


def shield_the_shell(layout: Layout, shield: ShieldKind) -> None:
    """Without an overlay, imitate the common file commands."""
    shim = Path(layout.run, "shim")
    for link in (Path(layout.shims, name) for name in FILE_TOOLS):
        if shield in PORTABLE_SHIELDS and os.access(shim, os.X_OK) and not link.exists():
            link.symlink_to(shim)


def variables_for(layout: Layout, shield: ShieldKind) -> dict[str, str]:
    """Without an overlay, native programs must be told where they may write."""
    variables = libraries.environment_without_overlay(layout) if shield in PORTABLE_SHIELDS else {}
    return {**variables, "TMPDIR": layout.short_temp, "GIT_OPTIONAL_LOCKS": "0"} if variables else {}


def site_hooks(layout: Layout, site_folders: Iterable[str]) -> dict[str, str]:
    """The path and text of .pth files that start the probe, whatever the interpreter's environment."""
    stub = _STUB.format(package=_PACKAGE, entry="from_site_hook", scratch=layout.root)
    return {os.path.join(folder, SITE_HOOK): f"import sys; exec({stub!a}, {{}})\n" for folder in site_folders}


def prepare_recorder(layout: Layout) -> None:
    """The one route that changes nothing else about a real job."""
    os.makedirs(layout.site)
    _write_stub(Path(layout.site, "sitecustomize.py"), "from_recorder", layout)


def _write_stub(path: Path, entry: str, layout: Layout) -> None:
    path.write_text(_STUB.format(package=_PACKAGE, entry=entry, scratch=layout.root), "ascii")


def _write_shims(layout: Layout) -> None:
    stub, shim = Path(layout.shim_script), Path(layout.run, "shim")
    _write_stub(stub, "from_shim", layout)
    shim.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", str(stub)])} "$0" "$@"\n'))
    shim.chmod(0o755)
    if os.access(shim, os.X_OK):  # Not on a noexec mount.
        for name in set(_shimmed_programs()):
            Path(layout.shims, name).symlink_to(shim)


def _bash_functions(layout: Layout) -> str:
    """One tells of missing commands. The others catch the real Slurm's commands when they are called by their paths."""
    shim = shlex.join([sys.executable, "-IS", layout.shim_script])
    paths = (os.path.join(folder, name) for folder in {*os.get_exec_path(), "/usr/bin"} for name in SLURM_PROGRAMS)
    caught = [path for path in paths if re.fullmatch(r"/[\w./+-]+", path) and os.path.exists(path)]
    functions = {"command_not_found_handle": NOT_FOUND, **{path: path for path in caught}}
    return "".join(f'function {name} {{ {shim} {program} "$@"; }}\n' for name, program in functions.items())


def _shimmed_programs() -> Iterator[str]:
    """The interpreters and the common launchers on PATH, and Slurm's commands."""
    yield from (*SLURM_PROGRAMS, *(name for name in IF_ABSENT if not shutil.which(name)))
    for folder in os.get_exec_path():
        try:
            names = os.listdir(folder)
        except OSError:
            continue
        yield from (name for name in names if PYTHON_NAME.fullmatch(name) or name in _LAUNCHERS | RUNS_ELSEWHERE)
