"""A job overwrites, rotates and deletes checkpoints by every route, and the originals stay as they were."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import assertdoc

SHIELDS = ["overlay", "landlock", "python"]
# Prints all that it sees, so that a shielded run can be compared with a real one.
STANDARD_LIBRARY = """
    import glob, gzip, io, logging, os, pathlib, shutil, sqlite3, subprocess, sys, tarfile, tempfile, zipfile

    def attempt(action, *args):
        try:
            action(*args)
        except OSError as error:
            print(action.__name__, args, type(error).__name__)

    P = pathlib.Path
    open("ckpt/0", "w").write("new")
    open("ckpt/1", "a").write(" more")
    open("ckpt/2", "r+").write("X")
    os.write(os.open("ckpt/3", os.O_WRONLY | os.O_TRUNC), b"raw")
    io.FileIO("ckpt/4", "w").write(b"file-io")
    os.truncate("ckpt/5", 2)
    os.remove("ckpt/6")
    os.rename("ckpt/7", "ckpt/7.bak")
    os.replace("ckpt/8", "ckpt/9")
    P("ckpt/10").write_text("path")
    P("ckpt/11").unlink()
    P("ckpt/12").rename("ckpt/12.bak")
    P("ckpt/13").touch()
    os.chmod("ckpt/13", 0o600)
    shutil.copy2("ckpt/0", "ckpt/14")
    shutil.move("ckpt/15", "moved")
    os.link("ckpt/16", "hard")
    open("hard", "w").write("through a hard link")
    open("latest", "w").write("through a symlink")
    os.remove("latest")
    os.symlink("ckpt/18", "latest")
    open("latest", "a").write(" through a new symlink")
    os.unlink("19", dir_fd=os.open("ckpt", os.O_RDONLY))
    logging.FileHandler("job.log", "w").close()

    shutil.copytree("run-1", "copy")
    shutil.rmtree("run-1")
    os.rename("run-2", "run-1")
    os.mkdir("run-2")
    os.makedirs("new/deep")
    with tempfile.NamedTemporaryFile(dir="new", delete=False) as file:
        file.write(b"atomic")
    os.replace(file.name, "run-1/sub/weights")
    with tempfile.TemporaryDirectory() as folder:
        os.symlink(os.path.abspath("ckpt"), f"{folder}/link")
        open(f"{folder}/link/20", "w").write("from the temp folder")
        os.replace("ckpt/21", f"{folder}/taken")
        print(open(f"{folder}/taken").read())
    os.chdir("new/deep")
    print(os.getcwd().endswith("project/new/deep"), open("../../ckpt/22").read())
    open("../../ckpt/22", "w").write("from a new folder")
    os.chdir("../..")

    with sqlite3.connect("runs.db") as database:
        database.execute("create table t (x)")
    print(sqlite3.connect("runs.db").execute("select count(*) from t").fetchall())
    with zipfile.ZipFile("new/a.zip", "w") as archive, tarfile.open("new/a.tar", "w") as tar:
        archive.write("ckpt/0"), tar.add("ckpt/0")
    P("new/generated.py").write_text("print('imported')")
    sys.path.append("new")
    sys.dont_write_bytecode = True
    import generated
    subprocess.run([sys.executable, "-c", "print(open('ckpt/0').read())"], env={})

    attempt(open, "ckpt/6"), attempt(open, "ckpt/23", "x"), attempt(open, "nowhere/x", "w"), attempt(open, "ckpt", "w")
    attempt(os.rmdir, "ckpt"), attempt(os.mkdir, "ckpt"), attempt(os.remove, "ckpt/6"), attempt(os.listdir, "moved")
    attempt(os.rename, "copy", "ckpt"), attempt(os.stat, "run-2/sub"), attempt(os.remove, "ckpt")
    print([os.path.realpath(name) for name in ("latest", "new/deep/../none/x", "", "/dev/null", b"latest", "ckpt/0/x")])
    print(sorted(glob.glob("ckpt/1*")), sorted(map(str, P().rglob("*"))), os.readlink("latest"))
    for folder, _, files in sorted(os.walk(".")):
        for path in sorted(P(folder, name) for name in files):
            if path.suffix not in (".py", ".db", ".zip", ".tar") and path.name != "16":
                print(path, path.read_text(), oct(path.stat().st_mode))
