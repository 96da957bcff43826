"""Replays programs written for other people's libraries, healthy and with a typical data mistake.

TEST_LIBRARIES_PYTHON names an interpreter that has tests/requirements/trial.txt installed.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

PYTHON = os.environ.get("TEST_LIBRARIES_PYTHON")
PROGRAMS = Path(__file__).parent / "programs"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PYTHON, reason="TEST_LIBRARIES_PYTHON names no interpreter with the trial's libraries"),
]


class Fault(NamedTuple):
    line_starts: str
    family: str
    value: int
    bound: int
    sample: int
    cause: str


FAULTS = {
    "diffusers_unet": Fault("predicted = unet(scheduler.add_noise", "index-select", 10, 10, 6, "vocab-size"),
    "peft_lora": Fault("Trainer(", "class-target", -1, 3, 9, "ignore-index"),
    "rfdetr_training": Fault("losses = criterion(", "advanced-index", 17, 4, 2, "label-range"),
    "sentence_transformers_pairs": Fault("SentenceTransformerTrainer(", "index-select", 18, 18, 10, "sequence-length"),
    "timm_mixup": Fault("images, targets = mixup(", "scatter-gather", 12, 12, 11, "label-range"),
    "torchmetrics_evaluation": Fault("dice.update(", "scatter-gather", 9, 4, 7, "label-range"),
    "torchvision_detection": Fault("loss = sum(model(", "class-target", 4, 4, 3, "label-range"),
    "torchvision_segmentation": Fault("loss = criterion(", "class-target", 255, 5, 5, "ignore-index"),
    "trl_sft": Fault("SFTTrainer(", "index-select", 12, 12, 7, "vocab-size"),
}
# They look up their own predictions, which a skim does not compute.
UNJUDGED_BY_A_SKIM = {"rfdetr_training", "torchvision_detection"}
# Its labels reach the loss only through the proposals that match them.
MISSED_BY_A_SKIM = {"torchvision_detection"}

each_program = pytest.mark.parametrize("program", sorted(path.stem for path in PROGRAMS.glob("*.py")))
each_mode = pytest.mark.parametrize("skim", [False, True], ids=["replay", "skim"])


def replay(folder, program, *arguments, skim):
    report = folder / "report.json"
    options = ["--report", report, "--scratch", folder, "--timeout", "600", "--skim" if skim else "--full"]
    job = [os.path.abspath(PYTHON), f"{program}.py", *arguments]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-m", "assertdoc", "replay", *options, "--", *job]
    subprocess.run(command, cwd=PROGRAMS, env=environment, stdin=subprocess.DEVNULL, check=False)
    return json.loads(report.read_text())


def verdict(report):
    return report["inconclusive"]["reason"] if report["outcome"] == "inconclusive" else report["outcome"]


@each_mode
@each_program
def test_the_healthy_program(program, skim, tmp_path):
    report = replay(tmp_path, program, skim=skim)
    assert verdict(report) == ("unjudged" if skim and program in UNJUDGED_BY_A_SKIM else "clean")
    assert report["exit_status"] == 0 and report["progress"]["steps"] >= 2


@each_mode
@each_program
def test_the_mistake(program, skim, tmp_path):
    report = replay(tmp_path, program, "mistake", skim=skim)
    if skim and program in MISSED_BY_A_SKIM:
        assert verdict(report) == "unjudged"
        return
    assert verdict(report) == "fault"
    found, wanted = report["fault"], FAULTS[program]
    assert found["file"] == f"{program}.py" and found["source"].startswith(wanted.line_starts)
    assert [found[name] for name in Fault._fields[1:]] == list(wanted[1:])


def test_a_replay_sees_an_edit_to_a_function_that_a_map_calls(project):
    project.write("rows.csv", "x\n1\n2\n")
    project.write(
        "job.py",
        """
        import datasets, torch
        from prepare import encode
        rows = datasets.load_dataset("csv", data_files="rows.csv")["train"].map(encode)
        torch.zeros(3).cuda()[torch.tensor(list(rows["y"])).cuda()]
        """,
    )
    project.env.update(HF_HOME=str(project.path / "hf"), HF_HUB_OFFLINE="1")
    outcomes = []
    for label in ("row['x']", "row['x'] + 1", "row['x'] - 1 + 0"):
        project.write("prepare.py", f"def encode(row):\n    return {{'y': {label}}}\n")
        outcomes.append(project.replay(os.path.abspath(PYTHON), "job.py").report["outcome"])
    assert outcomes == ["clean", "fault", "clean"]
    assert not list(project.scratch.rglob("maps"))
