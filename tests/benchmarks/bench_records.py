"""What naming the record costs: a healthy step that opens its samples' files, and the search of large data."""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from targets import Targets

WORDS = ("river", "town", "mill", "board", "spring", "bridge", "market", "north", "school", "road", "old", "new")
# In a process of its own, for its peak memory. It includes writing the changed copy, but not the job's trial.
SEARCH = """
import resource, sys, time
from assertdoc.protocol.clues import FileRead
from assertdoc.protocol.facts import FaultFacts, Violation
from assertdoc.records.data_files import DataFiles
from assertdoc.records.suspects import Suspects
files = DataFiles([FileRead(sys.argv[1], and_its_like=True)])
found = Suspects(files, FaultFacts(Violation("", "", "", "0..2", 7, 3), ())).direct[0][1][0]
files.rewrite(found.file, {(found.record.part, found.record.number): {found.cells[0]: 9}}, sys.argv[1] + ".changed")
assert found.cells[0][1] == 7
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.process_time(), int(peak.split()[1]) / 1024)
"""


def blocks(share):
    """Of 1 MB each. The last row of all is bad."""
    draw = random.Random(0)
    rows = [{"text": " ".join(draw.choices(WORDS, k=60)), "label": number % 3} for number in range(2700)]
    return [rows] * int(1000 * share) + [[{"text": "last", "label": 7}]]


def json_lines(folder, share):
    first, *_, last = parts = blocks(share)
    texts = ["".join(json.dumps(row) + "\n" for row in rows) for rows in (first, last)]
    with open(folder / "a.jsonl", "w") as file:
        file.writelines([texts[0]] * (len(parts) - 1) + texts[1:])
    return folder / "a.jsonl"


def parquet(folder, share):
    import pyarrow.parquet

    first, *_, last = parts = blocks(share)
    tables = [pyarrow.Table.from_pylist(rows) for rows in (first, last)]
    table = pyarrow.concat_tables([tables[0]] * (len(parts) - 1) + tables[1:])
    pyarrow.parquet.write_table(table, folder / "a.parquet", 50_000, compression="none", use_dictionary=False)
    return folder / "a.parquet"


def label_files(folder, share):
    count = int(100_000 * share)
    for number in range(count):
        (folder / f"{number:06}.txt").write_text(f"{7 if number == count - 1 else number % 3} 0.5 0.25 0.1 0.1\n")
    return folder / "000000.txt"


def step_cost(folder, targets):
    """Against a plain step, with no pipeline. The step of a replay is slower, so its share is smaller."""
    import torch

    from assertdoc.probe.loaders.random_states import RandomStates
    from assertdoc.probe.origins.opened import OpenedFiles
    from assertdoc.probe.patching import Patches

    class Labels(list):
        def __getitem__(self, index):
            return int(super().__getitem__(index).read_text()[0])

    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.Linear(1024, 1024), torch.nn.Linear(1024, 3))
    label_files(folder, 0.001)
    loader = torch.utils.data.DataLoader(Labels(sorted(folder.iterdir())[:32]), batch_sampler=[list(range(32))] * 3)

    def step(watched):
        with Patches(print) as patches:
            if watched:
                OpenedFiles(patches, (), ""), RandomStates(patches)
            batches = iter(loader)
            for _ in range(3):  # The first step notes the names.
                began = time.process_time()
                torch.nn.functional.cross_entropy(model(torch.ones(32, 256)), next(batches)).backward()
            return time.process_time() - began

    pairs = [(step(False), step(True)) for _ in range(200)]
    plain, ratio = statistics.median(plain for plain, _ in pairs), statistics.median(b / a for a, b in pairs)
    measured = f"healthy step, 32 opens: {plain * 1e3:.2f} ms plain, {ratio - 1:+.1%} with files and random state noted"
    targets.verdict(ratio <= 1.02, measured, "2% more")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    shares, targets = (0.1,) if parser.parse_args().quick else (0.1, 1), Targets()
    with tempfile.TemporaryDirectory() as folder:
        step_cost(Path(folder), targets)
    for write, size in ((json_lines, "1 GB of JSONL"), (parquet, "1 GB of Parquet"), (label_files, "100,000 files")):
        for share in shares:
            with tempfile.TemporaryDirectory() as folder:
                output = subprocess.check_output([sys.executable, "-c", SEARCH, write(Path(folder), share)])
            seconds, peak = map(float, output.split())
            measured = f"{share:.0%} of {size}: {seconds:.1f} CPU s, {peak:.0f} MB"
            targets.verdict(seconds <= 30 * share and peak <= 300, measured, f"{30 * share:.0f} s and 300 MB")
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
