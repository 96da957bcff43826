"""Decides what the job may reach: its own sockets and processes, name servers, and what the user has opened.

The system-call filter and the probe's Python sockets both ask here, so they cannot disagree.
"""

import contextlib
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

import psutil

from assertdoc.common.paths import is_inside
from assertdoc.protocol.gate import StopKind
from assertdoc.protocol.settings import Layout
from assertdoc.replay.shield.addresses import Address, Opening, is_local, name_servers, resolve, shown
from assertdoc.replay.shield.ownership import Holder, Protocol, holder_of, is_in_the_job, job_holds_unix_socket
from assertdoc.replay.shield.stops import Stop

Answer = TypeVar("Answer")

# These only look up the names of users and hosts.
NAME_SERVICES = (
    "/run/nscd/socket",
    "/run/nslcd/socket",
    "/run/samba/winbindd/pipe",
    "/var/lib/sss/pipes/nss",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/systemd/userdb/io.systemd.DynamicUser",
    "/run/systemd/userdb/io.systemd.Home",
    "/run/systemd/userdb/io.systemd.Multiplexer",
    "/run/avahi-daemon/socket",
)
GPU_SERVICES = ("/run/nvidia-persistenced/socket", "/run/nvidia-fabricmanager/socket", "/tmp/nvidia-mps/control")
# Libraries try these by themselves, and do as well without.
_OPTIONAL = re.compile(r"\.X11-unix/|/wayland-\d|dbus|/run/user/\d+/(bus|pulse|at-spi)|/systemd/|^/dev/log$|nvidia")
_DNS_PORT = 53
_FRESH_SECONDS = 1  # Looking up a socket's holder takes milliseconds, and loaders connect for each tensor.


