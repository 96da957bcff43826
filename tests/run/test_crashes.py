"""Real jobs on the CPU that imitate a crash. The bad label exists only in the run that crashed."""

import json
import os
import shutil
import signal
from pathlib import Path

import log_builder as logs
import pytest
from replay_project import ASSERTDOC

JOBS = Path(__file__).parent / "jobs"
TWO_RANKS = ("torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2")


def crash(project, *job, flags=("--report", "../report.json")):
    shutil.copytree(JOBS, project.path, dirs_exist_ok=True)
    return project.run(*ASSERTDOC, "run", "--recording", str(project.scratch / "kept"), *flags, "--", *job, timeout=400)


def found(project):
    fault = project.read_report()["fault"]
    assert fault and fault["source"].endswith("# fault"), project.read_report()["inconclusive"]
    return fault["value"], fault["bound"], fault["sample"], fault["step"], fault["rank"]


def words(text):
    return " ".join(text.split())


def test_a_value_that_cannot_recur_is_named_under_the_crash(project):
    done = crash(project, "python", "loop.py", "--bad", "301", "--workers", "2", "--accumulate", "4")
    assert (done.returncode, found(project)) == (1, (7, 3, 301, 301 // 4 // 4, None))
    parts = [
        "RuntimeError: CUDA error",
        "Likely causes",
        "would assert on CUDA",
        "the same assert",
        str(project.scratch),
    ]
    assert sorted(parts, key=done.stderr.rindex) == parts and not done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (("python", "trainer.py"), (7, 3, 613, 613 // 4 // 3, None)),
        ((*TWO_RANKS, "loop.py", "--bad", "301"), (7, 3, 301, 301 // 8, 1)),
        ((*TWO_RANKS, "loop.py", "--bad", "301", "--abort"), (7, 3, 301, 301 // 8, 1)),
        (("python", "loop.py", "--bad-held-out", "170"), (7, 3, 170, 100, None)),
        (("python", "loop.py", "--stream"), (7, 3, None, 301 // 4, None)),
        (("python", "loop.py", "--bad", "301", "--count-first"), (7, 3, 301, 301 // 4, None)),
        (("python", "loop.py", "--bad-held-out", "170", "--endless"), (7, 3, 170, 60, None)),
        (("python", "lightning_fit.py"), (7, 3, 41, 50, None)),
        (("python", "loop.py", "--bad", "301", "--stateful", "--workers", "2"), (7, 3, 301, 301 // 4 - 7, None)),
    ],
    ids=[
        "trainer",
        "two-ranks",
        "watchdog",
        "second-loader",
        "stream",
        "counted-first",
        "endless",
        "lightning",
        "stateful",
    ],
)
def test_other_kinds_of_job(project, job, expected):
    assert crash(project, *job).returncode == 1
    assert found(project) == expected


@pytest.mark.slow
@pytest.mark.skipif("TEST_PEERS_PYTHON" not in os.environ, reason="needs DeepSpeed; run `make test-peers`")
@pytest.mark.parametrize("stage", ["2", "3"])
def test_zero_takes_one_step_for_all_its_groups(project, stage):
    shutil.copytree(JOBS, project.path, dirs_exist_ok=True)
    python, project.env["STAGE"] = os.environ["TEST_PEERS_PYTHON"], stage
    assert project.replay(python, "zero.py").report["fault"]["step"] == 5


def test_a_captured_step_counts_each_time_that_its_graph_is_replayed(project):
    project.write(
        "job.py",
        """
        import torch
        model, labels = torch.nn.Linear(2, 3).cuda(), torch.zeros(4, dtype=torch.long).cuda()
        optimizer, inputs = torch.optim.SGD(model.parameters()), torch.ones(4, 2).cuda()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        for step in range(9):
            labels.fill_(7 if step == 5 else 0)
            graph.replay()
        """,
    )
    assert project.replay("python", "job.py").report["fault"]["step"] == 5


def test_a_recording_outlives_abort_and_is_replayed_elsewhere(project):
    job = ("python", "loop.py", "--bad", "9")
    done = crash(project, *job, "--abort", flags=("--no-replay",))
    assert done.returncode == -signal.SIGABRT and "assertdoc replay --recording" in done.stderr
    (folder,) = (project.scratch / "kept").iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    moved = shutil.move(folder.parent, project.path.parent / "moved")
    run = project.replay(*job, flags=("--recording", str(moved)))
    assert (run.code, found(project), run.report["log"]["verdict"]) == (1, (7, 3, 9, 2, None), "same")


@pytest.mark.slow
def test_sound_batches_are_evidence_too(project):
    done = crash(project, "python", "loop.py", "--nan-at", "60")
    report = project.read_report()
    assert (report["outcome"], report["inconclusive"]["reason"]) == ("inconclusive", "recording-sound")
    assert (report["recording"]["batches"], report["recording"]["steps"]) == (32, [31, 62])
    assert "No bad value in the 32 batches before the crash" in done.stderr and "--device=cuda" in done.stderr


@pytest.mark.slow
def test_a_job_with_other_loaders_is_not_called_sound(project):
    crash(project, "python", "loop.py", "--bad", "301", flags=("--no-replay",))
    run = project.replay("python", "loop.py", "--stream", flags=("--recording", str(project.scratch / "kept")))
    assert (run.code, run.reason) == (3, "recording-unused")


def test_a_job_without_a_loader_still_gets_the_explanation(project):
    project.write("job.py", f"import sys\nsys.exit({json.dumps(logs.flood(logs.LABEL) + logs.traceback())})")
    done = crash(project, "python", "job.py")
    assert done.returncode == 1 and "Likely causes" in done.stderr and "Nothing was recorded" in words(done.stderr)
    assert project.read_report()["outcome"] != "fault" and not list((project.scratch / "kept").iterdir())


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), (7, 3, None, 50, None)),
        pytest.param(("--validate",), (7, 3, None, 50, None), marks=pytest.mark.slow),
        pytest.param(("--no-steps",), (7, 3, None, None, None), marks=pytest.mark.slow),
    ],
)
def test_without_a_loader_the_tensors_that_were_moved_are_played(project, flags, expected):
    crash(project, "python", "unloaded.py", "--once", *flags)
    assert found(project) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (("--unseen", "--validate"), "no DataLoader fed the last steps"),
        (("--unseen", "--validate", "--often"), "no step was taken on the last batches"),
        (("--buffer",), "holds batches back"),
    ],
)
def test_a_recording_that_lacks_the_failing_input_leads_to_a_sift(project, flags, why):
    said = words(crash(project, "python", "unloaded.py", *flags).stderr)
    assert found(project)[:2] == (7, 3) and why in said and "made on the GPU" not in said


@pytest.mark.slow
def test_when_the_sift_finds_nothing_either_the_report_says_what_was_missing(project):
    said = words(crash(project, "python", "unloaded.py", "--buffer", "--once").stderr)
    assert project.read_report()["inconclusive"]["reason"] == "recording-partial"
    assert "may lack the failing step's inputs" in said and "made on the GPU" not in said


@pytest.mark.slow
def test_a_move_that_the_real_job_survived_is_not_blamed(project):
    project.write(
        "job.py",
        """
        import crash, torch
        weight = torch.nn.Parameter(torch.ones(1, device=crash.DEVICE))
        optimizer, buffer = torch.optim.SGD([weight]), torch.ones(100, device=crash.DEVICE)
        for size in range(1, 60):
            (buffer[:size][torch.tensor([size - 1]).to(crash.DEVICE)] * weight).sum().backward()
            optimizer.step()
        if not crash.ON_GPU:
            crash.assert_now()
        """,
    )
    crash(project, "python", "job.py")
    assert "a state that was not recorded" in project.read_report()["inconclusive"]["detail"]


@pytest.mark.slow
def test_after_a_restart_the_report_says_that_the_job_recovered(project):
    done = crash(project, "sh", "-c", "python loop.py --bad 301 2>/dev/null || python loop.py")
    assert (done.returncode, found(project)[:3]) == (0, (7, 3, 301)) and "the job recovered" in done.stderr


@pytest.mark.slow
def test_an_abort_whose_words_went_elsewhere_is_still_replayed(project):
    done = crash(project, "bash", "-c", "python loop.py --bad 301 --abort 2> >(cat >err); exit $?")
    assert (done.returncode, found(project)[:3]) == (134, (7, 3, 301))


@pytest.mark.parametrize("job", [("./sbatch", "job.sh"), ("sh", "-c", "./sbatch job.sh")])
def test_a_job_that_is_only_submitted_is_told_where_the_prefix_goes(project, job):
    project.write("sbatch", "#!/bin/sh\necho Submitted batch job 7").chmod(0o755)
    done = crash(project, *job)
    assert done.returncode == 0 and "Put `assertdoc run --` inside the batch script" in done.stderr
