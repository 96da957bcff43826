"""From a fault to a fix that has been tried."""

import contextlib
import json
import shutil
import signal
import sqlite3
import subprocess
import time

import pytest
from inquiry import buggy_jobs
from inquiry.buggy_jobs import CLASSIFY, HEAD, READ, rows
from inquiry.misleading_jobs import MISLEADING
from inquiry.renaming import rename
from log_builder import ROOT
from replay_project import Project

JOBS = buggy_jobs.JOBS | MISLEADING
SEARCH = ("--fix-time=80", "--seed=1")
QUICK = ("overriding file and a sum", "labels from one", "typos")
SAMPLES = sorted((ROOT / "samples/programs").glob("*.py"))
SHARED = sorted(ROOT.glob("../shared/cases/causes/*/case.json"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def lay_out(project, job):
    project.write("job.py", HEAD + job.source)
    for name, text in job.files:
        (project.path / name).write_bytes(text.encode())
    return ("python", "job.py", *job.arguments)


def assert_it_cures(project, command, fix):
    if fix["patch"]:
        subprocess.run(["git", "apply", "../fix.patch"], cwd=project.path, check=True)
    assert project.replay(*(fix["command"] or command)).report["outcome"] == "clean"


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in JOBS])
def test_the_first_fix_is_at_the_bug_and_its_patch_cures_the_job(project, name):
    job = JOBS[name]
    command, before = lay_out(project, job), project.snapshot()
    run = project.replay(*command, flags=(*SEARCH, "--save-patch=../fix.patch"))
    fault = run.report["fault"]
    fix = fault["fixes"][0]
    assert ("git apply ../fix.patch" in run.stderr) == bool(fix["patch"])
    assert project.snapshot() == before
    assert (fault["cause"], fault["fix"]) == (job.cause, fix["summary"])
    if job.place == "# fix":
        assert (project.path / fix["file"]).read_text().splitlines()[fix["line"] - 1].endswith("# fix")
    else:
        assert job.place == (fix["flag"] or fix["file"])
    if job.changed is not None:
        assert fix["trial"] == "passed"
        assert job.changed in (fix["patch"] or " ".join(fix["command"]))
    if fix["trial"] == "passed":
        assert_it_cures(project, command, fix)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", [*JOBS, *SAMPLES, *SHARED], ids=lambda s: s if s in JOBS else f"{s.parent.name}/{s.stem}"
)
def test_other_names_change_neither_the_cause_nor_the_place(project, source):
    if source in JOBS:
        command = lay_out(project, JOBS[source])
    else:
        shutil.copytree(source.parent, project.path, dirs_exist_ok=True, copy_function=shutil.copyfile)
        (project.path / "case.json").unlink(missing_ok=True)
        command = ("python", source.name) if source in SAMPLES else json.loads(source.read_text())["command"]
        for other in set(SAMPLES) - {source} if source in SAMPLES else ():
            (project.path / other.name).unlink()
    subprocess.run(["chmod", "-R", "u+w", project.path], check=True)

    def answer(command, files):
        fault = project.replay(*command, flags=(*SEARCH, "--save-patch=../fix.patch")).report["fault"]
        fix = (fault["fixes"] or [{}])[0]
        return fix, (fault["cause"], files.get(fix.get("file"), fix.get("file")), fix.get("line"), fix.get("flag"))

    _, first = answer(command, {})
    files = rename(project.path)
    command = [files.get(word, word) for word in command]
    fix, second = answer(command, {new: old for old, new in files.items()})
    assert first == second
    if fix.get("trial") == "passed":
        assert_it_cures(project, command, fix)


def test_a_change_that_fails_its_trial_is_not_listed(project):
    saved = "nn.Linear(4, 3).state_dict()"
    project.write("y.csv", rows(*[range(5)] * 12))
    source = f"net = nn.Linear(4, 3)\nnet.load_state_dict({saved})\nfit(net.cuda(), read('y.csv'))\n"
    project.write("job.py", HEAD + CLASSIFY + READ + source)
    run = project.replay("python", "job.py", flags=SEARCH)
    assert [(fix["patch"], fix["trial"]) for fix in run.report["fault"]["fixes"]] == [(None, "not-tried")]
    assert run.report["fault"]["counts"] == {
        "total": 60,
        "bad": 24,
        "low": 0,
        "high": 4,
        "kinds": 5,
        "checked": {"samples": 60, "of": 60},
    }
    assert "To change this size alone did not work" in " ".join(run.stdout.split())


@pytest.mark.slow
@pytest.mark.parametrize(("outputs", "file"), [("len(listed)", "data.yaml"), ("num_classes", "job.py")])
def test_a_trial_and_no_key_tells_whether_a_list_sets_the_limit(project, outputs, file):
    library = f"""
        import torch
        def build(path, num_classes=3):
            listed = open(path).read().split(",")
            return torch.nn.Linear(4, {outputs})
    """
    project.env["PYTHONPATH"] = str(project.write("../site-packages/zoo.py", library).parent)
    project.write("data.yaml", f"{'kinds' if file == 'data.yaml' else 'names'}: [cat, dog, cow]\n")
    project.write("y.csv", rows(*[range(5)] * 12))
    source = "import zoo\nnet = zoo.build('data.yaml')\nfit(net.cuda(), read('y.csv'))\n"
    project.write("job.py", HEAD + CLASSIFY + READ + source)
    fix = project.replay("python", "job.py", flags=SEARCH).report["fault"]["fixes"][0]
    assert (fix["file"], fix["trial"]) == (file, "passed")


