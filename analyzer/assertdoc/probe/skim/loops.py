"""Lets the job out of a loop that waits for a stand-in to change, as in rejection sampling.

Once such a loop has turned for long enough, it gets each other kind of stand-in. One that trains is left alone.
"""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from types import FrameType

from ...protocol.reasons import Reason
from ...protocol.settings import ERRATIC, FALLING, HIGH, LOW
from ..frames import is_probe_file, is_user_file
from ..pipeline import Probe
from .source import surroundings
from .stand_ins import StandIns

_TRIAL = (LOW,) * 30 + (HIGH,) * 10 + (ERRATIC,) * 10  # One for each turn.
_PATIENCE = {FALLING: 100, LOW: 107, HIGH: 114, ERRATIC: 121}  # The runs must not agree on the number of turns.
_ENDLESS_TURNS = 20_000


@dataclass
class _Loop:
    frame: FrameType
    steps: int
    batches: int
    turns: float = 0
    trains: bool = False


class Loops:
    def __init__(self, probe: Probe, stand_ins: StandIns) -> None:
        self._probe, self._stand_ins = probe, stand_ins
        self._loops: dict[tuple[str, int], _Loop] = {}

    def read_in(self, reader: FrameType) -> None:
        """Called for each read that might end a loop."""
        kinds = [self._turn(*loop) for loop in self._open_loops(reader)]
        self._stand_ins.on_trial = next(filter(None, kinds), None)

    def _open_loops(self, reader: FrameType) -> list[tuple[FrameType, int, bool]]:
        """Up to the job's outermost frame: above it are the event loops of notebooks and test runners."""
        frames = [frame for frame, _ in traceback.walk_stack(reader) if not is_probe_file(frame.f_code.co_filename)]
        own = (n for n, frame in enumerate(frames, 1) if is_user_file(frame.f_code.co_filename, self._probe.project))
        found, is_nested = [], False
        for frame in frames[: max(own, default=None)]:
            around = surroundings(frame)
            if around.open_loop is not None:
                found.append((frame, around.open_loop, around.is_innermost and not is_nested))
            is_nested |= around.in_loop
        return found

    def _turn(self, frame: FrameType, line: int, is_innermost: bool) -> str | None:
        """The kind of stand-in that the loop gets next, if not the run's own."""
        probe, key = self._probe, (frame.f_code.co_filename, line)
        loop = self._loops.get(key)
        if loop is None or loop.frame is not frame:
            loop = self._loops[key] = _Loop(frame, probe.steps, probe.batches.read)
        has_stepped, has_loaded = probe.steps > loop.steps, probe.batches.read > loop.batches
        loop.steps, loop.batches = probe.steps, probe.batches.read
        loop.trains |= has_stepped or has_loaded
        if not loop.trains:
            loop.turns += 1 if is_innermost else 0.01  # Reads in an inner loop are many to a turn.
        elif not has_loaded:  # A loader's pass ends by itself.
            loop.turns += has_stepped
        if loop.turns > _ENDLESS_TURNS:
            probe.give_up(Reason.STAND_IN, "this loop seems to wait for a value that a skim does not compute")
        waited = int(loop.turns) - _PATIENCE[probe.settings.stand_ins]
        return _TRIAL[waited % len(_TRIAL)] if waited >= 0 and not loop.trains else None
