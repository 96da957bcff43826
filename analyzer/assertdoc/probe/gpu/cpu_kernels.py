"""Runs a GPU op with CPU kernels, and bridges the places where the two disagree."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import Tensor

from ...protocol.reasons import Reason
from ..pipeline import Args, Kwargs, Op, Probe, internals, map_tensors, tensors_in
from ..pipeline.ops import written_by
from .cuda_only_calls import BRIDGES
from .tables import dtypes_by_op

_HALVES = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}

# CUDA accumulates these in float32 too, and most CPUs are hundreds of times slower in 16 bits.
_WIDENED = {"mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "convolution", "convolution_backward"}

_NO_HALF_KERNEL = re.compile(
    r"not implemented for '(Half|BFloat16|ComplexHalf)'|Unsupported dtype (Half|BFloat16)|mixed dtype \(CPU\)"
    r"|not supported on CPU"
)
_NO_CPU_KERNEL = re.compile(
    r"with arguments from the '\w*CPU' backend|not implemented for '(Half|BFloat16|ComplexHalf)'"
    r"|not (implemented|supported) (on|for) (the )?CPU|on CPU does not support"
    r"|only (implemented|supported) (on|for) CUDA"
)

# Errors that the CPU kernel raises on input that the CUDA kernel takes without a word. The guards have passed by now.
_CPU_ONLY_ERRORS = {
    name: re.compile(message)
    for names, message in [
        ("embedding index_select", r"index out of range in self|out of DATA bounds"),
        ("scatter scatter_add index_add index_copy", r"index -?\d+ is out of bounds|index out of range in self"),
        ("multilabel_margin_loss_forward", r"'target' is out of range"),
        ("floor_divide remainder fmod div", r"ZeroDivisionError"),
        ("addmm _sparse_addmm mm", r"index out of (column|row) bound"),
        ("lu_unpack linalg_lu_solve", r"[Pp]ivots (passed|given) to"),
    ]
    for name in names.split()
}
_ERRORS_IN_BACKWARD = {"index_put": re.compile("is out of bounds"), "_index_put_impl": re.compile("is out of bounds")}

_ONLY_CUDA = dtypes_by_op("only_cuda")
_CUSTOM_KERNELS = ("CPU", "CompositeExplicitAutograd", "CUDA")


class CpuKernels:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe

    def execute(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        if device is None:
            return op.run(*args, **kwargs)
        try:
            if op.namespace != "aten":
                return self._run_extension(op, args, kwargs)
            if op.name in _WIDENED:
                return self._multiply(op, args, kwargs)
            if op.name in BRIDGES and (result := BRIDGES[op.name](op, args, kwargs)) is not None:
                return result
            return op.run(*args, **kwargs)
        except (RuntimeError, IndexError) as error:
            message = str(error)
            if "half to float conversion" in message:
                return op.run(args[0].float(), args[1], False, **kwargs)
            if _NO_HALF_KERNEL.search(message) and any(t.dtype in _HALVES for t in tensors_in(args)):
                return self._widened(op, args, kwargs)
            known = _CPU_ONLY_ERRORS.get(op.name) or (
                _ERRORS_IN_BACKWARD.get(op.name) if internals.in_backward() else None
            )
            if known is not None and known.search(message):
                detail = f"the CPU rejects this input to {op.name}, which CUDA does not check: {message}"
                self._probe.give_up(Reason.CPU_ONLY_ERROR, detail.splitlines()[0])
            only_cuda = _ONLY_CUDA.get(op.name, ()) if "not implemented for" in message else ()
            if _NO_CPU_KERNEL.search(message) or any(tensor.dtype in only_cuda for tensor in tensors_in(args[:1])):
                self._probe.give_up(
                    Reason.CPU_ONLY_ERROR, f"{op.namespace}::{op.name} has no CPU kernel for this input"
                )
            raise

    def _multiply(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        if "out_dtype" in op.argument_names:
            return self._with_out_dtype(op, args, kwargs)
        dtypes = {argument.dtype for argument in args if isinstance(argument, Tensor)}
        if len(dtypes) == 1 and dtypes.pop() in _HALVES:
            return self._widened(op, args, kwargs)
        return op.run(*args, **kwargs)

    def _with_out_dtype(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """Only CUDA has the matrix products that name their result's dtype."""
        self._probe.note("half-precision")
        *matrices, dtype = args
        factors = {name: value for name, value in kwargs.items() if name != "out"}
        product = getattr(torch.ops.aten, op.name).default(*(matrix.float() for matrix in matrices), **factors)
        return kwargs["out"].resize_as_(product.type(dtype)).copy_(product) if op.written else product.type(dtype)

    def _widened(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        self._probe.note("half-precision")
        inputs = list(tensors_in([args, list(kwargs.values())]))
        narrow = next(tensor.dtype for tensor in inputs if tensor.dtype in _HALVES)
        narrower = {torch.float32: narrow.to_real(), torch.complex64: torch.complex32}
        wide = {id(tensor): tensor.type(_HALVES[tensor.dtype]) for tensor in inputs if tensor.dtype in _HALVES}
        wide_args, wide_kwargs = map_tensors(lambda tensor: wide.get(id(tensor), tensor), (args, kwargs))
        if kwargs.get("dtype") is narrow:
            wide_kwargs["dtype"] = _HALVES[narrow]
        result = op.run(*wide_args, **wide_kwargs)
        originals = {}
        for tensor in written_by(op, args, kwargs):
            value = wide.get(id(tensor), tensor)
            originals[id(value)] = tensor if value is tensor else tensor.resize_as_(value).copy_(value)

        def narrowed(tensor: Tensor) -> Tensor:
            if id(tensor) in originals:
                return originals[id(tensor)]
            return tensor.type(narrower[tensor.dtype]) if tensor.dtype in narrower else tensor

        return map_tensors(narrowed, result)

    def _run_extension(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """The body of a `torch.library.custom_op` is Python: run it under the guards, even if it is for CUDA only."""
        name = op.overload.name()
        if internals.is_custom_op(name):
            for key in _CUSTOM_KERNELS:
                if internals.has_kernel(name, key):
                    with self._probe.mode.watching():
                        return internals.run_kernel(op.overload, key, *args, **kwargs)
        return op.run(*args, **kwargs)
