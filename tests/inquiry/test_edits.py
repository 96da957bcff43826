"""The copies of the user's code that a survey runs, and the patches that they are given."""

import argparse
import ast
import dataclasses
import random
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from assertdoc.inquiry.fixes.class_names import lengthened
from assertdoc.inquiry.fixes.data_flow import Flow
from assertdoc.inquiry.fixes.patches import Edit, applied, changed_lines, patch_of
from assertdoc.inquiry.fixes.project_code import Code
from assertdoc.inquiry.fixes.seen_mistakes import _is_for_another_folder, _writes
from assertdoc.protocol.facts import Frame
from assertdoc.protocol.survey import WATCH, Sighting
from assertdoc.replay.fix_result import Place

AWKWARD = """\ufeffé = "ü"; total = len(é)+1\r
def f(a, *b, c=[1], **d) -> int:\r
    return(a).real if not(b)[:1] in[(),] else sum(x for x in b)\r
match total:\r
    case int.real: del é\r
print(f"{total!r:>{total}}", *[total], sep="")"""


class Unwrapped(ast.NodeTransformer):
    def visit_Call(self, node):
        self.generic_visit(node)
        return node.args[1] if getattr(node.func, "id", "") == WATCH else node


@pytest.mark.parametrize("module", [None, argparse, dataclasses, shutil])
def test_the_watched_copy_is_the_same_program_on_the_same_lines(tmp_path, module):
    file = tmp_path / "job.py"
    file.write_bytes(AWKWARD.encode()) if module is None else shutil.copyfile(module.__file__, file)
    (copy,) = Code(str(tmp_path), []).instrumented().values()
    assert WATCH.encode() in copy
    assert copy.count(b"\n") == file.read_bytes().count(b"\n")
    assert ast.dump(Unwrapped().visit(ast.parse(copy))) == ast.dump(ast.parse(file.read_bytes()))


@pytest.mark.parametrize(
    ("source", "template", "expected"),
    [
        ("y = [a.b]", "{} - 1", "a.b - 1"),
        ("y = [a + b]", "{} // 255", "(a + b) // 255"),
        ("y = [a + b]", "{}.clip(None, 3)", "(a + b).clip(None, 3)"),
        ("y = [a + b]", "min({}, 3)", "min(a + b, 3)"),
        ("y = [a if b else c]", "{} - 1", "(a if b else c) - 1"),
        ("y = [a << b]", "{} - 1", "(a << b) - 1"),
    ],
)
def test_a_rewritten_expression_keeps_its_meaning(tmp_path, source, template, expected):
    (tmp_path / "job.py").write_text(source)
    code = Code(str(tmp_path), [])
    assert code.rewrite(code.watched[0].elts[0], template).text == expected


NAMESAKES = """
import math, helpers
from math import floor as lower
from helpers import ceil
class Scale(float):
    def log(self): return self.hex()
    def hex(self): return super().hex()
    def get(self): return self.log()
def pad(x): return x
exp = math.sqrt
pad(1), exp(1), ceil(1), helpers.ceil(1), Scale(1).get(), Scale.log(Scale(1))
math.ceil(1), math.log(1), lower(1), {}.get(1), Scale(1).is_integer()
"""


def test_the_projects_own_functions_do_not_pass_for_a_librarys(tmp_path, monkeypatch):
    (tmp_path / "job.py").write_text(NAMESAKES)
    (tmp_path / "helpers.py").write_text("def ceil(x): return x")
    code, sightings, helpers = Code(str(tmp_path), []), [], types.ModuleType("helpers")
    monkeypatch.setitem(sys.modules, "helpers", helpers)

    def watch(expression, value):
        sightings.append(Sighting(expression, 0, f"{type(value).__module__}.{type(value).__name__}"))
        return value

    copies = {Path(path).stem: source for path, source in code.instrumented().items()}
    for name, variables in (("helpers", vars(helpers)), ("job", {"__name__": "__main__"})):
        variables[WATCH] = watch
        exec(copies[name], variables)
    flow = Flow(code, sightings)
    named = sorted(filter(None, map(flow.callee, flow.calls)))
    assert named == ["ceil", "floor", "get", "hex", "is_integer", "log", "super"]


def test_a_scratch_folder_inside_the_project_is_none_of_its_code(tmp_path):
    for name in ("job.py", "scratch/assertdoc-2zbbvagj/run/shim.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x = 1")
    assert list(Code(str(tmp_path), []).files) == [str(tmp_path / "job.py")]


def test_a_library_inside_the_project_is_none_of_its_code(tmp_path):
    (library := tmp_path / ".venv/site-packages/loss.py").parent.mkdir(parents=True)
    library.write_text("x = 1")
    assert Code(str(tmp_path), [Frame(str(library), 1, "f", "", False)]).files == {}


def test_rows_are_dropped_from_a_long_file_of_few_different_lines(tmp_path):
    lines = [f"{number * 7 % 300}\n" for number in range(60_000)]
    file = tmp_path / "labels.txt"
    file.write_text("".join(["9999\n", *lines[:-1], "9999\n", lines[-1]]))
    patch = patch_of({str(file): "".join(lines).encode()}, (), str(tmp_path))
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    assert (file.read_text(), patch.count("\n-9999")) == ("".join(lines), 2)


