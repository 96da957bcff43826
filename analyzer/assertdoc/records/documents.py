"""JSON and XML, whose records are the entries of their outermost lists, or the objects below their root."""

import json
import re
from collections.abc import Iterator
from typing import IO, NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

from assertdoc.common.stored_values import value_of
from assertdoc.records.line_files import LineFile, as_text
from assertdoc.records.model import MOST_FIELDS, Cell, Edits, Record, Unreadable, Wanted, cells_of, edited, held_whole

_TOKEN = re.compile(r"[^\s,:\ufeff]")
_decode = json.JSONDecoder().raw_decode


class _Entry(NamedTuple):
    start: int  # Of its key, if it has one.
    value: int
    end: int
    column: str
    key: str
    row: int


def _skip(text: str, at: int) -> int:
    if not (token := _TOKEN.search(text, at)):
        raise Unreadable("is empty or cut off")
    return token.start()


def _entries(text: str, at: int, column: str = "") -> Iterator[_Entry]:
    """Of the list or object that starts at `at`. The last, with no key, marks its end."""
    is_object, at, row = text[at] == "{", _skip(text, at + 1), 0
    while text[at] not in "]}":
        start, key, name = at, f"{column}[{row}]", column
        if is_object:
            key, at = _decode(text, at)
            at, name = _skip(text, at), f"{column}.{key}".lstrip(".") if row < MOST_FIELDS else column
        is_table = (text[at] == "[" and text[_skip(text, at + 1)] in "{[") or (text[at] == "{" and not column)
        if is_object and row < MOST_FIELDS and is_table:
            for entry in _entries(text, at, name):
                if entry.key:
                    yield entry
            end = entry.end
        else:
            end = _decode(text, at)[1]
            yield _Entry(start, at, end, column, key, row)
        at, row = _skip(text, end), row + 1
    yield _Entry(at, at, at + 1, column, "", row)


class JsonDocument:
    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
        text, line, done = held_whole(as_text(file)), 1, 0
        for entry in _entries(text, _skip(text, 0)):
            source = text[entry.start : entry.end]
            if entry.key and (wanted.may_be_in(source)):
                line += text.count("\n", done, entry.start) or text.count("\r", done, entry.start)
                done, cells = entry.start, cells_of(_decode(text, entry.value)[0], entry.column)
                yield Record(entry.start, cells, entry.row, line, key=entry.key, source=source)

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None:
        source = as_text(file)
        text, parts, done = source.read(), [], 0
        for entry in _entries(text, _skip(text, 0)):
            if entry.key and ("", entry.start) in edits:
                if (edit := edits["", entry.start]) is not None:
                    new = edited(_decode(text, entry.value)[0], edit, entry.column)
                    parts += [text[done : entry.value], json.dumps(new)]
                    done = entry.end
                elif text[after := _skip(text, entry.end)] not in "]}":
                    parts.append(text[done : entry.start])
                    done = after
                else:  # The last entry takes the comma before it along.
                    parts = ["".join([*parts, text[done : entry.start]]).rstrip().removesuffix(",")]
                    done = entry.end
        out.write("".join([*parts, text[done:]]).encode(source.encoding, "surrogateescape"))


def json_format(head: bytes) -> JsonDocument | LineFile:
    """People give JSON Lines the suffix .json too."""
    return LineFile(is_table=False) if re.match(rb"[^\n]*[}\]]\r?\n[{\[]", head) else JsonDocument()


class _Element(NamedTuple):
    tag: str
    start: int
    line: int
    cells: list[Cell]
    inner: list[tuple[int, Record]]  # The records below it, each with its end.


def _elements(content: bytes) -> list[tuple[int, Record]]:
    """The outermost elements below the root that hold two values or more. A mere list of those is opened up."""
    parser, stack, words = expat.ParserCreate(), [_Element("", 0, 0, [], [])], list[str]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        cells = [(f"{tag}@{name}", value_of(value)) for name, value in attributes.items()]
        stack.append(_Element(tag, parser.CurrentByteIndex, parser.CurrentLineNumber, cells, []))
        words.clear()

    def end(tag: str) -> None:
        element, at = stack.pop(), parser.CurrentByteIndex
        if (text := "".join(words)).strip():
            element.cells.append((tag, value_of(text)))
        words.clear()
        stack[-1].cells.extend(element.cells)
        at = content.index(b">", at) + 1 if content.startswith(b"</" + tag.encode(), at) else at
        is_list = len({record.key for _, record in element.inner}) < len(element.inner)
        if is_list or (len(stack) == 1 and element.inner):
            stack[-1].inner.extend(element.inner)
        elif len(element.cells) > 1 or len(stack) == 1:
            source = content[element.start : at].decode(errors="surrogateescape")
            record = Record(element.start, element.cells, line=element.line, key=tag, source=source)
            stack[-1].inner.append((at, record))

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, words.append
    parser.Parse(content, True)
    return stack[0].inner


class XmlDocument:
    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
        return (record for _, record in _elements(held_whole(file)))

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None:
        content, done = file.read(), 0
        for end, record in _elements(content):
            if ("", record.number) in edits:
                edit, before, done = edits["", record.number], content[done : record.number], end
                text = "" if edit is None else record.source or ""
                for (column, old), new in (edit or {}).items():
                    text = _with_value(text, column, old, escape(str(new)))
                out.write((before.rstrip() if edit is None else before) + text.encode(errors="surrogateescape"))
        out.write(content[done:])


def _with_value(text: str, column: str, old: object, new: str) -> str:
    tag, _, attribute = map(re.escape, column.partition("@"))
    place = rf"""(<{tag}\b[^>]*?\s{attribute}\s*=\s*["'])([^"']*)""" if attribute else rf"(<{tag}(?:\s[^>]*)?>)([^<]*)"
    return re.sub(place, lambda found: found[1] + new if value_of(found[2]) == old else found[0], text)
