"""Tells the job's own processes and sockets from everybody else's. It runs in the supervisor, their ancestor."""

import contextlib
import os
import socket
from collections.abc import Collection, Iterator, Sequence
from enum import Enum
from typing import Any, Literal

import psutil

from assertdoc.protocol.settings import Layout
from assertdoc.replay.shield.addresses import Address, parse_address

Protocol = Literal["tcp", "udp"]


class Holder(Enum):
    NOBODY = "nobody"
    JOB = "job"
    OTHER = "other"


def is_in_the_job(pid: int, layout: Layout) -> bool:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if any(parent.pid == os.getpid() for parent in process.parents()):
            return True
        return process.environ().get("BASH_ENV") == layout.bash_env  # Only Linux lets the supervisor adopt orphans.
    return False


def holder_of(protocol: Protocol, addresses: Collection[Address], port: int, layout: Layout) -> Holder:
    """Who would receive what is sent to this port, at any of these addresses of this machine."""
    # psutil lists the processes first, so a socket that the job makes just then would seem to be a stranger's.
    holder = _look_up(protocol, addresses, port, layout)
    return _look_up(protocol, addresses, port, layout) if holder is Holder.OTHER else holder


def _look_up(protocol: Protocol, addresses: Collection[Address], port: int, layout: Layout) -> Holder:
    try:
        sockets, is_complete = [(link.pid, link) for link in psutil.net_connections(protocol)], True
    except psutil.AccessDenied:  # macOS shows other processes' sockets only to root.
        sockets, is_complete = [(process.pid, link) for process, link in _sockets_of_the_job(protocol)], False
    pids = [
        pid
        for pid, link in sockets
        if link.laddr and link.laddr.port == port and (protocol == "udp" or link.status == psutil.CONN_LISTEN)
        if any(_overlap(parse_address(link.laddr.ip), address) for address in addresses)
    ]
    if not pids:
        return Holder.NOBODY if is_complete or _is_free(protocol, port) else Holder.OTHER
    return Holder.JOB if all(pid and is_in_the_job(pid, layout) for pid in pids) else Holder.OTHER


def job_holds_unix_socket(name: str) -> bool:
    """`name` is a real path, or starts with @ for an abstract socket."""
    for process, link in _sockets_of_the_job("unix"):
        if link.laddr and name.startswith("@") and link.laddr == name:
            return True
        with contextlib.suppress(psutil.Error):
            if link.laddr and os.path.realpath(os.path.join(process.cwd(), link.laddr)) == name:
                return True
    return False


def job_holds_both_ends(ends: Sequence[Sequence[Any]]) -> bool:
    """Of a TCP connection, given as the client's address and the server's."""

    def parsed(*addresses: Sequence[Any]) -> list[tuple[Address, int]]:
        return [(parse_address(address[0]), address[1]) for address in addresses if address]

    return any(parsed(link.raddr, link.laddr) == parsed(*ends) for _, link in _sockets_of_the_job("tcp"))


def _is_free(protocol: Protocol, port: int) -> bool:
    kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
    try:
        for family in (socket.AF_INET, socket.AF_INET6):
            with socket.socket(family, kind) as attempt:
                attempt.bind(("", port))
    except OSError:
        return False
    return True


def _overlap(one: Address, other: Address) -> bool:
    """IPv6's wildcard takes IPv4 too."""
    pairs = ((one, other), (other, one))
    return one == other or any(wide.is_unspecified and wide.version >= narrow.version for wide, narrow in pairs)


def _sockets_of_the_job(kind: Literal["tcp", "udp", "unix"]) -> Iterator[tuple[psutil.Process, Any]]:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            yield from ((process, link) for link in process.net_connections(kind))
