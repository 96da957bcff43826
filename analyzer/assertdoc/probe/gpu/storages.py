"""Keeps a storage's GPU through saving, loading, copying and sharing."""

from __future__ import annotations

import functools
import io
import os
import sys
import weakref
import zipfile
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing import reductions

from ..mistakes import dispensable
from ..patching import AnyFunction, Patches, Releases
from ..pipeline import Probe, internals, storage_of
from ..pipeline.state import arrived, copy_state, stored_state, travelling_state
from . import tags
from .scripted import WITH_TORCHSCRIPT
from .tags import HOST

STORAGE = "torch:UntypedStorage"


def install(probe: Probe) -> None:
    # Checkpoints name "cuda:0" as they would on a GPU, and those written on a GPU load.
    torch.serialization.register_package(0, _location, _restore)
    ForkingPickler.register(torch.UntypedStorage, reduce_shared)
    _install_storage_methods(probe.patches)
    _install_storage_queries(probe)
    _install_dlpack(probe)

    @probe.patches.wrap("torch.multiprocessing.reductions", "rebuild_tensor")
    def rebuild_tensor(original: Any, cls: type, storage: Any, metadata: object) -> Any:
        """Torch 2.4 gives the tensor another Python object for the storage that it received."""
        tensor = original(cls, storage, metadata)
        copy_state(internals.untyped(storage), storage_of(tensor))
        return tensor

    @probe.patches.wrap("torch.jit", "load", releases=WITH_TORCHSCRIPT)
    def load_script(original: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        f = io.BytesIO(f.read()) if hasattr(f, "read") else f  # It is read twice.
        module = original(f, "cpu", *args, **kwargs)
        with dispensable(zipfile.BadZipFile):  # One for mobile is no zip file.
            map_location = _gpu_of_script(f) if map_location is None else map_location
        return module if map_location is None else module.to(map_location)


def _gpu_of_script(file: Any) -> str | None:
    """The GPU that all of a TorchScript archive's weights were saved from."""
    from torch.utils.show_pickle import DumpUnpickler  # It runs none of the pickle's code.

    storages: list[Any] = []
    with zipfile.ZipFile(file) as archive, archive.open(f"{archive.namelist()[0].split('/')[0]}/data.pkl") as pickled:
        reader: Any = DumpUnpickler(pickled, catch_invalid_utf8=True)
        reader.persistent_load = storages.append
        reader.load()
    devices = {device for _, _, _, device, _ in storages}
    return devices.pop() if len(devices) == 1 and devices != {"cpu"} else None


def _location(storage: Any) -> str | None:
    ordinal = stored_state(storage).gpu
    return None if ordinal is None else f"cuda:{ordinal}"


def _restore(storage: Any, location: str) -> Any:
    return tags.tag_storage(storage, tags.ordinal_of(location)) if location.startswith("cuda") else None


def _install_storage_methods(patches: Patches) -> None:
    @patches.wrap(STORAGE, "clone")
    def clone(original: Any, storage: Any) -> Any:
        return arrived(original(storage), travelling_state(storage))

    def moved(storage: Any, ordinal: int) -> Any:
        stays = stored_state(storage).gpu == (None if ordinal == HOST else ordinal)
        return storage if stays else tags.tag_storage(storage.clone(), ordinal)

    @patches.wrap(STORAGE, "to")
    def to(original: Any, storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
        ordinal = tags.ordinal_of(device)
        if ordinal == HOST and tags.Device(device).type != "cpu":
            return original(storage, device=device)
        return moved(storage, ordinal)

    started_in = os.getpid()

    @patches.wrap(STORAGE, "_new_shared")
    def new_shared(original: Any, cls: type, size: int, *, device: Any = "cpu") -> Any:
        """A worker collates into it. A forked one may be unable to use CUDA, so there the replay does not go on."""
        if tags.ordinal_of(device) == HOST or os.getpid() != started_in:
            return original(cls, size, device=device)
        return tags.tag_storage(original(cls, size), tags.ordinal_of(device))

    def cuda(storage: Any, device: object = None, non_blocking: bool = False) -> Any:
        return moved(storage, tags.gpu_ordinal(device))

    def pin_memory(storage: Any, device: object = "cuda") -> Any:
        return storage.clone()

    patches.replace(STORAGE, {"cuda": cuda, "cpu": lambda storage: moved(storage, HOST), "pin_memory": pin_memory})


def reduce_shared(storage: Any) -> Any:
    """Carries the tag to another process."""
    shared, ordinal = reductions.reduce_storage(storage), stored_state(storage).gpu
    return shared if ordinal is None else (rebuild_shared, (*shared, (ordinal, 0)))


def rebuild_shared(rebuild: Any, arguments: tuple[Any, ...], travelling: tuple[int | None, int]) -> Any:
    return arrived(rebuild(*arguments), travelling)


def _install_storage_queries(probe: Probe) -> None:
    for owner in ("torch:UntypedStorage", "torch:TypedStorage"):
        probe.patches.rebuild(owner, ["device"], functools.partial(_answering, lambda gpu: tags.Device("cuda", gpu)))
        probe.patches.rebuild(owner, ["is_cuda"], functools.partial(_answering, lambda gpu: True))


def _answering(answer: AnyFunction, original: Any) -> property:
    def get(storage: Any) -> Any:
        ordinal = stored_state(internals.untyped(storage)).gpu
        # Torch asks in order to save, copy or share the memory, and must do that as for the host.
        if ordinal is None or sys._getframe(1).f_globals.get("__name__", "").startswith("torch."):
            return original.__get__(storage)
        return answer(ordinal)

    return property(get)


def _install_dlpack(probe: Probe) -> None:
    """A tensor that leaves through DLPack and comes back has a new storage over the same memory."""
    # By address, because a capsule takes no attributes. It keeps its storage, and so the entry, alive.
    exported: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    @probe.patches.wrap("torch.utils.dlpack torch", "to_dlpack")
    @probe.patches.wrap("torch:_C", "_to_dlpack")
    @probe.patches.wrap("torch:_C", "_to_dlpack_versioned", releases=Releases(since="2.9"))
    def export(original: AnyFunction, data: Tensor, *args: Any, **kwargs: Any) -> Any:
        capsule = original(data, *args, **kwargs)
        if data.numel():
            exported[data.data_ptr()] = storage_of(data)
        return capsule

    @probe.patches.wrap("torch:_C torch.utils.dlpack", "_from_dlpack")
    def take_back(original: AnyFunction, capsule: object) -> Any:
        tensor = original(capsule)
        source = exported.get(tensor.data_ptr())
        if source is not None:
            arrived(storage_of(tensor), travelling_state(source))
        return tensor
