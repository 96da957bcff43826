"""Tells the runner what it needs to look for a record: the files that were read, and what the guilty sample holds."""

from __future__ import annotations

import collections
import itertools
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...common.stored_values import Value, value_of
from ...protocol.clues import Clues, Contents, FirstBatch, ListBadValues
from ...protocol.facts import FaultFacts, Sample
from ..frames import variables
from ..loaders import Batch, Feed, Fetch, Listener
from ..loaders.nesting import find_in, parts_of
from ..mistakes import foreign_code
from ..pipeline import Check, Probe
from ..pipeline.sites import describe_spot
from .attribution import Member, describe_samples
from .opened import OpenedFiles
from .reloading import Reloads

_RECENT_BATCHES = 8  # Trainers fetch ahead, so the latest need not be the one in use.
_MOST_VALUES = 96
_MOST_NUMBERS = 1024  # A larger array is a picture or a signal, whose numbers are written nowhere.
_NEIGHBOURS = 8


class RecordClues(Listener):
    """Its `parts` enrich a fault whose sample and token are known."""

    def __init__(self, probe: Probe, opened: OpenedFiles, reloads: Reloads) -> None:
        self._probe, self._opened, self._reloads = probe, opened, reloads
        self._recent: collections.deque[Batch] = collections.deque(maxlen=_RECENT_BATCHES)
        self._first = probe.settings.asks(FirstBatch)
        self.parts = self._with_the_token, self._neighbours, self._sample, self._reads, self._bad_values

    def fetch(self, feed: Feed, fetch: Fetch) -> tuple[Batch, Any]:
        batch, data = fetch()
        self._recent.append(batch)
        return batch, data

    def drawn(self, dataset: Any, index: Any) -> Any:
        first = self._first
        if first and isinstance(index, list) and type(dataset).__name__ == first.dataset:
            return list(first.indices) if len(dataset) == first.length else index
        return index

    def _with_the_token(self, facts: FaultFacts, check: Check) -> FaultFacts:
        """For a job that tokenises its texts after the loader. A tokenizer finds an added token by its very text."""
        token = facts.data.token if facts.data else None
        if facts.samples or token is None or not token.added or not token.text or not self._probe.settings.records:
            return facts
        holders = [
            (batch, row)
            for batch in self._recent
            for row, loaded in enumerate(getattr(self._reloads.of(batch), "samples", ()))
            if any(token.text in text for _, text in find_in(loaded, str))
        ]
        samples = describe_samples(holders, self._probe.project)
        is_alone = len({(sample.dataset, sample.length, sample.index) for sample in samples}) == 1
        return replace(facts, sample=samples[0], samples=(samples[0],)) if is_alone else facts

    def _neighbours(self, facts: FaultFacts, check: Check) -> FaultFacts:
        if not (position := facts.violation.position) or len(position) < 2 or len(position) != check.tensor.dim():
            return facts
        near = check.tensor[position[:-1]][max(0, position[-1] - _NEIGHBOURS) : position[-1] + _NEIGHBOURS + 1]
        return _with_clues(facts, contents=(Contents(None, tuple(map(value_of, near.tolist()))),))

    def _sample(self, facts: FaultFacts, check: Check) -> FaultFacts:
        if (sample := facts.sample) is None or (member := self._member(sample)) is None:
            return facts
        (batch, row), feed = member, member[0].feed
        with foreign_code():
            dataset = feed.dataset() if batch.indices else None
            whole = None if dataset is None else FirstBatch(feed.kind, len(dataset), tuple(batch.indices))
            stored = _stored(*batch.source_of(row)) if batch.indices else []
            loaded = again.samples[row] if (again := self._reloads.of(batch)) else []
            values = tuple(itertools.islice(_values([*stored, loaded]), _MOST_VALUES))
        named = [os.path.abspath(text) for text in values if isinstance(text, str) and os.path.isfile(text)]
        files = tuple(dict.fromkeys(self._reloads.files_of(batch, row) + named))[:_MOST_VALUES]
        contents = Contents(sample.index, values, files), *(facts.clues or Clues()).contents
        return _with_clues(facts, contents=contents, batch=whole, batches=feed.length)

    def _member(self, sample: Sample) -> Member | None:
        for batch in reversed(self._recent):
            rows = range(len(batch.indices) or batch.feed.batch_size * sample.streamed)
            row = next((row for row in rows if batch.index_of(row) == sample.loader_index), None)
            if row is not None and describe_spot(batch.feed.site) == sample.loader:
                return batch, row
        return None

    def _reads(self, facts: FaultFacts, check: Check) -> FaultFacts:
        if not self._probe.settings.records:  # A guard may have begun after the data was read.
            named: list[Any] = [value for _, value in variables(self._probe.project)] + list(sys.argv)
            for name in named:
                if issubclass(type(name), (str, os.PathLike)) and os.path.isfile(name):
                    self._opened.add(name)
        return _with_clues(facts, reads=self._opened.take())

    def _bad_values(self, facts: FaultFacts, check: Check) -> FaultFacts:
        if not self._probe.settings.asks(ListBadValues):
            return facts
        bad = check.tensor[check.repaired() != check.tensor].unique()
        return _with_clues(facts, bad_values=tuple(map(value_of, bad.tolist())))


def _with_clues(facts: FaultFacts, **found: Any) -> FaultFacts:
    return replace(facts, clues=replace(facts.clues or Clues(), **found))


def _stored(dataset: Any, index: int) -> list[object]:
    """The entries for this index in the dataset's own lists and tables, which often have the record's words."""
    parts = getattr(dataset, "__dict__", {}).values()
    tables = [getattr(part, "iloc", part) for part in parts if _is_a_table(part) and len(part) == len(dataset)]
    return [table[index] for table in tables]


def _is_a_table(part: object) -> bool:
    return type(part) in (list, tuple) or ((hasattr(type(part), "iloc") or hasattr(type(part), "ravel")) and part.ndim)  # type: ignore[attr-defined]


def _values(held: Any, depth: int = 0) -> Iterator[Value]:
    if isinstance(held, (int, float, str, os.PathLike)):
        yield value_of(held if isinstance(held, (int, float)) else str(held)[:200])
    elif hasattr(type(held), "tolist"):
        size = held.numel() if hasattr(held, "numel") else held.size
        yield from _values(held.tolist(), depth) if size <= _MOST_NUMBERS else ()
    elif depth < 6:
        for _, part in itertools.islice(parts_of(held) or (), _MOST_VALUES // 2):
            yield from _values(part, depth + 1)
