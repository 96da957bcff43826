"""Loading at the speed of the real job: without the dispatch mode, here and in a loader's workers."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import get_worker_info

from ..loaders import tensors_of
from ..patching import AnyFunction, Patches
from ..pipeline import internals, state_of, thread

_LARGEST_BY_VALUE = 1 << 16  # Bytes.


@contextlib.contextmanager
def unprobed() -> Iterator[None]:
    with thread.setting("unprobed", True), internals.no_modes():
        yield


def needs_the_probe(data: object) -> bool:
    """A dataset on the GPU, or of the model's own outputs, makes batches whose state only the probe carries on."""
    states = (state_of(tensor) for _, tensor in tensors_of(data))
    return any(state.gpu is not None or state.mark for state in states)


def free_the_workers(patches: Patches) -> None:
    """After a worker's first batch, which shows whether it may be. A worker never returns to the job's own code."""

    def first_fetch(fetcher: Any, index: Any) -> Any:
        del fetcher.fetch
        data = fetcher.fetch(index)
        if not needs_the_probe(data):
            thread.unprobed = True
            _send_small_tensors_by_value(patches)
            while internals.mode_count():
                internals.pop_mode()
        return data

    @patches.wrap("torch.utils.data._utils.fetch:_BaseDatasetFetcher", "__init__")
    def made(original: AnyFunction, fetcher: Any, /, dataset: Any, *args: Any, **kwargs: Any) -> None:
        original(fetcher, dataset, *args, **kwargs)
        if (worker := get_worker_info()) is not None and worker.dataset is dataset:
            fetcher.fetch = functools.partial(first_fetch, fetcher)


def _send_small_tensors_by_value(patches: Patches) -> None:
    """Shared memory costs a file and a connection for each tensor, which is most of the price of a small batch."""

    @patches.wrap("torch:UntypedStorage", "_new_shared")
    def new_shared(original: AnyFunction, cls: type, size: int, *, device: Any = "cpu") -> Any:
        is_small = size <= _LARGEST_BY_VALUE and str(device) == "cpu"
        return cls(size) if is_small else original(cls, size, device=device)

    @patches.wrap("torch.multiprocessing.reductions", "reduce_storage")
    def reduce_storage(original: AnyFunction, storage: Any) -> Any:
        if not 0 < storage.nbytes() <= _LARGEST_BY_VALUE or storage.is_shared() or not storage.data_ptr():
            return original(storage)
        return _storage_with, (ctypes.string_at(storage.data_ptr(), storage.nbytes()),)


def _storage_with(data: bytes) -> Any:
    storage = torch.UntypedStorage(len(data), device="cpu")
    ctypes.memmove(storage.data_ptr(), data, len(data))
    return storage
