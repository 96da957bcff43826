"""What all formats have in common: a file is a sequence of records, and a record a list of cells."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, AnyStr, Protocol

from assertdoc.common.stored_values import MISSING, NOT_FINITE, Value, value_of

Cell = tuple[str, Value]  # Its column, and what it holds.
Edit = Mapping[Cell, Value]  # Each such cell of a record gets the new value.
Edits = Mapping[tuple[str, int], Edit | None]  # By a record's part and number. None drops it.

MOST_FIELDS = 12  # An object with more entries than this is a table by key.
_MOST_BYTES = 256 << 20
_LONGEST_TUPLE = 16
_DESCRIBED_CELLS = 400


class Unreadable(Exception):
    """The message says why a file cannot be searched or changed, in words that follow its name."""


def held_whole(file: IO[AnyStr]) -> AnyStr:
    if len(content := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
        raise Unreadable(f"is a document of more than {_MOST_BYTES >> 20} MB")
    return content


@dataclass(slots=True)
class Record:
    number: int  # Tells it from the others in its part.
    cells: list[Cell]
    row: int | None = None  # How many records come before it.
    line: int | None = None
    last_line: int | None = None
    index: int | None = None
    part: str = ""  # A sheet, a table, an array or an archive's member.
    key: str | None = None  # Its place in a document.
    source: str | None = None  # As a text file has it.
    near: Sequence[Value] = ()  # Around an element of a flat array.

    @property
    def text(self) -> str:
        if self.source is not None:
            return self.source.strip()
        if self.near:
            return " ".join(map(str, self.near))
        cells = self.cells[:_DESCRIBED_CELLS]
        is_named = len(dict(cells)) > 1
        return ", ".join(f"{column.rpartition(':')[2]}={value}" if is_named else str(value) for column, value in cells)


class Wanted:
    """A reader may skip the records that hold none of these values. A text may also be a part of a cell."""

    def __init__(self, values: Iterable[Value] | None, most: int | None = None) -> None:
        """Without values, all records are wanted. Of each part of a file, only the first `most`."""
        self.is_all, self.most = values is None, most
        self.values = frozenset(values or ())
        self.numbers = [float(v) if isinstance(v, str) else v for v in self.values if _is_number(v)]
        self.texts = [value for value in self.values if isinstance(value, str) and not _is_number(value)]
        needles = [needle for value in self.values for needle in _needles(value)]
        self._searches = (
            [re.compile(needle).search for needle in needles] if len(needles) <= 8 and not self.is_all else [bool]
        )

    def may_be_in(self, text: str) -> bool:
        for search in self._searches:  # noqa: SIM110 (A generator doubles the time for a large file.)
            if search(text):
                return True
        return False


def _is_number(value: Value) -> bool:
    return not isinstance(value, str) or value in NOT_FINITE


def _needles(value: Value) -> list[str]:
    """Each starts with a literal, which `re` finds many times faster than a choice."""
    if isinstance(value, int):
        digits = str(abs(value))
        as_savetxt = [rf"{digits[0]}\.{digits[1:]}0*e"] if len(digits) > 1 else []
        no_fraction = r"(?!\.[1-9])" if len(digits) < 6 else ""  # A value keeps only six digits.
        return [rf"{digits}(?<![1-9.]{digits})(?!\d){no_fraction}", *as_savetxt]
    if value == MISSING:
        return ["[Nn](?:[aA/]|[uU][lL]|one)", r"""[,;\t|]\s*[,;\t|\r\n]|^[,;\t|]|[,;\t|]$|\"\s*\""""]
    if value in NOT_FINITE:
        return ["(?i)inf"]
    # Writers of JSON differ in what they escape, down to the slash of `</s>`.
    return [max(re.findall(r"[A-Za-z0-9_ ]*", value), key=len) if isinstance(value, str) else ""]


class Format(Protocol):
    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]: ...

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None: ...


def with_leaves(tree: Any, change: Callable[[str, Any], Any], column: str = "", is_row: bool = True) -> Any:
    """A copy of nested lists and dicts. In a short unnamed list, as `[x, y, label]`, places are columns."""
    if isinstance(tree, dict):
        prefix = f"{column}." if column else ""
        return {key: with_leaves(part, change, f"{prefix}{key}", False) for key, part in tree.items()}
    if not isinstance(tree, list | tuple):
        return change(column, tree)
    if is_row and len(tree) <= _LONGEST_TUPLE:
        return [with_leaves(part, change, f"{column}[{place}]") for place, part in enumerate(tree)]
    return [with_leaves(part, change, column) for part in tree]


def cells_of(tree: Any, column: str = "") -> list[Cell]:
    cells: list[Cell] = []
    with_leaves(tree, lambda name, leaf: cells.append((name, value_of(leaf))), column)
    return cells


def edited(tree: Any, edit: Edit, column: str = "") -> Any:
    def change(name: str, leaf: Any) -> Any:
        new = edit.get((name, value_of(leaf)))
        if new is None:
            return leaf
        return str(new) if isinstance(leaf, str) else float(new) if isinstance(leaf, float) and _is_number(new) else new

    return with_leaves(tree, change, column)
