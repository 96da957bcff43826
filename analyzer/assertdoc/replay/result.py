"""The outcome of a replay, as plain frozen data."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from assertdoc.explain.diagnosis.result_types import Diagnosis
from assertdoc.protocol.facts import FaultFacts, Frame, Misplaced, Progress, Substitution, Undecided, Unjudged
from assertdoc.protocol.reasons import Doubt, Reason
from assertdoc.protocol.serving import Request
from assertdoc.protocol.settings import ShieldKind
from assertdoc.protocol.way import Way
from assertdoc.replay.fault_sites import Site
from assertdoc.replay.fix_result import Remedy
from assertdoc.replay.kept_folder import KeptFiles
from assertdoc.replay.options import Options
from assertdoc.replay.recording import Recording
from assertdoc.replay.shield.stops import Stop


class Outcome(str, Enum):
    FAULT = "fault"
    CLEAN = "clean"
    OTHER_ERROR = "other-error"
    INCONCLUSIVE = "inconclusive"


_EXIT_CODES = {Outcome.CLEAN: 0, Outcome.FAULT: 1, Outcome.OTHER_ERROR: 1, Outcome.INCONCLUSIVE: 3}


@dataclass(frozen=True)
class ScriptError:
    """The job failed for a reason of its own."""

    type: str  # The exception's class, or "SystemExit" for a bare exit status.
    message: str
    stack: tuple[Frame, ...] = ()
    rank: int | None = None
    hidden: bool = False  # The command as a whole still exited with 0.
    misplaced: Misplaced | None = None  # For a device error.
    fault: FaultFacts | None = None  # For the error of the job's own `guard()`.

    @property
    def summary(self) -> str:
        return first_line(f"{self.type}: {self.message}").removesuffix(": ")


@dataclass(frozen=True)
class KernelAssert:
    """A kernel that no guard stopped asserted on the real GPU."""

    diagnosis: Diagnosis  # Of the job's output. Its findings are device asserts, and there is at least one.
    stack: tuple[Frame, ...] = ()
    rank: int | None = None


@dataclass(frozen=True)
class Shield:
    """How the job was sealed off, what it did to its view of the files, and what was stopped."""

    kind: ShieldKind
    gaps: tuple[str, ...] = ()  # What it does not cover on this machine.
    folder: str | None = None  # Holds what the job wrote; None when it wrote nothing.
    written: tuple[str, ...] = ()  # The first few, by the paths that the job used.
    files: int = 0
    size: int = 0  # Bytes.
    sealed: bool = False  # The system itself was seen to stop writes, connections and signals.
    stopped: Mapping[Stop, int] = field(default_factory=dict)  # How often.


@dataclass(frozen=True)
class ExtraRuns:
    """The runs with other stand-ins that a skim was compared with."""

    count: int
    only_opening: bool = False  # The stand-ins were only logged, so the runs were stopped once they agreed.
    same_data: bool = True  # Otherwise only the places and limits of the checks could be compared.
    failure: ScriptError | None = None  # What ended one of them early.
    unfinished: bool = False  # Some gave no answer, for lack of time.


class Ended(str, Enum):
    OVERTAKEN = "overtaken"  # The other run answered first.
    TOO_LONG = "too-long"
    TOO_BIG = "too-big"
    CUT_SHORT = "cut-short"  # By a timeout, Ctrl-C or an op that the CPU lacks.


@dataclass(frozen=True)
class Reach:
    """How far a run got that did not give the verdict."""

    way: Way
    progress: Progress
    ended: Ended
    seconds_left: float | None = None  # Until it would have got as far as the other.


@dataclass(frozen=True)
class Replay:
    command: tuple[str, ...]
    options: Options
    project: str
    verdict: FaultFacts | KernelAssert | ScriptError | Undecided | None  # None is a clean run.
    progress: Progress
    seconds: float
    exit_status: int | None  # Negative for a signal; None when the replay stopped the job.
    torch: str | None
    substitutions: tuple[Substitution, ...]
    shield: Shield
    output: str  # The file that holds the job's stdout and stderr.
    output_tail: tuple[str, ...] = ()
    printed_traceback: bool = False  # Near the end of the output. In a clean run, the job caught that error itself.
    unjudged: tuple[Unjudged, ...] = ()  # The checks that a skim had to leave out.
    sites: tuple[Site, ...] = ()  # Every fault, with --keep-going.
    cut_short: ScriptError | Undecided | None = None  # What ended a --keep-going run before the job's end.
    recording: Recording | None = None  # What was played in place of the job's own batches.
    circumstances: tuple[object, ...] = ()  # Facts about the machine and the launch: Absent, ArrayTask and Ranks.
    kept: KeptFiles | None = None  # If the job used or added to them.
    extra_runs: ExtraRuns | None = None
    remedy: Remedy | None = None  # None if there was no search for a fix.
    mistakes: tuple[str, ...] = ()  # Tracebacks of our own errors, in work that the verdict could do without.
    way: Way = Way.FULL  # Of the trial that gave the verdict; `options.way` is what the user asked for.
    trial_seconds: float = 0  # How long that trial took.
    beside: Reach | None = None  # The other run, where the replay chose its own way.
    doubts: tuple[Doubt, ...] = ()  # A fault is confirmed if there are none.
    request: Request | None = None  # That a server failed on.

    @property
    def outcome(self) -> Outcome:
        if isinstance(self.verdict, FaultFacts | KernelAssert):
            return Outcome.FAULT
        if isinstance(self.verdict, ScriptError):
            return Outcome.OTHER_ERROR
        return Outcome.CLEAN if self.verdict is None else Outcome.INCONCLUSIVE

    @property
    def exit_code(self) -> int:
        if self.options.allow_unjudged and getattr(self.verdict, "reason", None) in (Reason.UNJUDGED, Reason.SIFTED):
            return 0
        return _EXIT_CODES[self.outcome]


def first_line(text: str) -> str:
    return "".join(text.lstrip().splitlines()[:1])[:300]


def user_frame(stack: tuple[Frame, ...]) -> Frame | None:
    """The innermost frame of the user's own code."""
    return next((frame for frame in reversed(stack) if frame.user), None)


def library_frame(stack: tuple[Frame, ...]) -> Frame | None:
    """The innermost library frame below the user's. Torch, and a tensor subclass, only pass the call on."""
    for frame in itertools.takewhile(lambda frame: not frame.user, reversed(stack)):
        passes_on = frame.function == "__torch_function__" or "-packages/torch/" in frame.file.replace("\\", "/")
        if not passes_on and not frame.file.startswith("<"):
            return frame
    return None


def shown_frame(stack: tuple[Frame, ...]) -> Frame | None:
    """The line to name. A job that is started by a package's own command has none of the user's."""
    return user_frame(stack) or library_frame(stack) or (stack[-1] if stack else None)
