"""The files that a job read, and passes over their records within a limit of time."""

import contextlib
import os
import re
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from assertdoc.common.stored_values import Value
from assertdoc.protocol.clues import FileRead
from assertdoc.protocol.facts import DataPlace
from assertdoc.protocol.messages import Mistake
from assertdoc.records.array_files import ArrayFile
from assertdoc.records.formats import format_of
from assertdoc.records.model import Cell, Edits, Format, Record, Unreadable, Wanted
from assertdoc.records.pickles import Pickle

SECONDS_A_PASS = 60
_MOST_WITHOUT_RECORDS = 16  # Of a group. The rest are photographs too.
_SHOWN_TEXT = 150
_A_MODELS = re.compile(r"(tokenizer\w*|vocab|\w*config|added_tokens|special_tokens_map|dataset_info)\.json|merges\.txt")
_SLIPS = (TypeError, AttributeError, LookupError, NameError, AssertionError)
_KIND = re.compile(r"([_.-][A-Za-z]+)?\.\w+$")


class DataFile(NamedTuple):
    read: FileRead
    actual: str  # Elsewhere for a file that the job itself wrote.
    group: str  # Files that share their columns.


class Found(NamedTuple):
    """A record, and those of its cells that are under suspicion."""

    file: DataFile
    record: Record
    cells: tuple[Cell, ...] = ()

    def place(self, proof: str | None = None, sample: int | None = None) -> DataPlace:
        record, text = self.record, " ".join(self.record.text.split())
        column, value = self.cells[0] if self.cells else ("", None)
        if len(text) > _SHOWN_TEXT:
            start = max(0, text.find(str(value)) - _SHOWN_TEXT // 2)
            end = start + _SHOWN_TEXT
            text = "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
        key, name = record.part.rstrip("!") or record.key, re.split("[:!]", column)[-1] or None
        return DataPlace(self.file.read.path, record.line, record.index, text, key, sample, column=name, proof=proof)


class DataFiles:
    def __init__(
        self,
        reads: Iterable[FileRead],
        locate: Callable[[str], str] = str,
        go_on: Callable[[str], bool] = lambda _: True,
        report: Callable[[Mistake], None] = Mistake.log,
    ) -> None:
        """`go_on` is told of the file that is being read, and ends the pass by returning False."""
        self.unsearched: dict[str, str] = {}  # With the reason.
        self._go_on, self._report, self._barren = go_on, report, set[str]()
        files: dict[str, DataFile] = {}
        for read in (each for noted in reads for each in _meant_by(noted, locate)):
            folder, name = os.path.split(read.path)
            if not _A_MODELS.fullmatch(name) and (read.dtype or read.path not in files):
                kind = _KIND.search(name)
                files[read.path] = DataFile(read, locate(read.path), folder + os.sep + (kind[0] if kind else ""))
        self.files = [file for file in files.values() if os.path.isfile(file.actual) and not self._is_own_cache(file)]

    def records(self, values: Iterable[Value] | None = None, most: int | None = None) -> Iterator[Found]:
        """With `values`, it may skip those that hold none. `most` is for each part of each group."""
        wanted = Wanted(values, most)
        end, tell_at = time.monotonic() + SECONDS_A_PASS, 0.0
        counts: dict[str, int] = {}
        for file in self.files:
            if (count := counts.get(file.group, 0)) <= -_MOST_WITHOUT_RECORDS:
                self._barren.add(file.group)
            if file.group in self._barren or (most and count >= most):
                continue
            for record in self._records_of(file, wanted):
                counts[file.group] = count = max(count, 0) + 1
                yield Found(file, record)
                if count == most and not record.part:
                    break
                if count % 1024 == 1 and time.monotonic() > end:
                    break
            if wanted.is_all and count <= 0:
                counts[file.group] = count - 1
            if (now := time.monotonic()) > tell_at:
                tell_at = now + 0.1
                if now > end or not self._go_on(file.read.path):
                    late = self.files[self.files.index(file) :]
                    self.unsearched |= {each.read.path: "there was no time" for each in late}
                    return

    def rewrite(self, file: DataFile, edits: Edits, target: str | Path) -> None:
        """Raises Unreadable if the format cannot hold the change."""
        with self._opened(file) as (reader, stream), open(target, "w+b") as out:
            assert reader is not None
            reader.write(stream, out, edits)

    def _records_of(self, file: DataFile, wanted: Wanted) -> Iterator[Record]:
        try:
            with self._opened(file) as (reader, stream):
                yield from reader.read(stream, wanted) if reader else ()
        except Unreadable as error:
            self.unsearched[file.read.path] = f"it {error}"

    def _is_own_cache(self, file: DataFile) -> bool:
        """A pickle that this run wrote only repeats what the job read elsewhere."""
        if file.actual == file.read.path:
            return False
        with contextlib.suppress(Unreadable), self._opened(file) as (reader, _):
            return isinstance(reader, Pickle)
        return False

    @contextlib.contextmanager
    def _opened(self, file: DataFile) -> Iterator[tuple[Format | None, IO[bytes]]]:
        """Any error becomes Unreadable, so that one odd file does not end the search."""
        read, is_bare = file.read, file.read.dtype and not file.actual.endswith(".npy")
        try:
            with open(file.actual, "rb") as stream:
                yield ArrayFile(read.dtype, read.offset) if is_bare else format_of(read.path, stream), stream
        except Unreadable:
            raise
        except ImportError as error:
            raise Unreadable(f"needs the package {error.name}") from error
        except Exception as error:  # Each library has errors of its own for a damaged file.
            *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
            if isinstance(error, _SLIPS) and innermost.f_globals.get("__package__") == __package__:
                self._report(Mistake(traceback.format_exc()))
            raise Unreadable(f"cannot be read ({type(error).__name__})") from error


def _meant_by(read: FileRead, locate: Callable[[str], str]) -> list[FileRead]:
    if read.and_its_like:
        folder, suffix = os.path.dirname(read.path), os.path.splitext(read.path)[1]
        names = sorted(os.listdir(actual)) if os.path.isdir(actual := os.path.dirname(locate(read.path))) else []
        return [FileRead(os.path.join(folder, n), False, read.dtype, read.offset) for n in names if n.endswith(suffix)]
    tree = os.walk(read.path)  # A table in several files.
    parts = [os.path.join(folder, name) for folder, _, names in tree for name in names if name.endswith(".parquet")]
    return [FileRead(part) for part in sorted(parts)] or [read]
