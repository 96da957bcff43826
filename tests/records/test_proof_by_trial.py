"""One bad record is planted behind a filter, a split and a shuffle, and a real replay must name exactly that one."""

import random

import pytest
from records.writers import FORMATS

JOB = """
import sys, json, pickle, sqlite3, tarfile, h5py, numpy as np, pandas as pd, torch
name = sys.argv[1]
def tar():
    archive = tarfile.open(name)
    return {"label": [int(archive.extractfile(entry).read()) for entry in archive]}
read = {
    "a.csv": lambda: pd.read_csv(name), "a.zip": lambda: pd.read_csv(name), "a.txt": lambda: pd.read_csv(name, sep=" "),
    "saved.csv": lambda: pd.read_csv(name, sep=";", decimal=",", encoding="utf-16", header=1),
    "a.jsonl": lambda: pd.read_json(name, lines=True), "a.jsonl.gz": lambda: pd.read_json(name, lines=True),
    "a.json": lambda: json.load(open(name))["rows"], "a.xml": lambda: pd.read_xml(name, parser="etree"),
    "a.parquet": lambda: pd.read_parquet(name), "parts": lambda: pd.read_parquet(name),
    "a.xlsx": lambda: pd.read_excel(name, header=2), "a.h5": lambda: {"label": h5py.File(name)["train/label"][:]},
    "a.db": lambda: pd.read_sql("SELECT * FROM rows", sqlite3.connect(name)), "a.tar": tar,
    "a.npy": lambda: {"label": np.load(name)[:, 1].astype(int)}, "a.npz": lambda: {"label": np.load(name)["y"]},
    "rows.pkl": lambda: pickle.load(open(name, "rb")), "old.pkl": lambda: pickle.load(open(name, "rb")),
    "frame.pkl": lambda: pd.read_pickle(name), "columns.pt": lambda: {"label": torch.load(name)["label"].numpy()},
    "rows.pt": lambda: {"label": [int(row["label"]) for row in torch.load(name)]},
}
rows = pd.DataFrame(read[name]())
if not pd.api.types.is_numeric_dtype(rows["label"]):
    rows["label"] = [{"apple": 0, "pear": 1, "plum": 2}.get(label, -1) for label in rows["label"]]
rows["size"] = rows.get("size", rows.index + 0.5)
rows = rows[rows["size"].isna() | (rows["size"] > 10)].sample(frac=1)
data = torch.utils.data.TensorDataset(torch.tensor(rows[["size"]].values).float(), torch.tensor(rows["label"].values))
model = torch.nn.Linear(1, 3).cuda()
for part in torch.utils.data.random_split(data, [0.7, 0.3]):
    for x, y in torch.utils.data.DataLoader(part, 8, shuffle=True):
        scores = model(x.cuda())
        torch.nn.functional.cross_entropy(scores, y.cuda())
        torch.nn.functional.binary_cross_entropy(scores.sigmoid(), torch.ones_like(scores))
"""
FRUITS = ("apple", "pear", "plum")


def planted(name, changes, labels):
    """A row that the filter drops has a bad label too."""
    draw = random.Random(name)
    rows = [{"size": number + 0.5, "label": draw.choice(labels)} for number in range(60)]
    rows[3]["label"] = changes[0].get("label", labels[0])
    bad = sorted(draw.sample(range(10, 60), len(changes)))
    for number, change in zip(bad, changes, strict=True):
        rows[number] |= change
    return rows, bad


def run(project, name, *flags):
    project.write("train.py", JOB)
    return project.replay("python", "train.py", name, flags=("--seed=1", *flags)).report


def replay(project, name, changes, *flags, labels=range(3)):
    (rows, bad), (write, field, first) = planted(name, changes, labels), FORMATS[name]
    write(project.path / name, rows)
    places = [f"{number}.cls" if first is None else first + number for number in bad]
    return run(project, name, *flags), "key" if first is None else field, places


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "a.csv")) for name in FORMATS])
def test_the_planted_label_is_proved(project, name):
    report, field, (place,) = replay(project, name, [{"label": 7}])
    record = report["fault"]["record"]
    assert (record["file"], record[field], record["proof"]) == (name, place, "trial")


@pytest.mark.slow
def test_parquet_in_several_files(project):
    rows, (bad,) = planted("parts", [{"label": 7}], range(3))
    (project.path / "parts").mkdir()
    for part in range(3):
        FORMATS["a.parquet"][0](project.path / f"parts/{part}.parquet", rows[20 * part :][:20])
    record = run(project, "parts")["fault"]["record"]
    assert (record["file"], record["index"]) == (f"parts/{bad // 20}.parquet", bad % 20)


@pytest.mark.slow
@pytest.mark.parametrize("shield", ["landlock", "python"])
def test_native_code_reads_the_changed_copy_under_each_shield(project, shield):
    report, _, (place,) = replay(project, "a.db", [{"label": 7}], f"--shield={shield}")
    assert report["fault"]["record"]["index"] == place


@pytest.mark.slow
def test_a_nan_has_a_record_and_a_column(project):
    report, _, (place,) = replay(project, "a.csv", [{"size": ""}])
    assert [report["fault"]["record"][key] for key in ("line", "column")] == [place, "size"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "values", "labels"),
    [
        ("label", (7, 7, 3, -2, 9), range(3)),
        ("label", ("Apple", "plumb", "quince"), FRUITS),
        ("size", ("",) * 4, range(3)),
    ],
    ids=["numbers", "words", "blanks"],
)
def test_keep_going_gives_the_records_that_reach_the_check(project, column, values, labels):
    report, _, places = replay(project, "a.csv", [{column: value} for value in values], "--keep-going", labels=labels)
    assert sorted(record["line"] for site in report["keep_going"]["sites"] for record in site["records"]) == places


@pytest.mark.slow
@pytest.mark.parametrize(
    "use",
    ["table[slots]", "table.gather(0, slots[slots >= 0])", "table.gather(0, slots.where(slots != -1, 0))"],
    ids=["from the end", "dropped", "replaced"],
)
def test_keep_going_lists_no_record_whose_minus_one_does_no_harm(project, use):
    project.write("a.csv", "name,slot\n" + "".join(f"n{n},{9 if n in (20, 31) else n % 5 - 1}\n" for n in range(40)))
    project.write(
        "train.py",
        f"""
        import csv, torch
        for batch in torch.utils.data.DataLoader([int(row["slot"]) for row in csv.DictReader(open("a.csv"))], 8):
            table, slots = torch.ones(4).cuda(), batch.cuda()
            {use}
        """,
    )
    (site,) = project.replay("python", "train.py", flags=("--keep-going",)).report["keep_going"]["sites"]
    assert [record["line"] for record in site["records"]] == [22, 33]
