"""Parquet, SQLite and Excel."""

import contextlib
import functools
import itertools
import shutil
import sqlite3
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from assertdoc.common.stored_values import MISSING, value_of
from assertdoc.records.array_files import holds
from assertdoc.records.line_files import HEAD_LINES, column_names, header_of
from assertdoc.records.model import Edits, Record, Unreadable, Wanted, cells_of, edited

_BATCH_BYTES = 16 << 20
_ROWS_AT_ONCE = 256


class Parquet:
    def _batches(self, file: IO[bytes]) -> Iterator[tuple[int, Any]]:
        import pyarrow.parquet

        table, start = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False), 0
        for number in range(table.num_row_groups):
            group = table.metadata.row_group(number)
            rows = max(1, min(1 << 16, _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)))
            for batch in table.iter_batches(rows, [number], use_threads=False):
                yield start, batch
                start += len(batch)

    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
        for start, batch in self._batches(file):
            rows = np.arange(len(batch))
            if not wanted.is_all:
                rows = functools.reduce(np.union1d, (_holding(column, wanted) for column in batch.columns), rows[:0])
            for first in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[first : first + _ROWS_AT_ONCE]
                for at, row in zip((some + start).tolist(), batch.take(some).to_pylist(), strict=True):
                    yield Record(at, cells_of(row), at, index=at)

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None:
        import pyarrow.parquet

        schema = pyarrow.parquet.read_schema(file)
        with pyarrow.parquet.ParquetWriter(out, schema, use_dictionary=False, write_statistics=False) as writer:
            for start, batch in self._batches(file):
                parts, done = [], 0
                for row in sorted(row - start for _, row in edits if 0 <= row - start < len(batch)):
                    edit, old = edits["", start + row], batch.slice(row, 1).to_pylist()[0]
                    new = pyarrow.RecordBatch.from_pylist([] if edit is None else [edited(old, edit)], batch.schema)
                    parts += [batch.slice(done, row - done), new]
                    done = row + 1
                writer.write_table(pyarrow.Table.from_batches([*parts, batch.slice(done)]))


def _holding(column: Any, wanted: Wanted) -> Any:
    """The rows in which an Arrow array may hold a wanted value, at any depth."""
    from pyarrow import compute, types

    kind = column.type
    found = [np.flatnonzero(np.asarray(column.is_null()) & (MISSING in wanted.values))]
    if types.is_dictionary(kind):
        found.append(_holding(column.dictionary_decode(), wanted))
    elif types.is_struct(kind):
        found += [_holding(field, wanted) for field in column.flatten()]
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        ends = np.cumsum(np.asarray(compute.list_value_length(column).fill_null(0)))
        found.append(np.searchsorted(ends, _holding(column.flatten(), wanted), "right"))
    elif types.is_integer(kind) or types.is_floating(kind):
        found.append(np.flatnonzero(holds(column.to_numpy(zero_copy_only=False), wanted)))
    elif types.is_string(kind) or types.is_large_string(kind):
        matches = [compute.match_substring(column, text) for text in wanted.texts]
        matches += [compute.equal(column, str(number)) for number in wanted.numbers]
        found += [np.flatnonzero(np.asarray(match.fill_null(False))) for match in matches]
    return np.unique(np.concatenate(found))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Sqlite:
    """A record's index counts the rows of its table in the order of their keys."""

    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
        address = f"{Path(file.name).absolute().as_uri()}?immutable=1"  # Even a reader would make files beside it.
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            for table, sql in database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall():
                key = "0" if "WITHOUT ROWID" in sql.upper() else "_rowid_"
                rows = database.execute(f"SELECT {key}, * FROM {_quoted(table)}" + " ORDER BY 1" * (key != "0"))
                names = [f"{table}:{column[0]}" for column in rows.description[1:]]
                for index, (_, *row) in enumerate(itertools.islice(rows, wanted.most)):
                    cells = list(zip(names, map(value_of, row), strict=True))
                    yield Record(index, cells, index, index=index, part=table)

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None:
        shutil.copyfileobj(file, out)
        out.flush()
        with contextlib.closing(sqlite3.connect(out.name)) as database, database:
            for part in {part for part, _ in edits}:
                table = _quoted(part)
                keys = database.execute(f"SELECT _rowid_ FROM {table} ORDER BY 1")
                for key, edit in [(key, edits[part, at]) for at, (key,) in enumerate(keys) if (part, at) in edits]:
                    if edit is None:
                        database.execute(f"DELETE FROM {table} WHERE _rowid_ = ?", (key,))
                    for (column, _), new in (edit or {}).items():
                        name = _quoted(column.removeprefix(f"{part}:"))
                        database.execute(f"UPDATE {table} SET {name} = ? WHERE _rowid_ = ?", (new, key))


class Workbook:
    """A record's line is the row number that Excel shows."""

    def read(self, file: IO[bytes], wanted: Wanted) -> Iterator[Record]:
        import openpyxl

        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            yield from itertools.islice(_sheet_records(sheet), wanted.most)

    def write(self, file: IO[bytes], out: IO[bytes], edits: Edits) -> None:
        import openpyxl

        book = openpyxl.load_workbook(file, data_only=True)  # Saved formulas would lose their results.
        if None in edits.values() and _holds_more_than_values(file):  # A fix offers the file without a row to the user.
            raise Unreadable("has formulas, macros or charts, which would be lost")
        for sheet in book.worksheets:
            for record in [record for record in _sheet_records(sheet) if (sheet.title, record.number) in edits][::-1]:
                if (edit := edits[sheet.title, record.number]) is None:
                    sheet.delete_rows(record.number)
                for place, cell in enumerate(record.cells, 1):
                    if edit and cell in edit:
                        sheet.cell(record.number, place, edit[cell])
        book.save(out)


def _holds_more_than_values(file: IO[bytes]) -> bool:
    import openpyxl

    if any(name.startswith(("xl/vba", "xl/drawings", "xl/pivot")) for name in zipfile.ZipFile(file).namelist()):
        return True
    sheets = openpyxl.load_workbook(file).worksheets
    return any(cell.data_type == "f" for sheet in sheets for row in sheet.iter_rows() for cell in row)


def _sheet_records(sheet: Any) -> Iterator[Record]:
    rows = ([value_of(value) for value in row] for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True))
    head = list(itertools.islice(rows, HEAD_LINES))
    header = header_of(head)
    first = 0 if header is None else header + 1
    names = [] if header is None else [None if name == MISSING else name for name in head[header]]
    for row, values in enumerate(itertools.chain(head[first:], rows)):
        if any(value != MISSING for value in values):
            columns = [f"{sheet.title}:{name}" for name in column_names(names, len(values))]
            line = first + row + 1
            yield Record(line, list(zip(columns, values, strict=True)), row, line, part=sheet.title)
