"""Python's sockets reach only what the supervisor allows, unless an HTTP client is sending a read.

Where the system seals the job, it would refuse the rest too. This part then only tells it of the reads, and gives the
report a host's name in place of its address.
"""

from __future__ import annotations

import contextlib
import contextvars
import errno
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any

from ...protocol.gate import StopKind
from ..patching import SOME, AnyFunction, Patches
from .gate import Gate

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_reading = contextvars.ContextVar("reading", default=False)
_names: dict[str, str] = {}  # By address, what the job looked up.


@contextlib.contextmanager
def for_a_read() -> Iterator[None]:
    token = _reading.set(True)
    try:
        yield
    finally:
        _reading.reset(token)


def is_reading() -> bool:
    return _reading.get()


def install_network_shield(patches: Patches, gate: Gate, sealed: bool) -> None:
    @patches.wrap("socket", "getaddrinfo")
    def getaddrinfo(original: AnyFunction, host: Any, *args: Any, **kwargs: Any) -> Any:
        found = original(host, *args, **kwargs)
        _names.update((entry[4][0], os.fsdecode(host)) for entry in found if host)
        return found

    @patches.wrap("socket:socket", "connect")
    def connect(original: AnyFunction, client: socket.socket, address: Any, /) -> Any:
        return original(client, admitted(gate, client, address, sealed))

    @patches.wrap("socket:socket", "connect_ex")
    def connect_ex(original: AnyFunction, client: socket.socket, address: Any, /) -> Any:
        try:
            address = admitted(gate, client, address, sealed)
        except ConnectionRefusedError:
            return errno.ECONNREFUSED
        return original(client, address)

    @patches.wrap("socket:socket", "accept")
    def accept(original: AnyFunction, server: socket.socket, /) -> Any:
        while True:
            visitor, address = original(server)
            if server.family not in _INTERNET or _is_from_this_machine(visitor, address[0]):
                return visitor, address
            visitor.close()
            gate.stopped(StopKind.VISITOR, address[0])

    if not sealed:
        _guard_datagrams(patches, gate)
    if os.name == "nt":
        _guard_the_proactor(patches, gate)


def relay_connections(patches: Patches, gate: Gate) -> None:
    """For a sandbox that cannot be opened for one read. Install it first, so that it meets only what was admitted."""

    @patches.wrap("socket:socket", "connect", "connect_ex")
    def connect(original: AnyFunction, client: socket.socket, address: Any, /) -> Any:
        if client.family in _INTERNET and client.type == socket.SOCK_STREAM:
            loopback = "127.0.0.1" if client.family == socket.AF_INET else "::1"
            door = gate.ask("relay", host=os.fsdecode(address[0]), port=int(address[1]), loopback=loopback)
            if isinstance(door, int) and original.__name__ == "connect_ex":
                return door
            if isinstance(door, int):
                raise OSError(door, os.strerror(door))
            address = tuple(door)
        return original(client, address)


def admitted(gate: Gate, client: socket.socket, address: Any, sealed: bool) -> Any:
    """The address to connect to. Raises ConnectionRefusedError if there is none."""
    if is_reading():
        if sealed:
            gate.ask("lend", thread=threading.get_native_id(), descriptor=client.fileno())
    elif client.family in _INTERNET and client.type == socket.SOCK_DGRAM:
        if sink := gate.ask("datagram_port", **_described(address)):
            return ("127.0.0.1" if client.family == socket.AF_INET else "::ffff:127.0.0.1", sink)
    elif (client.family in _INTERNET or not sealed) and not _allows(gate, client, address):
        raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
    return address


def _guard_datagrams(patches: Patches, gate: Gate) -> None:
    @patches.wrap("socket:socket", "sendto")
    def sendto(original: AnyFunction, client: socket.socket, data: Any, /, *rest: Any) -> Any:
        return original(client, data, *rest) if _allows(gate, client, rest[-1]) else memoryview(data).nbytes

    @patches.wrap("socket:socket", "sendmsg", releases=SOME)
    def sendmsg(original: AnyFunction, client: socket.socket, /, *args: Any) -> Any:
        if len(args) > 3 and args[3] is not None and not _allows(gate, client, args[3]):
            raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))
        return original(client, *args)


def _guard_the_proactor(patches: Patches, gate: Gate) -> None:
    """asyncio on Windows calls the system without the socket's methods."""

    @patches.wrap("socket", "socketpair")
    def socketpair(original: AnyFunction, *args: Any, **kwargs: Any) -> Any:
        with for_a_read():  # Each loop makes one, which is a connection to itself there.
            return original(*args, **kwargs)

    @patches.wrap("asyncio.windows_events:IocpProactor", "connect")
    def connect(original: AnyFunction, self: Any, conn: socket.socket, address: Any) -> Any:
        return original(self, conn, admitted(gate, conn, address, sealed=False))

    @patches.wrap("asyncio.windows_events:IocpProactor", "sendto")
    def sendto(
        original: AnyFunction, self: Any, conn: socket.socket, buf: Any, flags: int = 0, addr: Any = None
    ) -> Any:
        if addr is None or _allows(gate, conn, addr):
            return original(self, conn, buf, flags, addr)
        return self._result(memoryview(buf).nbytes)


def _allows(gate: Gate, client: socket.socket, address: Any) -> bool:
    if client.family in _INTERNET:
        protocol = "tcp" if client.type == socket.SOCK_STREAM else "udp"
        return bool(gate.ask("allows", protocol=protocol, **_described(address)))
    if client.family != getattr(socket, "AF_UNIX", None):
        return False
    name = os.fsdecode(address)
    return bool(gate.ask("allows_unix", name=name.replace("\0", "@") if name[:1] == "\0" else os.path.realpath(name)))


def _described(address: Any) -> dict[str, Any]:
    host = os.fsdecode(address[0])
    return {"host": host, "port": int(address[1]), "name": _names.get(host, "")}


def _is_from_this_machine(visitor: socket.socket, host: str) -> bool:
    return host.removeprefix("::ffff:").startswith("127.") or host in ("::1", visitor.getsockname()[0])
