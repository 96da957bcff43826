"""Rewrite a command and its environment so that a Python started by it loads the probe."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from ..protocol.settings import Layout

HASH_SEED = "PYTHONHASHSEED"
VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
WANTED_DEVICES = "ASSERTDOC_VISIBLE_DEVICES"  # What the job asked for, while the real variable hides every GPU.
NO_DEVICES = "-1" if os.name == "nt" else ""  # Windows takes an empty variable for an absent one.

# These would run the job where neither the probe nor the shield can follow, on real GPUs and real checkpoints.
RUNS_ELSEWHERE = frozenset(("qsub", "bsub", "ssh", "pdsh", "docker", "podman", "kubectl"))
# These are carried out on this machine instead.
SLURM_PROGRAMS = ("sbatch", "srun", "salloc", "scontrol", "sbcast", "scancel", "squeue", "sacct", "sstat", "sinfo")
AS_A_BATCH_JOB = "as-a-batch-job"  # The runner calls it for a script with `#SBATCH` lines.
# These are answered where the machine lacks them. Bash calls NOT_FOUND for any other.
NVIDIA_SMI, NOT_FOUND, NOT_FOUND_STATUS = "nvidia-smi", "not-found", 127
IF_ABSENT = ("module", "ml", NVIDIA_SMI)

# Without an overlay, these are imitated on the portable shield's view.
FILE_TOOLS = ("rm", "mv", "cp", "ln", "touch", "tee", "mkdir", "rmdir")

LAUNCHERS = frozenset(("torchrun", "accelerate", "deepspeed", "fabric", "pytest"))  # Written in Python.
SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
PYTHON_NAME = re.compile(r"python(\d+(\.\d+)?t?)?(\.exe)?")


def probed_environment(environment: Mapping[str, str], layout: Layout) -> dict[str, str]:
    result = {**environment, "CUDA_LAUNCH_BLOCKING": "1"}
    if not os.path.exists(layout.real_gpus):
        result[VISIBLE_DEVICES] = NO_DEVICES
        if environment.get(VISIBLE_DEVICES, "") not in ("", NO_DEVICES):
            result[WANTED_DEVICES] = environment[VISIBLE_DEVICES]
    result["PYTHONPATH"] = _put_first(layout.site, environment.get("PYTHONPATH", ""))
    result["PATH"] = _put_first(layout.shims, environment.get("PATH", os.defpath))
    if environment.get("BASH_ENV", layout.bash_env) != layout.bash_env:
        result["ASSERTDOC_BASH_ENV"] = environment["BASH_ENV"]
    result["SLURM_CONF"] = os.devnull  # A real Slurm command that is called by its path finds no cluster.
    result["BASH_ENV"] = layout.bash_env
    return result


def _put_first(folder: str, search_path: str) -> str:
    others = [entry for entry in search_path.split(os.pathsep) if entry != folder] if search_path else []
    return os.pathsep.join([folder, *others])


def probed_command(argv: Sequence[str], layout: Layout) -> list[str]:
    """Send `python -I`, `-E` and `-S`, which ignore our sitecustomize, through the launcher."""
    if argv and os.path.basename(argv[0]) in SLURM_PROGRAMS:
        return [os.path.join(layout.shims, os.path.basename(argv[0])), *argv[1:]]
    if not argv or not PYTHON_NAME.fullmatch(os.path.basename(argv[0])):
        return list(argv)
    options, program = _split_options(argv[1:])
    letters = "".join(re.split("[WX]", option)[0] for option in options if re.match("-[^-]", option))
    if not set(letters) & set("IES") or set(letters) & set("Vh?") or program[:1] == [layout.launcher]:
        return list(argv)
    return [argv[0], *options, layout.launcher, *program]


def _split_options(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate the interpreter's own options from `script ...`, `-m module ...` or `-c code ...`."""
    options: list[str] = []
    rest = list(arguments)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        option = rest.pop(0)
        if option == "--":
            break
        program = re.fullmatch(r"(-[^-cmWX]*)([cm])(.*)", option, re.DOTALL)
        if program:
            flags, kind, attached = program.groups()
            return options + [flags] * (flags != "-"), ["-" + kind, *[attached] * bool(attached), *rest]
        options.append(option)
        if rest and re.fullmatch(r"-[^-WX]*[WX]|--check-hash-based-pycs", option):
            options.append(rest.pop(0))
    return options, rest


def count_devices(visible: str) -> int | None:
    """As CUDA reads the list: it ends at the first entry that names no device."""
    count = 0
    for entry in visible.split(","):
        if not (entry.strip().isdigit() or entry.strip().startswith(("GPU-", "MIG-"))):
            break
        count += 1
    return count or None
