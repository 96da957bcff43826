"""The ways in which Python reads a tensor's values. Each gets a stand-in for a hollow one, and is reported."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...protocol.facts import KEPT, LOGGED
from ...protocol.settings import ERRATIC
from ..gpu.placement import method
from ..patching import AnyFunction
from ..pipeline import Probe, internals
from ..pipeline.blind_spots import ONE_HOT, one_hot_arguments, wrap_builtin
from .marks import ASSUMED, GUESSED, HOLLOW, is_hollow, mark_of, raise_marks
from .stand_in_exits import Exits
from .stand_ins import StandIns

_FEW = 16


class Numbers(NamedTuple):
    """The types in which a job gets stand-ins."""

    real: type[float]
    whole: type[int]


def install(probe: Probe, stand_ins: StandIns, exits: Exits, numbers: Numbers) -> None:
    def reads(name: str, handle: AnyFunction) -> None:
        """`handle` gets the tensor and the value that was read, and returns what the job gets."""
        original = getattr(Tensor, name)

        @method(probe.patches, name)
        def read(self: Tensor, *args: Any, **kwargs: Any) -> Any:
            mark = mark_of(self)
            is_assumed_number = mark == ASSUMED and name == "item" and self.is_floating_point()  # A loss scale.
            if mark < GUESSED and not is_assumed_number:
                return original(self, *args, **kwargs)
            with internals.no_dispatch(), torch.no_grad():
                value = original(stand_ins.fill(self), *args, **kwargs)
            is_the_probe = not internals.mode_count()  # The mode is off while it handles an op.
            return value if is_the_probe else handle(self, value)

    def dressed(value: Any) -> Any:
        if type(value) is float:
            return numbers.real(value)
        if type(value) is list and len(value) <= _FEW:
            return list(map(dressed, value))
        return numbers.whole(value) if type(value) is int and stand_ins.kind == ERRATIC else value

    def number(tensor: Tensor, value: Any) -> Any:
        exits.read(LOGGED if tensor.is_floating_point() and tensor.numel() <= _FEW else KEPT)
        return dressed(value)

    def out_of_sight(tensor: Tensor, value: Any) -> Any:
        exits.read(KEPT)
        return value

    def plain_integer(tensor: Tensor, value: int) -> Any:
        exits.read_unseen()
        return out_of_sight(tensor, value)

    def array(tensor: Tensor, value: Any) -> Any:
        raise_marks(tensor, GUESSED)  # The job may write to it unseen, which would void its span.
        return out_of_sight(tensor, value)

    reads("__bool__", lambda tensor, value: exits.decide(value, "truth"))
    for name in ("item", "tolist"):
        reads(name, number)
    for name in ("numpy", "__dlpack__"):
        reads(name, array)
    for name in ("__float__", "__complex__"):
        reads(name, out_of_sight)
    for name in ("__int__", "__index__"):
        reads(name, plain_integer)

    @probe.patches.wrap("torch._tensor_str", "_str")
    def text(original: AnyFunction, tensor: Tensor, **options: Any) -> Any:
        if mark_of(tensor) != HOLLOW:
            return original(tensor, **options)
        device = f", device='{tensor.device}'" if tensor.is_cuda else ""
        return f"tensor(<skimmed>{device}, size={tuple(tensor.shape)}, dtype={tensor.dtype})"

    def one_hot(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        """The scatter's guard knows what to do with labels that depend on skipped work."""
        labels, classes = one_hot_arguments(args, kwargs)
        if labels is None or not (labels.is_cuda and is_hollow(labels) and labels.dtype == torch.int64):
            return original(*args, **kwargs)
        rows = labels.new_zeros((*labels.shape, int(labels.max()) + 1 if classes == -1 else classes))
        return rows.scatter_(-1, labels.unsqueeze(-1), 1)

    wrap_builtin(probe.patches, ONE_HOT, ["one_hot"], one_hot)
