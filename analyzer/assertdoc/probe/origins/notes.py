"""What is remembered about a storage. Notes refer to older notes and to private copies, never to the job's tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ...protocol.facts import NonFinite
from ..loaders import Batch
from ..pipeline import storage_of
from ..pipeline.internals import small_bytes
from ..pipeline.sites import Spot
from .batches import Field
from .plans import Plan

# A running total would otherwise remember every step of the job.
MAX_DEPTH = 48
MAX_WRITES = 512
MAX_COPY_BYTES = 1 << 20
_new = tuple.__new__  # It saves a Python call.


class Birth(NamedTuple):
    """A tensor's registration in a module. Copies and casts inherit it."""

    kind: str  # "parameter" or "buffer".
    owner: str
    name: str
    site: Spot
    shape: tuple[int, ...]


class Taint(NamedTuple):
    """Why a storage holds values that are not finite."""

    is_nan: bool
    birth: NonFinite | None  # None when they were already in `view`, which can be followed further.
    view: View | None
    positions: Tensor | None  # In `view`: the first, and some spread over the rest.
    after: Taint | None = None  # The infinity that became this NaN.
    through_weights: bool = False
    loaded: bool = False  # Copied into a weight, as by load_state_dict.

    def settled(self) -> Taint:
        return self


class Suspicion(Protocol):
    """A Taint, or values that `guard()` will read only at a fault."""

    @property
    def is_nan(self) -> bool: ...

    def settled(self) -> Taint | None: ...


class Note:
    """The last write to a storage. Most fields keep their class-level default, which makes a note cheap.

    An exact note has the op's arguments, so single elements can be followed through it. The model's arithmetic gets
    only summaries.
    """

    era = 0  # Which tracker wrote it: writes between two trackers are unseen.
    plan: Plan | None = None
    site: Spot | None = None
    born: Birth | None = None
    learned = False  # Floating-point values that are not followed element by element.
    depth = 0

    # Exact notes.
    packed: list[Any] | None = None  # `args` and then `region`, with a plain tuple for each View, which is quicker.
    kwargs: dict[str, Any] | None = None
    before: Note | None = None  # For the elements outside the region.
    writes = 0
    constant: Any = None  # What `zeros`, `full` and the like wrote.
    field: Field | None = None  # The region is part of a batch, as a loader returned it.
    batch: Batch | None = None  # One that the values depend on.

    # Summaries.
    layer: Birth | None = None  # The weight of the last layer passed.
    squashed_by: str | None = None
    anchors: tuple[View, ...] = ()  # Batches whose rows divide this storage evenly, in order.
    size = 0  # In elements; set with `anchors`.

    checked = False  # It was searched for NaN and infinity, and `taint` tells the result.
    taint: Suspicion | None = None

    @functools.cached_property
    def region(self) -> View | None:
        """What was written."""
        return View(*self.packed[-1]) if self.packed else None

    @functools.cached_property
    def args(self) -> tuple[Any, ...] | None:
        """With a View for each tensor."""
        return tuple(View(*arg) if type(arg) is tuple else arg for arg in self.packed[:-1]) if self.packed else None

    def taint_of(self, is_nan: bool) -> Taint | None:
        taint = self.taint.settled() if self.taint else None
        return taint if taint and taint.is_nan == is_nan else None

    @property
    def holds_nan(self) -> bool:
        return self.taint is not None and self.taint.is_nan


class View(NamedTuple):
    """Where a tensor lay in its storage, and the note that the storage had then."""

    note: Note | None
    shape: torch.Size
    stride: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    kept: bytes | Tensor | None = None
    is_nan: Tensor | None = None  # For a side of a comparison that held NaN. The answers do not show where.

    @classmethod
    def of(cls, tensor: Tensor, note: Note | None, keep_values: bool = False) -> View:
        kept = (small_bytes(tensor) or small_copy(tensor)) if keep_values else None
        return _new(cls, (note, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, kept, None))

    @property
    def values(self) -> Tensor | None:
        if not isinstance(self.kept, bytes):
            return self.kept
        return torch.frombuffer(bytearray(self.kept), dtype=self.dtype).view(self.shape)

    def offsets(self, flat: Tensor) -> Tensor:
        """The places in the storage of these row-major positions."""
        return strided(flat, self.shape, self.stride) + int(self.offset)

    def positions(self, offsets: Tensor) -> Tensor:
        """The inverse of `offsets`, with -1 for a place outside the view."""
        rest = offsets - int(self.offset)
        inside, flat = (rest >= 0) & bool(self.shape.numel()), rest * 0
        for axis in sorted(range(len(self.shape)), key=lambda axis: -self.stride[axis]):
            if self.shape[axis] > 1 and self.stride[axis]:
                coordinate = rest // self.stride[axis]
                inside &= coordinate < self.shape[axis]
                rest = rest - coordinate * self.stride[axis]
                flat += coordinate * self.shape[axis + 1 :].numel()
        return flat.masked_fill(~inside | (rest != 0), -1)


def strided(flat: Tensor, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """Where row-major positions in `shape` lie, given the strides of its last axes."""
    found = flat * 0
    for size, stride in zip(reversed(shape), reversed(strides)):
        found += flat % size * stride
        flat = flat // size
    return found


def is_ordinary(tensor: Tensor) -> bool:
    """Notes need a shape, strides and values, which these others lack."""
    is_odd = torch.nn.parameter.is_lazy(tensor) or tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return not is_odd and tensor.layout is torch.strided


def covers_storage(tensor: Tensor) -> bool:
    is_as_large = tensor.numel() * tensor.element_size() == storage_of(tensor).nbytes()
    return is_as_large and (tensor.is_contiguous() or 0 not in tensor.stride())


def small_copy(tensor: Tensor) -> Tensor | None:
    return tensor.clone() if tensor.numel() * tensor.element_size() <= MAX_COPY_BYTES else None
