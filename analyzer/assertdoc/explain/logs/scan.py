"""Runs the stages that turn a stream of bytes into Digests."""

from __future__ import annotations

import functools
import re
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from assertdoc.database.vocabulary import Signal, Vocabulary
from assertdoc.errors import InputError
from assertdoc.explain.digest import AssertGroup, Digest, Traceback
from assertdoc.explain.logs import (
    archives,
    assert_lines,
    blocks,
    encoding,
    error_finder,
    json_logs,
    literals,
    notebooks,
    tracebacks,
)
from assertdoc.explain.logs.archives import CHUNK, Chunks, NotText
from assertdoc.explain.logs.assert_groups import AssertCounter
from assertdoc.explain.logs.clue_finder import ClueFinder
from assertdoc.explain.logs.excerpt import Excerpt, Piece, watched
from assertdoc.explain.logs.log_paths import rank_in_name
from assertdoc.explain.logs.repair import repair

if TYPE_CHECKING:
    from concurrent.futures import Future

_MOST_TRACEBACKS = 16
_BLOCKS_OF_A_SHORT_LOG = 64
_BLOCKS_AHEAD = 2
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d(?:[.,]\d+)?)")


# Given the asserts and the text that was kept, says whether the caller needs nothing more from the log.
Enough = Callable[[Sequence[AssertGroup], Sequence[Piece]], bool]


def scan(
    name: str,
    chunks: Chunks,
    vocabulary: Vocabulary,
    *,
    block_size: int = CHUNK,
    max_bytes: int | None = None,
    enough: Enough | None = None,
) -> list[Digest]:
    """One Digest for a log, or one for each text file in an archive. `max_bytes` caps the unpacked size."""
    warnings: list[str] = []
    digests = []
    for member, content in archives.unpack(name, chunks, warnings.append, archives.Budget(name, max_bytes)):
        try:
            notebook, text = notebooks.read(member, encoding.narrow(member, content), warnings.append)
            text = text if notebook else json_logs.unwrap(member, text)
        except NotText:
            if member == name:
                raise
            continue
        scanner = _Scanner(vocabulary)
        scanner.read(blocks.cut(text, block_size))
        digest = scanner.digest(member, enough)
        digests.append(notebook.located(digest) if notebook else digest)
    if warnings and not any(digest.lines for digest in digests):
        raise InputError(f"{name} is a damaged or cut-off archive, and no text could be read from it")
    if not digests:
        raise NotText(f"{name} is an archive with no text file in it")
    return [digests[0]._replace(warnings=tuple(dict.fromkeys(warnings))), *digests[1:]]


class _Finders(NamedTuple):
    watched: dict[bytes, list[Signal]]
    blocks: literals.Finder
    errors: error_finder.ErrorFinder
    clues: ClueFinder


@functools.lru_cache(maxsize=8)
def _finders(wanted: tuple[Signal, ...], thread: int) -> _Finders:
    """Made once for many files. Hyperscan's state must not be shared between threads."""
    everywhere = watched(wanted)
    errors, clues = error_finder.ErrorFinder(s for s in wanted if s.error), ClueFinder(s for s in wanted if not s.error)
    return _Finders(everywhere, literals.Finder([*assert_lines.ANCHORS, *everywhere]), errors, clues)


