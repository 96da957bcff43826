"""aiohttp. Each request asks the connector for a connection, also for a pooled one and after a redirect."""

from __future__ import annotations

import copy
from typing import Any

from ...patching import AnyFunction, Patches
from ..gate import Gate
from .allowances import allowance_below
from .routes import STAND_IN_HOST, TICKET, ask, connecting, through, trust


def install(patches: Patches, gate: Gate) -> None:
    @patches.wrap("aiohttp.connector:TCPConnector", "connect")
    async def connect(original: AnyFunction, self: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        tls = self._ssl if req.ssl in (True, None) else req.ssl
        login = [("Proxy-Authorization", req.proxy_auth.encode())] if getattr(req, "proxy_auth", None) else []
        channel = {**({"verify": False} if tls is False else trust(tls)), **through(req.proxy, login)}
        route = ask(gate, req.method, str(req.url), req.headers.items(), **channel)
        if route.port:
            req.headers[TICKET] = route.ticket
            req = copy.copy(req)  # The job's own keeps its address, for cookies and redirects.
            req.url, req.proxy = type(req.url)(f"http://{STAND_IN_HOST}:{route.port}/"), None
        with connecting(route):
            connection = await original(self, req, *args, **kwargs)
        if route.way == "read" and connection.transport is not None:
            allowance = allowance_below(connection.transport, gate, f"{req.url.host}:{req.url.port}")
            allowance.grant(int(req.headers.get("Content-Length", 0)))
        return connection
