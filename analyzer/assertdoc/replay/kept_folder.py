"""The folder in which downloads wait for the next replay. No real job reads it."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from assertdoc.protocol.kept_files import KINDS, RESULTS, is_sealed
from assertdoc.protocol.settings import Layout

_OURS = re.compile(r"[0-9a-f]{32,64}(\.partial)?|cache-\w+\.arrow")  # Not a writer's temporary file.
_CLOCK_TICK = 0.05  # A file's time comes from a coarser clock than a record's.


@dataclass(frozen=True)
class KeptFiles:
    folder: str
    size: int  # Bytes, from all replays.


def kept_folder() -> Path:
    chosen = os.environ.get("ASSERTDOC_CACHE")
    caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    return Path(chosen or os.path.join(caches, "assertdoc")).absolute()


def keep_finished(layout: Layout, maps: str, trusted_until: float) -> KeptFiles | None:
    """Call when the job has stopped. Dataset maps go to `maps`, unless they may hold values that we made up."""
    if not os.path.isdir(layout.kept):
        return None
    folder = kept_folder()
    for file in _files(Path(layout.kept)):
        if file.parent.name != RESULTS:
            if is_sealed(str(file)):
                _move(file, folder)
        elif maps and file.stat().st_mtime + _CLOCK_TICK < trusted_until:
            _move(file, Path(maps))
    size = sum(file.stat().st_size for file in _files(folder))
    return KeptFiles(str(folder), size) if size else None


def _move(file: Path, folder: Path) -> None:
    """Between disks a move is a copy, so the file gets its name only when it is whole."""
    partial = folder / file.parent.name / f"{uuid.uuid4().hex}.partial"
    try:
        partial.parent.mkdir(0o700, parents=True, exist_ok=True)  # Models and data may be private.
        shutil.move(file, partial)
        partial.replace(partial.with_name(file.name))
    except OSError:  # A full or read-only disk costs only a later download.
        with contextlib.suppress(OSError):
            partial.unlink()


def clear() -> KeptFiles:
    """Removes only files that a replay put there, whatever else the folder holds."""
    folder, size = kept_folder(), 0
    for file in _files(folder):
        size += file.stat().st_size
        file.unlink()
    for emptied in (*(folder / kind for kind in KINDS), folder):
        with contextlib.suppress(OSError):
            emptied.rmdir()
    return KeptFiles(str(folder), size)


def _files(folder: Path) -> Iterator[Path]:
    for kind in KINDS:
        for file in list((folder / kind).glob("*")):
            if _OURS.fullmatch(file.name) and file.is_file() and not file.is_symlink():
                yield file