class _Scanner:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._signals = vocabulary.signals
        self._finders = _finders(vocabulary.signals, threading.get_ident())
        self._asserts = AssertCounter(vocabulary.conditions)
        self._excerpt = Excerpt(self._finders.watched)
        self._line = 1
        self._open_line = self._has_text = False

    def read(self, blocks: Chunks) -> None:
        for number, block in enumerate(blocks):
            is_flood = self._feed(block, None)
            if not is_flood and number >= _BLOCKS_OF_A_SHORT_LOG:
                self._read_until_flood(blocks)

    def _read_until_flood(self, blocks: Chunks) -> None:
        """Hyperscan lets go of the GIL, so another thread searches each block while this one reads the next."""
        from concurrent.futures import ThreadPoolExecutor

        waiting: deque[tuple[bytes, Future[set[bytes]]]] = deque()
        with ThreadPoolExecutor(1) as searcher:
            for block in blocks:
                waiting.append((block, searcher.submit(self._finders.blocks.present, block)))
                if len(waiting) > _BLOCKS_AHEAD and self._feed(*waiting.popleft()):
                    break
        for block, search in waiting:
            self._feed(block, search)

    def _feed(self, block: bytes, search: Future[set[bytes]] | None) -> bool:
        """Says whether the block was all flood, which needs no search."""
        lines = literals.count_lines(block)
        if not (is_flood := self._asserts.take_flood(block, self._line, lines)):
            self._read(block, search)
        self._line += lines
        self._open_line = not block.endswith(b"\n")
        self._has_text = self._has_text or bool(block.strip(b" \t\r\n\xef\xbb\xbf"))
        return is_flood

    def _read(self, block: bytes, search: Future[set[bytes]] | None) -> None:
        if not self._has_text:
            anchors = set(assert_lines.ANCHORS)
        else:
            anchors = search.result() if search else self._finders.blocks.present(block)
        self._excerpt.watch(block, self._line, anchors)
        if anchors.isdisjoint(assert_lines.ANCHORS):
            self._excerpt.add(block, self._line)
            return
        seen_before = self._asserts.seen
        rest = self._asserts.take(repair(block.decode(errors="replace")), self._line)
        if self._asserts.seen and not seen_before:
            self._excerpt.keep_around()
        if not self._has_text or _holds_more_than_prefixes(rest, self._asserts.seen - seen_before):
            self._excerpt.add(rest, self._line)

    def digest(self, name: str, enough: Enough | None) -> Digest:
        pieces = list(self._excerpt.pieces())
        groups = self._asserts.groups()
        lines = self._line - 1 + self._open_line if self._has_text else 0
        if enough and enough(groups, pieces):
            return Digest(name, rank_in_name(name), lines, groups, self._asserts.unlisted, (), (), None)
        errors = self._finders.errors.find(pieces)
        failure = min([group.first_line for group in groups] or [hit.line for hit in errors] or [self._line])
        clues = self._finders.clues.find(pieces, failure)
        seen = {hit.signal for hit in errors}
        found = tracebacks.parse(pieces, [failure, self._line, *(hit.line for hit in errors)])
        return Digest(
            source=name,
            rank=rank_in_name(name),
            lines=lines,
            asserts=groups,
            unlisted=self._asserts.unlisted,
            hits=(*errors, *clues),
            tracebacks=_telling(found, [s for s in self._signals if s.id in seen], failure),
            time=_time_at(pieces, failure),
        )


def _holds_more_than_prefixes(rest: str, messages_taken: int) -> bool:
    """What is left of a pure flood must not push the text before it out of the excerpt."""
    return not messages_taken or rest.count("\n") > rest.count("\r\n") or len(rest) > 200 * messages_taken


def _telling(found: Sequence[Traceback], errors: Sequence[Signal], failure: int) -> tuple[Traceback, ...]:
    """The first tracebacks that end in each known error, those next to the failure, and the last."""
    following = next((number for number, traceback in enumerate(found) if traceback.line >= failure), len(found))
    chosen = []
    kinds: Counter[frozenset[str]] = Counter()
    for number, traceback in enumerate(found):
        matched = frozenset(signal.id for signal in errors if error_finder.matches_error(signal, traceback.error))
        kinds[matched] += 1
        if (matched and kinds[matched] <= _MOST_TRACEBACKS) or number in (following - 1, following, len(found) - 1):
            chosen.append(traceback._replace(signals=matched))
    return tuple(chosen)


def _time_at(pieces: Sequence[Piece], line: int) -> str | None:
    for piece in reversed(pieces):
        if piece.first_line <= line:
            upto = piece.text.split("\n", line - piece.first_line + 1)[: line - piece.first_line + 1]
            for text in reversed(upto[-50:]):
                if "-" in text and (stamps := _TIMESTAMP.findall(text[-20_000:])):
                    return " ".join(stamps[-1]).replace(",", ".")
    return None
