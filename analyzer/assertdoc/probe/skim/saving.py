"""Saving, copying and sharing keep a tensor's mark. A hollow tensor is saved as its shape alone.

Such a file loads in a skim and fails anywhere else, so it cannot pass for a checkpoint.
"""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor

from ..gpu import tags
from ..gpu.placement import TENSOR
from ..gpu.storages import STORAGE, rebuild_shared, reduce_shared
from ..patching import AnyFunction, Patches
from ..pipeline import internals, own_state, own_state_of
from ..pipeline.state import arrived, stored_state, travelling_state
from .hollow_memory import hollow_storage, new_hollow
from .marks import GUESSED, HOLLOW, mark_of, raise_marks


def skimmed_by_assertdoc(values: Any, form: Any, ordinal: int | None, requires_grad: bool, mark: int) -> Tensor:
    """Rebuilds a pickled tensor. The name is what a job outside a skim sees in its error."""
    tensor: Tensor = new_hollow(*form) if values is None else values
    raise_marks(tensor, mark)
    if ordinal is not None and values is None:
        tags.tag(tensor, ordinal)
    return tensor.requires_grad_(requires_grad)


def install_pickling(patches: Patches) -> None:
    rebuild: Any = skimmed_by_assertdoc
    rebuild.__module__ = "torch._utils"
    patches.add("torch._utils", {"skimmed_by_assertdoc": rebuild})
    torch.serialization.add_safe_globals([rebuild, float])  # A followed float is pickled as a call of `float`.

    @patches.wrap(TENSOR, "__reduce_ex__")
    def reduce(original: AnyFunction, tensor: Tensor, proto: int) -> Any:
        mark = mark_of(tensor)
        if mark < GUESSED or type(tensor) is not Tensor or tensor.layout is not torch.strided:
            return original(tensor, proto)
        values = None
        if mark != HOLLOW:
            with internals.no_dispatch():
                values = tensor.detach().clone()
            own_state_of(values).gpu = tags.device_of(tensor)
        form = (tuple(tensor.shape), tensor.dtype, tensor.stride())
        return rebuild, (values, form, tags.device_of(tensor), tensor.requires_grad, mark)

    @patches.wrap("torch.serialization torch", "load")
    def load(original: AnyFunction, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        loaded = original(f, map_location, *args, **kwargs)
        if isinstance(map_location, (str, tags.Device)):  # Torch applies it to storages, and ours have none.
            for leaf in internals.tree_leaves(loaded):
                if isinstance(leaf, Tensor) and mark_of(leaf) == HOLLOW:
                    tags.tag(leaf, tags.ordinal_of(map_location))
        return loaded


def install_storages(patches: Patches) -> None:
    @patches.wrap(STORAGE, "clone")
    def clone(original: AnyFunction, storage: Any) -> Any:
        if stored_state(storage).mark != HOLLOW:
            return original(storage)
        return arrived(hollow_storage(storage.nbytes()), travelling_state(storage))

    @patches.wrap(STORAGE, "share_memory_")
    def share(original: AnyFunction, storage: Any, *args: Any, **kwargs: Any) -> Any:
        return storage if stored_state(storage).mark == HOLLOW else original(storage, *args, **kwargs)

    @patches.wrap(STORAGE, "resize_")
    def resize(original: AnyFunction, storage: Any, size: int) -> Any:
        """FSDP frees and regrows its weights, and checks their size."""
        if stored_state(storage).mark != HOLLOW or storage.resizable():
            return original(storage, size)
        own_state(storage).size = size
        return storage

    @patches.wrap(STORAGE, "size")
    def size(original: AnyFunction, storage: Any) -> Any:
        resized = stored_state(storage).size
        return original(storage) if resized is None else resized

    ForkingPickler.register(torch.UntypedStorage, _reduce_shared)


def _reduce_shared(storage: Any) -> Any:
    mark = stored_state(storage).mark
    if mark < GUESSED:
        return reduce_shared(storage)
    shared = (hollow_storage, (storage.nbytes(),)) if mark == HOLLOW else reduce_shared(storage)
    return rebuild_shared, (*shared, travelling_state(storage))
