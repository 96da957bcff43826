"""Puts a trial's changed files in place of the real ones, in the job's view only."""

import os
import shutil
import stat
import time
from collections.abc import Mapping
from pathlib import Path

from assertdoc.common.file_view.view import View
from assertdoc.protocol.settings import Layout
from assertdoc.replay.plan import Plan


def put_in_place(plan: Plan, files: Mapping[str, bytes | Path | None]) -> None:
    """Call it once the shield stands."""
    assert plan.settings.shield != "off"
    view = None if plan.settings.shield == "overlay" else View(Layout(plan.settings.scratch))
    for path, content in files.items():
        old = os.stat(path) if os.path.exists(path) else None
        if view is None:
            Path(path).unlink(missing_ok=True)  # Or the overlay would first copy all of the old file.
        else:
            view.remove(view.find(path))
        if content is None:
            continue
        target = Path(path if view is None else view.writable(view.find(path)))
        target.write_bytes(content) if isinstance(content, bytes) else shutil.copyfile(content, target)
        if old:
            target.chmod(stat.S_IMODE(old.st_mode))
            # Bytecode and other caches know a file by its size and the second of its last change.
            os.utime(target, (max(time.time(), old.st_mtime + 1),) * 2)
