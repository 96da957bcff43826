"""What the dispatch mode needs to know about an op, worked out once from its schema."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import internals
from .guards import Check, guards_for
from .guards.registry import Call
from .state import thread

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_DIRECT_KERNELS = ("CPU", "CUDA", "CompositeExplicitAutograd", "NestedTensorCPU")
_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")


class Op:
    """One overload of one operator."""

    def __init__(self, overload: Any) -> None:
        self.overload, self.schema = overload, internals.schema_of(overload)
        schema = self.schema
        self.run = internals.entry_point(overload)
        if overload.name() == "aten::_efficientzerotensor":
            # Its result has no memory, and reading it here would crash.
            self.run = internals.entry_point(torch.ops.aten.zeros.default)
        self.namespace, _, full_name = schema.name.partition("::")
        self.name: str = full_name if full_name.endswith("__") else full_name.removesuffix("_")
        self.argument_names = tuple(argument.name for argument in schema.arguments)
        self.guards = guards_for(f"{self.namespace}::{self.name}")
        self.is_random = torch.Tag.nondeterministic_seeded in overload.tags
        self.is_pointwise = torch.Tag.pointwise in overload.tags
        self.has_dynamic_shape = torch.Tag.dynamic_output_shape in overload.tags or self.namespace != "aten"
        self.takes_device = "device" in self.argument_names
        # Views and in-place ops return memory that an argument already had.
        self.allocates = self.name not in _UNDECLARED_VIEWS and any(r.alias_info is None for r in schema.returns)
        self.written = tuple(a.name for a in schema.arguments if a.alias_info is not None and a.alias_info.is_write)
        self.is_composite = _is_composite(overload.name())
        self.is_view = bool(schema.returns) and not (self.allocates or self.written or self.is_composite)
        self._defaults = {argument.name: argument.default_value for argument in schema.arguments}

    def bind(self, args: Args, kwargs: Kwargs) -> Kwargs:
        """Every argument by its schema name."""
        return {**self._defaults, **dict(zip(self.argument_names, args)), **kwargs}

    def checks(self, args: Args, kwargs: Kwargs) -> Iterator[Check]:
        call = Call(self.name, self.bind(args, kwargs), thread.compiled)
        for guard in self.guards:
            yield from guard(call)

    def with_argument(self, name: str, value: object, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        position = self.argument_names.index(name)
        if position < len(args):
            return (*args[:position], value, *args[position + 1 :]), kwargs
        return args, {**kwargs, name: value}


def _is_composite(name: str) -> bool:
    has_kernel = functools.partial(internals.has_kernel, name)
    return has_kernel("CompositeImplicitAutograd") and not any(map(has_kernel, _DIRECT_KERNELS))


_OPS: dict[int, Op] = {}  # By id, because an overload's hash is computed in Python. Each Op keeps its key alive.
known_op = _OPS.get


def describe(overload: Any) -> Op:
    op = _OPS.get(id(overload))
    if op is None:
        op = _OPS[id(overload)] = Op(overload)
    return op


def counting(count: int) -> Tensor:
    """0, 1, 2, ... on the host, whatever the job's default device."""
    return torch.arange(count, device="cpu")


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def written_by(op: Op, args: Args, kwargs: Kwargs) -> list[Tensor]:
    """The tensors that an in-place or `out=` overload writes."""
    if not op.written:
        return []
    if op.written == ("self",):
        return list(tensors_in(args[0]))
    arguments = op.bind(args, kwargs)
    return list(tensors_in([arguments[name] for name in op.written]))


def map_tensors(change: Any, value: Any) -> Any:
    """Applies `change` to the tensors in an op's arguments or result."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(map_tensors(change, item) for item in value)
    if type(value) is dict:
        return {key: map_tensors(change, item) for key, item in value.items()}
    return value
