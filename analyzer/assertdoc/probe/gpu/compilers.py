"""torch.compile and TorchScript run eagerly, so that a fault has a Python line."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ...protocol.reasons import Reason
from ..mistakes import report_if_ours
from ..patching import AnyFunction, around
from ..pipeline import Probe, internals, thread
from .scripted import WITH_TORCHSCRIPT, compiled, equip, is_twin


def _region(is_compiled: bool, function: AnyFunction) -> AnyFunction:
    """Wraps a function so that the guards know whether a GPU would run it as compiled code."""

    def region(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        with thread.setting("compiled", is_compiled):
            return original(*args, **kwargs)

    return around(function, region)


def install(probe: Probe) -> None:
    _install_compile(probe)
    _install_torchscript(probe)

    @probe.patches.wrap("torch.onnx", "export")
    def export(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _exporting(probe):
            return original(*args, **kwargs)

    @probe.patches.wrap("torch.export", "export")
    def export_by_running(original: Any, /, *args: Any, strict: bool = False, **kwargs: Any) -> Any:
        """Older releases default to dynamo, which cannot read our factories."""
        return export(original, *args, strict=strict, **kwargs)


@contextmanager
def _tracing() -> Iterator[None]:
    with thread.setting("tracing", True), internals.no_modes():
        yield


@contextmanager
def _exporting(probe: Probe) -> Iterator[None]:
    """Exporters trace the model as the CPU model that it is. If they fail, that may be our doing."""
    probe.note("export")
    try:
        with _tracing():
            yield
    except Exception as error:
        if thread.tracing:
            raise  # One exporter is trying out another.
        report_if_ours(error)
        probe.give_up(Reason.CPU_ONLY_ERROR, f"the model could not be exported from the simulated GPU: {error}")


def _install_compile(probe: Probe) -> None:
    @probe.patches.wrap("torch", "compile")
    def compile_eagerly(original: Any, model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(torch.compile, **options)
        if thread.tracing:
            return original(model, **options)
        if options.get("disable"):
            return model
        probe.note("compile")
        region = functools.partial(_region, options.get("backend", "inductor") == "inductor")
        if isinstance(model, nn.Module):
            # Libraries test for this class, and checkpoints hold its "_orig_mod." prefix.
            return internals.dynamo_frames().OptimizedModule(model, region)
        return region(model)

    @probe.patches.wrap("torch.compiler", "disable")
    def disable(original: Any, fn: Any = None, *args: Any, **kwargs: Any) -> Any:
        if fn is None:
            return lambda function: torch.compiler.disable(function, *args, **kwargs)
        if isinstance(fn, (type, nn.Module)):
            return original(fn, *args, **kwargs)
        return _region(False, fn)


def _install_torchscript(probe: Probe) -> None:
    wrap = functools.partial(probe.patches.wrap, "torch.jit", releases=WITH_TORCHSCRIPT)

    @wrap("script")
    def script(original: Any, obj: Any, *args: Any, **kwargs: Any) -> Any:
        if thread.tracing:
            return original(obj, *args, **kwargs)
        if str(getattr(obj, "__module__", "")).startswith("torch._decomp"):
            with _tracing():  # Forward-mode autograd hands these graphs to native code.
                return original(obj, *args, **kwargs)
        return _eager_twin(probe, obj, lambda: original(obj))

    @wrap("trace")
    def trace(original: Any, func: Any, example_inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
        if thread.tracing:
            return original(func, example_inputs, *args, **kwargs)
        func(*_positional(example_inputs), **(kwargs.get("example_kwarg_inputs") or {}))
        options = {**kwargs, "check_trace": False}
        is_forward = isinstance(getattr(func, "__self__", None), nn.Module) and func.__name__ == "forward"
        return _eager_twin(
            probe, func.__self__ if is_forward else func, lambda: original(func, example_inputs, **options)
        )

    @wrap("trace_module")
    def trace_module(original: Any, mod: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if thread.tracing:
            return original(mod, inputs, *args, **kwargs)
        for name, example in inputs.items():
            method = mod if name == "forward" else getattr(mod, name)
            if kwargs.get("example_inputs_is_kwarg"):
                method(**example)
            else:
                method(*_positional(example))
        return _eager_twin(probe, mod, lambda: original(mod, inputs, **{**kwargs, "check_trace": False}))

    @wrap("save")
    def save(original: Any, m: Any, f: Any, _extra_files: Any = None) -> Any:
        return original(compiled(m) if is_twin(m) else m, f, _extra_files)

    @wrap("freeze", "optimize_for_inference")
    def optimise(original: Any, mod: Any, *args: Any, **kwargs: Any) -> Any:
        return mod if is_twin(mod) else original(mod, *args, **kwargs)

    probe.patches.replace("torch.jit", {"script_method": lambda fn: fn}, WITH_TORCHSCRIPT)
    probe.patches.replace("torch.jit", {"script_if_tracing": lambda fn: fn})


def _positional(example: Any) -> Sequence[Any]:
    """A tracer runs its example, which can assert."""
    return () if example is None else example if isinstance(example, (tuple, list)) else (example,)


def _eager_twin(probe: Probe, source: Any, build: AnyFunction) -> Any:
    if isinstance(source, (type, dict, list, torch.jit.ScriptModule)) or hasattr(source, "__self__"):
        return source
    if isinstance(source, nn.Module) or not str(getattr(source, "__module__", "")).startswith("torch."):
        probe.note("torchscript")  # Torch scripts a few functions of its own on import.
    # A scripted module is a new object that shares the original's parameters.
    twin = copy.copy(source) if isinstance(source, nn.Module) else source
    if hasattr(twin, "__dict__"):
        equip(twin, _exporting(probe)(build))
    return twin
