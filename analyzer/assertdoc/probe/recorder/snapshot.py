"""A batch as JSON and bytes, and the way back.

The batch's classes are never stored. Playing back takes a batch from the job's own loader, and puts the recorded values
into it, so that a BatchEncoding or a graph stays what it is.
"""

from __future__ import annotations

import copy
import enum
import functools
import itertools
import numbers
import struct
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ...protocol.recording.ring import encode
from ..loaders.nesting import MAX_NESTING, MAX_PARTS, NOT_DATA, parts_of
from ..pipeline import internals

MAX_FLOAT_BYTES = 1 << 16  # Boxes, coordinates and targets. Larger floats are images and features.
_MAX_BOOL_BYTES = 1 << 22  # They hold no bad value, so they may not crowd out other batches.
_NARROWED_FROM_BYTES = 1 << 20
_NARROW_TYPES = (torch.uint8, torch.int8, torch.int16, torch.int32)
_LONG_LIST = 16

_SCALARS = frozenset({int, float, bool, str, type(None)})
_CONTAINERS = frozenset({dict, list, tuple})
_KEYS = (str, int)
_HOLDS_NO_DATA = (*NOT_DATA, enum.Enum)

# A node is one of these, or a scalar, or a plain list of scalars under VALUES.
TENSOR, ARRAY, VALUES, LIST, DICT, OBJECT, UNKNOWN = "tensor", "array", "values", "list", "dict", "object", "unknown"
NUMBERS, ROWS = "numbers", "rows"  # A long list as bytes; many lists as their lengths and all their items.
NOTHING = encode([UNKNOWN])


class Snapshot:
    """It runs none of the batch's code, and reads no tensor that is not in host memory.

    It writes its JSON as it goes, because the encoder is slow to start and this runs for each batch of a real job.
    """

    incomplete = False  # Some values were left out.
    size = 0  # Of `data`, in bytes.
    _parts = 0
    _copies: tuple[Tensor, ...] = ()  # Their memory is in `data`.

    def __init__(self, batch: object, room: int, with_python_values: bool = True) -> None:
        self.data: list[memoryview] = []
        self._room, self._with_python_values = room, with_python_values
        self.json = self._node(batch, 0)

    def _node(self, value: Any, depth: int) -> str:
        kind = type(value)
        if kind is Tensor:
            return self._tensor(value)
        if kind in _SCALARS:
            return encode(value) if kind is not str or self._with_python_values else self._left_out()
        self._parts += 1
        if kind not in _CONTAINERS:  # These classes are slow to ask.
            if isinstance(value, Tensor):
                return self._tensor(value)
            if isinstance(value, _HOLDS_NO_DATA):
                return NOTHING
            if _is_numpys_number(value):
                return encode(value.item())
        if depth >= MAX_NESTING or self._parts > MAX_PARTS:
            return self._left_out()
        if isinstance(value, dict):
            return self._members(DICT, value.items(), depth)
        if isinstance(value, (list, tuple)):
            if len(value) > _LONG_LIST and (packed := self._packed(value, depth)):
                return packed
            if not _SCALARS.issuperset(map(type, value)):
                return f'["{LIST}",[{",".join([self._node(item, depth + 1) for item in value])}]]'
            return encode([VALUES, value]) if self._with_python_values else self._left_out()
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None) and value.dtype.kind in "biuf":
            raw = memoryview(value.tobytes()) if self._has_room(value.nbytes, value.dtype.kind == "f") else None
            return f'["{ARRAY}","{value.dtype.str}",{list(value.shape)},{self._keep(raw)}]'
        members = parts_of(value)
        return self._left_out() if members is None else self._members(OBJECT, members, depth)

    def _packed(self, items: Any, depth: int) -> str | None:
        """Without a Python call or any text for each number. None for a list that is not that regular."""
        first, codes = items[0], ""
        if type(first) in (list, tuple) and len(first) <= _LONG_LIST and len(set(map(type, items))) == 1:
            flat = self._packed(list(itertools.chain.from_iterable(items)) or [None], depth + 1)
            return flat and f'["{ROWS}","{type(first).__name__}",{self._node(list(map(len, items)), depth)},{flat}]'
        if type(first) is int or (_is_numpys_number(first) and type(first.item()) is int):
            codes = "iq"  # The narrower one halves what is written.
        elif type(first) is float and len(set(map(type, items))) == 1:
            codes = "d"
        for code in codes if self._has_room(8 * len(items), False) else "":
            try:
                raw = _packer(len(items), code)(*items)
            except (struct.error, TypeError):
                continue
            return f'["{NUMBERS}","{code}",{self._keep(memoryview(raw))}]'
        return None

    def _members(self, kind: str, members: Iterable[tuple[Any, Any]], depth: int) -> str:
        pairs = [f"[{_key(key)},{self._node(item, depth + 1)}]" for key, item in members if type(key) in _KEYS]
        return f'["{kind}",[{",".join(pairs)}]]'

    def _left_out(self) -> str:
        self.incomplete = True
        return NOTHING

    def _tensor(self, tensor: Tensor) -> str:
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            return self._left_out()
        start, size, is_float = _tensor_header(tensor.dtype, tensor.shape)
        raw, stored_as = None if size else memoryview(b""), ""
        if size > _NARROWED_FROM_BYTES and tensor.dtype is torch.int64 and tensor.is_cpu and size <= 8 * self._room:
            tensor = _narrowed(tensor)
            self._copies += (tensor,)
            size, stored_as = tensor.nbytes, f',"{tensor.dtype}"'
        if size and self._has_room(size, is_float) and (size <= _MAX_BOOL_BYTES or tensor.dtype is not torch.bool):
            if not tensor.is_contiguous() and tensor.is_cpu:
                tensor = tensor.detach().contiguous()
                self._copies += (tensor,)
            raw = internals.host_bytes(tensor, size)
        return f"{start}{self._keep(raw)}{stored_as}]"

    def _has_room(self, size: int, is_float: bool) -> bool:
        return self.size + size <= self._room and not (is_float and size > MAX_FLOAT_BYTES)

    def _keep(self, raw: memoryview | None) -> str:
        """Where the bytes will be: their start and their length."""
        if raw is None:
            self.incomplete = True
            return "null"
        self.data.append(raw)
        start, self.size = self.size, self.size + len(raw)
        return f"[{start},{len(raw)}]"


