"""A generator for each simulated GPU, so that GPU random ops leave the host's stream, and its shuffles, alone."""

from __future__ import annotations

import functools
import hashlib
import threading
from typing import Any

import torch
from torch import Tensor

from ..patching import Releases, returning
from ..pipeline import Args, Executor, Kwargs, Op, Probe, describe, internals
from . import tags
from .native_classes import lookalike_class

_Generator = torch.Generator
_CUDA_DEFAULT_SEED = 67280421310721


class GpuGenerator(_Generator):
    ordinal = 0
    probe: Probe

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return tags.Device("cuda", self.ordinal)

    def set_state(self, state: Tensor) -> GpuGenerator:
        if state.numel() == self.get_state().numel():
            super().set_state(state)
        else:  # Saved on a real GPU, whose generator is of another kind.
            self.probe.note("rng-state")
            self.manual_seed(int.from_bytes(hashlib.sha256(bytes(state.tolist())).digest()[:7], "little"))
        return self

    def __reduce__(self) -> Any:
        return _restore, (self.ordinal, self.get_state())


def _restore(ordinal: int, state: Tensor) -> GpuGenerator:
    return _new_generator(ordinal, _CUDA_DEFAULT_SEED).set_state(state)


def _new_generator(ordinal: int, seed: int) -> GpuGenerator:
    generator = GpuGenerator()
    generator.ordinal = ordinal
    generator.manual_seed(seed)
    return generator


class _DefaultGenerators:
    """Takes the place of the tuple torch.cuda.default_generators, for any ordinal."""

    def __init__(self) -> None:
        self._seed = _Generator().seed()
        self._made: dict[int, GpuGenerator] = {}

    def __getitem__(self, ordinal: int) -> GpuGenerator:
        if ordinal not in self._made:
            self._made[ordinal] = _new_generator(ordinal, self._seed)
        return self._made[ordinal]

    def __len__(self) -> int:
        return torch.cuda.device_count()

    def __iter__(self) -> Any:
        return (self[ordinal] for ordinal in range(len(self)))

    def seed_all(self, seed: int) -> None:
        self._seed = int(seed)
        for generator in self._made.values():
            generator.manual_seed(self._seed)


_defaults = _DefaultGenerators()
_borrowing_the_host_generator = threading.RLock()


def draw(kernels: Executor, op: Op, args: Args, kwargs: Kwargs, device: int) -> Any:
    """Runs a random op with the GPU's generator, unless the caller gave one."""
    generator = _defaults[device]
    if (seedable := _overload_with_generator(op)) is not None:
        if seedable.bind(args, kwargs)["generator"] is None:
            args, kwargs = seedable.with_argument("generator", generator, args, kwargs)
        return kernels(seedable, args, kwargs, device)
    with _borrowing_the_host_generator:
        host_state = torch.default_generator.get_state()
        torch.default_generator.set_state(generator.get_state())
        try:
            return kernels(op, args, kwargs, device)
        finally:
            _Generator.set_state(generator, torch.default_generator.get_state())
            torch.default_generator.set_state(host_state)


@functools.cache
def _overload_with_generator(op: Op) -> Op | None:
    if "generator" in op.argument_names:
        return op
    wanted = [(argument.name, str(argument.type)) for argument in op.schema.arguments]
    packet = op.overload.overloadpacket
    for name in packet.overloads():
        overload = getattr(packet, name)
        signature = [(argument.name, str(argument.type)) for argument in internals.schema_of(overload).arguments]
        if len(signature) > len(wanted) and [entry for entry in signature if entry[0] != "generator"] == wanted:
            return describe(overload)
    return None


def install(probe: Probe) -> None:
    GpuGenerator.probe, patches = probe, probe.patches
    _defaults.seed_all(torch.default_generator.initial_seed() + 1)  # All trials must draw alike.

    def construct(device: object = "cpu") -> torch.Generator:
        ordinal = tags.HOST if device is None else tags.ordinal_of(device)
        if ordinal == tags.HOST:
            return _Generator(device)  # type: ignore[arg-type]
        return _new_generator(ordinal, _CUDA_DEFAULT_SEED)

    # DTensor would write its shard's offset into the state, which only a CUDA generator has room for.
    patches.replace("torch.distributed.tensor._random", {"is_rng_supported_mesh": returning(False)})
    patches.replace(
        "torch.distributed._tensor.random", {"is_rng_supported_mesh": returning(False)}, Releases(before="2.5")
    )
    patches.replace("torch", {"Generator": lookalike_class(_Generator, construct)})
    # Torch's own functions for seeds and states work on these generators.
    patches.replace("torch.cuda", {"default_generators": _defaults})
    patches.replace("torch.cuda.random", {"_lazy_call": lambda callable, **_: callable()})
    patches.replace("torch.cuda torch.cuda.random", {"manual_seed_all": _defaults.seed_all})