class Policy:
    def __init__(self, layout: Layout, openings: Sequence[Opening]) -> None:
        self.layout = layout
        self.note: Callable[[Stop], None] = lambda _: None
        self.moved: dict[int, int] = {}  # From a port that is taken outside to the one that the job got instead.
        self._asked_for, self._openings = openings, list[Opening]()
        services = (*NAME_SERVICES, *(GPU_SERVICES if os.path.exists(layout.real_gpus) else ()))
        self.open_sockets = [*map(os.path.realpath, services), *(o.host for o in openings if os.path.isabs(o.host))]
        self._supervisors_ports: set[tuple[Protocol, int]] = set()
        self._lent: set[tuple[int, int]] = set()
        self._sinks: dict[str, int] = {}
        self._seen_opened: set[tuple[Opening, Address]] = set()
        self._recent: dict[Hashable, tuple[float, Any]] = {}
        self._signalled: set[int] = set()

    def begin(self, tell: Callable[[Stop], None]) -> None:
        """Once the canary has run. It must not be reported, nor get through at a host that the user has opened."""
        self.note, self._openings = tell, [o for o in self._asked_for if not os.path.isabs(o.host)]

    def serve_on(self, port: int, protocol: Protocol = "tcp") -> None:
        """Lets the job reach a server of the supervisor's on 127.0.0.1."""
        self._supervisors_ports.add((protocol, port))

    def lend(self, thread: int, descriptor: int) -> None:
        """The probe is about to connect this socket for a read."""
        self._lent.add((thread, descriptor))

    def take_loan(self, thread: int, descriptor: int) -> bool:
        was_lent = (thread, descriptor) in self._lent
        self._lent.discard((thread, descriptor))
        return was_lent

    def is_own(self, host: str, port: int) -> bool:
        return self._holder("tcp", host, port) is Holder.JOB

    def is_opened(self, host: str, port: int) -> bool:
        openings = [opening for opening in self._openings if opening.port in (None, port)]
        if not openings or any(opening.host == host.lower() for opening in openings):
            return bool(openings)
        # A name may give other addresses each time, so all those seen are remembered.
        self._seen_opened.update((o, address) for o in openings for address in self._resolve(o.host))
        addresses = self._resolve(host)
        return any((opening, address) in self._seen_opened for opening in openings for address in addresses)

    def allows(self, protocol: Protocol, host: str, port: int, name: str = "", quietly: bool = False) -> bool:
        """`name` is what the job calls the host."""
        if host == "127.0.0.1" and (protocol, port) in self._supervisors_ports:
            return True
        if port == _DNS_PORT and self._resolve(host) & name_servers():
            return True
        holder = self._holder(protocol, host, port)
        if holder is Holder.JOB or self.is_opened(name or host, port) or self.is_opened(host, port):
            return True
        if holder is Holder.OTHER and not quietly:  # With nobody there, a real run would be refused too.
            kind = StopKind.CONNECTION if protocol == "tcp" else StopKind.DATAGRAM
            self.note(Stop(kind, shown(name or host, port)))
        return False

    def allows_native(self, host: str, port: int, may_be_early: bool) -> bool:
        """For a client that connects out of sight. An early one keeps trying until the job's own server listens."""
        is_free = may_be_early and bool(self._resolve(host)) and self._holder("tcp", host, port) is Holder.NOBODY
        return is_free or self.allows("tcp", host, port, quietly=True)

    def allows_unix(self, name: str) -> bool:
        """`name` is a real path, or starts with @ for an abstract socket."""
        is_abstract = name.startswith("@")
        if name in self.open_sockets or is_inside(name, self.layout.root) or not (is_abstract or os.path.exists(name)):
            return True
        if self._remembering(name, lambda: job_holds_unix_socket(name), unless=False):
            return True
        if not _OPTIONAL.search(name):
            self.note(Stop(StopKind.CONNECTION, name))
        return False

    def sink_for(self, target: str) -> int:
        """A loopback port that swallows the datagrams meant for `target`."""
        if target not in self._sinks:
            sink = socket.socket(type=socket.SOCK_DGRAM)
            sink.bind(("127.0.0.1", 0))
            self._sinks[target] = sink.getsockname()[1]
            self.serve_on(self._sinks[target], "udp")
            threading.Thread(target=self._swallow, args=(sink, target), daemon=True).start()
        return self._sinks[target]

    def port_for(self, address: Address, port: int) -> int:
        """The port on which the job may listen. A live job may hold the one that it asks for."""
        if not port or port in self.moved:
            return self.moved.get(port, port)
        if os.path.exists(self.layout.leaves_ports) or holder_of("tcp", [address], port, self.layout) is Holder.OTHER:
            with socket.create_server(("", 0)) as free:
                self.moved[port] = free.getsockname()[1]
            self._recent.clear()
            self.note(Stop(StopKind.PORT, f"{port} {self.moved[port]}"))
        return self.moved.get(port, port)

    def moved_port(self, host: str, port: int) -> int:
        return self.moved[port] if port in self.moved and any(map(is_local, self._resolve(host))) else port

    def signal(self, pid: int, number: int) -> bool | None:
        """True to deliver it, False to pretend so, None to say that there is no such process. `pid` is as for kill."""
        if pid == 0 or (pid != -1 and self._is_ours_or_gone(pid)):
            return True
        if number == 0:  # The job only asks, and may be waiting for the end of what it has killed.
            return None if pid in self._signalled else True
        self._signalled.add(pid)
        self.note(Stop(StopKind.SIGNAL, "every process" if pid == -1 else f"process {abs(pid)}"))
        return False

    def _is_ours_or_gone(self, pid: int) -> bool:
        if pid > 0:
            return is_in_the_job(pid, self.layout) or not _exists(pid)
        members = []
        for member in psutil.pids():
            with contextlib.suppress(OSError):
                members += [member] * (os.getpgid(member) == -pid)
        return all(map(self._is_ours_or_gone, members))

    def _holder(self, protocol: Protocol, host: str, port: int) -> Holder:
        addresses = self._resolve(host)
        if not addresses or not all(map(is_local, addresses)):
            return Holder.OTHER if addresses else Holder.NOBODY
        port = self.moved.get(port, port) if protocol == "tcp" else port
        return self._remembering(
            (protocol, addresses, port),
            lambda: holder_of(protocol, addresses, port, self.layout),
            unless=Holder.NOBODY,  # A rank may start to listen at any moment.
        )

    def _resolve(self, host: str) -> frozenset[Address]:
        return self._remembering(("resolve", host), lambda: resolve(host))

    def _remembering(self, key: Hashable, find: Callable[[], Answer], unless: object = None) -> Answer:
        until, answer = self._recent.get(key, (0.0, unless))
        if time.monotonic() > until or answer is unless:
            answer = find()
            self._recent[key] = time.monotonic() + _FRESH_SECONDS, answer
        return cast(Answer, answer)

    def _swallow(self, sink: socket.socket, target: str) -> None:
        while True:
            sink.recv(1 << 16)
            self.note(Stop(StopKind.DATAGRAM, target))


def _exists(pid: int) -> bool:
    return psutil.pid_exists(pid) or os.path.exists(f"/proc/{pid}")  # A thread's id takes signals too.
