"""Functions that make a tensor and take a `device` argument."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
import torch.fx
from torch import Tensor

from ..mistakes import leaving
from ..patching import AnyFunction, LikeBuiltin
from ..pipeline import Probe, internals, own_state_of, state_of, tensors_in, thread
from ..pipeline.blind_spots import ONE_HOT, wrap_builtin
from . import tags
from .placement import TENSOR, move, overridable
from .tags import CPU, HOST, place_of

_FRESH = """
    arange bartlett_window blackman_window empty empty_permuted empty_strided eye full hamming_window hann_window
    kaiser_window linspace logspace normal ones rand randint randn randperm range scalar_tensor tensor tril_indices
    triu_indices zeros empty_like full_like ones_like rand_like randint_like randn_like zeros_like
"""
# These may return their argument, or share its memory, so placing the result is a move.
_SHARING = """
    as_tensor asarray sparse_coo_tensor sparse_compressed_tensor sparse_csr_tensor sparse_csc_tensor sparse_bsr_tensor
    sparse_bsc_tensor
"""
_METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"


class Factory(LikeBuiltin):
    def __init__(self, original: AnyFunction, probe: Probe, shares: bool = False) -> None:
        super().__init__(original, getattr(original, "__module__", "torch"))
        self._note, self._shares = probe.note, shares
        self._follows_default = original in internals.device_constructors()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if thread.unprobed and "device" not in kwargs and "pin_memory" not in kwargs:
                return self.original(*args, **kwargs)
            return self._make(args, kwargs)
        except Exception as error:
            leaving(error)
            raise

    def _make(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        device = kwargs.get("device")
        if isinstance(device, torch.fx.Proxy):
            return self.original(*args, **kwargs)
        if device is None and self._follows_default and internals.function_mode_count():
            device = internals.default_device()
        if device is not None:
            target = tags.ordinal_of(device)
            kwargs["device"] = device if target == HOST else CPU
        elif args and hasattr(args[0], "__tensor_flatten__") and not self._shares and not args[0].is_cuda:
            return self.original(*args, **kwargs)  # A wrapper such as DTensor may have no tag; its parts do.
        else:
            target = _place_of_template(args, kwargs)
        if target != HOST:
            self._note("cuda")
        if self._shares:
            if device is not None and target != HOST:  # Sparse invariants are checked where the tensor is built.
                args = tuple(move(value, target) if isinstance(value, Tensor) else value for value in args)
            result = self.original(*args, **kwargs)
            if device is None or result.is_meta or place_of(result) == target:
                return result
            if kwargs.get("requires_grad"):
                return move(result.detach(), target).requires_grad_()
            return move(result, target)
        pinned = kwargs.pop("pin_memory", False)
        if pinned and target != HOST:
            raise RuntimeError("Only dense CPU tensors can be pinned")
        outer, thread.requested = thread.requested, target
        try:
            result = self.original(*args, **kwargs)
        finally:
            thread.requested = outer
        if isinstance(result, Tensor) and "out" not in kwargs:
            tags.tag(result, target)  # torch.tensor fills its result without the dispatcher.
            if pinned:
                self._note("pinning")
                own_state_of(result).pinned = True
        return result


def _place_of_template(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """Without `device`, the result goes where a tensor argument is: zeros_like(x), x.new_ones(3), normal(0, std)."""
    for name in ("out", "input", "data", "mean", "std"):
        if isinstance(kwargs.get(name), Tensor):
            return place_of(kwargs[name])
    return next((place_of(argument) for argument in args[:2] if isinstance(argument, Tensor)), HOST)


class _RangeFactory(Factory):
    """Sizes and limits may be GPU scalars, as in arange(lengths.max()), and do not place the result."""

    def _make(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs.get("device") is None and kwargs.get("out") is None and any(isinstance(a, Tensor) for a in args):
            kwargs["device"] = internals.default_device() or CPU
        return super()._make(args, kwargs)


def install(probe: Probe) -> None:
    def factories(owner: str, names: Iterable[str], kind: type[Factory], shares: bool = False) -> None:
        probe.patches.rebuild(owner, names, lambda native: internals.as_builtin(native, kind(native, probe, shares)))

    internals.device_constructors()  # Cached, and must hold the originals, which are what modes are given.
    like = [name for name in _FRESH.split() if name.endswith("_like") or name in ("tensor", "normal")]
    factories("torch", like, Factory)
    factories("torch", (name for name in _FRESH.split() if name not in like), _RangeFactory)
    factories("torch", _SHARING.split(), Factory, shares=True)
    factories("torch.fft", ("fftfreq", "rfftfreq"), _RangeFactory)
    probe.patches.rebuild(TENSOR, _METHODS.split(), lambda native: overridable(native, Factory(native, probe)))
    wrap_builtin(probe.patches, ONE_HOT, ["one_hot"], _like_its_input)
    wrap_builtin(probe.patches, "torch.linalg", ["matrix_rank"], _like_its_input)

    @probe.patches.wrap(TENSOR, "_make_wrapper_subclass")
    def make_wrapper_subclass(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        """A wrapper that really claimed to be on CUDA would send autograd looking for a GPU."""
        device = kwargs.get("device") or next((value for value in args if isinstance(value, tags.Device)), CPU)
        target = tags.ordinal_of(device)
        if target != HOST:
            args = tuple(CPU if value is device else value for value in args)
            kwargs = {name: CPU if name == "device" else value for name, value in kwargs.items()}
        wrapper = original(*args, **kwargs)
        tags.tag(wrapper, target)
        return wrapper


def _like_its_input(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
    """For an empty input, native code makes the result from nothing."""
    result = original(*args, **kwargs)
    if isinstance(result, Tensor) and state_of(result).unplaced:
        tags.place_like(result, next(tensors_in([args, list(kwargs.values())])))
    return result
