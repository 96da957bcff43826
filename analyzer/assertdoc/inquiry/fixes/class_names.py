"""Finds the project's own list of its classes, which tells how many there are meant to be."""

import ast
import contextlib
import os
import re
from pathlib import Path

from assertdoc.inquiry.fixes.data_flow import key_of
from assertdoc.inquiry.fixes.patches import Edit
from assertdoc.inquiry.fixes.survey_facts import Case
from assertdoc.replay.fix_result import Place

_SUFFIXES = (".txt", ".names", ".json", ".yaml", ".yml")
_WORD = re.compile(r"(?<![\d.])[^\W\d]")  # Not the `e` of a number.
_MOST_FILES = 50
_MOST_UNCONNECTED = 4
_LARGEST_LIST_FILE = 64 << 10
_NAME = r"""["']?[A-Za-z][^\n,\[\]{}]*"""
# Names in brackets, on consecutive lines after a dash or a number, or as the numbered entries of a JSON object.
_LISTS = re.compile(rf"\[(?:\s*{_NAME},)+\s*{_NAME}\s*\]|(?:^[ \t]*(?:-|\"?\d+\"?:) {_NAME},?\n?)+", re.MULTILINE)


def class_names(case: Case, count: int) -> Place | None:
    """A list with that many names: in the code, or in a file beside it or beside the labels."""
    folders = {case.code.project, *(os.path.dirname(use.file) for use in case.read_by(case.flow.upstream(case.makers)))}
    files = [file for folder in sorted(folders) for kind in _SUFFIXES for file in Path(folder).glob(f"*{kind}")]
    return listed_in_the_code(case, count) or _first_list(files[:_MOST_FILES], count)


def listed_in_a_file(case: Case, count: int) -> Place | None:
    """In one that the job has read as its settings."""
    files = [Path(use.file) for use in case.files if use.file.endswith((".yaml", ".yml", ".names"))]
    return _first_list([file for file in files if file.resolve().is_relative_to(case.code.project)], count)


def lengthened(names: Place, count: int, needed: int) -> Edit:
    """Adds a stand-in for each missing name to the list at that place, in the list's own form."""
    assert names.file is not None
    text = Path(names.file).read_bytes().decode()
    found = None if names.line is None else _list_in(text, count)
    entries, newline = (found[0] if found else text).rstrip(), "\r\n" if "\r\n" in text else "\n"
    end = (found.start() if found else 0) + len(entries)
    if found and entries.endswith("]"):
        inner = entries[:-1].rstrip()
        end, quote = found.start() + len(inner), inner[-1] * (inner[-1] in "'\"")
        added = [f", {quote}class_{number}{quote}" for number in range(count, needed)]
    else:
        lead = re.match(r"[ \t]*(-|\d+:)?", entries.splitlines()[-1])[0]  # type: ignore[index]
        leads = {number: re.sub(r"\d+", str(number), lead) + " " * bool(found) for number in range(count, needed)}
        added = [f"{newline}{lead}class_{number}" for number, lead in leads.items()]
    at = len(text[:end].encode())
    return Edit(os.path.realpath(names.file), at, at, "".join(added))


def listed_in_the_code(case: Case, count: int) -> Place | None:
    """A list of the inputs' columns, or of a batch's keys, is no list of classes."""
    feeding, making = set(case.feeding), set(case.flow.upstream(case.makers))
    keys = {key_of(node) for node in case.flow.nodes if isinstance(node, ast.Subscript)}
    loops = [each.iter for each in case.flow.nodes if isinstance(each, ast.For | ast.comprehension)]
    loops = [loop for loop in loops if not isinstance(loop, ast.Call)]
    looped_over = {node for loop in loops for node in (loop, *case.flow.sources(loop)) if isinstance(node, ast.List)}
    lengths: dict[ast.expr | ast.stmt, int | None] = {}
    for node in case.flow.nodes:
        if isinstance(node, ast.ClassDef) and any("Enum" in ast.unparse(base) for base in node.bases):
            values = [ast.unparse(part.value) for part in node.body if isinstance(part, ast.Assign)]
            if all(value.isdigit() or value.endswith("auto()") for value in values) or node.name in map(key_of, making):
                lengths[node] = len(values)
        elif isinstance(node, ast.List | ast.Dict) and not keys.issuperset(case.seen(node).names):
            parent = case.code.parents[node]
            is_an_option = isinstance(parent, ast.keyword) or "__all__" in map(key_of, getattr(parent, "targets", ()))
            is_a_table = node not in feeding and node not in looped_over and _is_a_table_by_number(case, node)
            if (node in making or is_a_table) and not is_an_option:
                lengths[node] = case.seen(node).length
    if len(lengths.keys() - making) > _MOST_UNCONNECTED:  # One of so many has the right length by chance.
        lengths = {node: length for node, length in lengths.items() if node in making}
    return next((case.code.place(node) for node, length in lengths.items() if length == count), None)


def _is_a_table_by_number(case: Case, node: ast.List | ast.Dict) -> bool:
    """For one that no label comes from. Jobs are full of other short lists of words: of metrics, splits and layers."""
    try:
        table = ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    if isinstance(table, dict):
        return list(range(len(table))) in (list(table), list(table.values()))
    return not any(case.code.around(node, ast.Call))


def _first_list(files: list[Path], count: int) -> Place | None:
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            text = file.read_text(encoding="utf-8") if file.stat().st_size <= _LARGEST_LIST_FILE else ""
            if file.suffix in (".txt", ".names"):
                lines = text.strip().splitlines()
                is_names = len(set(lines)) == len(lines) == count and all(_WORD.search(n) for n in lines)
                if is_names and not file.name.startswith("requirements"):
                    return Place(str(file))
                continue
            if found := _list_in(text, count):
                return Place(str(file), text.count("\n", 0, found.start()) + 1)
    return None


def _list_in(text: str, count: int) -> re.Match[str] | None:
    for found in _LISTS.finditer(text):
        if count == len(found[0].split(",") if found[0][0] == "[" else found[0].splitlines()):
            return found
    return None
