"""What the probe tells the runner. Plain data that survives JSON; no torch, no advice."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Union

from .clues import Clues
from .reasons import Reason

# JSON has no NaN or infinity, so these are "nan", "inf" and "-inf".
Number = Union[int, float, str]

MAX_SAMPLES = 1024
UNCHECKED = "illegal-address"  # The family of a fault at which CUDA does not assert, but reads outside the tensor.


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    source: str
    user: bool  # False for the standard library and installed packages.


@dataclass(frozen=True)
class Violation:
    """One op's input that breaks the condition of its CUDA kernel."""

    op: str  # As users know it: "embedding", "index", "cross_entropy".
    family: str
    argument: str  # "index", "target", "input", "offsets", ...
    rule: str  # What CUDA accepts, in words: "0..5", "0..3 or -100", "a sum of 35".
    value: Number | None  # The first bad element in row-major order, or a count where no one element is bad.
    bound: int | None = None  # Exclusive.
    position: tuple[int, ...] | None = None
    shape: tuple[int, ...] = ()
    dtype: str = ""
    bad: int = 0  # How many elements are bad.
    minimum: Number | None = None
    maximum: Number | None = None
    lowest: int = 0  # That is allowed, with a bound.
    ignored: int | None = None  # Allowed too.

    def allows(self, element: float) -> bool:
        """Whether the same check would accept it. Without a bound, it is taken for a probability."""
        if self.bound is None:
            return 0 <= element <= 1
        return self.lowest <= element < self.bound or element == self.ignored


@dataclass(frozen=True)
class Site:
    """Where something was done: the user's innermost line, and the library that did it for them, if any."""

    user: Frame | None
    library: Frame | None = None  # The innermost frame below the user's that is not part of torch.


@dataclass(frozen=True)
class Change:
    """One op that changed the bad element on its way to the fault."""

    op: str  # An ATen name, or "cast".
    site: Site | None
    before: Number | None
    after: Number | None
    operand: Number | None = None  # The 1 of `x + 1`.
    dtype: str = ""  # Of the result.
    in_place: bool = False


@dataclass(frozen=True)
class Origin:
    """How the first bad element came to be."""

    # Where its trail ends: "data" (Python, numpy or a file), "loader", "padding" (added by a collate function),
    # "constant", "unwritten", "range", "random", "computed" or "unknown".
    source: str
    op: str | None = None
    site: Site | None = None
    value: Number | None = None  # What it was there.
    position: tuple[int, ...] | None = None  # Where it was there, for data.
    changes: tuple[Change, ...] = ()  # Oldest first.
    squashed_by: str | None = None  # A sigmoid, softmax or the like that was applied since the last layer.
    layer: str | None = None  # The class of the last layer that it passed.
    selected: bool = False  # An index, a mask or a sort picked it from among others on the way.
    shape: tuple[int, ...] | None = None  # Of the tensor that `position` is in.


@dataclass(frozen=True)
class Sample:
    index: int  # In the dataset that holds the data, below any Subset or ConcatDataset.
    loader_index: int  # In the dataset that the loader was given.
    dataset: str  # The class.
    name: str | None = None  # A variable of the job that holds the dataset.
    length: int | None = None
    loader: Site | None = None
    epoch: int = 0  # Whole passes that this loader had made before.
    streamed: bool = False  # An IterableDataset has no indices, so the samples before it in this pass are counted.


@dataclass(frozen=True)
class Limit:
    """What set the bound."""

    kind: str  # "parameter", "buffer", "layer" (its number of outputs) or "tensor".
    site: Site | None
    shape: tuple[int, ...]
    owner: str | None = None  # The class of the module.
    name: str | None = None  # The attribute of the module, or the op that made a plain tensor.


@dataclass(frozen=True)
class NonFinite:
    """The birth of a NaN or an infinity that reached the failing op."""

    value: str  # "nan", "inf" or "-inf".
    op: str | None  # None when it came with the data.
    site: Site | None
    step: int | None = None
    dtype: str = ""
    operands: tuple[Number, ...] = ()  # Of an elementwise op, at the first such element. `/=` has only its divisor.
    largest: Number | None = None  # The largest magnitude among the op's inputs.
    constant: bool = False  # Written on purpose, as masks are.
    backward: str | None = None  # The autograd node that was running.
    through_weights: bool = False
    loaded: bool = False  # The weights held it when they were loaded.
    module: str | None = None  # In the forward pass.


