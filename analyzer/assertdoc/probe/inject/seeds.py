"""Gives a job that sets no seed the same random numbers in each trial, so that a fault comes back."""

from __future__ import annotations

import itertools
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from ...protocol.settings import Settings
from ..frames import is_user_file, running_frames
from ..import_hooks import after_import
from ..patching import AnyFunction, LikeBuiltin, Patches


def fix_seeds(patches: Patches, settings: Settings) -> Callable[[int], int]:
    """Returns a source of random bits for other generators. A seed that the job sets still takes effect."""
    rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID"))
    source, forks = random.Random(f"{settings.seed} {rank}"), itertools.count()
    child = ""

    def draw(bits: int) -> int:
        return source.getrandbits(bits)

    def before_fork() -> None:
        nonlocal child
        child = f"{hash(source.getstate()[1])} {next(forks)}"

    def become(process: str) -> None:
        source.seed(process)
        random.seed(draw(64))

    @patches.wrap("multiprocessing.spawn", "prepare")
    def in_spawned_worker(original: AnyFunction, data: dict[str, Any]) -> None:
        """Its name, such as SpawnProcess-2, tells it from its parent and from the other workers."""
        become(f"{draw(64)} {data.get('name')}")
        original(data)

    @patches.wrap("random:Random", "seed")
    def seed(original: AnyFunction, self: Any, a: Any = None, version: int = 2) -> None:
        """Only for the job's own generators: libraries draw the names of temporary files and ports from theirs."""
        callers = (frame.f_code.co_filename for frame in running_frames() if frame.f_globals is not vars(random))
        is_the_jobs = a is None and is_user_file(next(callers, "<none>"), settings.project)
        original(self, draw(64) if is_the_jobs else a, version)

    class SeedTheModule(LikeBuiltin):
        """`random.seed` was bound to the method as it was before."""

        def __call__(self, a: Any = None, version: int = 2) -> None:
            self.original(draw(64) if a is None else a, version)

    patches.rebuild("random", ["seed"], lambda original: SeedTheModule(original, "random"))

    @patches.wrap("torch.random torch", "seed")
    def seed_torch(original: AnyFunction) -> int:
        torch, drawn = sys.modules["torch"], draw(63)  # `manual_seed` would pass for a seed that the job chose.
        torch.default_generator.manual_seed(drawn)
        torch.cuda.manual_seed_all(drawn)
        return drawn

    random.seed(draw(64))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before_fork, after_in_child=lambda: become(child))
    after_import("torch", lambda torch: torch.default_generator.manual_seed(draw(63)))
    return draw
