"""The places where a user sets a number: a flag, a key of a settings file, or a literal in the code."""

import ast
import contextlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from assertdoc.common.paths import is_inside
from assertdoc.inquiry.fixes.data_flow import Flow, destination, key_of, option_names
from assertdoc.inquiry.fixes.patches import Edit, applied
from assertdoc.inquiry.fixes.project_code import Code
from assertdoc.replay.fix_result import Place

MOST_KNOBS = 3  # That are tried for one number.

_SETTINGS_FILES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".sh", ".slurm", ".sbatch")
_LARGEST_FILE = 256 << 10
_NUMBER = r"(?P<number>-?\d+(?:\.\d+)?(?:e-?\d+)?)(?![\w.])"
_ENTRY = re.compile(rf"""(?P<key>--[\w-]+(?=[ =])|[A-Za-z_][\w-]*(?=["']?[ \t]*[:=]))["' \t:=]+{_NUMBER}""".encode())
_SHORT = 60
_LONGEST_TRAIL = 24


@dataclass(frozen=True)
class Change:
    """One way to carry out a fix."""

    edits: tuple[Edit, ...] = ()
    command: tuple[str, ...] | None = None
    flag: str | None = None
    stale: tuple[str, ...] = ()  # Files that the job must make again.
    rewritten: tuple[tuple[str, bytes], ...] = ()  # Data files, with their new contents.
    # What its trial must show.
    raises_the_limit: bool = False
    renumbers: bool = False  # Each value becomes one of its own, from 0.
    must_fill: bool = False  # The values then reach both ends of their table.
    dropped: int = 0  # Samples that it takes out of the data.
    ends_the_check: bool = False  # It replaces the op by one that needs none.

    def contents(self) -> dict[str, bytes]:
        return applied(self.edits) | dict(self.rewritten)


class Knob(NamedTuple):
    key: str | None
    value: float
    place: Place
    text: str
    edit: Edit | None = None  # Over the number.
    command: tuple[tuple[str, ...], str, tuple[str, ...]] | None = None  # What comes before and after the number.

    def set_to(self, value: float) -> Change:
        if self.command is not None:
            before, lead, after = self.command
            return Change(command=(*before, f"{lead}{value:.12g}", *after), flag=self.place.flag)
        assert self.edit is not None
        written = f"{value:.12f}".rstrip("0").rstrip(".")  # YAML takes 1e-05 for a string.
        return Change((self.edit._replace(text=written),))


class Source(NamedTuple):
    """Where a number's trail ends."""

    trail: tuple[ast.expr, ...]
    value: float
    offset: float = 0  # The number that was traced is `scale` times this value, plus the offset.
    scale: float = 1

    @property
    def node(self) -> ast.expr:
        return self.trail[-1]

    def to_reach(self, wanted: float) -> int:
        return math.ceil((wanted - self.offset) / self.scale)


def sources_of(flow: Flow, nodes: Iterable[ast.expr], value: float) -> list[Source]:
    found = [source for node in nodes for source in _trace(flow, Source((node,), value), set())]
    return list({source.node: source for source in reversed(found)}.values())[::-1]


def _trace(flow: Flow, source: Source, visited: set[ast.expr]) -> Iterator[Source]:
    """Follows a number back through variables, arguments, sums and products."""
    node, value = source.node, source.value
    steps = []
    visited.add(node)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
        operands = [node.left] if isinstance(node.op, ast.Sub) else [node.left, node.right]
        for operand in [part for part in operands if not isinstance(part, ast.Constant)] or operands[:1]:
            for number in flow.numbers(operand)[:1]:
                moved = source._replace(trail=(*source.trail, operand), value=number)
                if not isinstance(node.op, ast.Mult):
                    steps.append(moved._replace(offset=source.offset + source.scale * (value - number)))
                elif number:
                    steps.append(moved._replace(scale=source.scale * value / number))
    else:
        near = flow.upstream(flow.sources(node, exact=True), lambda other: _carries(flow, other, node), exact=True)
        same = [other for other in near if value in flow.numbers(other) and other not in source.trail]
        steps = [source._replace(trail=(*source.trail, other)) for other in same]
    if not steps or len(source.trail) > _LONGEST_TRAIL:
        yield source
    for step in steps[:4] if len(source.trail) <= _LONGEST_TRAIL else ():
        yield from () if step.node in visited else _trace(flow, step, visited)


def _carries(flow: Flow, holder: ast.expr, node: ast.expr) -> bool:
    """A number may pass through lists and tuples. A call that makes one out of those has computed it."""
    if isinstance(node, ast.Call):
        return holder is node.func
    is_array = holder in flow.seen and flow.seen[holder].type.startswith(("numpy.", "torch.", "pandas."))
    return not flow.numbers(holder) and not is_array


