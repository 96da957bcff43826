"""Which commands may start where the system does not confine the job."""

import os
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

from assertdoc.common.probed_commands import probed_environment
from assertdoc.common.programs.batch_text import read_batch, split_command_line
from assertdoc.common.programs.judge import refusal
from assertdoc.common.programs.shell_builtins import Shell
from assertdoc.common.programs.shell_text import Refused
from assertdoc.protocol.settings import Layout, Settings
from assertdoc.replay import injection
from assertdoc.replay.shield.written_files import remove_machinery

posix = pytest.mark.skipif(os.name != "posix", reason="needs sh and bash")

ORDINARY = [
    "git rev-parse --short HEAD; git -C . describe --tags --always; git diff --stat HEAD; git config --get user.name",
    "nvidia-smi --query-gpu=name --format=csv,noheader | wc -l; uname -p; hostname; /sbin/ldconfig -p",
    'export A=1 B="$(date +%s)"\nC=`nproc` python train.py --name "$A-$B" 2>&1 >/dev/null',
    'cd "$(dirname "$0")" && sh inner.sh',
    'HERE=$(cd "$(dirname "$0")" && pwd)\n. "$HERE/settings.sh"\n$TRAIN --lr 1',
    'PY=${PY:-python}\nfor lr in 1 2; do\n  CMD="$PY train.py --lr $lr"\n  echo $CMD\n  $CMD &\ndone\nwait',
    'set -euo pipefail\nif [ -z "${1:-}" ]; then echo "usage; rm x" >&2; exit 1; fi\nexec python train.py "$@"',
    'while [ $# -gt 0 ]; do case "$1" in -a|--all) A=1;; *) B=$((B + (2 * 3)));; esac; shift; done # rm x',
    'run() {\n  "$@"\n}\nrun env X=1 timeout 5 nohup python train.py \\\n  --epochs 2',
    ". venv/bin/activate\npython train.py",
    'eval "$(conda shell.bash hook)"; . /opt/conda/etc/profile.d/conda.sh; conda activate x; torchrun train.py',
    "export PYTHONPATH=.\npython - <<'END'\nprint('$(sed -i d x)' > '')\nEND\npython train.py",
    "mkdir -p out; rm -f out/old; python train.py | tee out/log",
    "./tool --epochs 2; ./long-tool; no-such-program",
]
BASH_ONLY = [
    'ARGS=(--lr 1 # why\n --b "x y")\nfor ((i = 0; i < 2; i++)); do [[ $i > 0 ]] && python t.py "${ARGS[@]}"; done',
    'source "$(dirname "${BASH_SOURCE[0]}")/venv/bin/activate"; PATH=/usr/bin; rm x; PYTHONPATH=; python train.py',
]
HARMFUL = [
    *("find . -name '*.pt' -delete", "sed -i s/a/b/ x", "git clean -fdq", "git diff --output=x", "git branch -D x"),
    *("git config user.name x", "sort -o x y", "hostname other", "nvidia-smi -pl 100", "awk '{print > \"x\"}'"),
    *("git config --unset user.name", "sort --out=x y", "COMMAND=$(< name); $COMMAND"),
    *("/bin/rm x", "PATH=/bin rm x", "env PATH=/bin rm x", "command -p rm x", "kill 1", "./cat", "sh < inner.sh"),
    *("echo > x", "echo >> x", "{ echo; } 2> x", "exec > x", "echo >& x", "cat < /dev/tcp/127.0.0.1/1"),
    *("echo $(chmod 0 x)", 'echo "`chmod 0 x`"', "echo ${A:-$(chmod 0 x)}", "cat <<E\n'$(chmod 0 x)'\nE\n"),
    *("A=echo; for i in 1 2; do $A 0 x; A=chmod; done", "A=chmod; false && A=echo; $A 0 x", "$(cat name) x"),
    *("A=chmod; A=echo | cat; $A 0 x", "f() { $A 0 x; }; A=chmod; f", "trap '$A 0 x' EXIT; A=chmod", "f() { f; }; f"),
    *("eval $(cat text)", ". ./missing", "./cat; echo 'open", "alias ls=chmod", "export $(cat .env)"),
    *(f"PYTHONPATH=. {sys.executable} train.py", f"{sys.executable} -I train.py", "env -i python train.py"),
]


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    layout = Layout(tempfile.mkdtemp(dir=folder))
    injection.prepare(layout)
    injection.shield_the_shell(layout, "python")
    Path(layout.shims, "nvidia-smi").unlink(missing_ok=True)  # As on a machine that has the real one.
    venv.create(folder / "venv")
    (folder / "bin").mkdir()
    files = {
        "inner.sh": "python train.py",
        "settings.sh": "TRAIN='python train.py'",
        "tool": f"#!{sys.executable}\nimport os",
        "long-tool": f"#!/bin/sh\n'''exec' {sys.executable} \"$0\" \"$@\"\n' '''\nprint(1 > 2)\n",
        "bin/nvidia-smi": "",
        "cat": "#!/bin/sh\nchmod 0 x",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    environment = probed_environment({"PATH": f"{os.path.dirname(sys.executable)}:{folder}/bin:/usr/bin:/bin"}, layout)

    def judge(shell, text, shield="python"):
        (folder / "job.sh").write_text(text)
        settings = Settings(layout.records, str(folder), scratch=layout.root, shield=shield)
        return refusal([shell, "job.sh"], environment, str(folder), settings)

    yield judge
    remove_machinery(layout)


@posix
@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_scripts_may_run(judge, text):
    assert (judge("sh", text), judge("bash", text)) == (None, None)


@posix
@pytest.mark.parametrize("text", BASH_ONLY)
def test_bash_has_more_syntax_and_keeps_our_paths(judge, text):
    assert judge("bash", text) is None
    assert judge("sh", text)


@posix
@pytest.mark.parametrize("text", HARMFUL)
def test_the_rest_is_refused(judge, text):
    assert judge("sh", text)
    assert judge("bash", text)


@posix
def test_the_refusal_names_the_command_and_its_script(judge):
    assert judge("sh", "PATH=/bin\npython3() { :; }\nrm -r 'old runs'") == "rm -r old runs (in job.sh)"


@posix
def test_under_an_overlay_files_may_be_written(judge):
    assert judge("sh", "/bin/rm x; find . -delete; python train.py > log", "overlay") is None
    for text in ("kill 1", "echo > /dev/tcp/127.0.0.1/1", "find . -exec kill 1 +", "cp /bin/kill k; ./k 1"):
        assert judge("sh", text, "overlay")


def random_script(rng, depth=0):
    def inner():
        return random_script(rng, depth + 1)

    name, value = rng.choice("AB"), rng.choice(["mark", "echo", "$A", "${B:-mark}", "'mark x'", '"$1"'])
    simple = [
        *(
            f"{name}={value}",
            f"{name}={value}",
            f"export {name}={value}",
            f"${name} x",
            f'"${name}" x',
            f"unset {name}",
        ),
        *("true", "false", "echo 'mark' \\; mark", 'echo "#" # mark\n:', "m'ar'\\k", "set -- mark", '"$@" echo'),
        *(f": ${{{name}:=mark}}", f"{name}={value} :", f"eval ${name}", "return", "break"),
    ]
    forms = [
        *("{}; {}", "{}\n{}", "{} && {}", "{} || {}", "{} | {}", "{} & wait; {}", "( {} ); {}", "{{ {}; }}; {}"),
        *("if {}; then {}; else {}; fi", "for i in 1 2; do {}; {}; done", "case a in b) {};; a) {};; esac"),
        *('echo "$( {} )"; {}', f"f{depth}() {{{{ {{}}; }}}}; {{}}; f{depth}", ": <<E\nmark\nE\n{}"),
    ]
    if depth >= rng.randint(1, 4):
        return rng.choice(simple)
    return rng.choice(forms).format(inner(), inner(), inner())


@posix
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_script_that_is_allowed_never_starts_a_program_that_was_not_judged(tmp_path, shell):
    (tmp_path / "mark").write_text(f"#!/bin/sh\n: > {shlex.quote(str(tmp_path / 'marked'))}")
    (tmp_path / "mark").chmod(0o755)

    def judge(words, variables):
        if words[0] == "mark" or "…" in words[0]:
            raise Refused(words[0])

    rng, allowed, caught = random.Random(0), 0, 0
    for _ in range(int(os.environ.get("TEST_SCRIPTS", 400))):
        text, variables = random_script(rng), {"PATH": str(tmp_path), "PWD": str(tmp_path), "A": "echo"}
        subprocess.run([shutil.which(shell), "-c", text], env=variables, capture_output=True)
        marked = (tmp_path / "marked").exists()
        (tmp_path / "marked").unlink(missing_ok=True)
        try:
            Shell(variables, judge, dict if shell == "bash" else None, may_write=False).run(text, shell, [])
        except Refused:
            caught += marked
        else:
            allowed += 1
            assert not marked, text
    assert min(allowed, caught) > 40


def test_any_text_is_read_or_refused():
    rng, read = random.Random(0), 0
    for _ in range(3000):
        text = rng.choice(ORDINARY + BASH_ONLY + HARMFUL)
        cut = rng.randrange(len(text))
        text = text[:cut] + rng.choice(["", *"\"'`(){}$\\\n;&|<>#\0"]) + text[cut + rng.randrange(4) :]
        try:
            Shell({"PWD": "/none"}, lambda *_: None, rng.choice([dict, None]), may_write=False).run(text, "sh", [])
            read += 1
        except (Refused, RecursionError):
            pass
    assert 500 < read < 2500


def test_a_windows_command_line_keeps_its_words_apart():
    words = ["C:\\my env\\python.exe", "-c", 'print("a b")', "C:\\my data\\", "", "last"]
    found = split_command_line(subprocess.list2cmdline(words))
    assert (found[:2], found[4:]) == (words[:2], words[4:])


def test_batch_text():
    started = []
    text = '@echo off\r\nrem del x\r\nset "PY=py thon"\r\n"%py%" %~dp0t.py ^\r\n %* 2>nul && del "a&b"'
    read_batch(text, ["C:\\p\\job.bat", "-x"], {}, lambda words, _: started.append(words))
    assert started == [["py thon", "C:\\p\\t.py", "-x"], ["del", "a&b"]]
    for text in ("echo > x", "for %%f in (*) do del %%f", 'echo "open & del x', "echo ^& del x"):
        with pytest.raises(Refused):
            read_batch(text, (), {}, lambda *_: None)
