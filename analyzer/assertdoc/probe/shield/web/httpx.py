"""httpx, and its fork httpx2. Each request passes a transport, also after a redirect."""

from __future__ import annotations

import sys
from typing import Any

from ....protocol.gate import Route
from ...patching import AnyFunction, Patches
from ..gate import Gate
from ..sockets import is_reading
from .allowances import allowance_below
from .routes import STAND_IN_HOST, TICKET, ask, connecting, through, trust


def install(patches: Patches, gate: Gate) -> None:
    for library in ("httpx", "httpx2"):
        _install(patches, gate, library)


def _install(patches: Patches, gate: Gate, library: str) -> None:
    def plan(transport: Any, request: Any, plain_transport: str) -> tuple[Route, Any, Any]:
        pool, httpx = transport._pool, sys.modules[library]
        if getattr(pool, "_uds", None):  # The rules for sockets decide.
            return Route("own"), transport, request
        proxy = bytes(pool._proxy_url).decode() if hasattr(pool, "_proxy_url") else None
        channel = {**trust(pool._ssl_context), **through(proxy, getattr(pool, "_proxy_headers", ()))}
        route = ask(gate, request.method, str(request.url), request.headers.raw, **channel)
        if route.way == "read":  # HTTP/2 goes on writing as it reads, so its connection could not be metered.
            pool._http1, pool._http2 = True, False
        if not route.port:
            return route, transport, request
        diverted = httpx.Request(
            request.method,
            f"http://{STAND_IN_HOST}:{route.port}/",
            headers=[*request.headers.raw, (TICKET, route.ticket)],
            stream=request.stream,
            extensions=request.extensions,
        )
        return route, getattr(httpx, plain_transport)(verify=False), diverted

    def sealed(request: Any, response: Any) -> Any:
        stream = response.extensions.get("network_stream")
        if is_reading() and stream is not None:
            allowance_below(stream, gate, request.url.netloc.decode())
        return response

    @patches.wrap(f"{library}:HTTPTransport", "handle_request")
    def send(original: AnyFunction, self: Any, request: Any) -> Any:
        route, transport, request = plan(self, request, "HTTPTransport")
        with connecting(route):
            return sealed(request, original(transport, request))

    async def send_later(original: AnyFunction, self: Any, request: Any) -> Any:
        route, transport, request = plan(self, request, "AsyncHTTPTransport")
        with connecting(route):
            return sealed(request, await original(transport, request))

    patches.wrap(f"{library}:AsyncHTTPTransport", "handle_async_request")(send_later)
