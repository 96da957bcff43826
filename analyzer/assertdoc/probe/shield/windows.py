"""On Windows, parts of `os.path` and `shutil` call the system directly, and not through `os`."""

from __future__ import annotations

import genericpath
import os
from types import BuiltinFunctionType
from typing import Any

from ...common.file_view.view import View, extended
from ..patching import SOME, AnyFunction, Patches
from .native_paths import READ, WRITE, PathArgument

PATH_ARGUMENTS = (
    PathArgument("_winapi", "CopyFile2", 0, "existing_file_name", READ, releases=SOME),
    PathArgument("_winapi", "CopyFile2", 1, "new_file_name", WRITE, releases=SOME),
    PathArgument("nt", "_getdiskusage", 0, "path", READ),
)


def answer_from_the_view(patches: Patches, view: View) -> None:
    for name in ("exists", "lexists", "isdir", "isfile", "islink"):
        if isinstance(getattr(os.path, name), BuiltinFunctionType):
            patches.replace("ntpath", {name: getattr(genericpath, name)})  # Python's fallback, which asks `os.stat`.

    @patches.wrap("ntpath", "_getfinalpathname")
    def final_name(original: AnyFunction, path: Any, /) -> Any:
        place = view.find(path)
        if not place.upper_mode or place.lower_mode:
            return original(path)
        return os.fsencode(extended(place.path)) if isinstance(path, bytes) else extended(place.path)
