"""Hugging Face datasets. This file is loaded before torch, so it may import torch's side only inside functions."""

from __future__ import annotations

import glob
import os
from typing import TYPE_CHECKING, Any

from ...protocol.kept_files import RESULTS
from ..download_cache import Kept
from ..patching import AnyFunction, Patches

if TYPE_CHECKING:
    from ..origins.opened import OpenedFiles


def keep(patches: Patches, kept: Kept) -> None:
    @patches.wrap("datasets.arrow_dataset:Dataset", "_get_cache_file_path")
    def result_path(original: AnyFunction, self: Any, fingerprint: str) -> Any:
        """Of a map, a filter or a shuffle. With several processes, each adds a suffix to the name."""
        path = original(self, fingerprint)
        stem = os.path.splitext(path)[0]
        if fingerprint not in os.path.basename(stem) or glob.glob(glob.escape(stem) + "*"):
            return path  # Caching is switched off, or the result is there already.
        kept.bring_back(os.path.basename(stem))
        return os.path.join(kept.folder(RESULTS), os.path.basename(path))


def watch_reads(patches: Patches, opened: OpenedFiles) -> None:
    @patches.wrap("datasets.data_files", "resolve_pattern")
    def resolve(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        """With a warm cache the files are never opened, and a stream opens them in its workers."""
        paths = original(*args, **kwargs)
        for path in paths:
            opened.add(path)
        return paths
