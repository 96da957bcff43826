"""One form for a value in a sample and in a data file, so that the two can be compared."""

from __future__ import annotations

import math
import re
from typing import Union

Value = Union[int, float, str]

MISSING = "nan"
NOT_FINITE = frozenset((MISSING, "inf", "-inf"))

_NUMBER = re.compile(r"\s*[-+]?(?:\d{1,24}(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?\s*").fullmatch
_SPELLINGS = {
    **dict.fromkeys(("", "nan", "-nan", "na", "n/a", "#n/a", "null", "<na>"), MISSING),
    **dict.fromkeys(("inf", "+inf", "infinity"), "inf"),
    **dict.fromkeys(("-inf", "-infinity"), "-inf"),
}


def value_of(stored: object) -> Value:
    """Fractions keep the six digits that survive float32."""
    if isinstance(stored, bytes):
        stored = stored[:4096].decode(errors="replace")
    if isinstance(stored, str):
        if stored == "None":  # As pandas reads it. In other capitals it is a class like any other.
            return MISSING
        if not _NUMBER(stored):
            return _SPELLINGS.get(stored.strip().lower(), stored) if len(stored) < 12 else stored
        stored = int(stored) if stored.isdecimal() else float(stored.replace(",", "."))
    if isinstance(stored, float):
        return str(stored) if not math.isfinite(stored) else int(stored) if stored % 1 == 0 else float(f"{stored:.6g}")
    return int(stored) if isinstance(stored, int) else MISSING if stored is None else str(stored)
