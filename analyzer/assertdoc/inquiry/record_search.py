"""After a fault: the record in which the bad value is written. `records/` proposes, and trials decide."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from assertdoc.common.file_view.view import twin_of
from assertdoc.protocol.clues import Clues, FileRead
from assertdoc.protocol.facts import DataFacts, DataPlace, FaultFacts
from assertdoc.replay.fault_sites import Site
from assertdoc.replay.result import Replay
from assertdoc.replay.session import Session

if TYPE_CHECKING:  # The readers bring numpy, which a replay without data files should not wait for.
    from assertdoc.inquiry.record_trials import Mend
    from assertdoc.records.data_files import Found
    from assertdoc.records.suspects import Suspects

_MOST_COLUMNS = 3
_MARKS_IN_A_BYTE = 40
_LISTED = 5


def find_record(session: Session, replay: Replay) -> Replay:
    if not isinstance(fault := replay.verdict, FaultFacts) or fault.clues is None:
        return replay
    reads = [*fault.clues.reads, *(read for site in replay.sites for read in site.reads)]
    first = next((site for site in replay.sites if site.first == fault), None)
    settled: list[FaultFacts] = []
    fault = _Search(session, replay, fault, first, settled).told(reads)
    sites = []
    for site in replay.sites:
        found = fault if site is first else _Search(session, replay, site.first, site, settled).told(reads)
        sites.append(replace(site, places=found.data.places if found.data else ()))
    return replace(replay, verdict=fault, sites=tuple(sites))


def with_the_only_record(fault: FaultFacts) -> FaultFacts:
    """For `guard()`, which can run no trial."""
    if not fault.clues or not fault.clues.reads or not _is_from_data(fault) or _counts_positions(fault):
        return fault
    from assertdoc.records.data_files import DataFiles
    from assertdoc.records.suspects import Suspects

    suspects = Suspects(DataFiles(fault.clues.reads), fault)
    return _told(suspects, suspects.only_one_possible(), "unique")


def _is_from_data(fault: FaultFacts) -> bool:
    """Constants, random numbers and the model's own results are in no file."""
    if fault.non_finite:
        return bool(fault.sample) or any(birth.op is None and not birth.loaded for birth in fault.non_finite)
    is_read = fault.origin is not None and fault.origin.source in ("data", "loader", "unknown")
    return bool(fault.sample) or is_read or _counts_positions(fault)


def _counts_positions(fault: FaultFacts) -> bool:
    """Where no loader's batch is to blame, one long input still may be."""
    origin, is_table = fault.origin, fault.limit is not None and fault.limit.kind in ("parameter", "buffer")
    is_counted = origin is not None and (origin.source == "range" or origin.op == "cumsum")
    return is_table and is_counted and not fault.sample and fault.spread is not None and fault.spread.counts_up


def _told(suspects: "Suspects", found: "Found | None", proof: str, others: Iterable["Found"] = ()) -> FaultFacts:
    fault = suspects.fault
    place = found.place(proof, fault.sample_index) if found else None
    places: dict[object, DataPlace] = {}
    for each in [place, *(other.place(proof) for other in others)] if place else ():
        places.setdefault((each.file, each.line or 0, each.index or 0, each.key or ""), each)
    fitting = (each for column, some in suspects.direct if suspects.fit(column) >= 0.8 for each in some)
    likely = () if place else suspects.missing if suspects.came_with_the_data else suspects.with_the_token or fitting
    data = replace(
        fault.data or DataFacts(),
        place=place,
        places=tuple(places[key] for key in sorted(places)),  # type: ignore[type-var]
        candidates=tuple(each.place() for _, each in zip(range(_LISTED), likely, strict=False)),
        unsearched=() if place else tuple(suspects.files.unsearched),
        why_unsearched=next(iter(suspects.files.unsearched.values()), None),
    )
    return replace(fault, data=data)