@dataclass(frozen=True)
class Spread:
    """The other values that this op was given, now and in earlier calls."""

    bad_values: tuple[Number, ...] = ()  # Distinct, ascending, and only the first few.
    earlier: int = 0  # How many values the earlier calls had.
    counts_up: bool = False  # The bad value ends a run such as 0, 1, 2, ...
    new_data: bool = False  # Earlier calls were fed by another loader, or were training while this one is not.
    on_edges: bool = False  # In a mask, the bad values lie between a lower and a higher neighbour.


@dataclass(frozen=True)
class DataPlace:
    """Where a sample is stored in a data file. Reports call it the record. With no line or index, only the file."""

    file: str
    line: int | None = None  # From 1.
    index: int | None = None  # A row of a binary table, or an element of a flat array, from 0.
    text: str | None = None  # Shortened, and otherwise as untrusted as the file.
    key: str | None = None  # Its place in a JSON document, such as "annotations[17]".
    sample: int | None = None
    column: str | None = None  # Of the bad value.
    proof: str | None = None  # "trial", or "unique" for the only one possible. None for a candidate.


@dataclass(frozen=True)
class Token:
    """The bad id, as the job's tokenizer reads it."""

    text: str | None  # None when the tokenizer has no such id either.
    vocabulary: int  # With the added tokens.
    before: str = ""
    after: str = ""
    added: bool = False
    added_at: Site | None = None
    added_by: str | None = None  # A file of the tokenizer's, when no line added it.
    role: str | None = None  # Such as "eos_token".
    models_own: str | None = None  # The token that the model's config gives that role.


@dataclass(frozen=True)
class Generation:
    prompt: int  # Tokens.
    setting: str  # What limits the length, such as "max_new_tokens".
    limit: int


@dataclass(frozen=True)
class DataFacts:
    """What the job's data and files tell about a fault."""

    place: DataPlace | None = None  # Of the first bad element.
    places: tuple[DataPlace, ...] = ()  # Of all the guilty samples.
    unsearched: tuple[str, ...] = ()  # Files that were too large, or for which there was no time.
    why_unsearched: str | None = None  # The first of them.
    candidates: tuple[DataPlace, ...] = ()  # Where no record was proved.
    token: Token | None = None
    generation: Generation | None = None


@dataclass(frozen=True)
class Training:
    """How the last steps before a NaN went."""

    losses: tuple[Number, ...]  # Oldest first, one for each backward pass.
    learning_rate: float | None = None
    first_layer: str | None = None  # Where the NaN or infinity was born, or else the first whose weights hold one.


@dataclass(frozen=True)
class FaultFacts:
    violation: Violation
    stack: tuple[Frame, ...]  # Outermost first, without the probe's own frames.
    module: str | None = None
    rank: int | None = None
    step: int | None = None  # Steps finished before the fault, so the first step is 0.
    compiled: bool = False  # Inside a torch.compile region.
    backward: bool = False
    origin: Origin | None = None
    sample: Sample | None = None  # Of the first bad element.
    samples: tuple[Sample, ...] = ()  # Of all bad elements, without repeats; at most MAX_SAMPLES, unless it goes on.
    limit: Limit | None = None
    non_finite: tuple[NonFinite, ...] = ()  # Oldest first: an infinity may come before the NaN that it led to.
    spread: Spread | None = None
    job_step: int | None = None  # `step`, as a job that has resumed from a checkpoint counts it.
    instead: str | None = None  # What a GPU would do here in place of an assert, inside a library's own kernel.
    data: DataFacts | None = None
    clues: Clues | None = None
    training: Training | None = None
    length: int | None = None  # Of `sample`, where it is named for being too long.
    by_own_guard: bool = False  # The job has a `guard()` in it, which met the fault before the replay did.
    is_step_estimated: bool = False  # It assumes that the job keeps its pace on the batches that were skipped.
    is_step_known: bool = True  # If not, `step` is only what a sift counts, by which its trials can find their way.

    @property
    def sample_index(self) -> int | None:
        return None if self.sample is None or self.sample.streamed else self.sample.index


