"""Folds assert messages into one group for each distinct assert."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from assertdoc.database.vocabulary import Site, skeleton
from assertdoc.explain.digest import AssertGroup, Coordinates
from assertdoc.explain.logs import assert_lines, prefixes
from assertdoc.explain.logs.assert_lines import Message
from assertdoc.explain.logs.literals import Finder, count

MAX_GROUPS = 50
READ_CLOSELY = 10_000  # Past this many lines, a flood is counted and its ranks and coordinates are sampled.
_MOST_RANKS = 1 << 16
_MOST_MIXED = 16


class _Spelling(NamedTuple):
    """The bytes on either side of a message's coordinates."""

    head: bytes
    tail: bytes

    @property
    def condition(self) -> bytes:
        """Without the ending that all share, which would make every line a near match in a search for many."""
        return self.tail.removesuffix(b" failed.")


class _Group:
    def __init__(self, message: Message, line: int) -> None:
        self.site, self.condition, self.whole = message.site, message.condition, message.whole
        self.first_line = self.last_line = line
        self.first_rank, self.quoted = message.rank, message.quoted
        self.repeats = self.printf_repeats = 0
        self.ranks: dict[int, None] = {}
        self.coordinates: list[Coordinates] = []
        self.sampled = False
        self.detail: str | None = None
        self.spelling: _Spelling | None = None

    def add(self, message: Message, line: int) -> None:
        self.last_line = line
        if message.printf:
            self.printf_repeats += 1
        else:
            self.repeats += 1
        self.detail = self.detail or message.detail
        self.see_rank(message.rank)
        if message.coordinates and message.rank == self.first_rank and not message.printf:
            if len(self.coordinates) < READ_CLOSELY:
                self.coordinates.append(message.coordinates)
            else:
                self.sampled = True

    def see_rank(self, rank: int | None) -> None:
        if rank is not None and len(self.ranks) < _MOST_RANKS:
            self.ranks[rank] = None

    def frozen(self) -> AssertGroup:
        repeats = max(self.repeats, self.printf_repeats) if self.whole else 0
        lines = (self.first_line, self.last_line)
        seen = (tuple(self.ranks), tuple(self.coordinates))
        return AssertGroup(
            self.site, self.condition, self.whole, repeats, *lines, *seen, self.sampled, self.detail, self.quoted
        )


class AssertCounter:
    def __init__(self, known: Mapping[str, str]) -> None:
        self._known = known
        self._groups: dict[tuple[Site, str, bool, bool], _Group] = {}
        self._recent: list[_Group] = []
        self._finders: dict[frozenset[bytes], Finder] = {}
        self.seen = 0
        self.unlisted = 0

    def groups(self) -> tuple[AssertGroup, ...]:
        return tuple(group.frozen() for group in self._groups.values())

    def take(self, text: str, first_line: int) -> str:
        """Fold the messages in `text`, and return what is left of it, with the same line numbers."""
        rest, line, position = [], first_line, 0
        recent: dict[_Group, None] = {}
        for message in assert_lines.find(text, self._known):
            line += text.count("\n", position, message.start)
            if group := self._group_of(message, line):
                group.add(message, line)
                group.spelling = group.spelling or _spelling(text[message.start : message.end + 1], message)
                recent[group] = None
            elif message.whole and not message.printf:
                self.unlisted += 1
            self.seen += 1
            breaks = text.count("\n", message.start, message.end)
            rest += [text[position : message.start], "\n" * breaks or "\r"]
            line, position = line + breaks, message.end
        self._recent = list(recent) or self._recent
        return "".join([*rest, text[position:]])

    def take_flood(self, block: bytes, first_line: int, lines: int) -> bool:
        """Count a block without reading it, if each of its lines is provably one clean message. Else return False."""
        is_full = len(self._groups) >= MAX_GROUPS
        if (
            (self.seen < READ_CLOSELY and not is_full)
            or not lines
            or not block.endswith((b"` failed.\n", b"` failed.\r\n"))
        ):
            return False
        counts = self._count_known(block, lines)
        if counts is None and is_full:
            counts = self._count_overflowing(block, lines)
        if counts is None:
            return False
        for group, (repeats, literal) in counts.items():
            last = block.rfind(literal)
            group.repeats += repeats
            group.last_line = first_line + lines - block.count(b"\n", last)
            group.sampled = True
            group.see_rank(prefixes.split(block[block.rfind(b"\n", 0, last) + 1 : last].decode(errors="replace")).rank)
        self.unlisted += lines - sum(repeats for repeats, _ in counts.values())
        return True

    def _count_known(self, block: bytes, lines: int) -> dict[_Group, tuple[int, bytes]] | None:
        if len(self._recent) > _MOST_MIXED:
            return None
        spelt = {group: _with_line_end(group.spelling, block) for group in self._recent if group.spelling}
        heads = {head: count(block, head) for head in {spelling.head for spelling in spelt.values()}}
        if sum(heads.values()) != lines:
            return None
        tails = {spelling.tail: count(block, spelling.tail) for spelling in spelt.values()}
        if sum(tails.values()) != lines:
            return None
        if len(tails) == len(spelt):
            return {group: (tails[tail], tail) for group, (_, tail) in spelt.items() if tails[tail]}
        if len(heads) == len(spelt):
            return {group: (heads[head], head) for group, (head, _) in spelt.items() if heads[head]}
        return None

    def _count_overflowing(self, block: bytes, lines: int) -> dict[_Group, tuple[int, bytes]] | None:
        ending = block[block.rindex(b"` failed.") :]
        if count(block, b"] Assertion `") != lines or count(block, ending) != lines:
            return None
        counts: dict[bytes, tuple[_Group, int]] = {}
        spelt = {group: group.spelling for group in self._groups.values() if group.spelling}
        conditions = frozenset(spelling.condition for spelling in spelt.values())
        if conditions not in self._finders:
            self._finders[conditions] = Finder(conditions)
        present = self._finders[conditions].present(block)
        for group, spelling in (each for each in spelt.items() if each[1].condition in present):
            if repeats := count(block, tail := _with_line_end(spelling, block).tail):
                if tail in counts or count(block, spelling.head) < repeats:
                    return None
                counts[tail] = (group, repeats)
        return {group: (repeats, tail) for tail, (group, repeats) in counts.items()}

    def _group_of(self, message: Message, line: int) -> _Group | None:
        key = (message.site, skeleton(message.condition), message.whole, message.quoted)
        if key not in self._groups and len(self._groups) < MAX_GROUPS:
            self._groups[key] = _Group(message, line)
        return self._groups.get(key)


def _spelling(written: str, message: Message) -> _Spelling | None:
    if not (message.coordinates and message.site.file and written.endswith("` failed.\n") and written.count("\n") == 1):
        return None
    name, block, opener = written.find(message.site.file), written.find("block: ["), written.find("] Assertion `")
    if not 0 <= name < block < opener:
        return None
    name -= name > 0  # With its slash, so that Loss.cu is not found inside MultiMarginLoss.cu.
    return _Spelling(written[name:block].encode(errors="replace"), written[opener:-1].encode(errors="replace"))


def _with_line_end(spelling: _Spelling, block: bytes) -> _Spelling:
    return _Spelling(spelling.head, spelling.tail + (b"\r\n" if block.endswith(b"\r\n") else b"\n"))