"""
LIBRARIES = """
    import os
    os.remove("ckpt/0")
    import numpy as np, torch
    from safetensors.torch import load_file, save_file

    ones = torch.ones(3)
    torch.save(ones.cuda(), "ckpt/1")
    assert torch.load("ckpt/1").sum() == torch.load("ckpt/1", mmap=True).sum() == 3
    os.mkdir("step-9")
    for path in ("ckpt/2", "step-9/model.safetensors"):
        save_file({"w": ones}, path)
        assert load_file(path)["w"].sum() == 3
    np.save("array.npy", np.ones(3))
    np.ones(3).tofile("ckpt/3")
    np.savetxt("ckpt/4", np.ones(3))
    np.memmap("ckpt/5", "uint8", "r+")[:] = 1
    assert np.load("array.npy").sum() == np.fromfile("ckpt/3").sum() == np.loadtxt("ckpt/4").sum() == 3
    torch.from_file("ckpt/6", shared=True, size=2, dtype=torch.uint8).fill_(65)
    assert open("ckpt/6").read().startswith("AA")
    with torch.profiler.profile() as profile:
        ones.sum()
    profile.export_chrome_trace("ckpt/7")
    assert "traceEvents" in open("ckpt/7").read()
    assert [int(n) for n in torch.utils.data.DataLoader(range(2), num_workers=1)] == [0, 1]
