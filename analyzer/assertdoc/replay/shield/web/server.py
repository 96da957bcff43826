"""The stand-in: a loopback server that receives the requests that may not leave as they are."""

import contextlib
import secrets
import socketserver
import sys
import threading
from http.server import BaseHTTPRequestHandler
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import httpx

from assertdoc.protocol.gate import StopKind
from assertdoc.replay.shield.policy import Policy
from assertdoc.replay.shield.stops import Stop
from assertdoc.replay.shield.web import gcs, s3
from assertdoc.replay.shield.web.bucket_urls import is_for_a_store, place_of
from assertdoc.replay.shield.web.buckets import Buckets, NotImitated, pieces
from assertdoc.replay.shield.web.forwarding import forward
from assertdoc.replay.shield.web.http_messages import Answer, Request
from assertdoc.replay.shield.web.known_reads import body_shows_a_read
from assertdoc.replay.shield.web.made_up import MadeUp

_APIS = {"s3": s3, "gcs": gcs}


class StandIn(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 1024

    def __init__(self, policy: Policy, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        folder.mkdir(exist_ok=True)
        self.port, self.folder, self._policy = self.server_address[1], folder, policy
        policy.serve_on(self.port)
        self.expected: dict[str, tuple[Request, bool]] = {}
        self._buckets, self._made_up = Buckets(folder, policy), MadeUp()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def expect(self, request: Request, may_leave: bool) -> str:
        """Returns a secret that is good for this one request. Other users of the machine can reach the port too."""
        ticket = secrets.token_hex(16)
        self.expected[ticket] = request, may_leave
        return ticket

    def has_changed(self, request: Request) -> bool:
        """Whether the real server's answer to this read would lack something that the job wrote."""
        return self._buckets.has_changed(place_of(request)) or self._made_up.concerns(request)

    def answer(self, request: Request, may_leave: bool) -> Answer:
        place, target = place_of(request), request.address
        try:
            if may_leave and self._buckets.has_changed(place):
                return _APIS[place.api].read(request, place, self._buckets[place])  # type: ignore[no-any-return]
            if may_leave:
                return self._made_up.read(request) if self._made_up.concerns(request) else forward(request)
            if is_for_a_store(request):
                return _APIS[place.api].write(request, place, self._buckets)  # type: ignore[no-any-return]
            if body_shows_a_read(request):
                return forward(request)
            answer = self._made_up.write(request)
        except NotImitated as gap:
            answer, target = gap.answer, place.label if place.bucket else target
        except (httpx.HTTPError, OSError, LookupError, ValueError, SyntaxError) as error:
            answer = Answer(400, body=f"assertdoc could not answer for {target}: {error!r}".encode())
        self._policy.note(Stop(StopKind.REQUEST, target))
        return answer

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client or a server that has gone is no news for the user's terminal. A mistake of ours is."""
        if not isinstance(sys.exc_info()[1], (OSError, EOFError, ValueError, httpx.HTTPError)):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: StandIn

    def __getattr__(self, name: str) -> Any:
        if name.startswith("do_"):  # Whatever the method.
            return self._serve
        raise AttributeError(name)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _serve(self) -> None:
        ticket = self.headers.get("assertdoc-ticket", "")
        if ticket not in self.server.expected:
            self.send_error(403)
            return
        request, may_leave = self.server.expected.pop(ticket)
        request.body = self.server.folder / ticket
        try:
            self._receive(request.body)
            self._send(self.server.answer(request, may_leave))
        finally:
            request.body.unlink(missing_ok=True)

    def _receive(self, path: Path) -> None:
        if "chunked" in self.headers.get("transfer-encoding", "").lower():
            _unchunk(self.rfile, path)
        else:
            with path.open("wb") as file:
                file.writelines(pieces(self.rfile, int(self.headers.get("content-length", 0))))
        if self.headers.get("x-amz-content-sha256", "").startswith("STREAMING-"):  # S3's own chunks, inside HTTP's.
            framed = path.rename(path.with_suffix(".framed"))
            with framed.open("rb") as source:
                _unchunk(source, path)
            framed.unlink()

    def _send(self, answer: Answer) -> None:
        length = {"content-length": str(len(answer.body))} if isinstance(answer.body, bytes) else {}
        self.send_response_only(answer.status)
        # The client must not keep this connection, which it takes for one to the real server.
        for name, value in {**length, **answer.headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            for piece in [answer.body] if isinstance(answer.body, bytes) else answer.body:
                if self.command != "HEAD":
                    self.wfile.write(piece)


def _unchunk(source: BufferedIOBase, path: Path) -> None:
    with path.open("wb") as file:
        while size := int(source.readline().partition(b";")[0], 16):
            file.writelines(pieces(source, size))
            source.readline()
    while source.readline().strip():  # Trailers, such as a checksum.
        pass
