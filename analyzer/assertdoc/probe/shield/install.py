"""Point Python's own file functions at the copy-on-write view."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, CodeType
from typing import Any

from ...common.file_view.os_functions import Calls, on_a_copy
from ...common.file_view.view import View
from ...protocol.facts import Substitution
from ...protocol.settings import Layout
from ..patching import AnyFunction, LikeBuiltin, Patches, find_owner
from . import windows
from .audit_hook import AuditHook
from .databases import shield_databases
from .native_paths import PathArgument, redirect_native_paths
from .written_code import load_written_code

_CHANGE_IN_PLACE = ("chmod", "fchmod", "chown", "fchown", "chflags", "truncate", "utime", "setxattr", "removexattr")
_CHANGE_LINK = ("lchmod", "lchown", "lchflags")
_READ = ("getxattr", "listxattr", "statvfs")
_CAPABILITIES = ("supports_dir_fd", "supports_fd", "supports_follow_symlinks", "supports_effective_ids")
# These take their own references to file functions: pathlib up to Python 3.10, and glob in 3.13.
_HOLDERS = ("pathlib:_NormalAccessor", "glob:_StringGlobber", "tarfile", "bz2", "tokenize")


def install_portable_shield(
    patches: Patches, layout: Layout, native_paths: Iterable[PathArgument], tell: Callable[[Substitution], None]
) -> None:
    view = View(layout)
    audit_hook = AuditHook(view, tell)
    audit_hook.install(openers=redirect_file_functions(patches, view))
    load_written_code(patches, view)
    shield_databases(patches, view, audit_hook.admits_database)
    redirect_native_paths(patches, view, native_paths)
    _keep_temporary_files_real(patches, layout)
    _start_programs_in_new_folders(patches, view)


def redirect_file_functions(patches: Patches, view: View) -> set[CodeType]:
    """Returns the code of the functions that stand in for `open`."""
    calls = Calls(view)
    functions = {name: getattr(calls, name) for name in vars(Calls) if not name.startswith("_")}
    for name in (*_CHANGE_IN_PLACE, *_CHANGE_LINK, *_READ):
        if hasattr(os, name):
            functions[name] = on_a_copy(view, getattr(os, name), name not in _CHANGE_LINK, name not in _READ)
    for name, function in functions.items():
        if hasattr(os, name):
            _replace_in_os(patches, name, function)
    openers = _redirect_open(patches, calls)
    if os.name == "nt":
        windows.answer_from_the_view(patches, view)
        redirect_native_paths(patches, view, windows.PATH_ARGUMENTS)
    else:
        _resolve_in_one_walk(patches, view)
    _refresh_references(patches)
    return openers


def _resolve_in_one_walk(patches: Patches, view: View) -> None:
    """`realpath` asks about each prefix of a path, and the view would walk down from the root for each."""

    @patches.wrap("posixpath", "realpath")
    def realpath(original: AnyFunction, filename: Any, **options: Any) -> Any:
        if isinstance(os.fspath(filename), str) and not options.get("strict"):
            with contextlib.suppress(OSError, ValueError):
                if not (place := view.find(filename)).exempt:
                    return place.path
        return original(filename, **options)


def allow_moves_between_overlays(patches: Patches) -> None:
    """An overlay refuses some renames that the real disk allows, such as that of an existing checkpoint folder."""
    replace = os.replace

    def move(src: Any, dst: Any, **descriptors: Any) -> None:
        try:
            replace(src, dst, **descriptors)
        except OSError as error:
            if error.errno != errno.EXDEV or any(value is not None for value in descriptors.values()):
                raise
            _copy_and_delete(src, dst)

    _replace_in_os(patches, "rename", move)
    _replace_in_os(patches, "replace", move)
    _refresh_references(patches)


def _copy_and_delete(source: Any, target: Any) -> None:
    import shutil

    is_folder = stat.S_ISDIR(os.lstat(source).st_mode)  # A missing source must not cost the target.
    if os.path.lexists(target):
        (os.rmdir if is_folder else os.unlink)(target)  # Each fails where a rename would.
    if is_folder:
        shutil.copytree(source, target, symlinks=True)
        shutil.rmtree(source)
    else:
        shutil.copy2(source, target, follow_symlinks=False)
        os.unlink(source)


class _Builtin(LikeBuiltin):
    def __init__(self, original: Any, function: Callable[..., Any], module: str) -> None:
        super().__init__(original, module)
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        except OSError as error:
            if error.filename and error.filename2 is None and args and isinstance(args[0], (str, os.PathLike)):
                error.filename = os.fspath(args[0])  # Not its twin in the scratch folder.
            raise


def _replace_in_os(patches: Patches, name: str, function: Callable[..., Any]) -> None:
    original = getattr(os, name)
    replacement = _Builtin(original, function, "os")
    patches.replace("os", {name: replacement})
    for capability in _CAPABILITIES:
        if original in getattr(os, capability):
            getattr(os, capability).add(replacement)


def _redirect_open(patches: Patches, calls: Calls) -> set[CodeType]:
    plain_open, plain_file = io.open, io.FileIO

    def shielded(path: Any, flags: int) -> Any:
        return calls.open(path, flags, 0o666)

    def shielded_open(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 8:
            kwargs, args = {"opener": args[-1]}, args[:-1]
        kwargs["opener"] = kwargs.get("opener") or shielded  # The job's own opener goes through os.open.
        return plain_open(*args, **kwargs)

    class SameInstances(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, plain_file) if cls is FileIO else super().__instancecheck__(instance)

    class FileIO(io.FileIO, metaclass=SameInstances):  # type: ignore[metaclass]
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            super().__init__(file, mode, closefd, opener or shielded)

    patches.replace("io builtins", {"open": _Builtin(plain_open, shielded_open, "io")})
    patches.replace("io", {"FileIO": FileIO})
    return {shielded_open.__code__, FileIO.__init__.__code__}


def _keep_temporary_files_real(patches: Patches, layout: Layout) -> None:
    """Sockets, compilers and child programs need temporary paths that exist outside the view."""

    @patches.wrap("tempfile", "_sanitize_params")
    def in_scratch(sanitize: AnyFunction, prefix: Any, suffix: Any, dir: Any) -> Any:
        if dir is None or dir == sys.modules["tempfile"].gettempdir():
            dir = os.fsencode(layout.short_temp) if bytes in (type(prefix), type(suffix)) else layout.short_temp
        return sanitize(prefix, suffix, dir)


def _start_programs_in_new_folders(patches: Patches, view: View) -> None:
    """A folder that the job has made exists only in the scratch folder, where git would not find its repository."""

    @patches.wrap("subprocess:Popen", "_execute_child")
    def start(original: AnyFunction, self: Any, command: Any, *args: Any) -> Any:
        *before, cwd = args[:5]
        folder = view.find(cwd or os.curdir)
        if folder.upper_mode and not folder.lower_mode:
            program = command if isinstance(command, (str, bytes, os.PathLike)) else command[0]
            while re.match(r"(\S*/)?git(\s|$)", os.fsdecode(program)) and not folder.lower_mode:
                folder = view.find(os.path.dirname(folder.path))
            cwd = folder.actual
        return original(self, command, *before, cwd, *args[5:])


def _refresh_references(patches: Patches) -> None:
    """In the modules that have been imported already. The others will take ours."""
    for owner in _HOLDERS:
        holder = find_owner(owner)
        for name in dir(holder):
            function = getattr(holder, name)
            if isinstance(function, BuiltinFunctionType) and function.__module__ in (os.name, "io", "_io"):
                home = os if function.__module__ == os.name else io
                patches.replace(owner, {name: getattr(home, function.__name__, function)})
