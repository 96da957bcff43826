"""Readings of a few rare values: mistakes in the data, or a real class that is seldom seen."""

import contextlib
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sized
from dataclasses import replace
from pathlib import Path

from assertdoc.common.paths import is_inside
from assertdoc.inquiry.fixes.class_names import class_names
from assertdoc.inquiry.fixes.ideas import Idea, say
from assertdoc.inquiry.fixes.limit_ideas import grown
from assertdoc.inquiry.fixes.limit_settings import Change
from assertdoc.inquiry.fixes.patches import is_binary
from assertdoc.inquiry.fixes.survey_facts import Case
from assertdoc.protocol.clues import FileRead
from assertdoc.protocol.facts import DataPlace
from assertdoc.replay.fix_result import Place

_DIGITS = re.compile(r"\d+")
_FEW = 3
_MASK_RARITY = 5  # One wrong mask has thousands of wrong pixels, so masks are counted.
_MOST_DROPPED = 8
_ARRAYS = (".npy", ".npz", ".pt", ".pkl", ".h5", ".bin")
_LARGEST_TEXT, _LARGEST_BINARY = 16 << 20, 1 << 20  # The patch of a binary file holds all of it.


def strays(case: Case) -> Iterator[Idea]:
    counts, bound, bad = case.counts, case.bound, sorted(case.bad)
    is_next = bad == list(range(bound, bound + len(bad)))
    masks, bad_masks = (sum(getattr(t, name) for t in case.sums.pooled) for name in ("masks", "bad_masks"))
    if not is_next and 0 < bad_masks * _MASK_RARITY <= masks and (record := bad_records(case)):
        yield replace(record, why=say("Only {} of the {} masks checked hold such values.", bad_masks, masks))
        return
    is_in_many_masks = is_next and bad_masks > max(_FEW, masks / _MASK_RARITY)  # A small thing has few pixels.
    # Where labels are numbered by a scan of the data, a misspelt one pushes a healthy one out of range.
    rare = [value for value, count in counts.values.items() if count <= _FEW and case.is_rare(value)]
    is_pushed = case.is_label and is_next and 0 < len(bad) == len(rare) <= _FEW and not case.is_written_out
    if not bad or (counts.bad * 10 > counts.total and not is_pushed) or is_in_many_masks:
        return
    record = bad_records(case, sum(counts.values[value] for value in rare) if is_pushed else 0)
    named = [seen for seen in map(case.seen, case.behind(case.makers)) if seen.names]
    if not is_next:
        if any((seen.length or 0) >= case.needed for seen in named):
            return  # They are places in a list that has them.
        is_apart = min(abs(value - max(case.valid, default=0)) for value in bad) > (2 if case.is_label else bound)
        if all(map(case.is_rare, bad)) or (is_apart and len(bad) <= _FEW and max(case.bad.values()) <= _FEW * 3):
            yield record or _unplaced(case)
        return
    is_rare = len(bad) == 1 and case.is_rare(bound)
    is_few = counts.bad <= _FEW or not case.is_table  # A detector matches one box with many anchors.
    is_numbered_here = named and not case.is_written_out
    if not case.is_label and not (is_rare and record and is_few and not is_numbered_here):
        return
    if not is_rare and not 0 < len(bad) == len(rare) <= _FEW:
        return
    if case.is_label and (names := class_names(case, case.needed)):
        why = say("{} is a real class, however rare: {} names {} of them.", bad[-1], names, case.needed)
        yield replace(grown(case), why=why)
        return
    larger = grown(case)
    if case.is_table and record and not case.limit.knobs and "new-data" in case.traits:
        # The size was counted on other data, and to drop a row of this data would lose its prediction.
        other = replace(record, summary=(*record.summary, *say(" Do this only if {} is a mistake.", bad[-1])))
        yield replace(larger, otherwise=replace(other, changes=()), cause="unseen-category")
        return
    larger = replace(larger, summary=(*larger.summary, *say(" Do this only if {} is meant to occur.", bad[-1])))
    yield replace(record or _unplaced(case), otherwise=larger)


