"""What `assertdoc run` costs for each kind of batch, and memory and disk as steps go by.

python tests/benchmarks/bench_run.py [--quick]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from targets import Targets

# The GPU's part of a step is a sleep. The rest is timed as CPU time, so that a late wake-up does not count.
JOB = """
import itertools, json, pathlib, statistics, sys, time
import psutil, torch
from torch.utils.data import DataLoader

kind, steps, pause, folder = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), pathlib.Path(sys.argv[4])
batch = {"input_ids": torch.randint(50000, (8, 2048)), "labels": torch.randint(50000, (8, 2048))}
if kind == "lists":
    batch = {name: tensor.tolist() for name, tensor in batch.items()}
if kind == "masks":
    batch = {"images": torch.ones(8, 3, 512, 512), "masks": torch.randint(21, (8, 512, 512))}
optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))])
loader = DataLoader(range(8 * steps), batch_size=8, collate_fn=lambda _: batch)
batches = itertools.repeat(batch) if kind == "moves" else iter(loader)
seconds, sizes = torch.zeros(steps, dtype=torch.float64).numpy(), []
for step in range(steps):
    began = time.process_time()
    moved = [each.to("cpu") for each in next(batches).values() if kind != "lists"]
    optimizer.step()
    seconds[step] = time.process_time() - began + pause
    if pause:
        time.sleep(pause)
    if step in (steps // 2, steps - 1):
        disk = sum(file.stat().st_blocks * 512 for file in folder.rglob("*.ring"))
        sizes.append((psutil.Process().memory_info().rss / 1e6, disk / 1e6))
print(json.dumps({"step": statistics.median(seconds.tolist()), "sizes": sizes}))
"""
KINDS = {  # What a batch is, a step's seconds, and the limit.
    "tokens": ("8 x 2,048 ids with labels", 0.02, 1.01),
    "lists": ("the same as Python lists", 0.02, 1.03),
    "moves": ("the same with no loader", 0.02, 1.03),
    "masks": ("eight 512 x 512 masks", 0.1, 1.03),
}


def measure(kind: str, steps: int, pause: float, is_recorded: bool) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")
        script.write_text(JOB)
        run = [sys.executable, "-m", "assertdoc", "run", "--recording", folder, "--"] * is_recorded
        command = [*run, sys.executable, str(script), kind, str(steps), str(pause), folder]
        done = subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    if done.returncode or "assertdoc" in done.stderr:
        sys.exit(f"the job failed:\n{done.stderr}")
    return json.loads(done.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, only to check that the script works")
    quick, targets = parser.parse_args().quick, Targets()
    if hasattr(os, "sched_setaffinity"):  # Two virtual cores can differ by more than the cost that is measured.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for kind, (name, pause, limit) in KINDS.items():
        steps = 70 if quick else round(10 / pause)
        with ThreadPoolExecutor(2) as pool:  # Side by side, so that both meet the same load.
            runs = [pool.submit(measure, kind, steps, pause, is_recorded) for is_recorded in (False, True)]
        plain, recorded = (run.result()["step"] for run in runs)
        measured = (
            f"{name}, {pause * 1e3:.0f} ms steps: {(recorded - plain) * 1e6:.0f} µs more, ratio {recorded / plain:.4f}"
        )
        targets.verdict(recorded / plain <= limit, measured, str(limit))
        steps = (2000 if kind == "masks" else 20_000) // (10 if quick else 1)
        (memory, disk), (later_memory, later_disk) = measure(kind, steps, 0, True)["sizes"]
        measured = f"  steps {steps // 2:,} to {steps:,}: memory {memory:.0f} to {later_memory:.0f} MB, "
        measured += f"disk {disk:.1f} to {later_disk:.1f} MB"
        targets.verdict(later_memory <= memory * 1.02 and 0 < later_disk <= disk * 1.02, measured, "flat")
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
