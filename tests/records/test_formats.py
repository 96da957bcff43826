"""Each format finds a planted label, changes it, and drops its record where that is possible."""

import io
import pickle
import random
import sys
import tarfile
import zipfile

import pytest
from records.writers import FORMATS

from assertdoc.records.formats import format_of
from assertdoc.records.model import Unreadable, Wanted

BAD, ROWS = 77, 40


def _holders(path, value):
    with open(path, "rb") as file:
        records = format_of(path.name, file).read(file, Wanted([value]))
        return [(record, cell) for record in records for cell in record.cells if cell[1] == value]


def test_a_whole_number_is_found_however_it_is_written_and_fractions_are_skipped(tmp_path):
    (path := tmp_path / "a.txt").write_text("7\n7.\n7.0\n7.000e+00\n07\n7.30\n17\n0.7\n")
    with open(path, "rb") as file:
        assert [record.line for record in format_of(path.name, file).read(file, Wanted([7]))] == [1, 2, 3, 4, 5]


def test_a_pickles_code_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    rows = [{"label": BAD if number == 5 else 0, "extra": Trap()} for number in range(ROWS)]
    rows[0]["all"] = rows
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(rows))
    ((record, cell),) = _holders(tmp_path / "a.pkl", BAD)
    changed = _rewritten(tmp_path / "a.pkl", record, {cell: 91})
    assert (record.index, (tmp_path / "ran").exists()) == (5, False)
    assert pickle.loads(changed.read_bytes())[5]["label"] == 91


def _rewritten(path, record, edit):
    target = path.with_name(f"new-{path.name}")
    with open(path, "rb") as file, open(target, "w+b") as out:
        format_of(path.name, file).write(file, out, {(record.part, record.number): edit})
    return target


@pytest.mark.parametrize("at", [0, 17, ROWS - 1])
@pytest.mark.parametrize("name", FORMATS)
def test_a_planted_label_is_found_changed_and_dropped(tmp_path, name, at):
    (write, field, first), path, draw = FORMATS[name], tmp_path / name, random.Random(at)
    rows = [{"size": number + 0.5, "label": BAD if number == at else draw.randrange(3)} for number in range(ROWS)]
    write(path, rows)
    place = f"{at}.cls!" if first is None else first + at

    ((record, cell),) = _holders(path, BAD)
    assert getattr(record, field) == place

    changed = _rewritten(path, record, {cell: 91})
    assert [getattr(record, field) for record, _ in _holders(changed, 91)] == [place]
    assert not _holders(changed, BAD)

    if name.endswith((".h5", ".npy", ".npz", "old.pkl", "frame.pkl", "columns.pt")):
        with pytest.raises(Unreadable):
            _rewritten(path, record, None)
    else:
        dropped = _rewritten(path, record, None)
        assert sum(len(_holders(dropped, label)) for label in (0, 1, 2, BAD)) == ROWS - 1


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.csv", "name,label\nfixed\0,1\nb,77\n", 3),
        ("a.jsonl", '// exported\n{"label": 1}\n{"label": 77}\n', 3),
        ("a.jsonl", '[\n {"label": 1},\n {"label": 77}\n]\n', 3),
    ],
    ids=["a NUL", "a comment", "an array"],
)
def test_files_as_exports_leave_them(tmp_path, name, text, line):
    if "\0" in text and sys.version_info < (3, 11):
        pytest.skip("csv refuses a NUL")
    (tmp_path / name).write_text(text)
    assert [(record.line, cell) for record, cell in _holders(tmp_path / name, BAD)] == [(line, ("label", BAD))]


@pytest.mark.parametrize("spelling", ["", "NaN", "NA", "#N/A", "null", "NULL", "None"])
def test_a_missing_number_is_found_however_it_is_spelt(tmp_path, spelling):
    (tmp_path / "a.csv").write_text(f"size,label\n1.5,0\n{spelling},1\n2.5,0\n")
    assert [(record.line, cell) for record, cell in _holders(tmp_path / "a.csv", "nan")] == [(3, ("size", "nan"))]


@pytest.mark.parametrize("written", ["</think>", r"<\/think>", r"\u003c/think\u003e"])
def test_a_text_is_found_however_it_is_escaped(tmp_path, written):
    (tmp_path / "a.jsonl").write_text(f'{{"text": "so"}}\n{{"text": "{written}"}}\n')
    assert [record.line for record, _ in _holders(tmp_path / "a.jsonl", "</think>")] == [2]


def _write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))


SHARD = {f"{n}.{kind}": content for n in range(6) for kind, content in [("cls", b"1"), ("in.jpg", b"\xff\xd8\n.")]}


@pytest.mark.parametrize(
    ("members", "gone"),
    [
        (SHARD | {"3.cls": b"77"}, {"3.cls", "3.in.jpg"}),
        (SHARD | {"3.cls": b"1\n77\n"}, set()),
        ({"train.json": b'[{"label": 77}, {"label": 1}]', "train.txt": b"notes"}, set()),
        (SHARD | {"3.json": b'[{"label": 77}, {"label": 1}]'}, set()),
        ({"1.cls": b"77", "1.jpg": b"\xff\xd8", "2.cls": b"1"}, {"1.cls", "1.jpg"}),
    ],
    ids=["a shard's sample", "one of a sample's labels", "a table on one line", "one among many", "a small shard"],
)
def test_dropping_a_record_of_an_archive_takes_only_its_own_members(tmp_path, members, gone):
    _write_tar(tmp_path / "a.tar", members)
    ((record, _),) = _holders(tmp_path / "a.tar", BAD)
    with tarfile.open(changed := _rewritten(tmp_path / "a.tar", record, None)) as archive:
        assert (members.keys() - archive.getnames(), _holders(changed, BAD)) == (gone, [])


def test_members_of_one_stem_and_kind_are_not_dropped_as_one_sample(tmp_path):
    _write_tar(tmp_path / "a.tar", {"2024.0.cls": b"77", "2024.1.cls": b"1"})
    ((record, _),) = _holders(tmp_path / "a.tar", BAD)
    with pytest.raises(Unreadable, match="one sample"):
        _rewritten(tmp_path / "a.tar", record, None)


def test_a_workbook_is_not_rewritten_without_its_macros(tmp_path):
    FORMATS["a.xlsx"][0](path := tmp_path / "a.xlsm", [{"size": 0.5, "label": BAD}, {"size": 1.5, "label": 0}])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("xl/vbaProject.bin", b"macros")
    ((record, _),) = _holders(path, BAD)
    with pytest.raises(Unreadable, match="macros"):
        _rewritten(path, record, None)
