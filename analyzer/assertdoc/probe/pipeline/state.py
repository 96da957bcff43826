"""All that the probe knows about a storage, and about a thread."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import internals

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_storage = internals.TensorBase.untyped_storage


class StorageState:
    """Views and `.data` share it, and it dies with the storage. Each op makes one, so the defaults are the class's."""

    gpu: int | None = None  # The simulated GPU's ordinal.
    unplaced = False  # Native code made it "like its input", so its first write places it.
    pinned = False
    moved: Any = None  # Where the job last asked for a copy on another device.
    mark = 0  # How far a skim trusts the values.
    span: Any = None  # The range of made-up integers, whatever the weights are.
    size: int | None = None  # What a hollow storage was last resized to.
    note: Any = None  # How the values came to be.
    sources: Any = None  # In a sift, the batch that they came from.
    bad_floats: tuple[Tensor, ...] = ()  # In a sift, the data whose NaN or infinity skipped ops would have passed on.
    repairs: dict[tuple[int, int], Tensor] | None = None


BLANK = StorageState()  # Shared by all storages about which nothing is known. Write only through `own_state`.


def storage_of(tensor: Tensor) -> Any:
    """The storage that carries the tensor's state, or None for a tensor without one."""
    try:
        if type(tensor) in _PLAIN_TYPES:
            return _storage(tensor)
        with internals.no_overrides():
            return _storage(tensor)
    except (NotImplementedError, RuntimeError):
        if internals.is_transformed(tensor):
            return storage_of(internals.untransformed(tensor))
        parts = internals.sparse_parts(tensor)
        return _storage(parts[0]) if parts else None


def state_of(tensor: Tensor) -> StorageState:
    """For reading. It runs several times for each op, so the common case is spelled out."""
    try:
        if type(tensor) in _PLAIN_TYPES:
            return getattr(_storage(tensor), "assertdoc_state", BLANK)
    except (NotImplementedError, RuntimeError):
        pass
    return stored_state(storage_of(tensor))


def stored_state(storage: Any) -> StorageState:
    return getattr(storage, "assertdoc_state", BLANK)


def own_state(storage: Any) -> StorageState:
    """For writing. What is written for None, the storage of a tensor without one, is dropped."""
    state = getattr(storage, "assertdoc_state", None)
    if state is None:
        state = StorageState()
        if storage is not None:
            storage.assertdoc_state = state
    return state


def own_state_of(tensor: Tensor) -> StorageState:
    """For writing. It runs for each result of each op, so the common case is spelled out."""
    try:
        if type(tensor) is Tensor:
            storage: Any = _storage(tensor)
            state = getattr(storage, "assertdoc_state", None)
            if state is None:
                state = storage.assertdoc_state = StorageState()
            return state
    except (NotImplementedError, RuntimeError):
        pass
    return own_state(storage_of(tensor))


def copy_state(source: Any, target: Any) -> None:
    """For a storage that takes the place of another."""
    target.assertdoc_state = copy.copy(stored_state(source))


def travelling_state(storage: Any) -> tuple[int | None, int]:
    """The part that goes with the values into a copy or another process. It can be pickled."""
    state = stored_state(storage)
    return state.gpu, state.mark


def arrived(storage: Any, travelling: tuple[int | None, int]) -> Any:
    state = own_state(storage)
    state.gpu, state.mark = travelling
    return storage


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.compiled = False  # A GPU would run this as compiled code.
        self.inside_module = False
        self.guarded = 0  # Ops so far.

        # The simulated machine.
        self.gpu = 0  # What torch.cuda.current_device() answers.
        self.requested: int | None = None  # Where the factory or move in progress puts its result: an ordinal or HOST.
        self.tracing = False  # Tracers copy a tensor's device into fake tensors, so they are told the truth.
        self.moves_natively = False  # Inside native code that would bring its tensors to one device.
        self.streams: dict[int, Any] = {}  # The selected one on each GPU.
        self.capture: Any = None  # The CUDA graph that is being recorded.
        self.instead: str | None = None  # Inside the equivalent of a library's kernel that does not assert.

        self.unprobed = False  # A sift is loading batches that may never run.
        self.is_fetching = False  # The job has asked a sift for a batch.

        # `guard()`.
        self.requests: list[Any] = []
        self.guard_entries: list[Any] = []
        self.submitting = False  # Inside a pool's `submit`.

    @contextlib.contextmanager
    def setting(self, name: str, value: object) -> Iterator[None]:
        outer = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, outer)


thread = ThreadState()
