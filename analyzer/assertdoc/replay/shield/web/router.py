"""Answers the probe's question about each request: which way does it go?"""

import socket
import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assertdoc.protocol.gate import Route
from assertdoc.replay.shield.addresses import is_local, resolve
from assertdoc.replay.shield.ownership import Holder, holder_of
from assertdoc.replay.shield.policy import Policy
from assertdoc.replay.shield.web.bucket_urls import is_for_a_store
from assertdoc.replay.shield.web.http_messages import Request
from assertdoc.replay.shield.web.known_reads import SAFE_METHODS, head_shows_a_read, methods

if TYPE_CHECKING:
    from assertdoc.replay.shield.web.server import StandIn


class Router:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._stand_in: StandIn | None = None
        self._taken: set[str] = set()  # By other servers. Looking takes milliseconds, and jobs log at each step.
        self._starting = threading.Lock()

    def route(self, method: str, url: str, headers: dict[str, str], channel: dict[str, Any]) -> Route:
        request = Request(method, url, headers, channel)
        may_leave = self._may_leave(request)
        is_changed = self._stand_in is not None and self._stand_in.has_changed(request)
        # The probe lets a read send only as many bytes as it declares, so one of unknown length takes the long way.
        if may_leave and not is_changed and "transfer-encoding" not in headers:
            return Route("read")
        if not channel.get("proxy"):
            # Asked first, for the job may start to listen between the two looks.
            is_vacant = request.address not in self._taken and self._is_vacant(request)
            if self._policy.is_own(request.host, request.port):
                return Route("own")
            if is_vacant:
                return Route("vacant", self._deaf.getsockname()[1])
            self._taken.add(request.address)
        stand_in = self._started()
        return Route("stand-in", stand_in.port, stand_in.expect(request, may_leave))

    def _may_leave(self, request: Request) -> bool:
        if is_for_a_store(request):
            return methods(request) <= SAFE_METHODS
        if head_shows_a_read(request):
            return True
        return methods(request) <= {*SAFE_METHODS, "POST"} and self._policy.is_opened(request.host, request.port)

    def _is_vacant(self, request: Request) -> bool:
        """Such a port may be that of a server that the job is still starting, so success must not be made up."""
        here = [address for address in resolve(request.host) if is_local(address)]
        return bool(here) and holder_of("tcp", here, request.port, self._policy.layout) is Holder.NOBODY

    @cached_property
    def _deaf(self) -> socket.socket:
        """Holds a port that refuses every connection."""
        deaf = socket.socket()
        deaf.bind(("127.0.0.1", 0))
        return deaf

    def _started(self) -> "StandIn":
        with self._starting:
            if self._stand_in is None:
                from assertdoc.replay.shield.web.server import StandIn  # Most jobs never need it.

                self._stand_in = StandIn(self._policy, Path(self._policy.layout.run, "web"))
            return self._stand_in
