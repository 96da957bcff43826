"""The job's own count of its steps, once it has resumed from a checkpoint."""

from __future__ import annotations

import weakref
from typing import Any

from ..mistakes import dispensable, foreign_code
from ..patching import AnyFunction
from . import internals
from .context import Probe


def resumed_at(probe: Probe, step: int, optimizers: int = 1) -> None:
    """The job counts one step for each round of its `optimizers`."""
    since = probe.real_steps
    if step > since or not since:
        probe.job_step = lambda: step + (probe.real_steps - since) // optimizers if step else None


def follow_resumes(probe: Probe) -> None:
    """Most optimisers keep the count in their state. A library that runs the loop knows better, and speaks later."""
    restored: weakref.WeakSet[Any] = weakref.WeakSet()

    @probe.patches.wrap("torch.optim:Optimizer", "load_state_dict")
    def restore_optimizer(original: AnyFunction, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(optimizer, *args, **kwargs)
        with dispensable(), internals.unwatched():
            with foreign_code():  # An optimiser may keep anything in its state.
                counted = (*optimizer.state.values(), *optimizer.param_groups)
                steps = [int(state["step"]) for state in counted if isinstance(state, dict) and "step" in state]
            if steps:
                restored.add(optimizer)
                resumed_at(probe, max(steps), len(restored))
        return result

    @probe.patches.wrap("torch.optim.lr_scheduler:LRScheduler", "load_state_dict")
    @probe.patches.wrap("torch.optim.lr_scheduler:LambdaLR", "load_state_dict")
    def restore_schedule(original: AnyFunction, schedule: Any, /, *args: Any, **kwargs: Any) -> Any:
        """SGD keeps no count. Its schedule has one, if that turns out to move with each step and not each epoch."""
        result, known = original(schedule, *args, **kwargs), probe.job_step
        start, since, real_since, held = schedule.last_epoch, probe.steps, probe.real_steps, weakref.ref(schedule)

        def job_step() -> int | None:
            moved = getattr(held(), "last_epoch", start) - start
            follows = start > 0 and moved >= 2 and 0 <= probe.steps - since - moved <= 1
            return known() or (start + probe.real_steps - real_since if follows else None)

        probe.job_step = job_step
        return result