class _Search:
    def __init__(
        self, session: Session, replay: Replay, fault: FaultFacts, site: Site | None, settled: list[FaultFacts]
    ) -> None:
        """`settled` gathers the faults whose list of records also has those of the faults that are like them."""
        self._session, self._replay, self._fault, self._site, self._settled = session, replay, fault, site, settled

    def told(self, reads: list[FileRead]) -> FaultFacts:
        if not reads or not _is_from_data(self._fault) or self._session.must_stop:
            return self._fault
        from assertdoc.inquiry.record_trials import RecordTrials, is_alike
        from assertdoc.records.data_files import DataFiles
        from assertdoc.records.suspects import Suspects

        if any(is_alike(self._fault, other) for other in self._settled):
            return self._fault
        # A dataset that opens a file for each sample has read only some of them so far.
        own = {file for contents in (self._fault.clues or Clues()).contents for file in contents.files}
        reads = [replace(read, and_its_like=True) if read.path in own else read for read in reads]
        reads += [FileRead(path, True) for path in own.difference(read.path for read in reads)]  # It only names them.
        files = DataFiles(reads, self._locate, self._go_on, self._session.report)
        suspects = self._suspects = Suspects(files, self._fault)
        trials = self._trials = RecordTrials(self._session, self._replay, self._fault, files)
        if self._session.may_rerun and (proved := self._marked() or self._mended()):
            return _told(suspects, proved[0], "trial", proved[1:])
        if _counts_positions(self._fault):
            return self._fault
        is_refuted = self._session.may_rerun and trials.were_conclusive
        return _told(suspects, None if is_refuted else suspects.only_one_possible(), "unique")

    def _locate(self, path: str) -> str:
        folder = self._replay.shield.folder
        if not folder or not os.path.isfile(written := os.path.join(folder, twin_of(path))):
            return path
        # A database that is merely opened for writing gets a copy too.
        return path if os.path.isfile(path) and filecmp.cmp(path, written) else written

    def _go_on(self, path: str) -> bool:
        self._session.observer.working(self._session.seconds, f"searching {os.path.basename(path)}")
        return not self._session.must_stop

    def _marked(self) -> list["Found"]:
        suspects, fault = self._suspects, self._fault
        if suspects.with_the_token or _counts_positions(fault):
            return []
        for column, holders in suspects.direct[:_MOST_COLUMNS]:
            found = self._trials.by_marking(holders[:_MARKS_IN_A_BYTE])
            if found is None and len(holders) > _MARKS_IN_A_BYTE and suspects.fit(column) >= 0.5:
                found = self._trials.by_marking(holders)
            if found is not None:
                return [found, *self._all_in(column, found)]
        return []

    def _all_in(self, column: tuple[str, str], first: "Found") -> list["Found"]:
        """With --keep-going, the other records of the column whose values get as far as the check."""
        if self._site is None or self._site.bad <= 1:
            return []
        value: Any = self._fault.violation.value
        offset, allows = value - first.cells[0][1], self._fault.violation.allows

        def is_bad(where: tuple[str, str], held: Any) -> bool:
            return where[1] == column[1] and not isinstance(held, str) and not allows(held + offset)

        holders = [found for some in self._suspects.holding(is_bad, None, 1 << 20).values() for found in some]
        return self._trials.all_by_marking(holders, offset) if len(holders) > 1 else []

    def _mended(self) -> list["Found"]:
        tried = []
        for suspects, mend in self._mendings():
            if (keys := [each.place() for each in suspects]) not in tried:
                tried.append(keys)
                if found := self._trials.by_mending(suspects, mend):
                    if self._site is None:
                        return [found]
                    self._settled.append(self._fault)
                    in_order = sorted(suspects, key=lambda each: (each.file.read.path, each.record.number))
                    return [found, *self._trials.all_by_mending(in_order, mend)]
        return []

    def _mendings(self) -> Iterator[tuple[list["Found"], "Mend"]]:
        suspects, fault = self._suspects, self._fault

        def usual(found: "Found") -> Any:
            return {cell: suspects.usual((found.file.group, cell[0]), cell[1]) for cell in found.cells}

        def respelt(found: "Found") -> Any:
            return {cell: suspects.meant((found.file.group, cell[0]), cell[1]) for cell in found.cells}

        def without_the_token(found: "Found") -> Any:
            token: Any = fault.data and fault.data.token
            return {cell: str(cell[1]).replace(token.text, "a") for cell in found.cells}

        if fault.length or _counts_positions(fault):
            yield suspects.longest(), lambda _: None
        elif suspects.came_with_the_data:
            yield suspects.missing, usual
        elif suspects.with_the_token:
            yield suspects.with_the_token, without_the_token
        else:
            yield suspects.odd(only_misspelt=True), respelt
            yield suspects.odd(only_misspelt=False), usual
            if isinstance(fault.violation.value, int) and fault.violation.value < 0:  # As a missing value's code is.
                yield suspects.missing, usual
                yield from ((alike, usual) for alike in suspects.like_its_own())
            yield suspects.own(), lambda _: None
