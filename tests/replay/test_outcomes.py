"""Fault, clean, the job's own error and inconclusive, from real jobs."""

import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from replay_project import ASSERTDOC, FAULT

SAMPLES = Path(__file__).parents[2] / "samples" / "programs"
TORCHRUN = ("torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2", "job.py")
RANKS = """
    import os, signal, sys, torch, torch.distributed as dist
    dist.init_process_group("nccl")
    dist.barrier()
    if dist.get_rank() == 1:
        {}
    dist.all_reduce(torch.ones(1).cuda())
"""


def test_a_fault_survives_an_except_a_redirect_and_a_launcher(project):
    project.write("job.py", f"import torch\ntry:\n    {FAULT}\nexcept BaseException:\n    pass")
    project.write("run.sh", "sleep 600 &\nsetsid sleep 600 &\npython job.py > job.log 2>&1 || true\necho went on")

    run = project.replay("bash", "run.sh")

    fault = run.report["fault"]
    assert (run.code, fault["file"], fault["line"], fault["value"], fault["bound"]) == (1, "job.py", 3, 7, 3)
    assert run.stdout.startswith("job.py:3 would assert on CUDA")
    assert run.report["progress"]["checks"] == 1
    assert "went on" not in run.output
    assert project.survivors() == []


def test_a_clean_job_in_the_background_is_waited_for(project):
    project.write(
        "job.py",
        """
        import os, sys, torch
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1,2"
        try:
            sys.exit(3)
        except SystemExit:
            pass
        for batch in torch.utils.data.DataLoader(range(4), num_workers=1):
            torch.zeros(4).cuda()[batch.cuda()]
        print("GPUs", torch.cuda.device_count())
        raise SystemExit(0)
        """,
    )
    project.write("run.sh", "python -c 'import apex' 2>/dev/null\nnohup python job.py &")

    run = project.replay("bash", "run.sh")

    assert (run.code, run.report["outcome"], run.report["progress"]["checks"]) == (0, "clean", 4)
    assert "GPUs 3" in run.output


@pytest.mark.parametrize(
    ("source", "shell", "expected"),
    [
        ("x = 1\n{}['key']", "", ("KeyError", 2, False)),
        ("x = 1\n{}['key']", "2> /dev/null || true", ("KeyError", 2, True)),
        ("import sys\nsys.excepthook = print\n1 / 0", "", ("ZeroDivisionError", 3, False)),
        ("import sys\ntry:\n    1 / 0\nexcept Exception:\n    sys.exit(1)", "", ("ZeroDivisionError", 3, False)),
        ("import os\nos._exit(4)", "", ("SystemExit", 2, False)),
        ("x = 1\nexit('no data')", "", ("SystemExit", 2, False)),
        ("def main():\n    raise SystemExit(2)\nmain()", "", ("SystemExit", 2, False)),
        ("import torch\nraise SystemExit('no data')", "|| true", ("SystemExit", 2, True)),
        ("try:\n    1 / 0\nexcept Exception:\n    raise SystemExit(1)", "|| true", ("ZeroDivisionError", 2, True)),
        ("x = 1\ndef f(:", "", ("SyntaxError", 2, False)),
        ("import threading\nthreading.Thread(target=lambda: 1 / 0).start()", "", ("ZeroDivisionError", 2, True)),
        ("import multiprocessing as m\nm.Process(target=lambda: 1 / 0).start()", "", ("ZeroDivisionError", 2, True)),
        ("open('missing.pt')", "", ("FileNotFoundError", 1, False)),
    ],
)
def test_the_jobs_own_error(project, source, shell, expected):
    project.write("job.py", source)

    run = project.replay("bash", "-c", f"python job.py {shell}")

    error = run.report["error"]
    assert (run.code, error["type"], error["line"], error["hidden"]) == (1, *expected)


@pytest.mark.parametrize(
    ("source", "reason", "named"),
    [
        ("print('hello')", "no-torch", "torch"),
        ("import os\nos.kill(os.getpid(), 9)", "killed", "SIGKILL"),
        ("import mamba_ssm", "cuda-only-extension", "mamba-ssm"),
        ("import subprocess\nsubprocess.run(['./nvidia-smi'])", "not-simulated", "nvidia-smi"),
        ("import torch\nassert torch.cuda.device_count() >= 2", "too-few-gpus", "device_count() >= 2"),
        ("raise ValueError('Invalid CUDA device=0,1 requested')", "too-few-gpus", "device=0,1"),
        ("raise SystemExit('This recipe needs 8 A100 GPUs')", "too-few-gpus", "8 A100 GPUs"),
        ("import torch\ntorch.Generator('cuda').get_offset()", "not-simulated", "offset"),
        ("import torch.distributed as d\nd.ProcessGroupNCCL(d.HashStore(), 0, 1)", "not-simulated", "NCCL"),
        ("bytearray(1 << 60)", "out-of-memory", "MemoryError"),
    ],
)
def test_inconclusive_with_the_reason(project, source, reason, named):
    project.write("job.py", source)

    run = project.replay("python", "job.py")

    assert (run.code, run.reason) == (3, reason)
    assert named in run.report["inconclusive"]["detail"]


def test_a_bare_exit_status_comes_with_the_last_output(project):
    project.write("job.py", "print('no data')\nexit(1)")

    run = project.replay("python", "job.py")

    assert run.stdout.startswith("job.py:2 failed with an error of its own")
    assert "It ended with exit status 1, after printing:\n  no data" in run.stdout


