"""Calls that CUDA takes and the CPU does not, or answers differently, rewritten for the CPU.

A bridge runs below the dispatch mode, and returns None for a call that needs none.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..patching import release
from ..pipeline import Args, Kwargs, Op, thread
from .fourier import TAKES_BFLOAT16
from .tags import device_of

Bridge = Callable[[Op, Args, Kwargs], Any]

BRIDGES: dict[str, Bridge] = {}
# The integer that the hardware converts to. A narrower one keeps the low bits of that.
_CONVERTS_TO = {
    torch.int64: torch.int64,
    torch.uint8: torch.int64,  # Torch's own choice.
    torch.int32: torch.int32,
    torch.int16: torch.int32,
    torch.int8: torch.int32,
}


def _bridges(*names: str) -> Callable[[Bridge], Bridge]:
    def register(bridge: Bridge) -> Bridge:
        BRIDGES.update(dict.fromkeys(names, bridge))
        return bridge

    return register


def _delivered(op: Op, args: Args, kwargs: Kwargs, *results: Tensor) -> Any:
    """Into the arguments that an in-place or `out=` overload writes."""
    if op.written:
        targets = [op.bind(args, kwargs)[name] for name in op.written]
        results = tuple(target.resize_(value.shape).copy_(value) for target, value in zip(targets, results))
    return results[0] if len(results) == 1 else results


@_bridges("_to_copy")
def _cast(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """A copy to or from the host converts on the host."""
    whole = _saturated(args[0], kwargs.get("dtype")) if "dtype" in kwargs and device_of(args[0]) is not None else None
    return None if whole is None else op.run(whole, **kwargs)


@_bridges("copy")
def _cast_into(op: Op, args: Args, kwargs: Kwargs) -> Any:
    target, source = args[:2]
    whole = _saturated(source, target.dtype) if isinstance(source, Tensor) and device_of(source) is not None else None
    return None if whole is None else op.run(target, whole, *args[2:], **kwargs)


def _saturated(values: Tensor, dtype: torch.dtype | None) -> Tensor | None:
    """C++ leaves a cast out of range undefined: CUDA saturates, and x86 does not. None where they give the same."""
    if dtype is None or dtype not in _CONVERTS_TO or not values.is_floating_point():
        return None
    if values.layout is not torch.strided or values.is_nested:
        return None
    wide = _CONVERTS_TO[dtype]
    limits, exact = torch.iinfo(wide), values if values.dtype.itemsize >= 4 else values.float()
    end = -float(limits.min)
    if not values.numel() or all(abs(float(extreme)) < end for extreme in torch.aminmax(exact)):
        return None
    # By PTX's rule for `cvt`, NaN becomes the smallest integer if either side has 64 bits.
    nan = limits.min if wide is torch.int64 or values.dtype is torch.float64 else 0
    whole = exact.type(wide).masked_fill_(exact >= end, limits.max).masked_fill_(exact <= -end, limits.min)
    return whole.masked_fill_(exact.isnan(), nan).type(dtype)


@_bridges("abs")
def _abs_of_bool(op: Op, args: Args, kwargs: Kwargs) -> Any:
    return _delivered(op, args, kwargs, args[0].clone()) if args[0].dtype is torch.bool else None


@_bridges("trace")
def _trace_of_bool(op: Op, args: Args, kwargs: Kwargs) -> Any:
    return op.run(args[0].long(), **kwargs) if args[0].dtype is torch.bool else None


@_bridges("histc")
def _histogram_of_integers(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """Routers count their experts' tokens with it."""
    if args[0].is_floating_point() or args[0].is_complex() or args[0].dtype is torch.bool:
        return None
    return _delivered(op, args, kwargs, torch.histc(args[0].double(), *args[1:]).type(args[0].dtype))


