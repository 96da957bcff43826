"""Tensor methods that tell where a tensor is, or move it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from ..mistakes import leaving
from ..patching import AnyFunction, Patch, Patches, do_nothing
from ..pipeline import Probe, internals, own_state_of, state_of, thread
from ..pipeline.sites import Sites, Spot
from . import tags
from .native_classes import lookalike_class
from .tags import CPU, HOST, Device, device_of, is_ordinal, place_of

_Base: Any = internals.TensorBase
_real_device = vars(_Base)["device"].__get__
_real_is_cpu = vars(_Base)["is_cpu"].__get__
_real_grad = vars(_Base)["grad"]
_parse_to = internals.parse_to

TENSOR = "torch:Tensor"


class Move(NamedTuple):
    """The job's last request for a copy of a storage on another device."""

    spot: Spot
    target: int
    size: int


@functools.cache
def _cuda(ordinal: int) -> torch.device:
    return Device("cuda", ordinal)


def move(tensor: Tensor, target: int, *, copy: bool = False, **conversion: Any) -> Tensor:
    """A move between devices is a real copy, so that later writes to one side do not reach the other."""
    source = place_of(tensor)
    outer, thread.requested = thread.requested, target
    try:
        with internals.no_overrides():  # A default device's mode would hand this call to our own `to`.
            moved: Tensor = _Base.to(tensor, device=CPU, copy=copy or source != target, **conversion)
    finally:
        thread.requested = outer
    if source != target:
        tags.tag(moved, target)
        if moved.grad_fn is not None:  # Gradients travel the other way.
            moved.grad_fn.register_hook(lambda grads, _: tuple(g if g is None else move(g, source) for g in grads))
    return moved


def send_gradient_home(tensor: Tensor) -> None:
    """For a tensor that an op took from another device, as `gpu * host_scalar` does. Autograd moves its gradient."""
    hook = _mover(None if tensor.is_leaf else place_of(tensor))
    if torch.is_grad_enabled() and hook not in internals.gradient_hooks(tensor):
        tensor.register_hook(hook)


@functools.cache
def _mover(target: int | None) -> Any:
    """A leaf may move while it has the hook. So its gradient is left unplaced, until it is read."""

    def hook(grad: Tensor | None) -> Tensor | None:
        if grad is None:
            return None
        moved = move(grad, HOST if target is None else target, copy=target is None)
        own_state_of(moved).unplaced |= target is None
        return moved

    return torch.utils.hooks.unserializable_hook(hook)


