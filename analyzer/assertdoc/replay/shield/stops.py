"""What the shield kept from leaving the job."""

import functools
from dataclasses import dataclass

from assertdoc.protocol.gate import StopKind
from assertdoc.replay.shield.addresses import is_local, resolve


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
