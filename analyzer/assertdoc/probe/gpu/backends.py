"""Switches of CUDA's libraries. They choose between kernels, so a replay only has to remember them."""

from __future__ import annotations

from ..patching import SOME, AnyFunction, do_nothing, returning
from ..pipeline import Probe, internals

_CUDA_VERSION = "12.8"
_CUDNN_VERSION = 91002
_FFT_PLANS = 4096
_TUNING = [
    ("tunableop_is_enabled", "tunableop_enable", False),
    ("tunableop_tuning_is_enabled", "tunableop_tuning_enable", True),
    ("record_untuned_is_enabled", "record_untuned_enable", False),
    ("tunableop_get_max_tuning_duration", "tunableop_set_max_tuning_duration", 30),
    ("tunableop_get_max_tuning_iterations", "tunableop_set_max_tuning_iterations", 100),
    ("tunableop_get_rotating_buffer_size", "tunableop_set_rotating_buffer_size", 0),
    ("tunableop_get_filename", "tunableop_set_filename", ""),
]
_SWITCHES = [
    ("_cuda_get_cudnn_benchmark_limit", "_cuda_set_cudnn_benchmark_limit", 10),
    ("_get_linalg_preferred_backend", "_set_linalg_preferred_backend", internals.DEFAULT_LINALG),
    ("_get_blas_preferred_backend", "_set_blas_preferred_backend", internals.DEFAULT_BLAS),
    *((f"_cuda_{getter}", f"_cuda_{setter}", default) for getter, setter, default in _TUNING),
]


def install(probe: Probe) -> None:
    patches = probe.patches
    patches.rebuild("torch.version", ["cuda"], lambda version: version or _CUDA_VERSION)
    patches.replace(
        "torch.backends.cudnn torch.backends.cudnn:m",  # The public module is a proxy for the real one.
        {"is_available": returning(True), "version": returning(_CUDNN_VERSION), "is_acceptable": returning(False)},
    )
    patches.replace("torch.backends.cuda", {"is_built": returning(True)})
    # `torch.has_cuda` and its kin hold the functions that torch was imported with.
    flags = {"has_cuda": returning(True), "has_cudnn": returning(True), "has_mps": returning(False)}
    patches.rebuild("torch", ["_deprecated_attrs"], lambda others: {**others, **flags}, SOME)
    patches.replace("torch.cuda.nccl", {"version": returning((2, 27, 3)), "is_available": returning(False)})
    patches.add("torch.backends.cuda:cuFFTPlanCache", {"size": 0, "max_size": _FFT_PLANS, "clear": do_nothing})
    patches.replace(
        "torch.cuda.tunable",
        {"get_results": returning(()), "get_validators": returning(()), "read_file": returning(False)},
    )
    for getter, setter, default in _SWITCHES:
        get, put = _switch(default)
        patches.add("torch:_C", {getter: get, setter: put})
    # Inductor imports these once torch claims to be a CUDA build.
    allocator_state = type("AllocatorState", (), {})
    patches.add(
        "torch:_C", {"_set_cached_tensors_enabled": do_nothing, "_cuda_CUDAAllocator_AllocatorState": allocator_state}
    )


def _switch(value: object) -> tuple[AnyFunction, AnyFunction]:
    """A getter and its setter."""

    def put(new: object = True, *options: object) -> None:
        nonlocal value
        value = new

    return lambda: value, put
