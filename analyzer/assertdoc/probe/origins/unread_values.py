"""Single values that stay on their device, unread, until there is a fault.

They share a few blocks of memory. A tensor for each would lie between the job's activations on the heap, and keep glibc
from using those again: GPT-2 would grow by gigabytes a step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Slot(NamedTuple):
    block: Tensor
    place: int

    def tensor(self) -> Tensor:
        return self.block[self.place]


Reader = Callable[[Slot], Any]


class Ledger:
    """A slot is valid until its number plus `size` is asked for."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._blocks: dict[object, Tensor] = {}

    def slots(self, number: int, count: int, like: Tensor) -> list[Slot]:
        """Neighbours for values of the same dtype and device as `like`."""
        # CUDA's allocator hands freed memory on within a stream, without waiting for what other streams write there.
        key = like.dtype, None if like.is_cpu else torch.cuda.current_stream(like.device)
        if (block := self._blocks.get(key)) is None:
            block = self._blocks.setdefault(key, torch.empty(self._size, dtype=like.dtype, device=like.device))
        return [Slot(block, (number + offset) % self._size) for offset in range(count)]

    def keep(self, number: int, value: Tensor) -> Slot:
        (slot,) = self.slots(number, 1, value)
        slot.tensor().copy_(value)
        return slot

    def reader(self) -> Reader:
        """It waits for the device once for each block, and not for each value."""
        values = {id(block): block.tolist() for block in list(self._blocks.values())}
        return lambda slot: values[id(slot.block)][slot.place]
