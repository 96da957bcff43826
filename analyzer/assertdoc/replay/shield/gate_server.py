"""Answers the questions of `probe/shield/gate.py`: one JSON line each way, on a loopback port."""

import json
import os
import secrets
import socket
import threading
from collections.abc import Callable, Mapping
from typing import Any

from assertdoc.protocol.gate import Question, StopKind
from assertdoc.replay.shield.addresses import shown
from assertdoc.replay.shield.ownership import job_holds_both_ends
from assertdoc.replay.shield.policy import Policy
from assertdoc.replay.shield.stops import Stop
from assertdoc.replay.shield.web.router import Router

_LONGEST_QUESTION = 1 << 20


class GateServer:
    def __init__(self, policy: Policy, others: Mapping[Question, Callable[..., Any]]) -> None:
        self._policy = policy
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port: int = self._listener.getsockname()[1]
        self.token = secrets.token_hex(16)  # Other users of this machine can reach the port.
        self._questions: dict[Question, Callable[..., Any]] = {
            "lend": policy.lend,
            "allows": policy.allows,
            **others,
            "allows_native": policy.allows_native,
            "allows_unix": policy.allows_unix,
            "datagram_port": self._datagram_port,
            "is_inside_the_job": job_holds_both_ends,
            "route": Router(policy).route,
            "signal": policy.signal,
            "stopped": lambda kind, target: policy.note(Stop(StopKind(kind), target)),
        }
        policy.serve_on(self.port)
        threading.Thread(target=self._serve, daemon=True).start()

    def _datagram_port(self, host: str, port: int, name: str) -> int | None:
        """Of a sink, or None if the socket may connect. Programs connect one just to learn their own address."""
        is_allowed = self._policy.allows("udp", host, port, name, quietly=True)
        return None if is_allowed else self._policy.sink_for(shown(name or host, port))

    def _serve(self) -> None:
        while True:
            threading.Thread(target=self._answer, args=self._listener.accept()[:1], daemon=True).start()

    def _answer(self, client: socket.socket) -> None:
        with client, client.makefile("rb") as lines:
            token, _, line = lines.readline(_LONGEST_QUESTION).partition(b" ")
            if secrets.compare_digest(token, os.fsencode(self.token)):
                question, fields = json.loads(line)
                client.sendall(json.dumps(self._questions[question](**fields)).encode())
