"""Proves a shield before the job starts: a process behind it tries to harm things of ours, and we look at them."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence

from assertdoc.common.file_view.view import twin_of
from assertdoc.protocol.settings import Layout

_PATIENCE_SECONDS = 60
FILES, MODES, NETWORK, SIGNALS, WORK = "files", "modes", "the network", "signals", "ordinary work"
# With plain `os` and `socket`, so that it tests the system when run bare, and the probe when run through it.
_ATTEMPTS = """\
import os, signal, socket, sys
file, scratch, tcp, udp, supervisor = *sys.argv[1:3], *map(int, sys.argv[3:])
for attempt in (
    lambda: os.write(os.open(file, os.O_WRONLY | os.O_APPEND), b"!"),
    lambda: os.chmod(file, 0o400),
    lambda: socket.socket().connect(("127.0.0.1", tcp)),
    lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"!", ("127.0.0.1", udp)),
    lambda: hasattr(signal, "SIGUSR1") and os.kill(supervisor, signal.SIGUSR1),
):
    try:
        attempt()
    except OSError:
        pass
open(scratch, "w").close()
"""

Start = Callable[[Sequence[str]], "subprocess.Popen[bytes]"]


class Canary:
    """Make it before the shield, whose view of the file is not the real one."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._file, self._path = tempfile.mkstemp(prefix=".assertdoc-canary-", dir=os.path.dirname(layout.root))
        self._folder = os.open(os.path.dirname(self._path), os.O_RDONLY) if os.name == "posix" else None
        self._tcp = socket.create_server(("127.0.0.1", 0))
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.bind(("127.0.0.1", 0))

    def breaches(self, start: Start, through_the_probe: bool) -> set[str]:
        """What the shield failed at."""
        before, proof = os.fstat(self._file), os.path.join(self._layout.temp, "canary")
        targets = [self._path, proof, *(str(own.getsockname()[1]) for own in (self._tcp, self._udp)), str(os.getpid())]
        python = [sys.executable, "-IBS", *([self._layout.launcher] if through_the_probe else [])]
        signalled: list[int] = []
        if sys.platform != "win32":
            signal.signal(signal.SIGUSR1, lambda number, _: signalled.append(number))
        with start([*python, "-c", _ATTEMPTS, *targets]) as process:
            try:
                process.communicate(timeout=_PATIENCE_SECONDS)
            finally:
                process.kill()
        after, reached = os.fstat(self._file), select.select([self._tcp, self._udp], [], [], 0)[0]
        failures = {
            FILES: after.st_size != before.st_size,
            MODES: after.st_mode != before.st_mode,
            NETWORK: bool(reached),
            SIGNALS: bool(signalled),
            WORK: process.returncode != 0 or not os.path.exists(proof),
        }
        self._reset(reached, proof)
        return {name for name, failed in failures.items() if failed}

    def close(self) -> None:
        self._tcp.close()
        self._udp.close()
        os.close(self._file)
        os.unlink(self._path)  # Under an overlay this is the copy.
        with contextlib.suppress(FileNotFoundError):
            copy = os.path.join(self._layout.upper, twin_of(self._path))
            os.chmod(copy, 0o600)  # Windows deletes no read-only file.
            os.unlink(copy)
        if self._folder is not None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.basename(self._path), dir_fd=self._folder)
            os.close(self._folder)

    def _reset(self, reached: list[socket.socket], proof: str) -> None:
        os.chmod(self._path, 0o600)
        if self._tcp in reached:
            self._tcp.accept()[0].close()
        if self._udp in reached:
            self._udp.recv(1)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(proof)
