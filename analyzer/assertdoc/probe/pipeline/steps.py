"""Counts a job's steps: optimiser steps, or outermost forward calls until an optimiser exists."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..patching import SOME, AnyFunction, Patches, do_nothing
from .context import Probe
from .state import thread

_GRAPH = "torch.cuda.graphs:CUDAGraph"


def after_each_step(patches: Patches, action: Callable[[], None]) -> None:
    """An optimiser that steps another inside its own step counts once. The stack tells, since a step may raise."""
    capturing: list[Any] = []

    @patches.wrap("deepspeed.runtime.engine:DeepSpeedEngine", "_take_model_step", releases=SOME)
    def in_parts(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        """ZeRO steps its optimiser once for each group of parameters."""
        result = original(*args, **kwargs)
        after()
        return result

    torchs_step, zeros_step = torch.optim.Optimizer.profile_hook_step(do_nothing).__code__, in_parts.__code__

    def after(*_: object) -> None:
        if torch.compiler.is_compiling():  # Dynamo must find no state to depend on.
            return
        frame: FrameType | None = sys._getframe(1)
        under_way = 0
        while frame:  # `walk_stack` would work out each frame's line, in every step of a real job.
            under_way += frame.f_code is torchs_step or frame.f_code is zeros_step
            frame = frame.f_back
        if under_way > 1:
            return
        if capturing:  # The step is taken each time that the graph is replayed.
            capturing[-1].assertdoc_steps += 1
        else:
            action()

    @patches.wrap(_GRAPH, "capture_begin")
    def capture(original: AnyFunction, graph: Any, /, *args: Any, **kwargs: Any) -> None:
        original(graph, *args, **kwargs)
        graph.assertdoc_steps, capturing[:] = 0, [graph]

    @patches.wrap(_GRAPH, "capture_end")
    def captured(original: AnyFunction, graph: Any) -> None:
        capturing.clear()
        original(graph)

    @patches.wrap(_GRAPH, "replay")
    def replayed(original: AnyFunction, graph: Any) -> None:
        original(graph)
        for _ in range(getattr(graph, "assertdoc_steps", 0)):
            action()

    patches.enter_context(register_optimizer_step_post_hook(after))


def count_steps(probe: Probe) -> None:
    def finish_step() -> None:
        probe.steps += 1
        probe.sink.progress(probe.totals())

    after_each_step(probe.patches, finish_step)
    until_an_optimizer = probe.patches.enter_context(Patches(probe.sink.substituted))

    @until_an_optimizer.wrap("torch.nn:Module", "__call__")
    def counted_call(original: AnyFunction, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if thread.inside_module:
            return original(module, *args, **kwargs)
        ops_before = probe.ops
        with thread.setting("inside_module", True):
            result = original(module, *args, **kwargs)
        # A loss or a host-side transform is a module too, but calling one is not a step.
        if probe.ops > ops_before and next(module.parameters(), None) is not None:
            finish_step()
        return result

    @until_an_optimizer.wrap("torch.optim:Optimizer", "__init__")
    def first_optimizer(original: AnyFunction, /, *args: Any, **kwargs: Any) -> None:
        until_an_optimizer.close()
        probe.steps = 0
        original(*args, **kwargs)
