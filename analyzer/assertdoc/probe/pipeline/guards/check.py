"""The kinds of condition that a guard can put on a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ....protocol.facts import Number, Violation


@dataclass
class Check:
    """One condition on one tensor. Building it reads no values; `judge` does."""

    op: str
    family: str
    argument: str
    tensor: Tensor  # Holds the values under test.
    bound_from: Tensor | None  # The tensor whose size sets the limit.

    def judge(self) -> Violation | None:
        raise NotImplementedError

    def suspicion(self) -> Tensor:
        """One boolean, left on the device. It is false only if `judge` would find nothing."""
        return torch.ones((), dtype=torch.bool, device="cpu")

    def repaired(self) -> Tensor:
        """`tensor` made legal, so that a job can go on past the fault."""
        raise NotImplementedError

    def _first_bad(self, bad: Tensor, rule: str, bound: int | None = None) -> Violation | None:
        count = int(bad.sum())
        if not count:
            return None
        position = first_true(bad)
        comparable = self.tensor[self.tensor == self.tensor]  # NaN would hide the extremes.
        lowest, highest = (plain(comparable.min()), plain(comparable.max())) if comparable.numel() else (None, None)
        return Violation(
            self.op,
            self.family,
            self.argument,
            rule,
            value=plain(self.tensor[position]),
            bound=bound,
            position=position,
            shape=tuple(self.tensor.shape),
            dtype=dtype_name(self.tensor.dtype),
            bad=count,
            minimum=lowest,
            maximum=highest,
        )


@dataclass
class IndexRange(Check):
    """Integers must lie in 0..size-1, or -size..size-1 where the kernel wraps."""

    size: int
    wraps: bool = False
    ignored: int | None = None
    tolerated: Callable[[Tensor], Tensor] | None = None  # Marks bad values that the kernel fails to notice.
    padding: Callable[[], Tensor] | None = None  # Marks the places that the kernel never reads.

    def judge(self) -> Violation | None:
        if not self.tensor.numel():
            return None
        lowest, highest = torch.aminmax(self.tensor)
        if self._lowest <= int(lowest) and int(highest) < self.size:
            return None
        bad = self._outside()
        if self.tolerated is not None:
            bad &= ~self.tolerated(self.tensor.long())
        allowed = f"{self._lowest}..{self.size - 1}" if self.size else "no index (the size is 0)"
        found = self._first_bad(bad, allowed if self.ignored is None else f"{allowed} or {self.ignored}", self.size)
        return found and replace(found, lowest=self._lowest, ignored=self.ignored)

    def suspicion(self) -> Tensor:
        return self._outside().any()

    def repaired(self) -> Tensor:
        return self.tensor.masked_fill(self._outside(), 0)

    @property
    def _lowest(self) -> int:
        return -self.size if self.wraps else 0

    def _outside(self) -> Tensor:
        values = self.tensor.long()  # A limit of 300 or -100 would wrap in a comparison with uint8.
        outside = (values < self._lowest) | (values >= self.size)
        if self.padding is not None:
            outside &= ~self.padding()
        return outside if self.ignored is None else outside & (values != self.ignored)


@dataclass
class Elementwise(Check):
    """Each element must satisfy `accepts`."""

    rule: str
    accepts: Callable[[Tensor], Tensor]
    repair: Callable[[Tensor], Tensor]

    def judge(self) -> Violation | None:
        return self._first_bad(~self.accepts(self.tensor), self.rule)

    def suspicion(self) -> Tensor:
        return ~self.accepts(self.tensor).all()

    def repaired(self) -> Tensor:
        return self.repair(self.tensor)


@dataclass
class Offsets(Elementwise):
    """Elements that must never fall, nor pass `end`."""

    end: int | None


@dataclass
class Total(Check):
    """A number derived from the whole tensor, or from each row, must satisfy `accepts`."""

    rule: str
    measure: Callable[[Tensor], Tensor]
    accepts: Callable[[Tensor], Tensor]
    repair: Callable[[Tensor], Tensor]
    bound: int | None = None

    def judge(self) -> Violation | None:
        totals = self.measure(self.tensor)
        bad = ~self.accepts(totals)
        if not bad.any():
            return None
        about = self.op, self.family, self.argument, self.rule, plain(totals[first_true(bad)]), self.bound
        return Violation(*about, shape=tuple(self.tensor.shape), dtype=dtype_name(self.tensor.dtype))

    def suspicion(self) -> Tensor:
        return ~self.accepts(self.measure(self.tensor)).all()

    def repaired(self) -> Tensor:
        return self.repair(self.tensor)


def any_may_fail(checks: list[Check]) -> bool:
    """Reads one value from each device."""
    by_device: dict[torch.device, Tensor] = {}
    for flag in (check.suspicion() for check in checks):
        by_device[flag.device] = flag | by_device[flag.device] if flag.device in by_device else flag
    return any(map(bool, by_device.values()))


def unit_interval(op: str, family: str, argument: str, tensor: Tensor) -> Check:
    return Elementwise(
        op, family, argument, tensor, None, "0..1", lambda x: (x >= 0) & (x <= 1), lambda x: x.nan_to_num().clamp(0, 1)
    )


def not_negative(op: str, family: str, argument: str, tensor: Tensor) -> Check:
    return Elementwise(
        op, family, argument, tensor, None, "0 or more", lambda x: x >= 0, lambda x: x.masked_fill(~(x >= 0), 0)
    )


def first_true(mask: Tensor) -> tuple[int, ...]:
    """The row-major position of the first true element."""
    return coordinates(int(mask.reshape(-1).byte().argmax()), mask.shape)


def coordinates(flat: int, shape: torch.Size) -> tuple[int, ...]:
    return tuple(flat // shape[axis + 1 :].numel() % size for axis, size in enumerate(shape))


def plain(scalar: Tensor) -> Number:
    value = scalar.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return str(value) if isinstance(value, complex) else int(value)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
