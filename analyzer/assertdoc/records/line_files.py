"""Text with a record on each line: tables, JSON Lines, and plain words. Lines count as an editor counts them."""

import codecs
import collections
import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from assertdoc.common.stored_values import MISSING, Value, value_of
from assertdoc.records.model import Edit, Edits, Record, Wanted, cells_of, edited

HEAD_LINES = 200
_DELIMITERS = "\t;|,"  # Commas come last, since they may be decimal points.
_MOST_WIDTHS = 3
_BOM = "\ufeff"
_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}

Piece = tuple[int, str, Any]  # Its first line, its text, and its fields if they are split already.


def as_text(file: IO[bytes]) -> io.TextIOWrapper:
    """It encodes back to the same bytes, with their line ends and byte order mark."""
    encoding = _UTF_16.get(file.read(2), "utf-8")
    file.seek(0)
    return io.TextIOWrapper(file, encoding, "surrogateescape", newline="")


def header_of(rows: Sequence[Sequence[Value]]) -> int | None:
    """The first row that is mostly filled, if it is all words that do not come again below. Titles may be above it."""
    filled = [sum(value != MISSING for value in row) for row in rows]
    usual = sorted(filled)[len(filled) * 3 // 4] if filled else 0
    first = next((number for number, count in enumerate(filled) if count > usual / 2), None)
    if first is None or len(rows) == first + 1:
        return None
    names = {cell for cell in enumerate(rows[first]) if cell[1] != MISSING}
    comes_again = any(names.intersection(enumerate(row)) for row in rows[first + 1 :])
    return first if all(isinstance(name, str) for _, name in names) and not comes_again else None


def column_names(header: Sequence[object], width: int) -> list[str]:
    names = itertools.chain(header, itertools.repeat(None))
    return [str(name or f"column {place}").strip() for place, name in zip(range(1, width + 1), names, strict=False)]


class _Words:
    first_line = 1

    def __init__(self, head: list[str]) -> None:
        self._has_columns = len({len(line.split()) for line in head}) <= _MOST_WIDTHS + 1

    def pieces(self, lines: Iterable[str]) -> Iterator[Piece]:
        return zip(itertools.count(1), lines, itertools.repeat(None))

    def cells(self, text: str, fields: Any) -> list[tuple[str, Value]]:
        return [(self._column(place), value_of(word)) for place, word in enumerate(text.split(), 1)]

    def edited(self, text: str, fields: Any, edit: Edit) -> str:
        cells = iter(self.cells(text, fields))
        return re.sub(r"\S+", lambda word: str(edit.get(next(cells), word[0])), text)

    def _column(self, place: int) -> str:
        return f"column {place}" if self._has_columns else ""


class _JsonLines(_Words):
    def cells(self, text: str, fields: Any) -> list[tuple[str, Value]]:
        try:
            return cells_of(json.loads(text))
        except ValueError:
            return []

    def edited(self, text: str, fields: Any, edit: Edit) -> str:
        return json.dumps(edited(json.loads(text), edit)) + _ending(text)


class _Table(_Words):
    def __init__(self, head: list[str], delimiter: str) -> None:
        self._dialect: dict[str, Any] = {"delimiter": delimiter}
        try:
            list(csv.reader(head, strict=True, **self._dialect))
        except csv.Error as error:
            if len(head) < HEAD_LINES or "end of data" not in str(error):  # A quote is a word here, as in CoNLL.
                self._dialect |= {"quoting": csv.QUOTE_NONE, "quotechar": None}
        pieces = list(self.pieces(head))
        header = header_of([list(map(value_of, fields)) for *_, fields in pieces])
        self._names = [] if header is None else column_names(pieces[header][2], len(pieces[header][2]))
        self.first_line = 1 if header is None else pieces[header][0] + 1

    def pieces(self, lines: Iterable[str]) -> Iterator[Piece]:
        lines, copies = itertools.tee(lines)
        reader, done = csv.reader(lines, **self._dialect), 0
        for fields in reader:
            count = reader.line_num - done
            yield done + 1, next(copies) if count == 1 else "".join(itertools.islice(copies, count)), fields
            done += count

    def cells(self, text: str, fields: Any) -> list[tuple[str, Value]]:
        if len(fields) > len(self._names):
            self._names = column_names(self._names, len(fields))
        return list(zip(self._names, map(value_of, fields), strict=False)) if any(fields) else []

    def edited(self, text: str, fields: Any, edit: Edit) -> str:
        out, has_commas = io.StringIO(), self._dialect["delimiter"] != "," and re.search(r"\d,\d", text)
        new = {cell: str(v).replace(".", ",") if has_commas and isinstance(v, float) else v for cell, v in edit.items()}
        row = [new.get(cell, field) for cell, field in zip(self.cells(text, fields), fields, strict=True)]
        csv.writer(out, **self._dialect).writerow(row)
        return out.getvalue().removesuffix("\r\n") + _ending(text)


def _ending(text: str) -> str:
    return text[len(text.rstrip("\r\n")) :]


def _layout(head: list[str], is_table: bool) -> _Words:
    filled = [line for line in head if line.strip() and not line.startswith("#")]
    # A comment or a fence may come first.
    if not is_table and any(line[0] in "{[" and _JsonLines([]).cells(line, None) for line in filled[:2]):
        return _JsonLines([])
    best, most = None, 0.0 if is_table else 0.7 * len(filled)
    for delimiter in _DELIMITERS:
        if any(delimiter in line for line in filled):
            widths = collections.Counter(len(row) for row in csv.reader(filled, delimiter=delimiter) if len(row) > 1)
            if (rows := max(widths.values(), default=0)) > most:
                best, most = delimiter, rows * 1.1
    return _Table(head, best or ",") if best or is_table else _Words(head)


class LineFile:
    def __init__(self, is_table: bool) -> None:
        self._is_table = is_table
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))

    def _split(self, text: io.TextIOWrapper) -> tuple[str, _Words, Iterator[Piece]]:
        head = list(itertools.islice(text, HEAD_LINES))
        mark = _BOM if head and head[0].startswith(_BOM) else ""
        head[:1] = [line.removeprefix(mark) for line in head[:1]]
        layout = _layout(head, self._is_table)
        return mark, layout, layout.pieces(itertools.chain(head, text))

    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
        (_, layout, pieces), row = self._split(as_text(file)), -1
        for line, text, fields in pieces:
            if line >= layout.first_line and not text.isspace():
                row += 1
                if (wanted.may_be_in(text)) and (cells := layout.cells(text, fields)):
                    yield Record(line, cells, row, line, source=text)

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None:
        source = as_text(file)
        mark, layout, pieces = self._split(source)
        by_line = {line: edit for (_, line), edit in edits.items()}
        target = io.TextIOWrapper(out, source.encoding, "surrogateescape", newline="")
        target.write(mark)
        for line, text, fields in pieces:
            if line not in by_line:
                target.write(text)
            elif (edit := by_line[line]) is not None:
                target.write(layout.edited(text, fields, edit))
        target.detach()
