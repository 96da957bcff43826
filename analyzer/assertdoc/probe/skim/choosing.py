"""The results of ops that choose among hollow values or compare them, as the run's stand-ins would have them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...protocol.settings import ERRATIC, HIGH, LOW
from ..pipeline import Args, Kwargs, Op, counting, tensors_in
from .hollow_memory import SMALL, is_inexact
from .marks import GUESSED, is_hollow, mark_of, raise_marks
from .stand_in_exits import Exits
from .stand_ins import StandIns

# They return positions beside values, and the job uses those. Other ops' integer by-products only serve backward.
CHOOSERS = {"argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median", "nanmedian", "mode", "multinomial"}
IS_ABOVE = {"gt": True, "ge": True, "lt": False, "le": False}
_MOST_POSITIONS = 1 << 24  # More stay hollow.


def with_positions(stand_ins: StandIns, op: Op, args: Args, kwargs: Kwargs, result: Any) -> Any:
    """`result`, with made-up positions in place of hollow ones. Those of a ranking all differ."""
    *values, hollow = tensors_in(result)
    source: Tensor = args[0]
    dim: Any = op.bind(args, kwargs).get("dim", -1 if op.name == "multinomial" else None)
    options = source.numel() if dim is None or not source.dim() else source.shape[dim]
    if not 0 < hollow.numel() <= _MOST_POSITIONS:
        return result
    if op.name in ("topk", "sort", "multinomial") and hollow.dim():
        *rows, ranks = hollow.transpose(dim, -1).shape
        onwards = counting(ranks) * (-1 if stand_ins.kind == HIGH else 1)
        positions = ((stand_ins.choices(rows, options).unsqueeze(-1) + onwards) % options).transpose(dim, -1)
    else:
        positions = stand_ins.choices(hollow.shape, options)
    positions = positions.clone(memory_format=torch.contiguous_format)
    raise_marks(positions, GUESSED)
    return (*values, positions) if values else positions


def with_answers(stand_ins: StandIns, exits: Exits, op: Op, args: Args, result: Tensor) -> Tensor:
    """The `result` of a comparison. An extreme run forces its answers, and an erratic run flips a coin for each."""
    answer = _forced_answer(stand_ins, exits, op, *args[:2])
    if mark_of(result) != GUESSED:
        return result
    if stand_ins.kind == ERRATIC and op.name in IS_ABOVE and not op.written and 1 < result.numel() <= SMALL:
        is_skipped = any(is_hollow(side) and is_inexact(side.dtype) for side in tensors_in(args))
        return result.copy_(stand_ins.coin_flips(result.shape)) if is_skipped else result
    return result if answer is None else result.fill_(answer)


def _forced_answer(stand_ins: StandIns, exits: Exits, op: Op, left: Tensor, right: object) -> bool | None:
    """The answer for every element, where an extreme run compares made-up values with real ones."""
    if stand_ins.kind not in (LOW, HIGH) or op.written:
        return None
    is_left, is_right = (isinstance(side, Tensor) and mark_of(side) >= GUESSED for side in (left, right))
    if is_left == is_right:
        return None
    made_up: Any = left if is_left else right
    if op.name not in IS_ABOVE:  # Predictions against labels, but not against one expert's number.
        are_labels = isinstance(right, Tensor) and left.shape == right.shape and left.dim() > 0
        return (op.name == "eq") == (stand_ins.kind == LOW) if are_labels else None
    if not is_inexact(made_up.dtype):
        return None
    ask = exits.beside_a_threshold if made_up.numel() == 1 else stand_ins.beside_a_threshold
    return ask(IS_ABOVE[op.name] == is_left)