@pytest.mark.slow
def test_a_layers_own_loader_is_not_counted_as_the_data(project):
    source = """
        class AddNoise(nn.Module):
            def forward(self, x):
                return x + next(iter(DataLoader(torch.rand(3, 4)))).cuda()
        net = nn.Sequential(AddNoise(), nn.Linear(4, 6)).cuda()
        for labels in DataLoader([n % 7 for n in range(28)], 4):
            nn.functional.cross_entropy(net(torch.rand(4, 4).cuda()), labels.cuda())
    """
    project.write("job.py", HEAD + project.write("job.py", source).read_text())
    counts = project.replay("python", "job.py", flags=SEARCH).report["fault"]["counts"]
    assert (counts["total"], counts["bad"], counts["checked"]) == (28, 4, {"samples": 28, "of": 28})


@pytest.mark.slow
def test_a_setting_that_only_avoids_the_data_is_no_fix(project):
    source = """
        import sys
        places = nn.Embedding.from_pretrained(torch.eye(9)[:8]).cuda()
        lengths = ([4] * 9 + [12] * 9)[: int(sys.argv[2])]
        for length in DataLoader(lengths, None):
            places(torch.arange(length).cuda())
    """
    project.write("job.py", HEAD + project.write("job.py", source).read_text())
    fault = project.replay("python", "job.py", "--samples", "18", flags=SEARCH).report["fault"]
    assert fault["fix_search"]["trials"] > 1
    assert "--samples" not in [fix["flag"] for fix in fault["fixes"]]


@pytest.mark.slow
def test_a_later_error_of_the_jobs_own_does_not_refute_a_fix(project):
    project.write("y.csv", rows(*[range(5)] * 12))
    project.write("job.py", f"{HEAD}{CLASSIFY}{READ}fit(nn.Linear(4, 3).cuda(), read('y.csv'))\nopen('absent')\n")
    run = project.replay("python", "job.py", flags=SEARCH)
    assert run.report["fault"]["fixes"][0]["trial"] == "passed"
    assert "Later, the job stops with FileNotFoundError" in " ".join(run.stdout.split())


@pytest.mark.slow
def test_a_stray_row_is_dropped_from_a_binary_table(project):
    with contextlib.closing(sqlite3.connect(project.path / "rows.db")) as database, database:
        database.execute("create table rows (kind integer)")
        database.executemany("insert into rows values (?)", [(33 if n == 40 else n % 3,) for n in range(60)])
    kinds = "[kind for (kind,) in sqlite3.connect('rows.db').execute('select kind from rows')]"
    project.write("job.py", f"{HEAD}{CLASSIFY}import sqlite3\nfit(nn.Linear(4, 3).cuda(), torch.tensor({kinds}))\n")
    fix = project.replay("python", "job.py", flags=(*SEARCH, "--save-patch=../fix.patch")).report["fault"]["fixes"][0]
    assert (fix["file"], fix["trial"], fix["checked"]["of"]) == ("rows.db", "passed", 59)
    assert_it_cures(project, ("python", "job.py"), fix)


SLOW_DATA = f"""{HEAD}import time
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000
    def __getitem__(self, index):
        time.sleep(0.002)
        return index % 7
net = nn.Linear(4, 5).cuda()
for wanted in DataLoader(Slow(), 32):
    F.cross_entropy(net(torch.randn(32, 4).cuda()), wanted.cuda())
"""


@pytest.mark.slow
def test_a_long_pass_is_tried_in_part_and_says_so(project):
    project.write("job.py", SLOW_DATA)
    run = project.replay("python", "job.py", flags=("--fix-time=45",))
    fix = run.report["fault"]["fixes"][0]
    assert (fix["trial"], fix["checked"]["of"]) == ("passed", 1_000_000)
    assert 32 <= fix["checked"]["samples"] < 50_000
    assert run.report["fault"]["counts"]["total"] > 320  # The count goes on after the first bad batch.
    assert "of 1,000,000 samples pass. `--fix-time" in " ".join(run.stdout.split()).replace(". --", ". `--")


@pytest.mark.slow
def test_ctrl_c_skips_the_search_and_keeps_the_fault(project):
    project.write("job.py", SLOW_DATA)
    command = project.command("python", "job.py", flags=("--fix-time=600",))
    with subprocess.Popen(command, cwd=project.path, env=project.env, stdout=subprocess.PIPE, text=True) as process:
        assert "would assert" in process.stdout.readline()
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
    fault = project.read_report()["fault"]
    assert (fault["value"], fault["fixes"]) == (5, [])
    assert fault["fix"]
