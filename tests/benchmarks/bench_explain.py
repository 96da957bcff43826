"""Times `assertdoc explain` on large logs beside grep, ripgrep, a shell pipeline and Drain3.

Every figure is whole-process wall time, the best of a few runs that take turns, on a file in the page cache.
"""

import argparse
import compileall
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from big_logs import write_big

import assertdoc

sys.path.insert(0, str(Path(__file__).parents[1]))
from log_builder import ASSERTED, DSA, KERNELS, flood, traceback

EXPLAIN = [str(Path(sys.executable).with_name("assertdoc")), "explain"]
LIMITS = {"flood": 3, "prefixed": 3, "haystack": 3, "one-line": 0.5, "distinct": None, "tracebacks": None}  # Of grep.
RIPGREP_LIMITS = {"distinct": 5, "tracebacks": 5}
MEMORY_MB = 150
MANY_SECONDS = 10
DRAIN_MB = 20  # Drain3 would need minutes for a gigabyte, so its rate is taken on the start of the file.
DRAIN = f"""
import sys, time
from drain3.drain import Drain
miner, read, start = Drain(), 0, time.perf_counter()
for line in open(sys.argv[1], errors="replace"):
    miner.add_log_message(line)
    if (read := read + len(line)) > {DRAIN_MB}e6:
        break
print(read / (time.perf_counter() - start))
"""


def measure(command):
    """Seconds, peak megabytes and output. The output is read, because grep stops early on /dev/null."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "LC_ALL": "C"}) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def best(commands, rounds):
    runs = [{name: measure(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: min(run[name] for run in runs) for name in commands}


def one_kind(kind, folder, megabytes, rounds):
    log, tenth = folder / "big.log", folder / "tenth.log"
    answer = write_big(kind, log, megabytes, seed=0)
    write_big(kind, tenth, megabytes // 10, seed=0)
    commands = {
        "ours": [*EXPLAIN, log, "--format", "json"],
        "tenth": [*EXPLAIN, tenth, "--format", "json"],
        "grep": ["grep", "-ac", "Assertion", log],
        "rg": ["rg", "-ac", "Assertion", log],
    }
    results = best(commands, rounds)
    pipeline = measure(["sh", "-c", 'grep -a Assertion "$0" | cut -d"\\`" -f2 | sort | uniq -c | wc -l', log])[0]
    seconds, memory, output = results["ours"]
    report = json.loads(output)
    right = (report["assert_lines"], report["findings"][0]["family"], report["traceback"]["verdict"]) == answer
    # On one line, Drain3 would have to hold and split the whole file.
    drain = None if kind == "one-line" else log.stat().st_size / float(measure([sys.executable, "-c", DRAIN, log])[2])
    growth = seconds / results["tenth"][0]
    fast = seconds <= (LIMITS[kind] * results["grep"][0] if LIMITS[kind] else drain)
    if kind in RIPGREP_LIMITS:
        fast = fast and seconds <= RIPGREP_LIMITS[kind] * results["rg"][0]
    holds = right and fast and memory < MEMORY_MB and growth <= 11
    others = (results["grep"][0], results["rg"][0], pipeline, drain)
    ratios = " | ".join("-" if other is None else f"{seconds / other:.2f}" for other in others)
    print(f"| {kind} | {seconds:.2f} | {ratios} | {memory:.0f} | {growth:.1f} | {right} | {holds} |", flush=True)
    return holds


def short_log(rounds):
    text = (Path(__file__).parents[2] / "samples/logs/added-tokens.log").read_text().splitlines(keepends=True)
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        log.writelines(text[:2] + text[-48:])
        log.flush()
        imports = [sys.executable, "-c", "import typer, regex, rich.console"]
        commands = {"ours": [*EXPLAIN, log.name], "imports": imports}
        seconds = {name: result[0] for name, result in best(commands, 5 * rounds).items()}
    ratio = seconds["ours"] / seconds["imports"]
    print(f"\nA 50-line log: {seconds['ours']:.3f} s, {ratio:.2f} times importing typer, regex and rich (limit 2).")
    return ratio <= 2


def write_runs(folder, count):
    """A sweep of small logs, and how many failed. One in ten is healthy, and one in ten had blocking launches."""
    pick = random.Random(0)
    for run in range(count):
        steps = range(pick.randrange(5, 30))
        text = f"run {run}, num_classes=10, torch 2.5.1\n"
        text += "".join(f"2026-01-02 03:04:{n:02} INFO epoch 1 step {10 * n} loss {pick.random():.3f}\n" for n in steps)
        if run % 10:
            source = pick.choice(["h = F.relu(x)", "y = x[ids]", "total += loss.item()"])
            text += flood(pick.choice(KERNELS), pick.randrange(1, 33))
            text += traceback(source, f"{ASSERTED}\n{DSA}") if run % 10 == 1 else traceback(source)
        (folder / f"run{run}.log").write_text(text)
    return sum(run % 10 > 0 for run in range(count))


def many_files(count, rounds):
    with tempfile.TemporaryDirectory() as folder:
        failed = write_runs(Path(folder), count)
        commands = {"ours": [*EXPLAIN, "--group", folder, "-f", "json"], "grep": ["grep", "-rac", "Assertion", folder]}
        results = best(commands, rounds)
    seconds, memory, output = results["ours"]
    right = sum(len(group["logs"]) for group in json.loads(output)["groups"]) == failed
    print(
        f"`--group` on {count:,} small logs: {seconds:.1f} s (limit {MANY_SECONDS}),"
        f" {seconds / results['grep'][0]:.0f} times grep, {memory:.0f} MB; exact: {right}."
    )
    return right and seconds <= MANY_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=int, default=1000)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--kinds", nargs="*", default=list(LIMITS), choices=LIMITS)
    options = parser.parse_args()
    if not shutil.which("rg"):
        parser.error("install ripgrep, as .ci/fetch-tools does: two of the limits are multiples of its time")
    compileall.compile_dir(Path(assertdoc.__file__).parent, quiet=1)  # As pip does when it installs a wheel.
    print("| Input | Seconds | / grep | / ripgrep | / pipeline | / Drain3 | Peak MB | 10x input | Exact | Holds |")
    print("|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as folder:
        held = [one_kind(kind, Path(folder), options.mb, options.rounds) for kind in options.kinds]
    return int(not all([*held, short_log(options.rounds), many_files(options.files, options.rounds)]))


if __name__ == "__main__":
    sys.exit(main())
