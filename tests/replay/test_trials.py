"""`Session.run`, the one way to run the job."""

import contextlib
import os
import py_compile
import sys
import time
from pathlib import Path

import pytest
from replay_project import FAULT

from assertdoc.protocol.facts import Frame, Undecided
from assertdoc.protocol.reasons import Reason
from assertdoc.protocol.tagged_json import decode, encode
from assertdoc.replay.observer import Observer
from assertdoc.replay.options import Options
from assertdoc.replay.session import Session
from assertdoc.report.replay.wording import REASONS

DRAWS = """
    import random, numpy, torch
    print(random.random(), numpy.random.rand(), numpy.random.default_rng().random(), torch.rand(1), list({*"abcdefg"}))
    print(torch.rand(1, device="cuda"))
"""


@pytest.fixture
def session(project, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("ASSERTDOC_CACHE", project.env["ASSERTDOC_CACHE"])
    with contextlib.ExitStack() as stack:
        yield lambda *command, **options: stack.enter_context(
            Session(command, Options(scratch=str(project.scratch), **options), Observer())
        )


@pytest.mark.parametrize("shield", ["overlay", "landlock", "python"])
def test_python_and_native_code_see_the_changed_files_and_the_real_ones_stay(project, session, shield):
    project.write("job.py", "print('old job')")
    py_compile.compile(project.write("model.py", "size = 1"))
    project.write("labels.csv", "old\n")
    project.write("stale.cache", "old")
    big = project.write("../big.csv", "new\n")
    before = project.snapshot()
    job = b"import model, os; print(model.size, open('labels.csv').read(), sorted(os.listdir())); os.system('cat *v')"
    changes = {"job.py": job, "model.py": b"size = 2", "labels.csv": big, "stale.cache": None}
    trials = session(sys.executable, "job.py", shield=shield)

    result = trials.run(trials.trial(files={str(project.path / name): new for name, new in changes.items()}))

    assert result.ending.output_tail == "2 new\n ['__pycache__', 'job.py', 'labels.csv', 'model.py']\nnew\n"
    assert (result.saw_the_changes, project.snapshot(), len(os.listdir(project.scratch))) == (True, before, 1)
    trials.close()
    assert os.listdir(project.scratch) == []


LIBRARY = "import os, time; began, mode = time.time(), os.environ.get('MODE')"
REPORT = "print(library.began < {asked}, library.mode, model.size, open('labels.csv').read())"


def run_with_a_head_start(project, session, monkeypatch, imports, library=LIBRARY, new_imports=None, **options):
    """Gives what the changed job printed: whether the library was loaded before the trial, and what it has read."""
    monkeypatch.setattr("assertdoc.replay.footprint.cores", lambda: 2)
    (link := project.path.with_name("link")).symlink_to(project.path)
    monkeypatch.setenv("PYTHONPATH", f"{link}/code:{project.write('../site-packages/library.py', library).parent}")
    project.write("job.py", imports)
    py_compile.compile(project.write("code/model.py", "size = 1"))
    project.write("labels.csv", "old")
    before, trials = project.snapshot(), session(sys.executable, "job.py", **options)
    trials.run(trials.trial())
    trials.expect([trials.trial()] * 2)
    deadline = time.monotonic() + 15
    while time.monotonic() < deadline and not all_wait(project, 2):
        time.sleep(0.05)
    job = f"{new_imports or imports}\n{REPORT.format(asked=time.time())}"
    changes = {"job.py": job.encode(), "code/model.py": b"size = 2", "labels.csv": b"new"}
    result = trials.run(trials.trial(files={str(project.path / name): new for name, new in changes.items()}))
    trials.close()
    assert (result.verdict.reason, project.snapshot(), os.listdir(project.scratch)) == (Reason.NO_TORCH, before, [])
    assert [process for process in project.survivors() if process.pid != os.getpid()] == []
    return result.ending.output_tail.strip()


def all_wait(project, count):
    jobs = [process for process in project.survivors() if process.cmdline()[1:] == ["job.py"]]
    return len(jobs) == count and all("nanosleep" in Path(f"/proc/{job.pid}/wchan").read_text() for job in jobs)


@pytest.mark.parametrize("shield", ["overlay", "landlock", "python"])
def test_an_expected_trial_has_its_libraries_ready_and_sees_its_changes(project, session, monkeypatch, shield):
    imports = '"""A job."""\nimport os, library\nimport model'
    assert run_with_a_head_start(project, session, monkeypatch, imports, shield=shield) == "True None 2 new"


@pytest.mark.parametrize(
    ("job", "mode"),
    [
        ({"imports": "import os\nos.environ['MODE'] = 'set'\nimport library, model"}, "set"),
        ({"imports": "import library\nimport model", "library": f"{LIBRARY}; import model"}, None),
        ({"imports": "import library\nimport model", "library": f"{LIBRARY}; mode = open('labels.csv').read()"}, "new"),
        ({"imports": "import library", "new_imports": "import model, library"}, None),
    ],
    ids=[
        "a line before the import",
        "a library that imports the project",
        "one that reads its files",
        "changed imports",
    ],
)
def test_a_head_start_changes_nothing_that_the_job_sees(project, session, monkeypatch, job, mode):
    assert run_with_a_head_start(project, session, monkeypatch, **job) == f"False {mode} 2 new"


@pytest.mark.parametrize("ending", ["", "import nothing_of_this_name"])
def test_a_head_start_comes_after_the_users_sitecustomize(project, session, monkeypatch, ending):
    project.write("../site-packages/sitecustomize.py", f"import os; os.environ['MODE'] = 'set'\n{ending}")
    printed = run_with_a_head_start(project, session, monkeypatch, "import library\nimport model")
    assert printed.splitlines()[-1] == "True set 2 new"


def test_a_trial_with_a_head_start_gets_all_of_the_piped_input(project, session, monkeypatch):
    (reading, writing), own = os.pipe(), os.dup(0)
    os.write(writing, b"piped")
    os.close(writing)
    os.dup2(reading, 0)
    imports = "import library\nimport model, sys\nlibrary.mode = sys.stdin.read()"
    try:
        assert run_with_a_head_start(project, session, monkeypatch, imports) == "True piped 2 new"
    finally:
        os.dup2(own, 0)
        os.close(own)
        os.close(reading)


def test_trials_share_a_seed_which_the_user_can_give_again(project, session):
    project.write("job.py", DRAWS)
    trials = session(sys.executable, "job.py")
    first, second = (result.ending.output_tail for result in trials.run_together([trials.trial()] * 2, str))
    again = project.replay("python", "job.py", flags=("--seed", str(trials.options.seed)))
    other = project.replay("python", "job.py", flags=("--seed", str(trials.options.seed + 1)))
    assert first == second == again.output
    assert len(set(first.split()) & set(other.output.split()) - {"device='cuda:0')"}) <= 7  # Only the set's letters.
    assert (again.report["seed"], f"seed {trials.options.seed}" in again.stdout) == (trials.options.seed, True)


def test_asking_for_a_fresh_seed_gives_the_same_one_in_each_trial(project, session, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "random")
    job = """
        import pickle, random, subprocess, sys, numpy, torch
        assert pickle.loads(pickle.dumps(random.seed)) is random.seed  # As a worker's initialiser is sent.
        for _ in range(2):
            random.seed(None), numpy.random.seed(None), torch.seed()
            print(random.random(), numpy.random.rand(), torch.rand(()).item(), torch.rand((), device="cuda").item())
        print(hash("a"), flush=True)
        subprocess.run([sys.executable, "-c", "print(hash('b'))"], env={})
        """
    project.write("job.py", job)
    trials = session(sys.executable, "job.py")
    first, second = (run.ending.output_tail.split() for run in trials.run_together([trials.trial()] * 2, str))
    assert first == second and len(first) == 10 and set(first[:4]).isdisjoint(first[4:8])


def test_spawned_workers_draw_their_own_numbers_and_the_same_in_each_trial(project, session):
    job = """
        import multiprocessing, random
        print(random.getrandbits(60), flush=True)
        if __name__ == "__main__":
            for _ in range(2):
                worker = multiprocessing.get_context("spawn").Process()
                worker.start(), worker.join()
        """
    project.write("job.py", job)
    trials = session(sys.executable, "job.py")
    first, second = (trials.run(trials.trial()).ending.output_tail.split() for _ in range(2))
    assert (len(set(map(int, first))), first) == (3, second)


def test_a_trial_ends_at_its_fault_its_deadline_or_its_watchers_word(session):
    trials = session(sys.executable, "-c", "import time; time.sleep(600)")
    faulty = trials.run(trials.trial(command=(sys.executable, "-c", f"import torch; {FAULT}")))
    late, watched = trials.run(trials.trial(seconds=0.3)), trials.run(trials.trial(), lambda *_: True)
    assert (faulty.verdict.violation.value, faulty.problem) == (7, None)
    assert (late.problem.reason, late.was_ended) == ("timeout", False)
    assert (watched.problem, watched.was_ended) == (None, True)


def test_closing_the_results_ends_the_trials_that_still_run(project, session):
    trials = session(sys.executable, "-c", "import time; time.sleep(600)")
    with contextlib.closing(trials.run_together([trials.trial(seconds=0), *[trials.trial()] * 3], str)) as results:
        next(results)
    assert [process for process in project.survivors() if process.pid != os.getpid()] == []


def test_a_message_comes_back_as_it_was_and_nothing_else_is_built():
    message = Undecided(Reason.SLURM, "ü", (Frame("a.py", 1, "f", "", True),))
    assert decode(encode(message)) == message
    assert decode(encode(message)).reason is Reason.SLURM
    for text in ('{"$": "messages.Reader", "folder": "."}', '{"$": "os.system"}', '{"$": "facts.Frame"}', "{"):
        with pytest.raises(ValueError):
            decode(text)


def test_every_reason_has_its_words():
    assert set(REASONS) == set(Reason)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is shared")
def test_what_forked_workers_share_counts_once(project, session):
    project.write(
        "job.py",
        """
        import os, time
        data = b"x" * 200_000_000
        for _ in range(3):
            os.fork()
        time.sleep(60)
        """,
    )
    sizes = []

    def watch(trial, monitor):
        if len(monitor.job.processes()) >= 8:
            sizes.append(monitor.job.memory())
        return bool(sizes)

    opened = session(sys.executable, "job.py")
    opened.run(opened.trial(), watch)
    assert 200e6 < sizes[0] < 400e6
