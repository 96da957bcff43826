"""Edits of the project's files: the changed files for a trial, and the same as a patch for `git apply`."""

import base64
import difflib
import hashlib
import io
import itertools
import operator
import os
import re
import string
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from assertdoc.replay.fix_result import Place

SET_ASIDE = ".stale"  # A file that is to be made again is renamed, so that applying a patch loses nothing.


class Edit(NamedTuple):
    file: str
    start: int  # In bytes.
    end: int
    text: str

    @property
    def place(self) -> Place:
        return Place(self.file, Path(self.file).read_bytes().count(b"\n", 0, self.start) + 1)


def applied(edits: Iterable[Edit]) -> dict[str, bytes]:
    """Edits that start at one place keep their order. One that overlaps an earlier one is left out."""
    by_file = defaultdict(list)
    for edit in edits:
        by_file[edit.file].append(edit)
    changed = {}
    for file, its_edits in by_file.items():
        text, parts, done = Path(file).read_bytes(), [], 0
        for edit in sorted(its_edits, key=lambda edit: edit.start):
            if edit.start >= done:
                parts += [text[done : edit.start], edit.text.encode()]
                done = edit.end
        changed[file] = b"".join([*parts, text[done:]])
    return changed


def patch_of(changed: dict[str, bytes], stale: Iterable[str], project: str) -> str:
    """It has one line of context, which is enough for git and shows little of a private file."""
    lines: list[str] = []
    # Git reads the paths of its own kinds of patch from the top of the repository, and others from the working folder.
    top = next((folder for folder in (Path(project), *Path(project).parents) if (folder / ".git").exists()), project)
    for file, text in changed.items():
        if is_binary(old := Path(file).read_bytes()):
            lines += _binary_patch(Path(os.path.relpath(file, top)).as_posix(), old, text)
            continue
        name = Path(file).relative_to(project).as_posix()
        tab = "\t" * (" " in name)
        skipped, before, after = _to_compare(old, text)
        diff = difflib.unified_diff(before, after, f"a/{name}{tab}", f"b/{name}{tab}", n=1)
        diff = (_moved_down(line, skipped) if line.startswith("@@") else _untagged(line) for line in diff)
        lines += [line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in diff]
    for file in stale:
        name = Path(os.path.relpath(file, top)).as_posix()
        lines += [f"diff --git a/{name} b/{name}{SET_ASIDE}\nsimilarity index 100%\n"]
        lines += [f"rename from {name}\nrename to {name}{SET_ASIDE}\n"]
    return "".join(lines)


def is_binary(content: bytes) -> bool:
    return b"\0" in content


def _binary_patch(name: str, old: bytes, new: bytes) -> Iterator[str]:
    before, after = (hashlib.sha1(b"blob %d\0%b" % (len(each), each)).hexdigest() for each in (old, new))
    yield f"diff --git a/{name} b/{name}\nindex {before}..{after}\nGIT binary patch\nliteral {len(new)}\n"
    packed, lengths = zlib.compress(new), string.ascii_uppercase + string.ascii_lowercase
    for start in range(0, len(packed), len(lengths)):
        part = packed[start : start + len(lengths)]
        yield f"{lengths[len(part) - 1]}{base64.b85encode(part, pad=True).decode()}\n"
    yield "\n"


def changed_lines(changed: dict[str, bytes]) -> Iterator[tuple[Place, str, str]]:
    for file, text in changed.items():
        if is_binary(text):
            continue
        skipped, old, new = _to_compare(Path(file).read_bytes(), text)
        for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
            if kind != "equal":
                parts = old[start:end], new[new_start:new_end]
                before, after = (" ".join(_untagged(line).strip() for line in part) for part in parts)
                yield Place(file, skipped + start + 1), before, after


def _to_compare(old: bytes, new: bytes) -> tuple[int, list[str], list[str]]:
    """How many lines come before the part that differs, and that part of each with a line of context.

    Difflib is quadratic in a line's repeats. So where lines were only dropped, each is tagged with its number.
    """
    before, after = (io.StringIO(text.decode(errors="surrogateescape")).readlines() for text in (old, new))
    head = _count_equal(before, after)
    tail = _count_equal(reversed(before[head:]), reversed(after[head:]))
    # These are tagged too, or difflib might pair them with other lines, and leave a change without context.
    above = [f"{line}\0above" for line in before[:head][-1:]]
    below = [f"{line}\0below" for line in before[len(before) - tail :][:1]]
    before, after = (lines[head : len(lines) - tail] for lines in (before, after))
    tagged = [f"{line}\0{number}" for number, line in enumerate(before)]
    rest = iter(tagged)
    kept = [next((each for each in rest if _untagged(each) == line), "") for line in after]
    before, after = (tagged, kept) if all(kept) else (before, after)
    return head - len(above), above + before + below, above + after + below


def _count_equal(*texts: Iterable[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, *texts)))


def _moved_down(hunk_header: str, lines: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda start: str(int(start[0]) + lines), hunk_header)


def _untagged(line: str) -> str:
    return line.partition("\0")[0]
