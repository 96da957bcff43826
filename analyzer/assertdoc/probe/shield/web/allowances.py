"""A job can reach the connection of a read. So that sends no more than the request that was allowed."""

from __future__ import annotations

import contextlib
import errno
import functools
import math
import sys
import weakref
from types import MethodType
from typing import Any

from ....protocol.gate import StopKind
from ...patching import AnyFunction, Patches
from ..gate import Gate
from ..sockets import is_reading

_allowances: weakref.WeakKeyDictionary[Any, Allowance] = weakref.WeakKeyDictionary()


class Allowance:
    """Of the object that takes a connection's bytes before they are encrypted."""

    left: float = 0
    ends: tuple[Any, ...] = ()  # Ours and the server's, if a pool may hand the connection to any request.
    _awaits_a_head = False

    def __init__(self, gate: Gate, address: str) -> None:
        self._gate, self._address = gate, address

    def grant(self, body: float) -> None:
        """One request, with so many bytes after its head."""
        self.left, self._awaits_a_head = body, True

    def spend(self, data: bytes | None, send: AnyFunction) -> Any:
        if self._awaits_a_head and data:
            self.left, self._awaits_a_head = self.left + data.find(b"\r\n\r\n") + 4, False
        left, size = self.left, math.inf if data is None else len(data)
        if size > left and self.ends and self._gate.ask("is_inside_the_job", ends=self.ends):
            self.left = math.inf  # A job asks its own server whether it is up, and then sends it work.
            return send()
        if size > left:
            self._gate.stopped(StopKind.CONNECTION, self._address)
            raise PermissionError(errno.EACCES, "assertdoc stopped a write on a connection that was opened for a read")
        self.left = math.inf  # One way of sending may call another.
        try:
            sent = send()
            left -= sent if isinstance(sent, int) else size
            return sent
        finally:
            self.left = left


def allowance_of(sock: Any, gate: Gate, address: str) -> Allowance:
    if sock not in _allowances:
        _allowances[sock] = Allowance(gate, address)
        sock.__class__ = _metered(sock.__class__)
    return _allowances[sock]


def allowance_below(transport: Any, gate: Gate, address: str) -> Allowance:
    """For asyncio's transports and httpx's streams. An event loop encrypts in memory, above its socket."""
    tls, sock = transport.get_extra_info("ssl_object"), transport.get_extra_info("socket")
    is_in_memory = tls is not None and isinstance(tls, sys.modules["ssl"].SSLObject)
    allowance = allowance_of(tls if is_in_memory else getattr(sock, "_sock", sock), gate, address)
    with contextlib.suppress(OSError, AttributeError):  # It has been closed, and asyncio may have let go of it.
        allowance.ends = sock.getsockname(), sock.getpeername()
    return allowance


def meter_the_proactor(patches: Patches) -> None:
    """asyncio on Windows sends without the socket's methods."""

    @patches.wrap("asyncio.windows_events:IocpProactor", "send", "sendfile")
    def send(original: AnyFunction, self: Any, sock: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = MethodType(original, self)
        return (_meter(method) if sock in _allowances else method)(sock, *args, **kwargs)


@functools.cache
def _metered(kind: type) -> type:
    names = [name for name in ("send", "sendall", "sendto", "sendmsg", "sendfile", "write") if hasattr(kind, name)]
    return type(kind.__name__, (kind,), {"__slots__": (), **{name: _meter(getattr(kind, name)) for name in names}})


def _meter(original: AnyFunction) -> AnyFunction:
    def send(sock: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if original.__name__ == "sendmsg":
            data = [b"".join(data)]
        call, allowance = functools.partial(original, sock, data, *args, **kwargs), _allowances[sock]
        if is_reading() or allowance.left == math.inf:  # httpx picks its connection only as it sends.
            return call()
        whole = None if original.__name__ == "sendfile" else bytes(data[0] if original.__name__ == "sendmsg" else data)
        return allowance.spend(whole, call)

    return send
