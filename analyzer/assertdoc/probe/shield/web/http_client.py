"""http.client, on which urllib, urllib3, requests, botocore and Google's clients are built."""

from __future__ import annotations

import functools
import math
import socket
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ...patching import AnyFunction, Patches
from ..gate import Gate
from ..sockets import for_a_read
from .allowances import Allowance, allowance_of
from .routes import STAND_IN_HOST, TICKET, ask, connecting, paths, through, trust

_is_connecting = ContextVar("is_connecting", default=False)


def install(patches: Patches, gate: Gate) -> None:
    def seal(connection: Any) -> Allowance:
        return allowance_of(connection.sock, gate, _address(connection))

    @patches.wrap("http.client:HTTPConnection", "endheaders")
    def send_head(original: AnyFunction, self: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._buffer:
            return original(self, *args, **kwargs)
        method, target, _ = self._buffer[0].decode("latin-1").split(" ")
        headers = {name.lower(): value for name, _, value in (line.partition(b":") for line in self._buffer[1:])}
        url, channel = _destination(self, target)
        route = ask(gate, method, url, headers.items(), **channel)
        if self.sock is not None and route.way != "read" and (route.port or seal(self).left < math.inf):
            self.sock.close()  # A subclass may have connected it anywhere.
            self.sock = None
        if route.way == "stand-in":
            self.sock = socket.create_connection((STAND_IN_HOST, route.port))
            self.putheader(TICKET, route.ticket)
            return original(self, *args, **kwargs)
        if self.sock is None:
            with connecting(route):
                _connect(self.connect)
        seal(self).grant(int(headers.get(b"content-length", 0)) if route.way == "read" else math.inf)
        return original(self, *args, **kwargs)

    @patches.wrap("http.client:HTTPSConnection", "connect")
    @patches.wrap("http.client:HTTPConnection", "connect")
    def connect_early(original: AnyFunction, self: Any) -> None:
        if _is_connecting.get():
            original(self)
            return
        with for_a_read():
            _connect(functools.partial(original, self))
        seal(self)

    @patches.wrap("urllib3.connection:HTTPSConnection", "connect")
    @patches.wrap("urllib3.connection:HTTPConnection", "connect")
    def connect_later(original: AnyFunction, self: Any) -> None:
        """urllib3 connects before it shows the request, which may be one that needs no real server."""
        if _is_connecting.get():
            original(self)
        else:
            self.is_verified = True  # Or it warns. The real connection sets this again.


def _connect(connect: Callable[[], object]) -> None:
    token = _is_connecting.set(True)
    try:
        connect()
    finally:
        _is_connecting.reset(token)


def _address(connection: Any) -> str:
    if connection._tunnel_host:
        return _join(connection._tunnel_host, connection._tunnel_port)
    return _join(connection.host, connection.port)


def _join(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def _destination(connection: Any, target: str) -> tuple[str, dict[str, Any]]:
    channel = trust(getattr(connection, "ssl_context", None) or getattr(connection, "_context", None))
    if hasattr(connection, "ca_certs"):  # urllib3 makes its context only as it connects.
        authority = paths(connection.ca_certs, connection.ca_cert_dir)
        channel["authorities"] += [authority] if any(authority) else []
        channel["verify"] = connection.cert_reqs not in (0, "CERT_NONE", "NONE")
        if connection.cert_file:
            channel["identity"] = paths(connection.cert_file, connection.key_file)
    scheme, peer = "https" if connection.default_port == 443 else "http", _join(connection.host, connection.port)
    if connection._tunnel_host:
        proxy = f"{getattr(connection, '_tunnel_scheme', None) or 'http'}://{peer}"
        channel.update(through(proxy, connection._tunnel_headers.items()))
    elif "://" in target and not target.startswith("/"):
        login = [line.split(b":", 1) for line in connection._buffer if line.lower().startswith(b"proxy-auth")]
        return target, {**channel, **through(f"{scheme}://{peer}", login)}
    return f"{scheme}://{_address(connection)}/{target.removeprefix('/')}", channel
