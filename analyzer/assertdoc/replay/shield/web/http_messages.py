"""A request of the job, and an answer to it."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

from assertdoc.replay.shield.addresses import shown

_LONGEST_TEXT = 1 << 24


@dataclass
class Request:
    method: str
    url: str
    headers: dict[str, str]  # The names are in lower case.
    channel: dict[str, Any] = field(default_factory=dict)  # The client's proxy and certificates.
    body: Path = Path(os.devnull)  # Until the stand-in has received it.

    @cached_property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.parts.query, keep_blank_values=True))

    @property
    def host(self) -> str:
        return self.parts.hostname or ""

    @property
    def port(self) -> int:
        return self.parts.port or (443 if self.parts.scheme == "https" else 80)

    @property
    def address(self) -> str:
        return shown(self.host, self.port)

    @property
    def origin(self) -> str:
        return f"{self.parts.scheme}://{self.headers.get('host', self.address)}"

    @cached_property
    def fields(self) -> dict[str, Any]:
        """Of a body that is a JSON object or a form."""
        if self.body.stat().st_size > _LONGEST_TEXT:
            return {}
        text = self.body.read_text("utf-8", "replace")
        try:
            value = json.loads(text)
        except ValueError:
            return dict(parse_qsl(text)) if "urlencoded" in self.headers.get("content-type", "") else {}
        return value if isinstance(value, dict) else {}


@dataclass
class Answer:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | Iterable[bytes] = b""

    @classmethod
    def of_json(cls, value: object, status: int = 200) -> "Answer":
        return cls(status, {"content-type": "application/json"}, json.dumps(value).encode())

    def read(self) -> bytes:
        return self.body if isinstance(self.body, bytes) else b"".join(self.body)
