"""The project's Python files as syntax trees, and their copies in which the probe sees each expression."""

import ast
import contextlib
import itertools
import os
import re
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from assertdoc.common.paths import is_inside
from assertdoc.inquiry.fixes.patches import Edit, applied
from assertdoc.protocol.facts import Frame
from assertdoc.protocol.survey import WATCH
from assertdoc.replay.fix_result import Place

Node = TypeVar("Node", bound=ast.AST)
Function = ast.FunctionDef | ast.AsyncFunctionDef

_MOST_BYTES = 1_500_000
_MOST_ENTRIES = 50_000
_ENTRIES_EACH = 1000  # Of one folder, which may hold a million images.
_NOT_THE_PROJECTS = re.compile(r"^\.|-packages$|^assertdoc-\w{8}$")
_WATCHED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.List, ast.Dict, ast.ListComp, ast.DictComp)
_UNWATCHED_FIELDS = {"annotation", "returns", "decorator_list", "bases", "pattern", "type_params"}


class _File(NamedTuple):
    path: str
    text: bytes
    starts: list[int]  # Of its lines.
    tree: ast.Module


class Code:
    def __init__(self, project: str, frames: Iterable[Frame]) -> None:
        """The files of the `frames` come first, and then those that they mention, while there is room."""
        self.project = os.path.realpath(project)
        self.files: dict[str, _File] = {}
        self.parents: dict[ast.AST, ast.AST] = {}
        self.watched: list[ast.expr] = []
        self._file_of: dict[ast.AST, _File] = {}
        self._room = _MOST_BYTES
        for frame in (frame for frame in frames if frame.user):  # An environment may lie inside the project.
            self._read(os.path.realpath(frame.file))
        known = b"".join(file.text for file in self.files.values())
        for path in sorted(_python_files(self.project), key=lambda path: os.fsencode(Path(path).stem) not in known):
            self._read(os.path.realpath(path))

    def _read(self, path: str) -> None:
        if path in self.files or not path.endswith(".py") or not is_inside(path, self.project):
            return
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if os.path.getsize(path) > self._room:
                return
            text = Path(path).read_bytes()
            source = text.decode("utf-8-sig")
            starts = [0, *itertools.accumulate(map(len, text.splitlines(keepends=True)))]
            starts[0] = len(text) - len(source.encode())  # Columns count from after a byte order mark.
            file = _File(path, text, starts, ast.parse(source))
            self.watched += list(_watchable(file.tree))
            self.files[path], self._room = file, self._room - len(text)
            for node in ast.walk(file.tree):
                self._file_of[node] = file
                self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))

    def instrumented(self) -> dict[str, bytes]:
        """Every line keeps its number."""
        edits: list[Edit] = []
        for number, node in enumerate(self.watched):  # Outer expressions come first.
            path, start, end, _ = self.replace(node, "")
            edits += [Edit(path, start, start, f"({WATCH}({number},"), Edit(path, end, end, "))")]
        return applied(edits)

    def replace(self, node: ast.expr | ast.stmt, text: str) -> Edit:
        file = self._file_of[node]
        end = file.starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        return Edit(file.path, file.starts[node.lineno - 1] + node.col_offset, end, text)

    def rewrite(self, node: ast.expr, template: str) -> Edit:
        """Puts the expression in place of the template's `{}`, with the brackets that it then needs."""
        parent = self.parents[node]
        is_sum = isinstance(getattr(node, "op", None), ast.Add | ast.Sub | ast.Mult | ast.Div | ast.FloorDiv)
        is_bare = any(form in template for form in ("({},", "({})", ", {})")) or (
            is_sum and template[2:4] in (" +", " -")
        )
        text = template.replace("{}", self.text(node) if is_bare else self.operand(node))
        is_operand = isinstance(parent, ast.BinOp | ast.UnaryOp) or (
            isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node
        )
        return self.replace(node, f"({text})" if is_operand and template[-1] not in ")]" else text)

    def operand(self, node: ast.expr) -> str:
        """Its text, in brackets if an operator beside it would take it apart."""
        is_tight = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.Constant | ast.List)
        return self.text(node) if is_tight else f"({self.text(node)})"

    def plus(self, node: ast.expr, amount: int) -> Edit:
        match node:
            case ast.BinOp(_, ast.Add(), ast.Constant(int(added)) as constant):
                return self.replace(constant, str(added + amount))
        return self.rewrite(node, f"{{}} + {amount}")

    def with_keywords(self, call: ast.Call, values: dict[str, str]) -> tuple[Edit, ...]:
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        edits = [self.replace(given[name], value) for name, value in values.items() if name in given]
        added = ", ".join(f"{name}={value}" for name, value in values.items() if name not in given)
        path, _, end, _ = self.replace(call, "")
        end -= 1 + len(inside := self.text(call)[:-1]) - len(inside.rstrip())
        separator = {"(": "", ",": " "}.get(inside.rstrip()[-1], ", ")
        return (*edits, Edit(path, end, end, separator + added)) if added else tuple(edits)

    def line_start(self, statement: ast.stmt) -> int:
        return self._file_of[statement].starts[statement.lineno - 1]

    def add_before(self, statement: ast.stmt, line: str) -> Edit:
        return self.add_after(statement, line)._replace(start=(start := self.line_start(statement)), end=start)

    def add_after(self, statement: ast.stmt, line: str) -> Edit:
        file = self._file_of[statement]
        end = file.starts[statement.end_lineno or 0]
        indent = file.text[self.line_start(statement) :][: statement.col_offset].decode()
        return Edit(file.path, end, end, indent + line + ("\r\n" if file.text[:end].endswith(b"\r\n") else "\n"))

    def text(self, node: ast.expr | ast.stmt) -> str:
        path, start, end, _ = self.replace(node, "")
        return self.files[path].text[start:end].decode()

    def source_line(self, node: ast.expr) -> str:
        return self._file_of[node].text.splitlines()[node.lineno - 1].decode().partition("#")[0].strip()

    def place(self, node: ast.expr | ast.stmt) -> Place:
        return Place(self._file_of[node].path, node.lineno)

    def at(self, frame: Frame | None) -> list[ast.expr]:
        """The outermost expressions of the statement at that line."""
        file = self.files.get(os.path.realpath(frame.file)) if frame else None
        if file is None or frame is None:
            return []
        around = [node for node in ast.walk(file.tree) if isinstance(node, ast.stmt) and covers(node, frame.line)]
        parts = ast.iter_child_nodes(around[-1]) if around else ()
        found = [part.context_expr if isinstance(part, ast.withitem) else part for part in parts]
        found += [part for node in found if _is_stored(node) for part in ast.iter_child_nodes(node)]  # `x[i] = ...`
        return [part for part in found if isinstance(part, ast.expr) and not _is_stored(part)]

    def function_of(self, node: ast.AST) -> ast.FunctionDef | None:
        return next(self.around(node, ast.FunctionDef), None)

    def around(self, node: ast.AST, kind: type[Node]) -> Iterator[Node]:
        """Innermost first."""
        while node in self.parents:
            node = self.parents[node]
            if isinstance(node, kind):
                yield node


