"""Triton needs a GPU. Libraries that ask for it use their PyTorch code, and other kernels run in its interpreter."""

from __future__ import annotations

import importlib
import os
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ...protocol.reasons import Reason
from ..mistakes import report_if_ours
from ..patching import AnyFunction, Patches, returning
from ..pipeline import Probe, internals, map_tensors, tensors_in
from ..skim.hollow_memory import SMALL
from ..skim.marks import GUESSED, HOLLOW, highest_mark, mark_of, raise_marks
from ..skim.skimming import Skim

_KERNEL = "triton.runtime.jit:JITFunction"
_HIDDEN = "Libraries that asked whether Triton is installed were told no, so that they used PyTorch code."
_INTERPRETED = "Triton kernels ran in Triton's interpreter, where their indices are not checked."


def simulate(probe: Probe) -> None:
    @probe.patches.wrap("importlib.util", "find_spec")
    def find_spec(original: AnyFunction, name: str, package: str | None = None) -> Any:
        """PyTorch code is the better choice: the guards see it, and a skim can skip it."""
        spec = original(name, package)
        if name == "triton" and spec is not None:
            probe.note("no-triton", _HIDDEN)
            return None
        return spec

    probe.patches.wrap(_KERNEL, "run")(_Interpreter(probe).launch)
    # Every configuration gives the same result, and timing one needs the GPU.
    probe.patches.replace("triton.runtime.autotuner:Autotuner", {"_bench": returning([0.0])})


def skim(skim: Skim) -> None:
    """Kernels work on raw memory, so they get stand-ins in place of hollow tensors."""
    probe = skim.probe

    def filled(tensor: Tensor) -> Any:
        """With the same strides, because the kernel is told them separately."""
        if mark_of(tensor) != HOLLOW:
            return tensor
        whole = internals.functions.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
        return skim.stand_ins.fill(whole).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    @probe.patches.wrap(_KERNEL, "run")
    def launch(original: AnyFunction, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = list(tensors_in([args, list(kwargs.values())]))
        if any(mark_of(t) == HOLLOW and t.untyped_storage().nbytes() > SMALL * t.element_size() for t in tensors):
            probe.give_up(Reason.CUDA_ONLY_EXTENSION, f"Triton ({kernel.fn.__name__} is too large to run in a skim)")
        with internals.unwatched():
            args, kwargs = map_tensors(filled, (args, kwargs))
        result = original(kernel, *args, **kwargs)
        raise_marks(tensors, min(highest_mark(tensors), GUESSED))  # Nothing says which arguments are outputs.
        return result


class _Interpreter:
    """TRITON_INTERPRET would do the same, but it also changes jobs that only import Triton."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._lock = threading.Lock()  # The interpreter patches Triton's language while it runs.
        self._twins: dict[AnyFunction, Any] = {}

    def _twin(self, kernel: Any) -> Any:
        if kernel.fn not in self._twins:
            interpreter = importlib.import_module("triton.runtime.interpreter")
            self._twins[kernel.fn] = interpreter.InterpretedFunction(kernel.fn)
        return self._twins[kernel.fn]

    @contextmanager
    def _callable_kernels(self) -> Iterator[None]:
        """Kernels call each other, some as methods of a Triton tensor. Outside a launch only the compiler may."""

        def call(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self._twin(kernel)(*args, **kwargs)

        def bind(kernel: Any, owner: object, _: object = None) -> Any:
            return kernel if owner is None else types.MethodType(kernel, owner)

        with self._lock, Patches(self._probe.sink.substituted) as patches:
            patches.add(_KERNEL, {"__call__": call, "__get__": bind})
            yield

    def launch(self, original: AnyFunction, kernel: Any, *args: Any, **kwargs: Any) -> None:
        tensors = list(tensors_in([args, list(kwargs.values())]))
        try:
            obstacle = _obstacle(kernel, tensors, kwargs)
            if obstacle is None:
                self._probe.note("triton", _INTERPRETED)
                self._run(lambda: self._twin(kernel).run(*args, **kwargs), tensors)
                return
        except Exception as error:
            report_if_ours(error)
            obstacle = f"failed in Triton's interpreter: {error}".splitlines()[0][:200]
        self._probe.give_up(Reason.CUDA_ONLY_EXTENSION, f"Triton ({kernel.fn.__name__} {obstacle})")

    def _run(self, launch: AnyFunction, tensors: list[Tensor]) -> None:
        with self._callable_kernels(), internals.unwatched():
            snapshots = [(tensor, _bytes_of(tensor).clone()) for tensor in tensors]
            launch()
            changed = [tensor for tensor, before in snapshots if not torch.equal(before, _bytes_of(tensor))]
            results = [(tensor.data, tensor.detach().clone()) for tensor in changed]
        for tensor, values in results:
            tensor.copy_(values)  # Observers must not take these for the values that the tensor was made with.


def _obstacle(kernel: Any, tensors: list[Tensor], options: dict[str, Any]) -> str | None:
    """What the interpreter would get wrong without a word."""
    if kernel.debug or options.get("debug") or os.environ.get("TRITON_DEBUG") == "1":
        return "has its asserts switched on, and they are not simulated"
    dtypes = " ".join(str(tensor.dtype) for tensor in tensors)
    if any(name in dtypes or f"tl.{name}" in kernel.src for name in ("bfloat16", "float8")):
        return "computes in bfloat16 or float8, which Triton's interpreter lacks"
    return None if _interpreter_can_store() else "needs Triton's interpreter, which does not work with this numpy"


def _interpreter_can_store() -> bool:
    """Releases built for numpy 1 drop every write under numpy 2."""
    interpreter = importlib.import_module("triton.runtime.interpreter")
    numpy = interpreter.np
    cell = numpy.zeros(1, "int64")
    interpreter._interpreter.store(numpy.array([cell.ctypes.data], "uint64"), cell + 1, numpy.ones(1, "bool"))
    return bool(cell[0])


def _bytes_of(tensor: Tensor) -> Tensor:
    return internals.functions.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())  # type: ignore[no-any-return]
