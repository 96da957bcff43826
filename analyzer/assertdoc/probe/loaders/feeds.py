"""One pass of one loader."""

from __future__ import annotations

import array
import collections
import contextlib
import inspect
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, Subset, dataloader, default_collate, default_convert

from ..frames import is_probe_file
from ..mistakes import ForeignError, dispensable, foreign_code
from ..pipeline import internals
from ..pipeline.sites import Spot

_serials = itertools.count(-1, -1)  # Negative, so that none equals an address.
_identities: dict[int, int] = {}


def _identity(dataset: object) -> int:
    """Unlike `id`, it is not handed on to the next dataset when this one is freed."""
    address = id(dataset)
    if address not in _identities:
        try:
            weakref.finalize(dataset, _identities.pop, address, None)
        except TypeError:  # A list.
            return address
        _identities[address] = next(_serials)
    return _identities[address]


@dataclass
class LoaderState:
    site: Spot | None = None
    epochs: int = 0


class Feed:
    """It does not keep the dataset alive. All that is read from the loader's private attributes is read here."""

    # Loads the next batch, unseen by the listeners, and unpinned if it `pins_late`.
    read: Callable[[], tuple[Any, Any]]

    def __init__(self, iterator: Any, loader: DataLoader[Any], state: LoaderState) -> None:
        dataset: Any = loader.dataset
        self.state, self.site, self.epoch = state, state.site, state.epochs
        self.identity, self.kind = _identity(dataset), type(dataset).__name__
        self.workers: int = loader.num_workers
        self.is_torchs = type(iterator).__module__ == dataloader.__name__  # Others may draw indices and skip them.
        is_orderly = self.is_torchs or type(iterator).__module__.startswith("torchdata.stateful_dataloader.")
        self.in_order = not self.workers or (is_orderly and getattr(loader, "in_order", True))
        self.pins_late = self.is_torchs and not self.workers and getattr(iterator, "_pin_memory", False)
        self.is_indexed = not isinstance(dataset, IterableDataset)
        self.is_unbatched = not loader._auto_collation
        self.stacks = loader.collate_fn is default_collate and not self.is_unbatched
        self.keeps_order = _keeps_order(dataset)
        self.is_one_stream = not self.is_indexed and self.workers <= 1  # So its samples can be counted.
        self.batch_size: int = loader.batch_size or 1
        self._draws_lists, self.keeps_samples = True, False
        self.latest_samples: Callable[[], list[Any] | None] = lambda: None
        self.drawn: collections.deque[list[int]] = collections.deque()
        self.delivered, self.length = 0, None
        self.held: list[Any] = []  # A result of `read`, which the next fetch returns in place of a new batch.
        self._iterator, self.loader = weakref.ref(iterator), weakref.ref(loader)
        if self.is_indexed and type(loader._index_sampler) is torch.utils.data.BatchSampler:
            self.length = self.stated_length()
        self._dataset, self._collate = _weakly(dataset), _weakly(loader.collate_fn)

    def stated_length(self) -> int | None:
        """It runs the job's own code, which may be slow or wrong."""
        with dispensable(), foreign_code():
            return len(self.loader())  # type: ignore[arg-type]
        return None

    def dataset(self) -> Any:
        held = (getattr(self._iterator(), "_dataset", None), getattr(self.loader(), "dataset", None), self._dataset())
        return next((dataset for dataset in held if dataset is not None), None)

    def when_dropped(self, callback: Callable[[], None]) -> None:
        """Calls back when the job lets go of the iterator."""
        weakref.finalize(self._iterator(), callback).atexit = False

    def fetcher(self) -> Any:
        """What loads and collates the samples. None with workers, which have their own."""
        return getattr(self._iterator(), "_dataset_fetcher", None)

    def samples(self, indices: list[int], dataset: Any) -> Any:
        """Loads them in this process, from the loader's dataset or one below it."""
        if dataset is None:
            raise ForeignError("The job has let go of its dataset.")
        with foreign_code():
            if self.is_unbatched:
                return dataset[indices if self._draws_lists else indices[0]]
            several = getattr(dataset, "__getitems__", None)
            return several(indices) if several else [dataset[index] for index in indices]

    def collate(self, samples: Any) -> Any:
        collate = getattr(self._iterator(), "_collate_fn", None) or self._collate() or self.loader().collate_fn  # type: ignore[union-attr]
        with foreign_code():
            return (collate or default_convert)(samples)

    def read_many(self, count: int) -> Iterator[tuple[list[int], Any]]:
        """The indices and data of so many batches, or of all that are left, from a loader without workers.

        The probe's layers around `read` would cost a tenth of a small batch, so this goes to torch's fetcher itself.
        """
        iterator: Any = self._iterator()
        if not self.is_torchs:
            with contextlib.suppress(StopIteration):
                for _ in range(count):
                    batch, data = self.read()
                    yield batch.indices, data
            return
        fetcher = self.fetcher()
        fetch = inspect.unwrap(type(fetcher).fetch, stop=lambda each: not is_probe_file(each.__code__.co_filename))
        keeping, fetcher.collate_fn = fetcher.collate_fn, iterator._collate_fn
        try:
            for index in itertools.islice(iterator._sampler_iter, count):
                indices, data = whole_numbers(index) if self.is_indexed else [], fetch(fetcher, index)
                self.delivered += 1
                yield indices, data
        except StopIteration:
            return
        finally:
            fetcher.collate_fn = keeping
            if self.delivered == self.length:
                self.finish()

    def drew(self, index: Any) -> None:
        self._draws_lists = not isinstance(index, int)
        if self.is_indexed and self.in_order:
            self.drawn.append(whole_numbers(index))  # A copy, because a sampler may reuse its list.

    def deliver(self) -> list[int]:
        """The indices of the batch that has just arrived. Batches arrive in the order in which they were drawn."""
        while not self.workers and len(self.drawn) > 1:  # Earlier entries are of batches that failed to load.
            self.drawn.popleft()
        self.delivered += 1
        if self.delivered == self.length:
            self.finish()
        return self.drawn.popleft() if self.drawn else []

    def lose_track(self) -> None:
        """After a worker's timeout, say, it is unknown whether a batch was used up."""
        if self.workers:
            self.in_order = False
            self.drawn.clear()

    @property
    def is_under_way(self) -> bool:
        return self.delivered > 0 and self.state.epochs <= self.epoch

    def finish(self) -> None:
        self.state.epochs = self.epoch + 1


def _keeps_order(dataset: Any) -> bool:
    """A dataset's own `__getitems__` may return its rows in any order."""
    while getattr(type(dataset), "__getitems__", None) is Subset.__getitems__:
        dataset = dataset.dataset
    return not getattr(type(dataset), "__getitems__", None)


def _weakly(value: object) -> Callable[[], Any]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: None


def whole_numbers(index: Any) -> list[int]:
    """Empty for keys that are not whole numbers."""
    try:
        if type(index) is not list and hasattr(index, "tolist"):
            with internals.no_dispatch():
                index = index.tolist()
        return array.array("q", index if isinstance(index, list) else [index]).tolist()
    except (TypeError, OverflowError):
        return []
