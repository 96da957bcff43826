"""Keeps the host's random numbers as they are in a real run, although a skim does not initialise the weights.

The skipped draws are made up for just before the job next needs the generator, unless it seeds it again first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ...protocol.facts import FaultFacts
from ...protocol.reasons import Doubt
from ...protocol.sift_messages import Unconfirmed
from ...protocol.way import Way
from ..gpu.tags import CPU
from ..loaders import Feed, Listener
from ..patching import AnyFunction
from ..pipeline import Args, Check, Kwargs, Op, Probe, internals, tensors_in
from .marks import HOLLOW, highest_mark, mark_of

_MOST_ELEMENTS = 4e8  # A few seconds' worth.


class Draws(Listener):
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._owed: list[tuple[Callable[[Tensor], object], torch.Size, torch.dtype]] = []
        self._is_seeded = self._is_lost = False
        self._astray = 0  # Draws that gave other numbers than a real run's.

        @probe.patches.wrap("torch.random torch", "manual_seed", "set_rng_state")
        def seed(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
            self._is_lost &= original.__name__ == "set_rng_state"
            self._owed, self._is_seeded = [], self._is_seeded or original.__name__ == "manual_seed"
            return original(*args, **kwargs)

        @probe.patches.wrap("torch.random torch", "get_rng_state")
        def get_state(original: AnyFunction) -> Any:
            self._catch_up()
            return original()

    def owe(self, draw: Callable[[Tensor], object], weight: Tensor) -> None:
        self._owed.append((draw, weight.shape, weight.dtype))

    def before(self, op: Op, args: Args, kwargs: Kwargs) -> None:
        """For a random op on the host."""
        if op.bind(args, kwargs).get("generator") is not None or any(t.is_meta for t in tensors_in(args)):
            return
        if op.written and mark_of(args[0]) == HOLLOW and highest_mark(args[1:]) != HOLLOW:
            rest = args[1:]
            self.owe(lambda scratch: op.run(scratch, *rest, **kwargs), args[0])
        else:
            self._catch_up()
            self._astray += self._is_lost and self._is_seeded

    def _catch_up(self) -> None:
        owed, self._owed = self._owed, []
        self._is_lost |= sum(shape.numel() for _, shape, _ in owed) > _MOST_ELEMENTS
        if not self._is_lost and self._probe.settings.way is not Way.PLAYBACK:
            with internals.unwatched(), torch.no_grad():
                for draw, shape, dtype in owed:
                    draw(internals.functions.empty(shape, dtype=dtype, device=CPU))

    def pass_began(self, loader: DataLoader[Any], feed: Feed) -> None:
        self._astray -= self._astray > 0 and not loader.num_workers and not loader.generator  # Its unused seed.

    def enrich(self, facts: FaultFacts, check: Check) -> FaultFacts:
        if self._astray and self._probe.settings.way is not Way.PLAYBACK:
            self._probe.sink.record(Unconfirmed(Doubt.ORDER))
        return facts
