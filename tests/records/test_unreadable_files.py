"""A file that cannot be searched costs only its own records, and an error of ours does not pass for its damage."""

import pytest
from records.writers import FORMATS

from assertdoc.protocol.clues import FileRead
from assertdoc.records import documents
from assertdoc.records.data_files import DataFiles

ROWS = [{"size": number + 0.5, "label": number % 3} for number in range(40)]


def search(folder, name):
    """Returns why `name` was not searched, having checked that the file after it was."""
    (folder / "last.csv").write_text("label\n7\n")
    files = DataFiles([FileRead(str(folder / name)), FileRead(str(folder / "last.csv"))])
    assert list(files.records())[-1].record.cells == [("label", 7)]
    return files.unsearched.get(str(folder / name))


@pytest.mark.parametrize("name", [name for name in FORMATS if not name.endswith((".csv", ".txt", ".jsonl", ".tar"))])
def test_a_file_that_is_cut_off_is_named(tmp_path, name):
    FORMATS[name][0](tmp_path / name, ROWS)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 3 + 1])
    assert search(tmp_path, name).startswith("it ")


def test_an_error_in_a_reader_is_reported_as_ours(tmp_path, monkeypatch, take_mistakes):
    FORMATS["a.json"][0](tmp_path / "a.json", ROWS)
    monkeypatch.setattr(documents, "cells_of", None)
    assert search(tmp_path, "a.json") == "it cannot be read (TypeError)"
    assert "documents.py" in take_mistakes()
