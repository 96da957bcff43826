"""The JSON of a replay. `as_json.py` fills these types, and `make docs` writes schemas/replay.schema.json from them.

A field is `NotRequired` if an earlier release's reports lack it. A dataclass stands for its fields.
"""

from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

from assertdoc.inquiry.same_fault import Comparison
from assertdoc.protocol import facts
from assertdoc.protocol.facts import Frame
from assertdoc.protocol.serving import Request
from assertdoc.protocol.settings import ShieldKind
from assertdoc.replay.kept_folder import KeptFiles

Number = int | float | Literal["nan", "inf", "-inf"] | None


class Line(TypedDict):
    """The innermost line of the user's own code. The file is relative if it is inside the project."""

    file: str | None
    line: int | None
    source: str | None


class Place(Line):
    stack: list[Frame]


class Site(Line):
    """Takes the place of `facts.Site`. `library` is where a library did it for the user's line."""

    library: str | None


class Record(TypedDict):
    """Where a sample is stored. `line` counts from 1, and `index` from 0."""

    file: str | None
    line: int | None
    index: int | None
    text: str | None
    key: NotRequired[str | None]
    sample: NotRequired[int | None]
    column: NotRequired[str | None]
    proof: NotRequired[str | None]
    candidates: NotRequired[list["Record"]]


class Check(Place):
    family: str
    op: str
    argument: str
    rule: str
    bound: int | None
    bad: int
    minimum: Number
    maximum: Number
    module: str | None


class Checked(TypedDict):
    """How much of the data a trial saw."""

    samples: int
    of: int | None


class Spot(TypedDict):
    """A file, perhaps with a line, or else a flag of the command."""

    file: str | None
    line: int | None
    flag: str | None


class Fix(Spot):
    """`patch` is for `git apply` in the job's working folder. `command` takes the place of the job's."""

    summary: str
    patch: str | None
    command: list[str] | None
    trial: Literal["passed", "not-tried"]
    checked: Checked | None


class Counts(TypedDict):
    """The values that reached the failing check in one pass."""

    total: int
    bad: int
    low: float | None
    high: float | None
    kinds: int
    checked: Checked | None


class ValueSource(Spot):
    text: str


class LimitSource(ValueSource):
    proved: bool


class Setting(TypedDict):
    file: str
    key: str


class FixSearch(TypedDict):
    trials: int
    seconds: float
    unfinished: str | None


class Fault(Check):
    """The first op that would assert on CUDA."""

    value: Number
    position: list[int] | None
    shape: list[int]
    dtype: str
    rank: int | None
    step: int | None
    job_step: NotRequired[int | None]
    compiled: bool
    backward: bool
    unconfirmed: NotRequired[list[str]]
    request: NotRequired[Request | None]
    instead: NotRequired[str | None]
    sample: int | None
    samples: list[facts.Sample]
    record: NotRequired[Record | None]
    records: NotRequired[list[Record]]
    record_candidates: NotRequired[list[Record]]
    not_searched: NotRequired[list[str]]
    token: NotRequired[str | None]
    bound_setting: NotRequired[Setting | None]
    origin: facts.Origin | None
    non_finite: list[facts.NonFinite]
    limit: facts.Limit | None
    cause: str | None
    why: str | None
    fix: str | None
    fixes: NotRequired[list[Fix]]
    counts: NotRequired[Counts | None]
    limit_source: NotRequired[LimitSource | None]
    value_source: NotRequired[ValueSource | None]
    fix_search: NotRequired[FixSearch]


class Error(Place):
    """An error of the job's own."""

    type: str
    message: str
    rank: int | None
    hidden: bool
    misplaced: NotRequired[facts.Misplaced | None]


class Inconclusive(Place):
    """docs/json.md lists the reasons. More may be added."""

    reason: str
    detail: str


class Unjudged(Place):
    op: str
    argument: str
    suspect: NotRequired[str | None]
    parted_at: NotRequired[Place | None]


class Skim(TypedDict):
    unjudged: list[Unjudged]
    extra_runs: NotRequired[int]
    only_opening: NotRequired[bool]


class Sift(TypedDict):
    read: int
    ran: int
    repeats: int
    unread: list[str]
    whole: NotRequired[bool]


class FaultSite(Check):
    calls: int
    samples: list[int]
    untraced: int
    records: NotRequired[list[Record]]


class KeepGoing(TypedDict):
    complete: bool
    sites: list[FaultSite]
    error: NotRequired[Error | None]
    inconclusive: NotRequired[Inconclusive | None]


class Progress(TypedDict):
    steps: int
    ops: int
    checks: int


class Beside(TypedDict):
    """The run that did not give the verdict, where the replay chose its own way."""

    way: str
    ended: str
    progress: Progress


class Stopped(TypedDict):
    kind: str
    target: str
    count: int


class Shield(TypedDict):
    """`folder` holds what the job wrote. `sealed` says that the system itself was seen to hold native code in."""

    kind: ShieldKind
    gaps: list[str]
    folder: str | None
    written: list[str]
    files: int
    size: int
    sealed: NotRequired[bool]
    stopped: NotRequired[list[Stopped]]


class Recording(TypedDict):
    folder: str
    batches: int
    incomplete: bool
    ranks: list[int]
    steps: list[int]


class Report(TypedDict):
    """Fields may be added without a new schema_version."""

    schema_version: Literal[1]
    outcome: Literal["fault", "clean", "other-error", "inconclusive"]
    fault: Fault | None
    error: Error | None
    inconclusive: Inconclusive | None
    skim: Skim | None
    keep_going: KeepGoing | None
    sift: NotRequired[Sift | None]
    diagnosis: dict[str, Any] | None
    recording: NotRequired[Recording | None]
    device: Literal["cpu", "cuda"]
    seed: NotRequired[int | None]
    log: Comparison | None
    reproducer: str | None
    command: list[str]
    project: str
    exit_status: int | None
    torch: str | None
    seconds: float
    progress: Progress
    way: NotRequired[str]
    beside: NotRequired[Beside | None]
    substitutions: list[facts.Substitution]
    shield: Shield
    output: str
    ranks: NotRequired[facts.Ranks | None]
    array_task: NotRequired[facts.ArrayTask | None]
    kept: NotRequired[KeptFiles | None]
