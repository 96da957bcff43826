"""The dispatch mode. An op's path is `Pipeline.__torch_dispatch__`: locate, refuse, guard, execute, observe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Optional, Protocol

import torch
from torch import Tensor

from ...protocol.facts import UNCHECKED, FaultFacts, Violation
from ..frames import forget_variables
from ..mistakes import leaving
from . import callsite, internals, repairs
from .arguments import argument_error
from .context import Probe
from .guards import Check
from .guards.check import any_may_fail
from .ops import Args, Kwargs, Op, describe, known_op
from .state import thread

# Runs every op but views. The last argument is the device of the op's watched inputs, if it has any.
Executor = Callable[[Op, Args, Kwargs, Optional[int]], Any]
# Called after every op with its result, on watched and unwatched tensors alike.
Observer = Callable[[Op, Args, Kwargs, Any], None]
# Called at a fault. It adds what it knows about `check.tensor` and `check.bound_from`.
Enricher = Callable[[FaultFacts, Check], FaultFacts]

_NEVER_TENSORS = frozenset({int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout})
_NOWHERE = -1  # The place of arguments among which there is no tensor.
_OPS_BETWEEN_NEWS = 128  # A job may take no steps, or very long ones.
_READS_OUTSIDE = "the kernel reads the wrong memory, which gives wrong numbers or an illegal memory access"


class Refuser(Protocol):
    """It is asked only about ops whose inputs are in several places, and about those that it is `wary_of`."""

    wary_of: frozenset[str]

    def refuse(self, op: Op, args: Args, kwargs: Kwargs, device: int, is_mixed: bool) -> int | None:
        """Raises what CUDA torch would raise before a kernel starts. Otherwise returns the device that runs the op."""


def run_op(op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
    return op.run(*args, **kwargs)


@dataclass(frozen=True)
class Stages:
    """What a mode is made of."""

    locate: Callable[[Tensor], int | None]  # A watched tensor's ordinal, and None for others.
    refuser: Refuser | None = None  # A real GPU does its own refusing.
    can_judge: Callable[[Check], bool] = lambda check: True
    execute: Executor = run_op
    observers: tuple[Observer, ...] = ()
    at_a_fault: Callable[[Check], None] = lambda check: None  # Also in a trial that leaves out the enrichers.
    enrichers: tuple[Enricher, ...] = ()
    screens: bool = False  # One read clears all of an op's checks. On a real GPU, each read is a wait.


class Pipeline(internals.TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, probe: Probe, stages: Stages) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.probe, self.stages = probe, stages
        self._went_past_a_fault = self._went_past_a_float = False
        probe.mode = self

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports dynamo, which takes seconds, and slows every op.

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watches the calling thread. Unlike `with self`, it keeps no state, so threads can share one Pipeline."""
        internals.push_mode(self)
        try:
            yield
        finally:
            internals.pop_mode()

    def __torch_dispatch__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        kwargs = kwargs or {}
        if types and any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types):
            if any(map(internals.is_fake, types)):
                return func(*args, **kwargs)  # They need their own mode to run.
            return NotImplemented  # The subclass unwraps its tensors, and the ops on those come back here.
        op = known_op(id(func))
        if op is None and not isinstance(func, internals.OpOverload):
            return self._run_higher_order(func, args, kwargs)

        # Locate. A third of all ops are views, which read no values and make no memory.
        stages, device, is_mixed = self.stages, None, False
        try:
            op = op or describe(func)
            if not op.is_view:
                if self._went_past_a_fault:
                    args = repairs.reapply(op, args, self._went_past_a_float)
                device, is_mixed = self._locate((*args, *kwargs.values()) if kwargs else args)
                if device == _NOWHERE:
                    device = None
        except Exception as error:
            self.probe.failed(f"inspecting {func}", error)

        # Refuse.
        refuser = stages.refuser
        if device is not None and refuser is not None and (is_mixed or op.name in refuser.wary_of):
            device = refuser.refuse(op, args, kwargs, device, is_mixed)

        # Guard.
        if device is not None and op.guards:
            args, kwargs = self.guard(op, args, kwargs)

        # Execute. Without autograd, as under inference_mode, composites arrive whole: open them to see the same ops.
        if op.is_composite:
            with self.watching():
                return internals.run_kernel(func, "CompositeImplicitAutograd", *args, **kwargs)
        if device is not None:
            self.probe.ops += 1
            if not self.probe.ops % _OPS_BETWEEN_NEWS:
                self.probe.tell_progress()
        try:
            result = op.run(*args, **kwargs) if op.is_view else stages.execute(op, args, kwargs, device)
        except Exception as error:
            leaving(error)
            raise

        # Observe.
        for observe in stages.observers:
            try:
                observe(op, args, kwargs, result)
            except Exception as error:
                self.probe.failed(f"observing {func}", error)
        return result

    def _run_higher_order(self, func: Any, args: Args, kwargs: Kwargs) -> Any:
        """These ops run Python, made of ordinary ops: flex_attention its own, torch.cond the job's branches."""
        if func.name().startswith("flex_attention"):
            with self.watching():
                return func.py_kernels[internals.DispatchKey.CompositeExplicitAutograd](*args, **kwargs)
        # Control flow refuses to start under a mode.
        return func(*(self.watching()(value) if callable(value) else value for value in args), **kwargs)

    def _locate(self, values: Any) -> tuple[int | None, bool]:
        """The first watched tensor's device, and whether any tensor is elsewhere."""
        locate, is_mixed = self.stages.locate, False
        place: int | None = _NOWHERE
        for value in values:
            kind = type(value)
            if kind is Tensor or (kind not in _NEVER_TENSORS and isinstance(value, Tensor)):  # Its metaclass is slow.
                found = locate(value)
            elif kind is list and value and type(value[0]) is not int:
                found, in_list = self._locate(value)
                is_mixed |= in_list
            else:
                continue
            if found != place and found != _NOWHERE:
                is_mixed |= place != _NOWHERE
                if place is None or place == _NOWHERE:
                    place = found
        return place, is_mixed

    def guard(self, op: Op, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Reports each fault. If the sink lets the job go on, the arguments come back repaired."""
        probe, reported = self.probe, set[str]()
        thread.guarded += 1
        while True:
            try:
                found = self._first_fault(op, args, kwargs)
                if found is None or found[1].violation.rule + found[0].argument in reported:
                    return args, kwargs
                check, facts = found
                refused = None if reported or self.stages.refuser is None else argument_error(op, args, kwargs)
            except Exception as error:
                probe.failed(f"checking {op.name}", error)
            if refused is not None:
                raise refused
            reported.add(facts.violation.rule + check.argument)
            if not self._went_past_a_fault:  # A job that goes on may fault at every op, and reports at its steps.
                probe.sink.progress(probe.totals())
            probe.sink.fault(facts)
            try:
                args, kwargs = repairs.repair(check, args, kwargs)
                self._went_past_a_fault = True
                self._went_past_a_float |= isinstance(facts.violation.value, str)
            except Exception as error:
                probe.failed(f"going past a fault in {op.name}", error)

    def _first_fault(self, op: Op, args: Args, kwargs: Kwargs) -> tuple[Check, FaultFacts] | None:
        with_values = (check for check in op.checks(args, kwargs) if not check.tensor.is_meta)
        checks: Iterable[Check] = filter(self.stages.can_judge, with_values)
        if self.stages.screens:
            checks = list(checks)
            if not any_may_fail(checks):
                self.probe.checks += len(checks)
                return None
        for check in checks:
            self.probe.checks += 1
            violation = check.judge()
            if violation is not None:
                return check, self.facts_of(check, violation)
        return None

    def facts_of(self, check: Check, violation: Violation) -> FaultFacts:
        self.stages.at_a_fault(check)
        facts = FaultFacts(
            violation,
            self.probe.stack(),
            module=callsite.module_path(),
            rank=callsite.rank(),
            step=self.probe.steps,
            job_step=self.probe.job_step(),
            compiled=thread.compiled,
            instead=thread.instead or (_READS_OUTSIDE if violation.family == UNCHECKED else None),
            backward=internals.in_backward(),
        )
        for enrich in self.stages.enrichers:
            facts = enrich(facts, check)
        forget_variables()
        return callsite.as_called(facts)