class Knobs:
    def __init__(self, flow: Flow, command: Sequence[str], files: Iterable[str]) -> None:
        self._flow, self._command = flow, tuple(command)
        options = [node for node in flow.nodes if option_names(node)]
        self._destinations = {name: destination(option) for option in options for name in option_names(option)}
        self.settings = list(self._flags())  # A flag overrides a file, and a later file an earlier one.
        self._texts: dict[str, bytes] = {}
        for file in dict.fromkeys(map(os.path.realpath, [*reversed(list(files)), *command])):
            with contextlib.suppress(OSError):
                is_ours = file.endswith(_SETTINGS_FILES) and is_inside(file, flow.code.project)
                if is_ours and os.path.getsize(file) <= _LARGEST_FILE:
                    self._texts[file] = Path(file).read_bytes()
                    self.settings += self._entries(file, self._texts[file])

    def naming(self, path: str) -> Place | None:
        """The flag or the setting that holds a file's path."""
        name = os.path.relpath(path, self._flow.code.project)
        for before, word in itertools.pairwise(self._command):
            flag, _, given = word.rpartition("=")
            if os.path.normpath(given) in (name, path) and (flag or before.startswith("-")):
                return Place(flag=flag or before)
        for file, text in self._texts.items():
            if (at := text.find(os.fsencode(name))) >= 0:
                return Place(file, text.count(b"\n", 0, at) + 1)
        return None

    def of(self, source: Source) -> list[Knob]:
        """Those that may hold the number, the likeliest first."""
        keys = {key_of(node) for node in source.trail}
        found = [knob for knob in self.settings if knob.key in keys and knob.value == source.value]
        if isinstance(source.node, ast.Constant):
            found += self._literal(self._flow.code, source.node, source.value)
        elif not found and key_of(source.node) and not isinstance(source.node, ast.Call):
            is_size = key_of(source.node) in ("size", "shape")
            found = [] if is_size else [knob for knob in self.settings if knob.value == source.value]
        return found

    def of_all(self, sources: Iterable[Source]) -> list[tuple[Source, Knob]]:
        found = {(knob.place, knob.edit): (source, knob) for source in sources for knob in self.of(source)}
        return list(found.values())

    def behind(self, nodes: Iterable[ast.expr]) -> list[Knob]:
        numbers = [(node, number) for node in nodes for number in self._flow.numbers(node)[:1]]
        sources = [source for node, number in numbers for source in sources_of(self._flow, [node], number)]
        return [knob for _, knob in self.of_all(sources)]

    def set_to(self, sources: Iterable[Source], wanted: int) -> list[Change]:
        """The ways to make the number that was traced come out as `wanted`."""
        return [knob.set_to(source.to_reach(wanted)) for source, knob in self.of_all(sources)[:MOST_KNOBS]]

    def _literal(self, code: Code, node: ast.Constant, value: float) -> Iterator[Knob]:
        parent = code.parents[node]
        flags = option_names(code.parents[parent]) if isinstance(parent, ast.keyword) else []
        if flag := next((flag for flag in sorted(flags, key=len, reverse=True) if flag.startswith("-")), None):
            text = f"{flag}, which is {value:g} by default"
            yield Knob(self._key(flag), value, Place(flag=flag), text, command=((*self._command, flag), "", ()))
        whole = isinstance(parent, ast.keyword | ast.Call) and len(ast.unparse(parent)) < _SHORT
        text = ast.unparse(parent) if whole else code.source_line(node)
        yield Knob(None, value, code.place(node), text, code.replace(node, ""))

    def _flags(self) -> Iterator[Knob]:
        words = self._command
        for at, word in reversed(list(enumerate(words))):
            if match := re.fullmatch(rf"(?P<lead>(?P<flag>[\w.+-]+)=)?{_NUMBER}", word):
                flag = match["flag"] or words[at - 1]
                if match["flag"] or flag.startswith("-"):
                    text, command = (
                        word if match["flag"] else f"{flag} {word}",
                        (words[:at], match["lead"] or "", words[at + 1 :]),
                    )
                    yield Knob(self._key(flag), float(match["number"]), Place(flag=flag), text, command=command)

    def _entries(self, file: str, text: bytes) -> Iterator[Knob]:
        if b'"model_type"' in text or b'"tokenizer_class"' in text or b'"added_tokens"' in text:
            return  # It describes a trained model, and is no setting of the user's.
        for match in _ENTRY.finditer(text):
            if b"#" not in text[text.rfind(b"\n", 0, match.start()) + 1 : match.start()]:
                edit, key = Edit(file, *match.span("number"), ""), self._key(match["key"].decode())
                place = Place(file, text.count(b"\n", 0, edit.start) + 1)
                yield Knob(key, float(match["number"]), place, match[0].decode().replace('"', ""), edit)

    def _key(self, name: str) -> str:
        return self._destinations.get(name) or name.rpartition(".")[2].lstrip("+-").replace("-", "_")