def overridable(original: AnyFunction, function: AnyFunction) -> AnyFunction:
    """`function` as a Tensor method that subclasses can override with `__torch_function__`."""

    @functools.wraps(original)
    def replacement(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if type(self) is not Tensor and has_torch_function_unary(self):
            return handle_torch_function(replacement, (self,), self, *args, **kwargs)
        try:
            return function(self, *args, **kwargs)
        except Exception as error:
            leaving(error)
            raise

    replacement.__module__, replacement.__qualname__ = "torch", f"Tensor.{original.__name__}"  # For pickle.
    internals.allow_on_lazy_parameters(original, replacement)
    return replacement


def method(patches: Patches, name: str) -> AnyFunction:
    """Replaces a Tensor method with the decorated function."""

    def decorate(function: AnyFunction) -> AnyFunction:
        patches.declare(Patch(TENSOR, name, functools.partial(overridable, function=function), handler=function))
        return function

    return decorate


def install(probe: Probe) -> None:
    _install_queries(probe.patches)
    _install_moves(probe, probe.patches)
    _install_gradients(probe.patches)
    _install_host_memory(probe, probe.patches)
    try:
        Device(0)
    except RuntimeError:  # In a CPU-only build a bare ordinal names no device.
        probe.patches.replace("torch", {"device": lookalike_class(Device, _construct_device)})


def _construct_device(*args: Any, **kwargs: Any) -> torch.device:
    values = [*args, *kwargs.values()]
    return Device("cuda", values[0]) if len(values) == 1 and is_ordinal(values[0]) else Device(*args, **kwargs)


def _install_queries(patches: Patches) -> None:
    def device(self: Tensor) -> Any:
        ordinal = device_of(self)
        return _real_device(self) if ordinal is None or thread.tracing else _cuda(ordinal)

    is_cuda = property(lambda self: device_of(self) is not None and not thread.tracing)
    is_cpu = property(lambda self: _real_is_cpu(self) and not self.is_cuda)
    patches.replace(TENSOR, {"device": property(device), "is_cuda": is_cuda, "is_cpu": is_cpu})
    method(patches, "get_device")(place_of)
    method(patches, "record_stream")(do_nothing)
    # Other libraries must read the memory where it really is.
    method(patches, "__dlpack_device__")(lambda self: (1, 0))
    patches.replace("torch", {"get_device": place_of})


def _install_moves(probe: Probe, patches: Patches) -> None:
    def parse_to(*args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Tensor):
            return (args[0].device, *_parse_to(*args, **kwargs)[1:])
        if args and is_ordinal(args[0]):
            args = (_cuda(args[0]), *args[1:])
        if is_ordinal(kwargs.get("device")):
            kwargs["device"] = _cuda(kwargs["device"])
        return _parse_to(*args, **kwargs)

    patches.replace("torch:_C._nn", {"_parse_to": parse_to})

    sites = Sites(probe.project)

    def asked_to_move(self: Tensor, target: int, **conversion: Any) -> Tensor:
        if target != HOST:
            probe.note("cuda")
        moved = move(self, target, **conversion)
        if moved is not self and target != place_of(self) and not self.is_nested:
            own_state_of(self).moved = Move(sites.here(), target, self.numel())
        return moved

    @method(patches, "to")
    def to(self: Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
        if len(args) == 1 and type(args[0]) is torch.dtype:
            return _Base.to(self, *args, copy=copy, **kwargs)
        flags = [argument for argument in args if isinstance(argument, bool)]
        if len(flags) == 2:  # non_blocking and copy, both by position.
            args, copy = args[:-1], flags[1]
        device, dtype, _, memory_format = parse_to(*args, **kwargs)
        if device is None or device.type not in ("cuda", "cpu"):
            return _Base.to(self, device=device, dtype=dtype, copy=copy, memory_format=memory_format)
        return asked_to_move(self, tags.ordinal_of(device), copy=copy, dtype=dtype, memory_format=memory_format)

    @method(patches, "cuda")
    def cuda(self: Tensor, device: object = None, non_blocking: bool = False, **conversion: Any) -> Tensor:
        if device is not None and tags.ordinal_of(device) == HOST:
            raise RuntimeError("Invalid device, must be cuda device")
        return asked_to_move(self, tags.gpu_ordinal(device), **conversion)

    @method(patches, "cpu")
    def cpu(self: Tensor, memory_format: torch.memory_format | None = None) -> Tensor:
        return asked_to_move(self, HOST, memory_format=memory_format)

    @method(patches, "type_as")
    def type_as(self: Tensor, other: Tensor) -> Tensor:
        return self.to(other.device, other.dtype)


class _Grad(property):
    """Dynamo, when imported, asks for these of the native attribute."""

    __objclass__, __name__ = _Base, "grad"


def _install_gradients(patches: Patches) -> None:
    """A gradient that native code made from nothing, such as the zeros of `sgn`, is where its tensor is."""

    def placed(gradient: Any, tensor: object) -> Any:
        if gradient is not None and isinstance(tensor, Tensor) and state_of(gradient).unplaced:
            tags.place_like(gradient, tensor)
        return gradient

    grad = _Grad(lambda self: placed(_real_grad.__get__(self), self), _real_grad.__set__, _real_grad.__delete__)
    patches.replace(TENSOR, {"grad": grad})

    @patches.wrap("torch.autograd", "_engine_run_backward")
    def run_backward(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        gradients = original(*args, **kwargs)  # Only `autograd.grad` gets any, for the inputs in the fifth argument.
        return gradients and tuple(map(placed, gradients, args[4]))


def _install_host_memory(probe: Probe, patches: Patches) -> None:
    @method(patches, "numpy")
    def numpy(self: Tensor, *, force: bool = False) -> Any:
        return _Base.numpy(self if device_of(self) is None else move(self, HOST), force=force)

    @method(patches, "pin_memory")
    def pin_memory(self: Tensor, device: object = None) -> Tensor:
        probe.note("pinning")
        pinned = self if is_pinned(self) else self.clone()
        own_state_of(pinned).pinned = True
        return pinned

    @method(patches, "is_pinned")
    def is_pinned(self: Tensor, device: object = None) -> bool:
        return state_of(self).pinned
