"""The legal values that took the place of bad ones, when a job goes on past its faults.

Autograd has saved the bad tensor, so the backward pass would meet it again: as a second fault, or in a CPU kernel
that checks nothing.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import internals
from .guards import Check
from .ops import Args, Kwargs, Op, map_tensors, tensors_in
from .state import own_state_of, state_of


def repair(check: Check, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """The op's arguments, with legal values in place of those that fail the check."""
    bad, legal = check.tensor, check.repaired()
    own_state_of(legal).gpu = state_of(bad).gpu  # It was made out of the mode's sight.
    if not bad.is_floating_point():
        state = own_state_of(bad)
        state.repairs = {**(state.repairs or {}), (int(bad.storage_offset()), bad.numel()): legal}
    args, kwargs = map_tensors(lambda tensor: legal if tensor is bad else tensor, (args, kwargs))
    return args, kwargs


def reapply(op: Op, args: Args, after_a_float: bool) -> Any:
    """A NaN must not get into the weights or the running statistics, where it would hide each later bad sample."""
    if after_a_float and op.name.endswith("batch_norm"):
        for statistic in tensors_in(args[3:5]):
            if not _is_finite(statistic):
                statistic.nan_to_num_(1.0, 1.0, 1.0)
    if not repeats_the_forward_pass():
        return args
    args = map_tensors(_repaired, args)
    if after_a_float and not op.written:
        return map_tensors(lambda tensor: tensor if _is_finite(tensor) else tensor.nan_to_num(0.0), args)
    return args


def _is_finite(tensor: Tensor) -> bool:
    is_readable = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_meta or state_of(tensor).mark)
    return not (is_readable and tensor.is_floating_point()) or bool(tensor.isfinite().all())


def repeats_the_forward_pass() -> bool:
    """Torch's own backward formulas reuse indices that were checked, or that an op such as `max` made itself."""
    node = internals.autograd_node()
    return node is not None and not isinstance(node, torch.autograd.function.BackwardCFunction)


def _repaired(tensor: Tensor) -> Tensor:
    repairs = state_of(tensor).repairs
    legal = repairs.get((int(tensor.storage_offset()), tensor.numel())) if repairs else None
    return tensor if legal is None else legal.reshape(tensor.shape)
