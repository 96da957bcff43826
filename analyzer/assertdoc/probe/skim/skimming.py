"""The parts of a skim that its mode and the libraries work with."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..pipeline import Executor, Op, Probe, internals
from . import reads, saving, shortcuts, weights
from .hollow_kernels import SkimKernels
from .judging import Judge
from .loops import Loops
from .marks import HOLLOW, mark_of
from .numbers import agreeable_int, followed_float
from .skipped_random_draws import Draws
from .stand_in_exits import Exits
from .stand_ins import StandIns


class Skim:
    def __init__(self, probe: Probe, real: Executor) -> None:
        """Installs the skim's patches. `real` runs the ops that are not skipped."""
        self.probe, patches = probe, probe.patches
        self.stand_ins = StandIns(probe)
        exits = Exits(probe, self.stand_ins, Loops(probe, self.stand_ins))
        self.numbers = reads.Numbers(followed_float(exits), agreeable_int(exits))
        self.draws = Draws(probe)
        self.kernels = SkimKernels(probe, real, self.stand_ins, exits, self.draws)
        self.judge = Judge(probe, exits)
        probe.sink.excuse_with(exits.excuse)
        reads.install(probe, self.stand_ins, exits, self.numbers)
        weights.install(probe, self.kernels)
        saving.install_pickling(patches)
        saving.install_storages(patches)
        shortcuts.install(patches)


def is_unremarkable(op: Op, result: Any) -> bool:
    """Hollow gradients, and lists of them, lead to no value and set no limit."""
    if type(result) is list:
        return bool(result) and type(result[0]) is Tensor and mark_of(result[0]) == HOLLOW
    return internals.graph_task() != -1 and type(result) is Tensor and not op.guards and mark_of(result) == HOLLOW