def _is_numpys_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and type(value).__module__ == "numpy"


def _narrowed(tensor: Tensor) -> Tensor:
    """A mask of class ids takes an eighth of the room."""
    with internals.unwatched():
        low, high = map(int, tensor.aminmax())
        fitting = (kind for kind in _NARROW_TYPES if torch.iinfo(kind).min <= low and high <= torch.iinfo(kind).max)
        return tensor.type(next(fitting, tensor.dtype))


@functools.lru_cache(MAX_PARTS)
def _packer(count: int, code: str) -> Callable[..., bytes]:
    return struct.Struct(f"{count}{code}").pack


_key = functools.lru_cache(MAX_PARTS, typed=True)(encode)


@functools.lru_cache(MAX_PARTS)
def _tensor_header(dtype: torch.dtype, shape: torch.Size) -> tuple[str, int, bool]:
    """The start of such a tensor's node, its size in bytes, and whether it holds floats."""
    start = f'["{TENSOR}","{dtype}",{list(shape)},'
    return start, shape.numel() * dtype.itemsize, dtype.is_floating_point or dtype.is_complex


class Misfit(Exception):
    """The job's batches are not built like the recorded ones."""


def restore(node: Any, template: Any, read: Callable[[int, int], bytes]) -> Any:
    """`template` with the recorded values. It is changed in place, where it can be."""
    if not isinstance(node, list):
        return node
    kind, *details = node
    if kind in (TENSOR, ARRAY):
        return _restore_values(kind, details, template, read)
    if kind in (VALUES, LIST, NUMBERS, ROWS) and isinstance(template, (list, tuple)):
        items = details[0]
        if kind == NUMBERS:
            items = memoryview(read(*details[1])).cast(details[0]).tolist()
        elif kind == ROWS:
            row, flat = tuple if details[0] == "tuple" else list, iter(restore(details[2], [], read))
            items = [row(itertools.islice(flat, length)) for length in restore(details[1], [], read)]
        elif kind == LIST:
            spares = [_spare(template, at) for at in range(len(items))]
            items = [restore(item, spare, read) for item, spare in zip(items, spares)]
        return type(template)(*items) if hasattr(template, "_fields") else type(template)(items)
    members = template if kind == DICT else getattr(template, "__dict__", None)
    if kind in (DICT, OBJECT) and isinstance(members, dict):
        for key, child in details[0]:
            members[key] = restore(child, members.get(key), read)
    elif kind != UNKNOWN:
        raise Misfit(f"the recorded batch has a {kind} where the job's has {type(template).__name__}")
    return template


def _spare(template: Any, at: int) -> Any:
    """The recorded list may be longer, as with more boxes or a fuller batch."""
    return template[at] if at < len(template) else copy.deepcopy(template[-1]) if template else None


def _restore_values(kind: str, details: list[Any], template: Any, read: Callable[[int, int], bytes]) -> Any:
    name, shape, place, *narrowed = details
    if place is None:  # Too large to record. The samples were loaded again.
        return _stretched(template, shape)
    if kind == ARRAY:
        return sys.modules["numpy"].frombuffer(bytearray(read(*place)), name).reshape(shape)
    dtype, *stored_as = (getattr(torch, each.removeprefix("torch.")) for each in (name, *narrowed))
    if place[1]:
        values = torch.frombuffer(bytearray(read(*place)), dtype=(*stored_as, dtype)[0]).view(shape).type(dtype).clone()
    else:
        values = torch.zeros(shape, dtype=dtype, device="cpu")
    if isinstance(template, Tensor) and type(template) is not Tensor:
        values = values.as_subclass(type(template))
        vars(values).update(vars(template))  # The format of torchvision's boxes, say.
    return values


def _stretched(template: Any, shape: list[int]) -> Any:
    """A random crop gives another size each time. Repeating or leaving out elements makes up no value."""
    if getattr(template, "ndim", None) != len(shape) or (0 in template.shape and 0 not in shape):
        raise Misfit(f"the recorded batch has a tensor of shape {shape} that the job's lacks")
    for dim, (held, wanted) in enumerate(zip(template.shape, shape)):
        if held != wanted:
            template = template[(*[slice(None)] * dim, [at * held // wanted for at in range(wanted)])]
    return template
