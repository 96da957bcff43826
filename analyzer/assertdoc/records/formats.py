"""Chooses a file's reader. An archive's members are read as files of their own."""

import copy
import gzip
import io
import os
import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from assertdoc.records.array_files import ArrayFile, Hdf5File, Mask
from assertdoc.records.binary_tables import Parquet, Sqlite, Workbook
from assertdoc.records.documents import XmlDocument, json_format
from assertdoc.records.line_files import LineFile
from assertdoc.records.model import Edits, Format, Record, Unreadable, Wanted
from assertdoc.records.pickles import Pickle

HEAD_BYTES = 1 << 16
_SIGNATURES: dict[bytes, Format] = {
    b"PAR1": Parquet(),
    b"SQLite format 3": Sqlite(),
    b"\x89HDF": Hdf5File(),
    b"\x93NUMPY": ArrayFile(),
    **dict.fromkeys((b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"), Pickle()),
    **dict.fromkeys((b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*"), Mask()),
}
_SUFFIXES: dict[str, Format] = {".xlsx": Workbook(), ".xlsm": Workbook(), ".bmp": Mask(), ".xml": XmlDocument()}
_TORCH_SAVE = re.compile(rb".{30}[^/]+/data\.pkl", re.DOTALL)  # The first member's name.
_MEMBER = "!"  # Between a member's name and a part of that member.


def format_of(name: str, file: IO[bytes]) -> Format | None:
    """None for a file that has no records, such as a photograph."""
    head, (stem, suffix) = file.read(HEAD_BYTES), os.path.splitext(name.lower())
    file.seek(0)
    if known := _SUFFIXES.get(suffix) or next((f for start, f in _SIGNATURES.items() if head.startswith(start)), None):
        return known
    if head.startswith(b"\x1f\x8b"):
        inner = format_of(stem, io.BytesIO(gzip.GzipFile(fileobj=file).read(HEAD_BYTES)))
        file.seek(0)
        return inner and _Gzipped(inner)
    if head.startswith(b"PK\3\4"):
        return Pickle() if _TORCH_SAVE.match(head) else _Zip()
    if head[257:262] == b"ustar":
        return _Tar()
    is_table = suffix in (".csv", ".tsv")
    is_text = is_table or b"\0" not in head or head.startswith((b"\xff\xfe", b"\xfe\xff"))
    if head.startswith(b"\xff\xd8") or not is_text:
        return None
    is_a_list = suffix == ".jsonl" and head.lstrip().startswith(b"[")
    return json_format(head) if suffix == ".json" or is_a_list else LineFile(is_table)


class _Gzipped:
    def __init__(self, inner: Format) -> None:
        self._inner: Any = inner

    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
        yield from self._inner.read(gzip.GzipFile(fileobj=file), wanted)

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None:
        with gzip.GzipFile("", "wb", 1, out) as packed:
            self._inner.write(gzip.GzipFile(fileobj=file), packed, edits)


def _member_records(name: str, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
    """The members of a shard share their columns by suffix, and those of an .npz file have their own."""
    reader = format_of(name, file)
    kind = name.removesuffix(".npy") if name.endswith(".npy") and not any(map(str.isdigit, name)) else None
    kind = kind or os.path.basename(name).partition(".")[2]
    for record in reader.read(file, wanted) if reader else ():
        record.part = f"{name}{_MEMBER}{record.part}"
        record.cells = [(f"{kind}{_MEMBER}{column}", value) for column, value in record.cells]
        yield record


def _by_member(edits: Edits) -> dict[str, Edits]:
    members: dict[str, Any] = {}
    for (part, number), edit in edits.items():
        name, _, inner = part.partition(_MEMBER)
        cells = edit and {(column.partition(_MEMBER)[2], old): new for (column, old), new in edit.items()}
        members.setdefault(name, {})[inner, number] = cells
    return members


def _changed(name: str, content: bytes, edits: Edits | None) -> bytes:
    if not edits or (reader := format_of(name, io.BytesIO(content))) is None:
        return content
    reader.write(io.BytesIO(content), out := io.BytesIO(), edits)
    return out.getvalue()


class _Zip:
    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                yield from _member_records(name, archive.open(name), wanted)

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None:
        members = _by_member(edits)
        with zipfile.ZipFile(file) as old, zipfile.ZipFile(out, "w") as new:
            for entry in old.infolist():
                new.writestr(copy.copy(entry), _changed(entry.filename, old.read(entry), members.get(entry.filename)))


def _members(file: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    with tarfile.open(fileobj=file, mode="r|") as archive:
        for entry in archive:
            content = archive.extractfile(entry) if entry.isfile() else None
            yield entry, content.read() if content else b""


def _sample(member: str) -> str:
    """A shard's sample is all the members that share a stem, as 17.jpg and 17.cls do."""
    return re.sub(r"\.[^/]*$", "", member)


def _whole_samples(file: IO[bytes], losing: set[str]) -> set[str]:
    """Those that go, because the members which are `losing` a record have no other."""
    names, emptied = [], []
    for entry, content in _members(file):
        names.append(entry.name)
        if entry.name in losing and len([*_member_records(entry.name, io.BytesIO(content), Wanted(None, 2))]) == 1:
            emptied.append(entry.name)
    kinds = Counter((_sample(name), os.path.splitext(name)[1]) for name in names)
    if any(kinds[_sample(name), os.path.splitext(name)[1]] > 1 for name in emptied):
        raise Unreadable("has members whose names do not tell which belong to one sample")
    return set(map(_sample, emptied))


class _Tar:
    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
        for entry, content in _members(file):
            yield from _member_records(entry.name, io.BytesIO(content), wanted)

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None:
        members = _by_member(edits)
        dropped = _whole_samples(file, {name for name, inner in members.items() if None in inner.values()})
        file.seek(0)
        with tarfile.open(fileobj=out, mode="w|") as new:
            for entry, content in _members(file):
                if _sample(entry.name) not in dropped:
                    content, entry = _changed(entry.name, content, members.get(entry.name)), copy.copy(entry)
                    entry.size = len(content)
                    new.addfile(entry, io.BytesIO(content))
