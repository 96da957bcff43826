"""Finds the samples that elements were made from."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from ...protocol.facts import Sample
from ..frames import variables
from ..loaders import Batch
from ..mistakes import dispensable, foreign_code
from ..pipeline import counting
from ..pipeline.sites import describe_spot
from .batches import NOBODY, PADDING
from .elements import Link, Untraceable, index_of, mask_of, parents, writers
from .notes import Note, View
from .plans import MOVE, SOURCE

Member = tuple[Batch, int]  # A sample, by its place in a batch.

_MAX_VISITS = 2000
_MAX_ELEMENTS = 1 << 24


def owners(
    view: View, positions: Tensor, groups: Tensor | None = None, through_masks: bool = False
) -> list[Member | None]:
    """For each element, or each group of elements, the one sample that it depends on. None if not exactly one."""
    groups = counting(len(positions)) if groups is None else groups
    found: list[set[Member | None]] = [set() for _ in range(int(groups.max()) + 1 if len(groups) else 0)]
    pending = [(view, groups, positions)]
    for _ in range(_MAX_VISITS):
        if not pending:
            return [next(iter(members)) if len(members) == 1 else None for members in found]
        view, groups, positions = pending.pop()
        if view.note is None or not (view.note.batch or view.note.anchors or view.note.learned):
            continue
        size = view.shape.numel()
        pairs = (groups * size + positions).unique()
        groups, positions = pairs // size, pairs % size
        for note, asked, places in writers(view, positions):
            if note is not None and note.field is not None:
                rows = note.field.owners(places)
                for group, row in set(zip(groups[asked].tolist(), rows.tolist())):
                    if row != PADDING:
                        found[group].add(None if row == NOBODY else (note.field.batch, row))
                continue
            try:
                links = _links(note, places, through_masks)
                pending += [(link.view, groups[asked][link.asked], link.positions) for link in links]
            except Untraceable:
                for group in groups[asked].unique().tolist():
                    found[group].add(None)
    return [None] * len(found)


def describe_samples(members: list[Member], project: str) -> list[Sample]:
    """So that the user can find them. The outermost variable has the telling name."""
    names = {id(value): name for name, value in reversed(list(variables(project)))} if members else {}
    samples = []
    for batch, row in members:
        feed, (dataset, index) = batch.feed, batch.source_of(row)
        kind, name = (feed.kind, None) if dataset is None else (type(dataset).__name__, names.get(id(dataset)))
        length = None
        with dispensable(), foreign_code():
            length = len(dataset) if feed.is_indexed else None
        loader = describe_spot(feed.site)
        samples.append(Sample(index, batch.index_of(row), kind, name, length, loader, feed.epoch, not feed.is_indexed))
    return samples


def _links(note: Note | None, places: Tensor, through_masks: bool) -> Iterator[Link]:
    if note is None or (note.plan is not None and note.plan.kind == SOURCE):
        return
    if note.region is None:
        for anchor in note.anchors:
            rows, width = places * anchor.shape[0] // note.size, anchor.shape[1:].numel()
            if width * len(rows) > _MAX_ELEMENTS:
                raise Untraceable
            whole_rows = (rows[:, None] * width + counting(width)).reshape(-1)
            yield Link(anchor, torch.repeat_interleave(counting(len(rows)), width), whole_rows)
        if not note.anchors and not note.born:
            raise Untraceable  # It may have been computed from any sample.
        return
    links = parents(note, places)
    yield from links
    assert note.plan is not None
    if through_masks and (mask := mask_of(note, places)):
        yield mask
    # A value read from a table belongs to the sample whose id chose it.
    if note.plan.kind == MOVE and not any(link.view.note and link.view.note.batch for link in links):
        index = index_of(note, places)
        if index is not None:
            yield index
