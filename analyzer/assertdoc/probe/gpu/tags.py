"""Which simulated GPU a tensor is on. The tag is on the storage: views and `.data` share it, and it dies with it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..pipeline import internals, own_state, own_state_of, state_of, storage_of, thread

HOST = -1

Device = torch.device  # The real class; `torch.device` itself may be replaced.
CPU = Device("cpu")
_STRIDED = torch.strided
_is_meta: Any = vars(internals.TensorBase)["is_meta"].__get__
_storage: Any = internals.TensorBase.untyped_storage


def device_of(tensor: Tensor) -> int | None:
    """It runs for each input of each op, so the common case is spelled out."""
    if type(tensor) is Tensor:
        try:
            return _storage(tensor).assertdoc_state.gpu  # type: ignore[no-any-return]
        except (AttributeError, NotImplementedError, RuntimeError):
            pass
    return state_of(tensor).gpu


def place_of(tensor: Tensor) -> int:
    ordinal = device_of(tensor)
    return HOST if ordinal is None else ordinal


def name_of(place: int) -> str:
    return "cpu" if place == HOST else f"cuda:{place}"


def tag(tensor: Tensor, ordinal: int) -> None:
    if _is_meta(tensor) or (type(tensor) is not Tensor and internals.is_fake(type(tensor))):
        return  # Meta and fake tensors hold no values, and keep their own idea of their device.
    state = own_state_of(tensor)
    state.gpu, state.unplaced = None if ordinal == HOST else ordinal, False
    if tensor.layout is not _STRIDED:
        for part in internals.sparse_parts(tensor):
            tag_storage(storage_of(part), ordinal)


def tag_storage(storage: Any, ordinal: int) -> Any:
    state = own_state(storage)
    state.gpu, state.unplaced = None if ordinal == HOST else ordinal, False
    return storage


def place_like(tensor: Tensor, model: Tensor) -> None:
    tag(tensor, place_of(model))
    own_state_of(tensor).unplaced = state_of(model).unplaced


def is_ordinal(device: object) -> bool:
    """numpy's integers count, as from `argmax` over each GPU's free memory."""
    return hasattr(device, "__index__") and not isinstance(device, (bool, Tensor))


def ordinal_of(device: Any) -> int:
    """The GPU that a `device` argument names, or HOST for any other device."""
    if is_ordinal(device):
        return int(device) if device >= 0 else thread.gpu
    parsed = device if isinstance(device, Device) else Device(device)
    if parsed.type != "cuda":
        return HOST
    return thread.gpu if parsed.index is None else parsed.index


def gpu_ordinal(device: object = None) -> int:
    """As `ordinal_of`, for the functions of torch.cuda, where None means the current GPU."""
    ordinal = HOST if device is None else ordinal_of(getattr(device, "idx", device))
    return thread.gpu if ordinal == HOST else ordinal
