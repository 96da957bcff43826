"""What the job's Python asks the supervisor about the shield, and what it is told."""

from enum import Enum
from typing import Literal, NamedTuple

Question = Literal[
    "allows",
    "allows_native",
    "allows_unix",
    "datagram_port",
    "is_inside_the_job",
    "lend",
    "relay",
    "route",
    "signal",
    "stopped",
]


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


class Route(NamedTuple):
    """Where an HTTP request goes: out as a read, to the job's own server, to the stand-in, or where nobody listens."""

    way: Literal["read", "own", "stand-in", "vacant"]
    port: int = 0  # On loopback, where the last two go: a pooled connection must not carry them.
    ticket: str = ""
