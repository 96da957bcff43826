"""Finds the log files that paths, globs and folders stand for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# A job's folder also holds code and data, which must not be read as if the job had printed them.
_LOG_NAME = re.compile(
    r"(?:\.(?:log|out|err|txt|stdout|stderr|[oe]?\d+)|log[^.]*\.jsonl?|^error\.json|^[^.]+)(?:\.(?:gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
_NOT_LOG_FOLDERS = {"__pycache__", "node_modules", "site-packages"}
_OF_A_PROCESS = r"(?<![a-z])(?<!lora[-_. ])(?<!low[-_. ])rank[-_.= ]?"  # A sweep's folders name an adapter's rank.
_RANK = re.compile(rf"(?:{_OF_A_PROCESS}|workerlog\.|attempt_\d+[/\\])(\d{{1,7}})(?!\d)", re.IGNORECASE)


class LogFile(NamedTuple):
    path: str
    named: bool  # The user asked for this very file, so even a binary one deserves a word.


def expand(arguments: Iterable[str]) -> tuple[list[LogFile], list[str]]:
    """The files, each once, and what is wrong with the arguments that gave none."""
    files: dict[str, LogFile] = {}
    problems = []
    for argument in arguments:
        # Windows shells and quotes leave a glob for the program to expand.
        is_glob = not os.path.lexists(argument) and glob.has_magic(argument)
        paths = sorted(glob.glob(argument, recursive=True), key=_natural) if is_glob else [argument]
        found = [file for path in paths for file in _files_at(path)]
        if not found:
            problems.append(f"no file matches {argument}" if is_glob else f"{argument} is a folder with no log in it")
        for file in found:
            files.setdefault(os.path.realpath(file.path), file)
    return list(files.values()), problems


def rank_in_name(path: str) -> int | None:
    ranks = _RANK.findall("/".join(re.split(r"[/\\]", path)[-3:]))
    return int(ranks[-1]) if ranks else None


def _files_at(path: str) -> Iterator[LogFile]:
    if not os.path.isdir(path):
        yield LogFile(path, named=True)
        return
    for folder, folders, names in os.walk(path):
        folders[:] = sorted((name for name in folders if name[0] != "." and name not in _NOT_LOG_FOLDERS), key=_natural)
        for name in sorted(names, key=_natural):
            if name[0] != "." and _LOG_NAME.search(name) and os.path.isfile(file := os.path.join(folder, name)):
                yield LogFile(file, named=False)


def _natural(name: str) -> str:
    """Sorts rank2 before rank10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)