@dataclass(frozen=True)
class Misplaced:
    """The tensor behind a device error."""

    device: str
    wanted: str
    shape: tuple[int, ...]
    dtype: str
    name: str | None = None  # A variable of the job, or "Class.member" of a running module.
    kind: str | None = None  # "parameter", "buffer", or a module's plain "attribute", which `.to()` leaves behind.
    made: Site | None = None
    moved: Site | None = None  # Where the job made a copy of it on the wanted device.
    dropped: bool = False  # That line throws the copy away.


@dataclass(frozen=True)
class Substitution:
    """Something that the simulated machine did differently from a GPU."""

    id: str
    text: str


@dataclass(frozen=True)
class Progress:
    """Running totals of one process."""

    steps: int = 0  # Optimiser steps, or outermost forward calls in a job without an optimiser.
    ops: int = 0  # Ops run on watched tensors.
    checks: int = 0  # Guards evaluated.
    loaders: int = 0  # DataLoaders made.
    read: int = 0  # Batches that they loaded.
    skipped: int = 0  # Those of them that a sift kept from the job.
    repeats: int = 0  # Batches that a sift did not load, because they hold the same as an earlier pass.
    to_read: int = 0  # Batches left in the current pass, if that is known.
    fresh: int = 0  # Batches that a sift read in a first pass whose end was known.
    unfinished: int = 0  # Datasets that have a loader, and of which a sift has not read every sample.
    weights: int = 0  # Bytes of parameters that a skim does without.


SiftEvent = Literal[
    "skipped",
    "by-value",  # Python hides how some fields reach a check.
    "unread",  # A loader.
    "uncounted",  # It may wait for a counter of the job's own, which skipped batches do not move.
]


@dataclass(frozen=True)
class Sifting:
    """Something that a sift did, or left undone."""

    event: SiftEvent
    site: Site | None = None  # Where the loader was made.


@dataclass(frozen=True)
class Undecided:
    """A reason why the replay cannot give a verdict."""

    reason: Reason
    detail: str
    stack: tuple[Frame, ...] = ()
    address: str | None = None  # That the shield kept the job from.

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", Reason(self.reason))  # JSON has only its text.


@dataclass(frozen=True)
class Unjudged:
    """A place where a check met values that depend on skipped work. Each is recorded once."""

    op: str
    argument: str
    stack: tuple[Frame, ...]
    read_at: tuple[Frame, ...] = ()  # Where the job's runs part ways, if that is the reason for the doubt.
    suspect: str = ""  # The bad value that it met, if any. It may come from a stand-in.


@dataclass(frozen=True)
class Absent:
    """Something that the job looked for on this machine, and went on without."""

    kind: str  # "package" or "program".
    name: str
    words: tuple[str, ...] = ()  # The names that the import would have set, or the work that the program was given.
    by_the_job: bool = False  # The import is in the user's own code.


@dataclass(frozen=True)
class Ranks:
    """A batch job ran with fewer ranks than it had asked for."""

    asked: int
    run: int


@dataclass(frozen=True)
class ArrayTask:
    """The one task of an array job that ran."""

    task: int
    tasks: str  # As the job lists them.


# What became of a stand-in that left torch: a float that was only summed or printed, a value that cannot be watched,
# such as an array, or a branch or a size.
LOGGED, KEPT, DECIDED = "logged", "kept", "decided"


@dataclass(frozen=True)
class StandInRead:
    """Recorded once for each place and use."""

    use: str
    stack: tuple[Frame, ...]
    ops: int  # How many its process had run.


@dataclass(frozen=True)
class Branch:
    """A stand-in has answered a question of the job's. Recorded once for each place and answer."""

    place: int  # The same in each run.
    answer: bool
    stack: tuple[Frame, ...]


@dataclass(frozen=True)
class CheckPlace:
    place: int
    op: str
    argument: str
    stack: tuple[Frame, ...]
