"""Writes results as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

SCHEMA_VERSION = 1


def render(result: Any, mask: Callable[[Any], Any] = lambda data: data) -> str:
    """`result` is a dataclass or a dict. The text is ASCII, so it survives any console and holds no control code."""
    fields = result if isinstance(result, dict) else vars(result)
    data = mask({"schema_version": SCHEMA_VERSION, **fields})
    return json.dumps(data, default=lambda value: mask(vars(value)), indent=2, allow_nan=False) + "\n"