@_bridges("nansum")
def _complex_nansum(op: Op, args: Args, kwargs: Kwargs) -> Any:
    if not args[0].is_complex():
        return None
    call = op.bind(args, kwargs)
    values = args[0].type(torch.promote_types(args[0].dtype, torch.complex64))
    total = values.masked_fill(values.isnan(), 0).sum(call["dim"], call["keepdim"])
    return _delivered(op, args, kwargs, total.type(kwargs.get("dtype") or args[0].dtype))


@_bridges("_fft_r2c")
def _spectrum_of_bfloat16(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """`stft` comes here without passing through `torch.fft`."""
    return op.run(args[0].float(), *args[1:], **kwargs) if TAKES_BFLOAT16 and args[0].dtype is torch.bfloat16 else None


@_bridges("sparse_sampled_addmm")
def _sampled_product_in_16_bits(op: Op, args: Args, kwargs: Kwargs) -> Any:
    dtypes = {matrix.dtype for matrix in args}
    if dtypes not in ({torch.float16}, {torch.bfloat16}) or op.written or release(torch.__version__) < (2, 14):
        return None
    return op.run(*(matrix.float() for matrix in args), **kwargs).to(args[0].dtype)


@_bridges("narrow_copy")
def _narrow_copy(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """The CPU's own kernel raises other errors."""
    if args[0].layout is not torch.strided:
        return None
    return _delivered(op, args, kwargs, args[0].narrow(*args[1:]).clone(memory_format=torch.contiguous_format))


@_bridges("_softmax_backward_data", "_log_softmax_backward_data")
def _gradient_of_a_widening_softmax(op: Op, args: Args, kwargs: Kwargs) -> Any:
    gradient, output, dim, input_dtype = args
    if (gradient.dtype, input_dtype) != (torch.float32, torch.float16) or op.written:
        return None
    return op.run(gradient, output.float(), dim, torch.float32).half()


@_bridges("linalg_lu_factor_ex", "linalg_lu")
def _lu_without_pivoting(op: Op, args: Args, kwargs: Kwargs) -> Any:
    if kwargs.get("pivot", True) or args[0].dim() < 2:
        return None
    if op.name == "linalg_lu":
        factors, pivots, _ = _eliminated(args[0])
        return _delivered(op, args, kwargs, *torch.lu_unpack(factors, pivots, unpack_pivots=False))
    return _delivered(op, args, kwargs, *_eliminated(args[0]))


def _eliminated(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gaussian elimination, in LAPACK's form: both factors in one matrix, the pivots, and the first zero pivot."""
    factors, pivots, info = torch.linalg.lu_factor_ex(matrices)  # For its checks, shapes and strides.
    factors.copy_(matrices)
    info.zero_()
    for k in range(pivots.shape[-1]):
        pivot = factors[..., k, k]
        pivots[..., k] = k + 1
        info.masked_fill_((pivot == 0) & (info == 0), k + 1)
        factors[..., k + 1 :, k] /= pivot.masked_fill(pivot == 0, 1)[..., None]
        factors[..., k + 1 :, k + 1 :] -= factors[..., k + 1 :, k, None] * factors[..., None, k, k + 1 :]
    return factors, pivots, info


@_bridges("_embedding_bag", "_embedding_bag_forward_only")
def _first_bag_from_zero(op: Op, args: Args, kwargs: Kwargs) -> Any:
    offsets = args[2]
    if offsets.dim() != 1 or not offsets.numel() or offsets[0] == 0:
        return None
    args, kwargs = op.with_argument("offsets", torch.cat([offsets[:1] * 0, offsets[1:]]), args, kwargs)
    return op.run(*args, **kwargs)


@_bridges("index_select", "index_add", "index_copy")
def _negative_indices(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """Compiled and sorting kernels wrap them."""
    if not thread.compiled and (op.name == "index_select" or not torch.are_deterministic_algorithms_enabled()):
        return None
    target, dim, index = args[:3]
    if not (target.dim() and -target.dim() <= dim < target.dim() and (index < 0).any()):
        return None
    args, kwargs = op.with_argument("index", index.where(index >= 0, index + target.size(dim)), args, kwargs)
    return op.run(*args, **kwargs)
