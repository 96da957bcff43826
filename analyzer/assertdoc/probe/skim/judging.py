"""Decides which checks a skim may judge, and tells the runner what each check met."""

from __future__ import annotations

import zlib
from collections import Counter

import torch

from ...protocol.facts import CheckPlace, Unjudged
from ...protocol.reasons import Reason
from ..pipeline import Check, Probe, internals
from ..pipeline.repairs import repeats_the_forward_pass
from ..pipeline.sites import Sites
from .marks import mark_of
from .places import place_id
from .spans import must_pass
from .stand_in_exits import Exits

_EXACT_CALLS = 20_000  # At one place. After that only new extremes are told, so the record stays small.


class Judge:
    def __init__(self, probe: Probe, exits: Exits) -> None:
        self._probe, self._exits = probe, exits
        self._sites = Sites(probe.project)
        self._unjudged: set[object] = set()
        self._calls: Counter[int] = Counter()
        self._extremes: dict[tuple[int, int], tuple[float, float]] = {}

    def __call__(self, check: Check) -> bool:
        is_real = not mark_of(check.tensor)
        if not check.tensor.numel() or repeats_the_forward_pass():
            return is_real
        if is_real:
            if (line := self._exits.may_have_left()) is not None and (found := check.judge()) is not None:
                met = f"{found.op} got {found.value}, allowed {found.rule}"
                self._probe.give_up(
                    Reason.STAND_IN, f"{met}, but real predictions may end the loop at line {line} sooner"
                )
            self._tell(check)
        elif must_pass(check):
            self._probe.checks += 1
        else:
            place = place_id(self._sites.here(), check.op, check.argument)
            if place not in self._unjudged:
                self._unjudged.add(place)
                self._probe.sink.record(Unjudged(check.op, check.argument, self._probe.stack()))
        return is_real

    def _tell(self, check: Check) -> None:
        place, limit = place_id(self._sites.here(), check.op, check.argument), getattr(check, "size", 0)
        self._calls[place] += 1
        if self._calls[place] == 1:
            self._probe.sink.record(CheckPlace(place, check.op, check.argument, self._probe.stack()))
        if self._calls[place] <= _EXACT_CALLS:
            self._probe.sink.checked(place, limit, _checksum(check.tensor))
            return
        lowest, highest = map(float, torch.aminmax(check.tensor))
        known = self._extremes.get((place, limit), (highest + 1, lowest - 1))
        if lowest < known[0] or highest > known[1]:
            known = self._extremes[place, limit] = min(lowest, known[0]), max(highest, known[1])
            self._probe.sink.checked(place, limit, zlib.crc32(repr(known).encode()))


def _checksum(tensor: torch.Tensor) -> int:
    if tensor.layout is not torch.strided or tensor.is_nested:
        return 0
    dense = tensor.contiguous()
    return zlib.crc32(internals.host_bytes(dense, dense.nbytes) or b"")