def covers(node: ast.expr | ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def called_name(node: ast.AST) -> str:
    """The last name of the function that a call calls, and empty for any other node."""
    function = node.func if isinstance(node, ast.Call) else None
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def subject_of(call: ast.Call) -> ast.expr:
    """The `x` of `f(x)`, or of `x.f()`."""
    return call.args[0] if call.args else getattr(call.func, "value", call)


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def calls_in(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    return [part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Call)]


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def _watchable(node: ast.AST, is_called: bool = False) -> Iterator[ast.expr]:
    is_compiled = isinstance(node, Function) and any("jit" in ast.unparse(mark) for mark in node.decorator_list)
    if is_compiled or isinstance(node, ast.JoinedStr):
        return
    if isinstance(node, _WATCHED) and not is_called and not _is_stored(node) and getattr(node, "id", "") != "self":
        yield node
    if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant):
        yield node.value  # A file of settings may have nothing else to show that it was run.
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in _UNWATCHED_FIELDS:
                yield from _watchable(child, field == "func")


def _python_files(project: str) -> Iterator[str]:
    """Nearest first, and without hidden folders, environments and our own scratch folders."""
    folders, room = deque([project]), _MOST_ENTRIES
    while folders and room > 0:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as listing:
            entries = sorted(itertools.islice(listing, _ENTRIES_EACH), key=lambda entry: entry.name)
            room -= len(entries)
            if not any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
                entries = [entry for entry in entries if not _NOT_THE_PROJECTS.search(entry.name)]
                folders += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
                yield from (entry.path for entry in entries if entry.name.endswith(".py"))
