"""Edits of the project's files: the changed files for a trial, and the same as a patch for `git apply`."""

import base64
import difflib
import hashlib
import io
import os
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
        diff = map(_untagged, difflib.unified_diff(*_to_compare(old, text), f"a/{name}{tab}", f"b/{name}{tab}", n=1))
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
        old, new = _to_compare(Path(file).read_bytes(), text)
        for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
            if kind != "equal":
                parts = old[start:end], new[new_start:new_end]
                before, after = (" ".join(_untagged(line).strip() for line in part) for part in parts)
                yield Place(file, start + 1), before, after


def _to_compare(old: bytes, new: bytes) -> tuple[list[str], list[str]]:
    """Difflib is quadratic in a line's repeats. So where lines were only dropped, each is tagged with its number."""
    tagged = [f"{line}\0{number}" for number, line in enumerate(_lines(old))]
    rest = iter(tagged)
    kept = [next((each for each in rest if _untagged(each) == line), "") for line in _lines(new)]
    return (tagged, kept) if all(kept) else (_lines(old), _lines(new))


def _untagged(line: str) -> str:
    return line.partition("\0")[0]


def _lines(text: bytes) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in io.BytesIO(text)]  # Git splits at line feeds only.
