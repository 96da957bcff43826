"""Reads the job's output as it passes, and never makes the job wait."""

import collections
import contextlib
import queue
import threading
import traceback

from assertdoc.database.loading import load_configured
from assertdoc.database.matching import vocabulary
from assertdoc.errors import InputError
from assertdoc.explain.diagnosis.diagnose import diagnose
from assertdoc.explain.diagnosis.result_types import Diagnosis
from assertdoc.explain.logs.flood_filter import FloodFilter
from assertdoc.explain.logs.scan import scan
from assertdoc.protocol.messages import Mistake

_WAITING_CHUNKS = 4096
_PATIENCE_SECONDS = 5
_KEPT_BYTES = 1 << 19
_NAME = "the job's output"


class OutputScan:
    def __init__(self) -> None:
        self.failure: Exception | None = None  # Of ours.
        self._chunks: queue.Queue[bytes] = queue.Queue(_WAITING_CHUNKS)
        self._diagnosis: Diagnosis | None = None
        self._tail: collections.deque[bytes] = collections.deque()
        self._tail_bytes = 0
        self._folding = FloodFilter(rewrite_in_place=False)
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def see(self, lines: bytes) -> None:
        with contextlib.suppress(queue.Full):
            self._chunks.put_nowait(lines)

    def overhear(self, lines: bytes) -> None:
        """Output that went elsewhere. The job is over, so this can wait for room."""
        with contextlib.suppress(queue.Full):
            self._chunks.put(lines + b"\n", timeout=_PATIENCE_SECONDS)

    def finish(self) -> tuple[Diagnosis | None, bytes]:
        """What the output shows, if it could be read, and its end with any flood folded."""
        while self._thread.is_alive():
            self.see(b"")
            self._thread.join(0.05)
        return self._diagnosis, b"".join([*self._tail, self._folding.pause()])

    def _read(self) -> None:
        try:
            database = load_configured()
            self._diagnosis = diagnose(scan(_NAME, iter(self._next, b""), vocabulary(database)), database)
        except InputError:
            pass  # An empty or a binary output, say. Neither is the job's problem.
        except Exception as error:
            self.failure = error
            Mistake(traceback.format_exc()).log()

    def _next(self) -> bytes:
        chunk = self._chunks.get()
        self._tail.append(self._folding.feed(chunk))
        self._tail_bytes += len(self._tail[-1])
        while self._tail_bytes > _KEPT_BYTES and len(self._tail) > 1:
            self._tail_bytes -= len(self._tail.popleft())
        if not self._tail[-1]:
            self._tail.pop()
        return chunk
