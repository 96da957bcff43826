"""Refuses a command or options that cannot be replayed, before anything starts."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace

from assertdoc.common.probed_commands import RUNS_ELSEWHERE
from assertdoc.errors import InputError
from assertdoc.probe import libraries
from assertdoc.protocol.way import Way
from assertdoc.replay import slurm
from assertdoc.replay.options import Options
from assertdoc.replay.shield.addresses import Opening

_LARGEST_SEED = 2**32 - 1  # That Python takes for hashing strings.
_RUNNERS = {".py": "python", ".ipynb": "jupyter execute"}


def checked(command: Sequence[str], options: Options) -> Options:
    """The options to run with. Raises InputError."""
    if not command:
        raise InputError("no command to replay; try: assertdoc replay -- python train.py")
    if os.path.basename(command[0]) in RUNS_ELSEWHERE:
        raise InputError(f"{command[0]} would start the real job elsewhere; replay the command that it runs")
    if options.fix_seconds is None and (seconds := os.environ.get("ASSERTDOC_FIX_TIME")):
        if not seconds.isdecimal():
            raise InputError(f"ASSERTDOC_FIX_TIME must be a whole number of seconds, not {seconds!r}")
        options = replace(options, fix_seconds=int(seconds))
    if options.seed is not None and not 0 <= options.seed <= _LARGEST_SEED:
        raise InputError(f"the seed must be in 0..{_LARGEST_SEED}, not {options.seed}")
    slurm.check(command, options)
    if not slurm.is_a_slurm_command(command):
        check_program(command[0], "replay")
    if options.on_gpu and options.gpus is not None:
        raise InputError("--gpus counts simulated GPUs; with --device cuda, choose real ones with CUDA_VISIBLE_DEVICES")
    for name in set(options.provide) - set(libraries.PROVIDED):
        raise InputError(f"--provide takes one of {', '.join(libraries.PROVIDED)}; {name} has no equivalent")
    if options.shield == "off" and (options.keep_going or options.recording):
        flag = "--keep-going" if options.keep_going else "--recording"
        raise InputError(f"{flag} makes up values, which --allow-writes would let into your files; leave out one")
    for text in options.allow_reads:
        try:
            Opening.parse(text)
        except ValueError:
            raise InputError(f"--allow-reads takes HOST, HOST:PORT or a socket's full path, not {text!r}") from None
    if options.pdb and not hasattr(os, "mkfifo"):
        raise InputError("--pdb is not available on this platform")
    if options.recording:
        if options.on_gpu:
            raise InputError("--recording skims the batches on the CPU, so it cannot go with --device cuda")
        return replace(options, way=Way.PLAYBACK)
    if options.shield == "off" and not options.on_gpu:  # A skim runs several times, and saves no real weights.
        return replace(options, way=Way.FULL, allow_unjudged=False)
    return replace(options, way=Way.FULL) if options.pdb and options.way is Way.AUTO else options


def check_program(program: str, verb: str) -> None:
    if not shutil.which(program):
        if os.path.isfile(program):
            runner = _RUNNERS.get(os.path.splitext(program)[1], "bash")
            raise InputError(f"{program} is not a command; put `{runner}` first")
        if " " in program or "=" in program:
            raise InputError(f"{program}: command not found; for shell syntax, use: assertdoc {verb} -- bash -c '...'")
        raise InputError(f"{program}: command not found")
