"""A short script that fails in the same op. It holds shapes and the first bad value, and no other data."""

from __future__ import annotations

import itertools
import math
import os
import re
from pathlib import Path

from assertdoc.database.replay_rules import reproducers
from assertdoc.errors import InputError
from assertdoc.protocol.facts import FaultFacts, Violation

_MOST_ELEMENTS = 1 << 26  # The script has to run on a laptop.
_SCRIPT = '''"""{op} with a bad {argument}: {shown}, where CUDA allows {rule}.

Written by assertdoc. On CUDA it ends in a device-side assert{on_cpu}.
"""

import torch
{functional}
device = "cuda" if torch.cuda.is_available() else "cpu"

{setup}{code}
if device == "cuda":
    torch.cuda.synchronize()
{ending}'''
_CPU_IS_SILENT = """else:
    raise SystemExit("The CPU skips this check. Run this on a GPU, or under `assertdoc replay`.")
"""


def reproducer(fault: FaultFacts) -> str | None:
    """None for the few ops that have no template."""
    found = fault.violation
    template = reproducers().get(f"{found.op}.{found.argument}") or reproducers().get(found.op)
    if template is None or found.value is None:
        return None
    # The rule ends in the number that the op was given: an output size, or the length of the data.
    stated = re.findall(r"(?<![\d.])-?\d+", found.rule)
    table = fault.limit.shape if fault.limit else ()
    width = table[1] if len(table) == 2 and math.prod(table) <= _MOST_ELEMENTS else 4
    last = found.bound - 1 if found.bound is not None else int(stated[-1]) if stated else 0
    ignored = -100 if found.ignored is None else found.ignored
    code = template.code.format(bound=found.bound, last=last, width=width, ignored=ignored, value=found.value)
    return _SCRIPT.format(
        op=found.op,
        argument=found.argument,
        shown=found.value,
        rule=found.rule.partition(":")[0],  # What follows is the job's own message.
        on_cpu=", and on the CPU in an error from the same op" if template.cpu else "",
        functional="import torch.nn.functional as F\n" * ("F." in code),
        setup=_setup(found) if re.search(r"\bbad\b", code) else "",
        code=code,
        ending="" if template.cpu else _CPU_IS_SILENT,
    )


def _setup(found: Violation) -> str:
    shape, position = found.shape, found.position or (0,) * len(found.shape)
    if math.prod(shape) * (found.bound or 1) > _MOST_ELEMENTS and found.family == "class-target":
        shape, position = tuple(min(size, 2) for size in shape), (0,) * len(shape)
    value = f'float("{found.value}")' if isinstance(found.value, str) else found.value
    fill = 1 if found.op == "multinomial" and found.position is not None else 0
    lines = [f"bad = torch.full({shape}, {fill}, dtype=torch.{found.dtype}, device=device)"]
    index = ", ".join(map(str, position)) or "()"
    lines.append(f"bad[{index}] = {value}")
    if found.argument == "offsets" and position[-1] and isinstance(found.value, int):
        lines.append(f"bad[{position[-1] - 1}] = {found.value + 1}" if position[-1] > 1 else "")
    return "".join(f"{line}\n" for line in lines if line)


def check_folder(folder: Path) -> None:
    """Refuse a bad destination before the replay starts."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--save-repro: {existing} is not a folder")


def save(fault: FaultFacts, folder: Path) -> Path:
    """Writes repro.py, or repro-2.py and so on if that is taken."""
    script = reproducer(fault)
    if script is None:
        raise InputError(f"cannot write a reproducer for {fault.violation.op}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        paths = (folder / ("repro.py" if number == 1 else f"repro-{number}.py") for number in itertools.count(1))
        path = next(path for path in paths if not os.path.lexists(path))
        with path.open("x", encoding="utf-8") as file:
            file.write(script)
    except OSError as error:
        raise InputError(f"cannot save the reproducer in {folder}: {(error.strerror or str(error)).lower()}") from None
    return path
