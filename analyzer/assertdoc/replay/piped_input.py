"""Gives each trial the same standard input."""

import contextlib
import os
import select
import stat
import tempfile
import threading
from collections.abc import Iterator

_CHUNK = 1 << 16


class PipedInput(contextlib.ExitStack):
    """What arrives through a pipe is kept in a file, but only as fast as some run takes it."""

    def __init__(self, is_shared: bool, folder: str) -> None:
        super().__init__()
        self._lock, self._kept, self._has_ended = threading.Lock(), 0, False
        self._exists = os.name == "posix" and not os.isatty(0)
        mode = os.fstat(0).st_mode if self._exists and is_shared else 0
        self._is_stream = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        self.is_file = stat.S_ISREG(mode)  # Its runs share one position in it, and so take turns.
        self._position = os.lseek(0, 0, os.SEEK_CUR) if self.is_file else 0
        if self._is_stream:
            self._copy = self.enter_context(tempfile.TemporaryFile(dir=folder)).fileno()  # noqa: SIM115

    @contextlib.contextmanager
    def opened(self) -> Iterator[int | None]:
        """A descriptor that starts at the beginning."""
        if not self._is_stream:
            if self.is_file:
                os.lseek(0, self._position, os.SEEK_SET)
            yield 0 if self._exists else None
            return
        (reading, writing), is_over = os.pipe(), threading.Event()
        os.set_blocking(writing, False)
        feeder = threading.Thread(target=self._feed, args=(writing, is_over), daemon=True)
        feeder.start()
        try:
            yield reading
        finally:
            is_over.set()
            feeder.join()
            os.close(reading)

    def _feed(self, pipe: int, is_over: threading.Event) -> None:
        position = 0
        try:
            while not is_over.is_set() and not (self._has_ended and position == self._kept):
                if position == self._kept:
                    self._take_more()
                elif select.select([], [pipe], [], 0.05)[1]:
                    position += os.write(pipe, os.pread(self._copy, min(_CHUNK, self._kept - position), position))
        finally:
            os.close(pipe)

    def _take_more(self) -> None:
        select.select([0], [], [], 0.05)  # Not under the lock, or the feeders of other runs would starve.
        with self._lock:
            if not self._has_ended and select.select([0], [], [], 0)[0]:
                chunk = os.read(0, _CHUNK)
                self._kept += os.write(self._copy, chunk)
                self._has_ended = not chunk
