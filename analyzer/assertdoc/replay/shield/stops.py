"""What the shield kept from leaving the job."""

import functools
from dataclasses import dataclass
from enum import Enum

from assertdoc.replay.shield.addresses import is_local, resolve


class StopKind(str, Enum):
    CONNECTION = "connection"  # Refused, since nothing says that it would only read.
    REQUEST = "request"  # An HTTP write that got a made-up answer.
    UPLOAD = "upload"  # A write to a bucket, which the job can read back.
    DATAGRAM = "datagram"
    VISITOR = "visitor"  # Another machine's connection to the job's server.
    SIGNAL = "signal"
    FILE = "file"  # A change by native code, which could not be sent to the scratch copy.
    MODE = "mode"  # Also owners and times.
    PROGRAM = "program"  # Not started, since the system could not have confined it.
    PORT = "port"  # Another process listens there, so the job was given a different one.


@dataclass(frozen=True)
class Stop:
    kind: StopKind
    target: str  # An address, a path or a process. For PORT, "ASKED GIVEN".

    @property
    def withholds(self) -> bool:
        """Whether the job went on without something that a real run would have had."""
        return self.kind in (StopKind.CONNECTION, StopKind.FILE, StopKind.PROGRAM)


def without_early_calls(stops: dict[Stop, int]) -> dict[Stop, int]:
    """A rank may have called a port of this machine before the job's own server took it over."""
    moved = {stop.target.split()[0] for stop in stops if stop.kind is StopKind.PORT}

    def was_early(stop: Stop) -> bool:
        host, _, port = stop.target.rpartition(":")
        return stop.kind is StopKind.CONNECTION and port in moved and _is_this_machine(host.strip("[]"))

    return {stop: count for stop, count in stops.items() if not was_early(stop)}


@functools.cache
def _is_this_machine(host: str) -> bool:
    return any(map(is_local, resolve(host)))
