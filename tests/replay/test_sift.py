"""`assertdoc replay --sift`, from the command line to the report."""

import pytest

from assertdoc.cli.replay_progress import LiveProgress
from assertdoc.protocol.facts import Progress
from assertdoc.protocol.way import Way
from assertdoc.replay.options import Options

JOB = """
    import os, sys, torch
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

    ids = torch.arange(2000) % 5
    ids[1501] = int(sys.argv[1])
    data, model, sampler = TensorDataset(ids), torch.nn.Embedding(5, 3).cuda(), None
    if "RANK" in os.environ:
        torch.distributed.init_process_group("nccl")
        model, sampler = torch.nn.parallel.DistributedDataParallel(model), DistributedSampler(data, shuffle=False)
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
    for (batch,) in DataLoader(data, 2, sampler=sampler):
        model(batch.cuda()).sum().backward()
        optimizer.step()
        seen += len(batch)
    assert seen >= int(sys.argv[2])
"""


def test_sound_data_is_good_news_but_no_proof(project):
    project.write("train.py", JOB)
    run = project.replay("python", "train.py", "1", "0", flags=("--sift", "--allow-unjudged"))
    assert (run.code, run.reason, run.report["progress"]["steps"]) == (0, "sifted", 1000)
    assert run.report["sift"]["read"] == 1000 and run.report["sift"]["ran"] < 10
    assert run.stdout.startswith("No bad id or label in the data") and "replay --skim -- python" in run.stdout


def test_an_error_for_want_of_the_skipped_batches_is_not_the_jobs(project):
    project.write("train.py", JOB)
    run = project.replay("python", "train.py", "1", "2000", flags=("--sift", "--allow-unjudged"))
    assert (run.code, run.reason) == (3, "skipping") and "every sample" not in run.stdout


@pytest.mark.slow
def test_ranks_skip_together(project):
    project.write("train.py", JOB)
    run = project.replay("torchrun", "--standalone", "--nproc-per-node=2", "train.py", "7", "0", flags=("--sift",))
    assert [run.report["fault"][name] for name in ("rank", "step", "sample")] == [1, 375, 1501]
    assert run.report["sift"]["ran"] < 20


def test_a_fault_past_a_limit_that_the_sift_cannot_see_says_so(project):
    project.write("train.py", JOB.replace("seen += len(batch)", "if (seen := seen + 1) >= {'n': 300}.get('n'): break"))
    run = project.replay("python", "train.py", "7", "0", flags=("--sift",))
    assert [run.report["fault"][name] for name in ("step", "sample", "unconfirmed")] == [750, 1501, ["length"]]
    assert "if it runs that long" in " ".join(run.stdout.split()) and "about step 750" in run.stdout


@pytest.mark.slow
def test_a_warm_up_of_the_accumulation_gives_no_wrong_step(project):
    warm_up = "every = min(1 + seen // 40, 4)\n        if seen // 2 % every == 0: optimizer.step()"
    project.write("train.py", JOB.replace("optimizer.step()", warm_up))
    run = project.replay("python", "train.py", "7", "0", flags=("--sift",))
    assert [run.report["fault"][name] for name in ("step", "sample")] == [None, 1501]
    assert "about step" not in run.stdout


@pytest.mark.slow
def test_a_loader_that_waits_for_a_count_is_reached(project):
    check = "if seen == 60: [model(ids.cuda()) for ids in held_out]"
    job = JOB.replace("    optimizer, seen", "    held_out = DataLoader([1, 8])\n    optimizer, seen")
    project.write("train.py", job.replace("seen += len(batch)", f"seen += len(batch)\n        {check}"))
    fault = project.replay("python", "train.py", "1", "0", flags=("--sift",)).report["fault"]
    assert [fault[name] for name in ("value", "step", "unconfirmed")] == [8, 30, []]


@pytest.mark.slow
def test_the_values_of_skipped_batches_are_counted(project):
    project.write("train.py", JOB.replace("2000", "20_000"))
    run = project.replay("python", "train.py", "7", "0", flags=("--sift", "--fix-time=60"))
    assert "20,000" in run.stdout.partition("  data ")[2].partition("limit")[0], run.stdout


def test_a_sift_shows_its_rate_and_the_time_left(capsys):
    progress = LiveProgress(False, Options())
    for at in (50, 60):
        sifted = Progress(1, 9, 9, 1, read=100 * at, skipped=100 * at - 4, to_read=3000)
        progress.running(at, {Way.FULL: Progress(7, 9, 9), Way.SIFT: sifted}, torch_loaded=True)
    assert "full: 7 steps; sift: 6,000 batches read, 100/s, 30 s left, 4 run" in capsys.readouterr().err
