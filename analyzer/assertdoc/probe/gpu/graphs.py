"""CUDA graphs: record the ops of a capture, and run them again, under the guards, on each replay."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..patching import do_nothing, returning
from ..pipeline import Args, Executor, Kwargs, Op, Probe, internals, map_tensors, tensors_in, thread
from ..pipeline.ops import written_by


class CUDAGraph:
    probe: Probe
    is_recording_an_op = False
    instantiate = enable_debug_mode = register_generator_state = do_nothing
    pool = returning((0, 0))

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._tape: list[tuple[Op, Args, Kwargs, Any]] = []
        self._overwritten: list[tuple[Tensor, Tensor]] = []

    def capture_begin(self, *args: object, **kwargs: object) -> None:
        self.probe.note("cuda-graphs")
        thread.capture = self

    def record(self, execute: Executor, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        writes = bool(op.written) and device is not None and torch.Tag.inplace_view not in op.overload.tags
        if writes:
            self._overwritten += [(tensor.detach(), tensor.clone()) for tensor in written_by(op, args, kwargs)]
        self.is_recording_an_op = True
        try:
            result = execute(op, args, kwargs, device)
        finally:
            self.is_recording_an_op = False
        if writes or (op.allocates and any(tensor.is_cuda for tensor in tensors_in(result))):
            self._tape.append(map_tensors(Tensor.detach, (op, args, kwargs, result)))
        return result

    def capture_end(self) -> None:
        """A real capture launches nothing, so undo what ours wrote."""
        thread.capture = None
        with internals.no_dispatch(), torch.inference_mode():
            while self._overwritten:
                tensor, before = self._overwritten.pop()
                tensor.data.copy_(before)

    def replay(self) -> None:
        with torch.inference_mode(), torch.autocast("cuda", enabled=False):
            for op, args, kwargs, recorded in self._tape:
                if op.takes_device and op.allocates:
                    kwargs = {**kwargs, "device": next(tensors_in(recorded)).device}
                result = op.run(*args, **kwargs)
                if op.allocates:
                    for static, fresh in zip(tensors_in(recorded), tensors_in(result)):
                        static.copy_(fresh)

    def reset(self) -> None:
        self._tape.clear()


@contextmanager
def graph(cuda_graph: CUDAGraph, *args: object, **kwargs: object) -> Iterator[None]:
    cuda_graph.capture_begin()
    try:
        yield
    finally:
        cuda_graph.capture_end()


def install(probe: Probe) -> None:
    CUDAGraph.probe = probe

    def make_graphed_callables(callables: Any, *args: object, **kwargs: object) -> Any:
        probe.note("cuda-graphs")
        return callables

    probe.patches.replace(
        "torch.cuda.graphs torch.cuda",
        {
            "CUDAGraph": CUDAGraph,
            "graph": graph,
            "graph_pool_handle": returning((0, 0)),
            "is_current_stream_capturing": lambda: thread.capture is not None,
            "make_graphed_callables": make_graphed_callables,
        },
    )