"""
SHELL = "echo new > job.log; cat job.log; rm ckpt/0; mv run-1 gone; cp job.log ckpt/1; : > ckpt/2; rm -rf run-2; ls"


@pytest.fixture
def checkpoints(project):
    names = [*(f"ckpt/{n}" for n in range(24)), "run-1/sub/weights", "run-2/sub/weights", "job.log", "array.npy"]
    for name in names:
        project.write(name, f"old {name}")
    project.write("runs.db", "")
    (project.path / "latest").symlink_to("ckpt/17")
    return project


@pytest.mark.parametrize("shield", SHIELDS)
@pytest.mark.parametrize("python", [("python", "-u"), ("python", "-uI")])
def test_the_job_sees_its_own_changes_and_the_originals_stay(checkpoints, shield, python):
    checkpoints.write("job.py", STANDARD_LIBRARY)
    before = checkpoints.snapshot()

    run = checkpoints.replay(*python, "job.py", flags=("--shield", shield))

    assert checkpoints.snapshot() == before
    assert Path(run.report["shield"]["folder"] + str(checkpoints.path), "ckpt/0").read_text() == "new"
    assert sorted(os.listdir(Path(run.report["output"]).parent)) == ["chosen", "files", "output.log"]
    real = checkpoints.run(*python, "job.py")
    assert (real.returncode, real.stderr) == (0, "")
    assert run.output == real.stdout


@pytest.mark.parametrize("shield", ["overlay", pytest.param("landlock", marks=pytest.mark.slow), "python"])
def test_torch_numpy_and_safetensors(checkpoints, shield):
    pytest.importorskip("safetensors")
    checkpoints.write("job.py", LIBRARIES)
    before = checkpoints.snapshot()

    run = checkpoints.replay("python", "job.py", flags=("--shield", shield))

    assert run.report["outcome"] == "clean", run.output
    assert checkpoints.snapshot() == before


def test_the_overlay_covers_shell_commands_and_other_mounts(checkpoints):
    before = checkpoints.snapshot()
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as elsewhere:
        run = checkpoints.replay("bash", "-ec", f"rm {elsewhere.name}; {SHELL}", flags=("--shield", "overlay"))
        assert os.path.exists(elsewhere.name)

    assert run.output.split() == ["new", "array.npy", "ckpt", "gone", "job.log", "latest", "runs.db"]
    assert checkpoints.snapshot() == before


def test_moving_a_missing_file_between_overlays_leaves_the_target(project):
    project.write("best.pt", "weights")
    job = "import os\ntry: os.replace('/dev/shm/no-such-file', 'best.pt')\nexcept OSError: print(os.listdir())"
    assert project.replay("python", "-c", job, flags=("--shield", "overlay")).output == "['best.pt']\n"


def test_the_overlay_allows_the_user_namespaces_that_rootless_containers_need(checkpoints):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("user namespaces are not allowed")
    before = checkpoints.snapshot()
    job = "mount -t tmpfs none run-1 && echo new > job.log && cat job.log"
    run = checkpoints.replay("unshare", "-Urm", "sh", "-c", job, flags=("--shield", "overlay"))
    assert (run.output, checkpoints.snapshot()) == ("new\n", before)


@pytest.mark.slow
@pytest.mark.parametrize("shield", ["landlock", "python"])
def test_uv_run_starts_the_job_and_leaves_the_project_alone(project, shield):
    project.write("pyproject.toml", "[project]\nname = 'job'\nversion = '1'\nrequires-python = '>=3.9'")
    project.env |= {"UV_CACHE_DIR": str(project.path / "cache"), "UV_OFFLINE": "1"}
    project.run("uv", "venv", "--python", sys.executable).check_returncode()
    before = project.snapshot()
    run = project.replay("uv", "run", "python", "-c", "print(open('made', 'w').name)", flags=("--shield", shield))
    assert (run.output.split()[-1:], project.snapshot()) == (["made"], before)


def test_landlock_refuses_a_programs_changes_and_does_not_blame_the_job(checkpoints):
    before = checkpoints.snapshot()

    run = checkpoints.replay("bash", "-c", f"{SHELL}; find ckpt -delete", flags=("--shield", "landlock"))

    assert run.reason == "write-refused"
    assert "cannot rename or delete your files" in " ".join(run.stderr.split())
    assert checkpoints.snapshot() == before


@pytest.mark.parametrize("shield", ["landlock", "python"])
def test_a_rotation_split_between_python_and_the_shell_loses_nothing(checkpoints, shield):
    checkpoints.write(
        "job.py",
        """
        import os
        open("ckpt/new", "w").write("new")
        os.system("rm ckpt/0; mv ckpt/new ckpt/1; cp -r run-1 run-3; rm -rf run-2 gone; ln -sfn ckpt/1 latest")
        os.system("touch done; cp ckpt/2 ckpt/3 run-3; echo epoch | tee job.log")
        os.system("rm nothing ckpt/6 2>/dev/null; mkdir -p run-2/new; mkdir -p ckpt; rm -r run-1/sub; rmdir run-1")
        print(os.path.exists("ckpt/6"), os.listdir("run-2"))
        os.fchmod(os.open("ckpt/5", os.O_RDONLY), 0o600)
        print(open("latest").read(), open("job.log").read(), sorted(os.listdir()), sorted(os.listdir("run-3")))
        """,
    )
    before, mode = checkpoints.snapshot(), (checkpoints.path / "ckpt/5").stat().st_mode

    run = checkpoints.replay("python", "job.py", flags=("--shield", shield))

    assert (checkpoints.snapshot(), (checkpoints.path / "ckpt/5").stat().st_mode) == (before, mode)
    assert run.output == checkpoints.run("python", "job.py").stdout


@pytest.mark.parametrize("script", ["/bin/rm job.log || true", "rm --one-file-system -r run-1"])
def test_the_portable_shield_stops_what_it_cannot_redirect_in_bash(checkpoints, script):
    before = checkpoints.snapshot()
    run = checkpoints.replay("bash", "-c", script, flags=("--shield", "python"))
    assert (run.reason, checkpoints.snapshot()) == ("write-refused", before)


def test_native_code_that_misses_a_scratch_copy_is_not_the_jobs_error(project):
    project.write(
        "job.py",
        """
        import subprocess
        open("made", "w").close()
        raise RuntimeError(subprocess.run(["ls", "made"], capture_output=True, text=True).stderr)
        """,
    )
    run = project.replay("python", "job.py", flags=("--shield", "python"))
    assert run.reason == "write-refused"
    assert "may not find the job's new ones" in " ".join(run.stderr.split())


def test_allow_writes(checkpoints):
    run = checkpoints.replay("bash", "-c", "echo new > job.log", flags=("--allow-writes",))
    assert (checkpoints.path / "job.log").read_text() == "new\n"
    assert "can change your files, buckets and servers" in " ".join(run.stderr.split())


def test_the_overlay_for_a_user_without_privileges_with_a_mount_inside_the_project():
    python = shutil.which("python{}.{}".format(*sys.version_info), path="/usr/bin")
    if os.geteuid() or not python or not shutil.which("setpriv"):
        pytest.skip("needs root, setpriv and this version of Python in /usr/bin, to act as another user")
    as_user = "setpriv --reuid 1234 --regid 1234 --clear-groups"
    if subprocess.run(f"unshare -m {as_user} unshare -Urm true", shell=True).returncode:
        pytest.skip("user namespaces are not allowed")
    job = "for f in top sub/a data/b; do echo new >> $f; cat $f; done; rm top sub/a data/b; touch made; id -u"
    script = f"""
        mkdir -p shared/project/sub shared/project/data && cd shared/project && mount -t tmpfs none data
        for f in top sub/a data/b; do echo old > $f; done
        chown -R 1234:1234 . ../../scratch
        {as_user} {python} -c 'from assertdoc.cli.main import main; main()' \\
            replay -v --shield overlay --scratch ../../scratch -o /dev/null -- sh -ec '{job}'
        cat top sub/a data/b; ls; ls ../../scratch/*
    """
    path = os.pathsep.join([str(Path(assertdoc.__file__).parents[1]), *(p for p in sys.path if "site-packages" in p)])
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        os.mkdir(f"{folder}/scratch")
        environment = {"PATH": "/usr/bin:/bin", "PYTHONPATH": path}
        options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run(["unshare", "-m", "sh", "-c", script], **options)
    if "No module named" in done.stderr:
        pytest.skip("this checkout cannot be read by another user")

    assert "old\nnew\n" * 3 + "1234\n" in done.stderr
    assert done.stdout.split() == ["old", "old", "old", "data", "sub", "top", "chosen", "files", "output.log"]
