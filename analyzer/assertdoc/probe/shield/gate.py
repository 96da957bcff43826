"""Asks the supervisor, which decides what the job may reach."""

from __future__ import annotations

import _socket
import json
from typing import Any

from ...protocol.gate import Question, StopKind


class Gate:
    def __init__(self, address: str) -> None:
        port, self._token = address.split()
        self._port = int(port)

    def stopped(self, kind: StopKind, target: str) -> None:
        self.ask("stopped", kind=kind, target=target)

    def ask(self, question: Question, **fields: Any) -> Any:
        # A connection each time, because jobs fork, and close descriptors that they do not know.
        supervisor = _socket.socket()
        try:
            supervisor.settimeout(None)
            supervisor.connect(("127.0.0.1", self._port))
            supervisor.sendall(f"{self._token} {json.dumps([question, fields])}\n".encode())
            answer = b"".join(iter(lambda: supervisor.recv(1 << 16), b""))
        finally:
            supervisor.close()
        if not answer:
            raise ConnectionResetError(f"assertdoc's shield gave no answer to {question!r}")
        return json.loads(answer)
