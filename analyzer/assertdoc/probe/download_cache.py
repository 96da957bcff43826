"""Files that outlive a replay, so that the next one need not fetch or compute them again. No torch here.

The job only reads the folder of kept files. It puts new ones in its scratch folder, and the runner moves those that
are finished. The job's own caches get copies and links, and only behind the shield.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

from ..protocol.facts import Substitution
from ..protocol.kept_files import DOWNLOADS, RESULTS, SEALED_AT, is_sealed
from ..protocol.settings import Layout, Settings
from .patching import AnyFunction, Patches
from .sink import Sink

_LARGEST_COPY = 1 << 24  # Settings and tokenizers are copied, since jobs do edit those.


class Kept:
    def __init__(self, settings: Settings, sink: Sink) -> None:
        self.is_skim, self._sink = settings.way.skims, sink
        self._old, self._maps, self._new = settings.kept, settings.maps, Layout(settings.scratch).kept

    def note(self, name: str, text: str) -> None:
        self._sink.substituted(Substitution(name, text))

    def folder(self, kind: str) -> str:
        """For this run's new files."""
        os.makedirs(os.path.join(self._new, kind), exist_ok=True)
        return os.path.join(self._new, kind)

    def find(self, kind: str, name: str, size: int | None = None) -> str | None:
        paths = (os.path.join(folder, name) for folder in (self.folder(kind), os.path.join(self._old, kind)))
        return next((path for path in paths if is_sealed(path) and size in (None, os.path.getsize(path))), None)

    def make(self, kind: str, name: str, write: Callable[[str], object]) -> str:
        """The file gets its name only once `write` has returned."""
        partial, path = os.path.join(self.folder("partial"), os.urandom(8).hex()), os.path.join(self.folder(kind), name)
        write(partial)
        os.utime(partial, (SEALED_AT, SEALED_AT))
        os.replace(partial, path)
        return path

    def bring_back(self, prefix: str) -> None:
        """Puts the results of earlier trials whose names start so among the new ones."""
        for path in glob.glob(glob.escape(os.path.join(self._maps, RESULTS, prefix)) + "*") if self._maps else ():
            _link(path, os.path.join(self.folder(RESULTS), os.path.basename(path)))


def hand_over(source: str, destination: str) -> None:
    """Puts a kept file where the job expects it."""
    if os.path.getsize(source) > _LARGEST_COPY:
        _link(source, destination)
    else:
        _copy(source, destination)


def _copy(source: str, destination: str) -> None:
    """Another rank must not see half of it."""
    partial = f"{destination}.{os.urandom(8).hex()}"
    shutil.copyfile(source, partial)
    os.replace(partial, destination)


def _link(source: str, destination: str) -> None:
    if os.name == "nt":  # Links need a privilege there.
        _copy(source, destination)
        return
    with contextlib.suppress(FileExistsError):  # Another rank was faster.
        os.symlink(source, destination)


def name_for(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()


def keep_torch_downloads(patches: Patches, kept: Kept) -> None:
    @patches.wrap("torch.hub", "download_url_to_file")
    def download(original: AnyFunction, url: str, dst: Any, *args: Any, **kwargs: Any) -> Any:
        """Torch's own cache of weights takes an address to mean the same file for ever."""
        weights = os.path.join(sys.modules["torch.hub"].get_dir(), "checkpoints")
        if os.path.dirname(os.fspath(dst)) != weights or os.path.lexists(dst):
            return original(url, dst, *args, **kwargs)
        name = name_for(url)
        found = kept.find(DOWNLOADS, name) or kept.make(DOWNLOADS, name, lambda to: original(url, to, *args, **kwargs))
        return hand_over(found, os.fspath(dst))
