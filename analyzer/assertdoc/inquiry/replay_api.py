"""The way in for Python callers."""

import os
import warnings
from collections.abc import Sequence

from assertdoc.errors import InputError
from assertdoc.inquiry.investigation import investigate
from assertdoc.protocol.settings import ShieldKind
from assertdoc.protocol.way import Way
from assertdoc.replay.observer import Observer
from assertdoc.replay.options import Options
from assertdoc.replay.result import Replay


def run_replay(
    command: Sequence[str | os.PathLike[str]],
    *,
    skim: bool = False,
    keep_going: bool = False,
    gpus: int | None = None,
    max_steps: int | None = None,
    timeout: float | None = None,
    scratch: str | os.PathLike[str] | None = None,
    sift: bool = False,
    allow_reads: Sequence[str] = (),
    seed: int | None = None,
    fix_time: float | None = None,
    full: bool = False,
) -> Replay:
    """Do what `assertdoc replay` does with the options of the same names. The shield is always on."""
    if isinstance(command, str):
        raise InputError('give the command as a list, such as ["python", "train.py"]')
    if full and (skim or sift):
        raise InputError("full runs all the maths, which skim and sift leave out; ask for one of them")
    folder = None if scratch is None else os.fspath(scratch)
    way = Way.asked_for(full=full, skim=skim, sift=sift)
    options = Options(
        gpus=gpus,
        max_steps=max_steps,
        timeout=timeout,
        scratch=folder,
        way=way,
        keep_going=keep_going,
        seed=seed,
        allow_reads=(allow_reads,) if isinstance(allow_reads, str) else tuple(allow_reads),
        fix_seconds=fix_time,
    )
    return investigate([os.fspath(word) for word in command], options, _Warner())


class _Warner(Observer):
    def starting(self, shield: ShieldKind, gaps: tuple[str, ...], output: str) -> None:
        for gap in gaps:
            warnings.warn(f"assertdoc's shield is partial here: {gap}", stacklevel=2)
