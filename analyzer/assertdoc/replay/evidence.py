"""Everything known about a job so far, gathered from the probe's records."""

import math
from dataclasses import dataclass, field, fields

from assertdoc.protocol.facts import (
    Absent,
    ArrayTask,
    FaultFacts,
    Progress,
    Ranks,
    Sifting,
    StandInRead,
    Substitution,
    Undecided,
    Unjudged,
)
from assertdoc.protocol.messages import Ended, Raised, Reader, Record, Signalled, Started, TorchLoaded
from assertdoc.protocol.serving import Listening
from assertdoc.protocol.sift_messages import Unconfirmed
from assertdoc.replay.fault_sites import Sites, line_of
from assertdoc.replay.skim.trace import Trace


@dataclass
class Process:
    argv: tuple[str, ...] = ()
    worker: bool = False
    torch: bool = False
    used_gpu: bool = False
    ended: Ended | None = None


@dataclass
class Evidence:
    """Lists are in order of time."""

    processes: dict[int, Process] = field(default_factory=dict)
    faults: list[FaultFacts] = field(default_factory=list)  # The first at each site.
    sites: Sites = field(default_factory=Sites)
    unjudged: dict[object, Unjudged] = field(default_factory=dict)
    undecided: list[Undecided] = field(default_factory=list)
    errors: list[tuple[Process, Raised]] = field(default_factory=list)
    caught: list[Raised] = field(default_factory=list)
    failed_exits: list[tuple[Process, Ended]] = field(default_factory=list)
    signalled: set[int] = field(default_factory=set)
    substitutions: dict[str, Substitution] = field(default_factory=dict)
    totals: dict[int, Progress] = field(default_factory=dict)
    torch: str | None = None
    circumstances: dict[object, None] = field(default_factory=dict)  # Of the machine and the launch; no repeats.
    trusted_until: float = math.inf  # When the job first got a value that a GPU would not have given it.
    answers: list[object] = field(default_factory=list)  # All other messages, such as those that a trial asked for.
    trace: Trace = field(default_factory=Trace)

    def update(self, reader: Reader) -> None:
        for record in reader.read_new():
            self.add(record)
        self.totals = reader.progress
        for pid, totals in self.totals.items():
            self.processes.setdefault(pid, Process()).used_gpu = totals.ops > 0

    def add(self, record: Record) -> None:
        process = self.processes.setdefault(record.pid, Process())
        if isinstance(record.fact, FaultFacts | Unjudged | StandInRead):
            self.trusted_until = min(self.trusted_until, record.time)
        self.trace.add(record)
        match record.fact:
            case Started(argv, worker):
                process.argv, process.worker, process.ended = argv, worker, None
            case TorchLoaded(version):
                process.torch = True
                self.torch = version or self.torch
            case FaultFacts() as fault:
                if self.sites.add(fault):
                    self.faults.append(fault)
            case Unjudged() as check:
                self.note(check)
            case Undecided() as reason:
                self.undecided.append(reason)
            case Raised(caught=True) as error:
                self.caught.append(error)
            case Raised() as error:
                self.errors.append((process, error))
            case Ended() as ended:
                process.ended = ended
                if ended.status:
                    self.failed_exits.append((process, ended))
            case Absent() | ArrayTask() | Ranks() | Sifting() | Unconfirmed() | Listening():
                self.circumstances[record.fact] = None
            case Signalled(pid):
                self.signalled.add(pid)
            case Substitution() as substitution:
                self.substitutions.setdefault(substitution.id, substitution)
            case answer:
                self.answers.append(answer)

    def note(self, check: Unjudged) -> None:
        place = (line_of(check.stack), check.op, check.argument)
        if place not in self.unjudged or (check.suspect and not self.unjudged[place].suspect):
            self.unjudged[place] = check

    def retract(self, fault: FaultFacts) -> None:
        self.faults.remove(fault)
        self.sites.remove(fault)

    @property
    def progress(self) -> Progress:
        """Ranks take the same steps side by side, so steps are the most of any process; the rest adds up."""
        totals = list(self.totals.values())  # Another thread may be adding to them.
        sums = {item.name: sum(getattr(total, item.name) for total in totals) for item in fields(Progress)}
        return Progress(**{**sums, "steps": max((total.steps for total in totals), default=0)})

    def unjudged_checks(self) -> tuple[Unjudged, ...]:
        """Those that met a bad value first, and branches last."""
        return tuple(
            sorted(
                self.unjudged.values(),
                key=lambda check: (not check.suspect, check.op in ("branch", "other-end")),
            )
        )

    def vanished(self) -> list[Process]:
        """Processes that used torch and ended without a word, as after SIGKILL or a segmentation fault."""
        return [
            process
            for pid, process in self.processes.items()
            if (process.torch or process.used_gpu) and process.ended is None and pid not in self.signalled
        ]