def bad_records(case: Case, misspelt: int = 0) -> Idea | None:
    """`misspelt` is the number of samples that hold a rare word, where those are at fault."""
    if case.record is None or not case.record.file:
        return None
    records, changes = _dropped(case, case.record, misspelt)
    names = [Place(r.file, r.line) if r.line or r.index is None else f"{r.file}[{r.index}]" for r in records]
    summary = say(f"Correct or drop {', '.join(['{}'] * len(names))}.", *names)
    place = Place(records[0].file, records[0].line) if misspelt else Place(case.record.file, case.record.line)
    return replace(_unplaced(case), summary=summary, place=place, changes=changes, keeps_place=True)


def _dropped(case: Case, proved: DataPlace, misspelt: int) -> tuple[list[DataPlace], list[Change]]:
    """The records of the file that hold a bad value in the proved one's column, and the file without them."""
    from assertdoc.records.data_files import DataFiles  # These bring numpy.
    from assertdoc.records.model import Unreadable

    file = os.path.realpath(proved.file)
    roles = {os.path.realpath(u.file): (u.line, _DIGITS.sub("", os.path.basename(u.file))) for u in case.files}
    others = {os.path.realpath(use.file) for use in case.read_by(case.feeding)}
    others = {path for path in others if roles[path] != roles.get(file)}  # Not its like in another split.
    others = {path for path in others if _DIGITS.sub("", path) != _DIGITS.sub("", file)}  # Not its fellow shards.
    one_of_each = {roles[path]: path for path in sorted(others)}.values()
    paths = [path for path in (file, *one_of_each) if os.path.isfile(path)]
    if file not in paths or not is_inside(file, case.code.project) or max(map(os.path.getsize, paths)) > _LARGEST_TEXT:
        return [proved], []
    readers = [DataFiles([FileRead(path)]) for path in paths]
    found = [] if misspelt or len(paths) > 1 else list(readers[0].records(case.bad))  # Far quicker than all.
    if not any(_is_same(each.place(), proved) for each in found):
        found = list(readers[0].records())
    rest = (list(reader.records()) for reader in readers[1:])
    held = Counter(cell for each in found for cell in each.record.cells) if misspelt else None
    bad = []
    for each in found:
        cells = [cell for cell in each.record.cells if (held[cell] <= _FEW if held else cell[1] in case.bad)]
        places = [each._replace(cells=(cell,)).place() for cell in cells]
        if (_is_same(each.place(), proved) and not held) or any(place.column == proved.column for place in places):
            bad.append(each)
    if not 0 < len(bad) <= min(misspelt or case.counts.bad, _MOST_DROPPED):
        return [proved], []
    # Another file's rows may go with this one's, and would then be out of step.
    is_paired = any(path.endswith(_ARRAYS) for path in others) or any(_is_as_long(each, found) for each in rest)
    lines = [(r.part, n) for _, r, _ in bad for n in range(r.number, (r.last_line or r.number) + 1)]
    with contextlib.suppress(Unreadable), tempfile.TemporaryDirectory() as folder:
        readers[0].rewrite(bad[0].file, dict.fromkeys(lines), target := os.path.join(folder, "rewritten"))
        content = Path(target).read_bytes()
        if not is_paired and not (is_binary(content) and len(content) > _LARGEST_BINARY):
            return [each.place() for each in bad], [Change(rewritten=((file, content),), dropped=len(bad))]
    return [each.place() for each in bad], []


def _is_as_long(one: Sized, other: Sized) -> bool:
    """Give or take a header. Short files are so by chance."""
    return len(other) > _MOST_DROPPED and abs(len(one) - len(other)) <= 1


def _is_same(one: DataPlace, other: DataPlace) -> bool:
    return (one.line, one.index, one.key) == (other.line, other.index, other.key)


def _unplaced(case: Case) -> Idea:
    files = case.read_by(case.flow.upstream(case.makers[:1]))
    why = say("A few values are far rarer than the others, as mistakes in the data are.")
    if case.counts.bad == 1:
        why = say("This is the only {}, so it is probably a mistake in the data.", case.fault.violation.value)
    summary = say("Correct the samples that hold them. `--keep-going` lists those.")
    if case.counts.bad == 1 and case.fault.sample:
        summary = say("Correct or drop sample {}.", case.fault.sample.index)
    return Idea(why, summary, Place(files[0].file) if len(files) == 1 else case.made_at)