def test_a_notebook_is_reported_by_its_cells(project):
    cells = ["import torch\nwords = torch.nn.Embedding(10, 4).cuda()", "ids = torch.tensor([12])\nwords(ids.cuda())"]
    nbformat.write(new_notebook(cells=list(map(new_code_cell, cells))), project.path / "train.ipynb")

    refused = project.run(*project.command("train.ipynb"))
    run = project.replay("jupyter", "execute", "train.ipynb")

    assert "put `jupyter execute` first" in refused.stderr
    assert (run.report["fault"]["file"], run.report["fault"]["line"]) == ("Cell In[2]", 2)
    assert "made at Cell In[1]:2" in run.stdout


def test_a_kill_that_the_launcher_hides_is_not_clean(project):
    project.write("job.py", "import os, torch\nos.kill(os.getpid(), 9)")
    assert project.replay("bash", "-c", "python job.py || true").reason == "killed"


def test_a_process_that_escapes_the_probe_is_not_clean(project):
    job = f"env -i {sys.executable} -B -c 'import time, torch; time.sleep(60)'"
    assert project.replay("bash", "-c", job, flags=("--shield", "python")).reason == "escaped"


def test_max_steps(project):
    project.write("job.py", "import torch\nm = torch.nn.Linear(1, 1).cuda()\nwhile True: m(torch.ones(1).cuda())")
    run = project.replay("python", "job.py", flags=("--max-steps", "3"))
    assert (run.reason, run.report["progress"]["steps"]) == ("max-steps", 3)


def test_a_missing_command_is_a_wrong_call(project):
    done = project.run(*project.command("no-such-program"))
    assert (done.returncode, list(project.scratch.iterdir())) == (2, [])
    assert "no-such-program: command not found" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "outcome", "key"),
    [
        (FAULT, "fault", "fault"),
        ("1 / 0", "other-error", "error"),
        ("sys.exit(5)", "other-error", "error"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "inconclusive", None),
        ("raise SystemExit(5)", "other-error", "error"),
    ],
)
def test_the_rank_that_failed_first_is_reported_and_not_its_peer(project, statement, outcome, key):
    project.write("job.py", RANKS.format(statement))

    run = project.replay(*TORCHRUN)

    assert run.report["outcome"] == outcome
    assert run.report[key]["line"] == 5 if key else run.reason in ("killed", "lost-peer")
    assert project.survivors() == []


@pytest.mark.slow
@pytest.mark.parametrize(("statement", "key"), [(FAULT, "fault"), ("1 / 0", "error")])
@pytest.mark.parametrize("launcher", [("python",), ("accelerate", "launch")])
def test_spawned_workers(project, statement, key, launcher):
    main = "if __name__ == '__main__':\n    torch.multiprocessing.spawn(work, nprocs=1)"
    project.write("job.py", f"import torch\ndef work(rank):\n    {statement}\n{main}")
    assert project.replay(*launcher, "job.py").report[key]["line"] == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family"),
    [("added_token", "index-select"), ("labels_from_one", "class-target"), ("missing_sigmoid", "bce-range")],
)
def test_each_sample_program_faults(project, name, family):
    run = project.replay("python", str(SAMPLES / f"{name}.py"))
    assert run.report["fault"]["family"] == family
    assert len(run.stdout.splitlines()) <= 24


def test_the_jobs_output_option_is_never_taken_for_ours(project):
    model = project.write("model.pt", "weights")
    done = project.run(*ASSERTDOC, "replay", "-v", "--scratch", str(project.scratch), "echo", "--output", "model.pt")
    assert "--output model.pt" in done.stderr
    assert model.read_text() == "weights"


@pytest.mark.parametrize(
    "call",
    [
        "import multiprocessing; multiprocessing.Pool(1).map(Data().__getitem__, [0])",
        "import torch; next(iter(torch.utils.data.DataLoader(Data(), sampler=[0], num_workers=1)))",
    ],
)
def test_a_workers_error_is_placed_in_the_worker(project, call):
    project.write("job.py", f"class Data:\n    def __getitem__(self, n):\n        return {{}}['label']\n{call}")
    error = project.replay("python", "job.py").report["error"]
    assert (error["type"], error["message"], error["line"]) == ("KeyError", "'label'", 3)


def test_a_mistake_inside_the_probe_is_not_blamed_on_the_job(project):
    project.write("job.py", "from _assertdoc.common.probed_commands import count_devices\ncount_devices(None)")
    assert project.replay("python", "job.py").reason == "probe-failure"


def test_a_job_is_not_handed_to_a_scheduler(project):
    project.write("bin/qsub", "#!/bin/sh\necho submitted").chmod(0o755)
    project.env["PATH"] = f"{project.path / 'bin'}:{project.env['PATH']}"
    run = project.replay("bash", "-c", "qsub train.sh")
    assert (run.reason, run.output) == ("runs-elsewhere", "")


def test_a_torch_that_is_too_old_is_named(project):
    project.write(
        "torch/__init__.py", 'from unittest.mock import Mock\n__version__, default_generator = "2.3.0", Mock()'
    )
    run = project.replay("python", "-c", "import torch")
    assert (run.code, run.reason) == (3, "unsupported-torch")
    assert "2.3.0" in run.report["inconclusive"]["detail"]


def test_odd_streams_and_optimiser_states_are_no_errors_of_ours(project):
    job = f"""
        import sys, torch
        optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).cuda().parameters())
        optimizer.state["rounds"] = 3
        optimizer.load_state_dict(optimizer.state_dict())
        sys.stdout = None
        {FAULT}
        """
    project.write("job.py", job)
    run = project.replay("python", "job.py", flags=("--verbose",))
    assert (run.report["outcome"], "Errors in assertdoc" in run.stdout) == ("fault", False)