@pytest.mark.parametrize("seed", range(40))
def test_a_patch_among_repeated_lines_applies_where_it_says(tmp_path, seed):
    draw, file = random.Random(seed), tmp_path / "labels.txt"
    old = draw.choices(["0\n", "1\n", "2\r3\n"], k=draw.randrange(2, 12))
    start = draw.randrange(len(old))
    added = draw.choices(old, k=draw.choice([0, 0, 3]))
    new = [*old[:start], *added, *(line for line in old[start:] if draw.random() < 0.7), *old[-1:] * (seed % 2)]
    file.write_bytes("".join(old).encode())
    changed = {str(file): "".join(new).encode()}
    patch, shown = patch_of(changed, (), str(tmp_path)), list(changed_lines(changed))
    assert bool(patch) == bool(shown) == (old != new)
    assert all(old[place.line - 1].strip() == text.split(" ")[0] for place, text, _ in shown if text)
    applying = subprocess.run(["git", "apply", "-v"], input=patch.encode(), cwd=tmp_path, capture_output=True)
    assert (file.read_bytes(), b"offset" in applying.stderr) == (changed[str(file)], False)


@pytest.mark.parametrize("seed", range(12))
def test_git_applies_a_patch_to_the_byte(tmp_path, seed):
    draw, project = random.Random(seed), tmp_path.resolve() / "part"
    project.mkdir()
    if seed % 2:
        subprocess.run(["git", "init", "-q", tmp_path], check=True)
    file, cache = project / draw.choice(["a.py", "a b.yaml", "ü.csv"]), project / "cache.pt"
    words = [b"x = 1", b"", b"caf\xe9", b"\x0c", b"-- a", "ü".encode()]
    text = draw.choice([b"\n", b"\r\n"]).join(draw.choices(words, k=20)) + draw.choice([b"", b"\n"])
    file.write_bytes(text)
    cache.write_bytes(b"\0\1")
    changed = applied([Edit(str(file), at, at, "7") for at in (draw.randrange(len(text)), len(text))])
    patch = patch_of(changed, [str(cache)], str(project)).encode(errors="surrogateescape")
    subprocess.run(["git", "apply"], input=patch, cwd=project, check=True)
    assert file.read_bytes() == changed[str(file)]
    assert (cache.exists(), (project / "cache.pt.stale").read_bytes()) == (False, b"\0\1")


@pytest.mark.parametrize("size", [1, 51, 52, 5000])
def test_git_applies_the_patch_of_a_binary_file(tmp_path, size):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (file := tmp_path.resolve() / "part" / "rows.parquet").parent.mkdir()
    file.write_bytes(b"PAR1\0old")
    content = b"\0" + random.Random(size).randbytes(size)
    patch = patch_of({str(file): content}, [], str(file.parent))
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=file.parent, check=True)
    assert file.read_bytes() == content


@pytest.mark.parametrize(
    ("line", "text", "expected"),
    [
        (2, "names:\r\n  0: grün\r\n  1: rot\r\nval: v\r\n", "  1: rot\r\n  2: class_2\r\n  3: class_3\r\nval"),
        (2, "names:\n- cat\n- dog", "- dog\n- class_2\n- class_3"),
        (1, "names: ['cat', 'dog' ]\n", "'dog', 'class_2', 'class_3' ]\n"),
        (None, "cat\ndog\n", "dog\nclass_2\nclass_3\n"),
    ],
)
def test_a_list_of_classes_grows_in_its_own_form(tmp_path, line, text, expected):
    (file := tmp_path / "classes").write_bytes(text.encode())
    (changed,) = applied([lengthened(Place(str(file), line), 2, 4)]).values()
    assert expected in changed.decode()


@pytest.mark.parametrize(
    ("source", "writes"),
    [
        ("Path('data/meta.pkl').write_text(text)", True),
        ("to = join(here, 'meta.pkl')\nwith open(to, 'wb') as f: dump(x, f)", True),
        ("parser.add_argument('--to', default='meta.pkl')\ntorch.save(x, args.to)", True),
        ("parser.add_argument('--meta', default='meta.pkl')\nopen(args.meta)\ntorch.save(x, 'last.pt')", False),
        ("x = torch.load('meta.pkl')\ntorch.save(x, 'copy.pt')", False),
        ("demo = ['meta.pkl']\nresults = model(demo)\nresults.save()", False),
    ],
)
def test_a_script_is_run_only_if_it_writes_the_stale_file(source, writes):
    assert _writes(ast.parse(source), "meta.pkl") is writes


@pytest.mark.parametrize(
    ("script", "source", "is_for_another"),
    [
        ("/p/data/plays/prepare.py", b"join(dirname(__file__), 'meta.pkl')", True),
        ("/p/data/poems/prepare.py", b"join(dirname(__file__), 'meta.pkl')", False),
        ("/p/tools/prepare.py", b"Path(__file__).parents[1] / 'data/poems/meta.pkl'", False),
        ("/p/tools/prepare.py", b"join(config.DATA, 'meta.pkl')", False),
    ],
)
def test_another_datasets_script_is_not_run(script, source, is_for_another):
    assert _is_for_another_folder(script, source, "/p/data/poems/meta.pkl") is is_for_another
