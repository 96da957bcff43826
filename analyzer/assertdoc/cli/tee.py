"""Passes a running job's output through while it is scanned. Nothing that goes wrong here may reach the job."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import stat
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from assertdoc.errors import InputError
from assertdoc.explain.logs.flood_filter import FloodFilter
from assertdoc.protocol.messages import Mistake
from assertdoc.run.output_pipes import leave_a_reader, write_all

T = TypeVar("T")
_READ = 1 << 16
_PAUSE_SECONDS = 0.2
_GRACE_SECONDS = 1.0  # After Ctrl-C, for the job's last words.
_STUCK_SECONDS = 5.0


class Outlet:
    """A file descriptor that stops taking data, rather than raising, once it fails."""

    def __init__(self, descriptor: int | None) -> None:
        self.descriptor = descriptor
        self.error: OSError | None = None

    def write(self, data: bytes) -> None:
        try:
            if self.descriptor is not None:
                write_all(self.descriptor, data)
        except OSError as error:
            self.descriptor, self.error = None, error


def pass_through() -> None:
    """Copy the rest of stdin to stdout. A job whose reader exits is killed by its next print."""
    screen = Outlet(sys.stdout.fileno())
    while data := os.read(sys.stdin.fileno(), _READ):
        screen.write(data)


class Tee(Generic[T]):
    def __init__(self, analyse: Callable[[Iterator[bytes]], T], screen: int, save: Path | None) -> None:
        self.warnings: list[str] = []
        self.interrupted = False
        self._screen, self._saved, self._save = Outlet(screen), Outlet(None), save
        self._filter: FloodFilter | None = FloodFilter(os.isatty(screen))
        self._incoming: queue.Queue[bytes] = queue.Queue(256)
        self._to_scan: queue.Queue[bytes] | None = queue.Queue(256)
        self._outcome: queue.Queue[T | BaseException] = queue.Queue()
        self._ended = False
        self._analyse = analyse
        self._last_shown = b"\n"

    def run(self) -> T:
        """Return the analysis when the input ends, or soon after Ctrl-C."""
        self._open_saved()
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._scan, args=(self._to_scan,), daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "interrupted", True))
        deadline = float("inf")
        while not self._ended and time.monotonic() < deadline:
            self._step()
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS) if self.interrupted else deadline
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._show(None)
        self._screen.write(b"\n" if self._last_shown.endswith(b"\n") else b"\n\n")
        self._offer(b"")
        if self._saved.error:
            self.warnings.append(f"{self._save} is incomplete: {self._saved.error.strerror}")
        outcome = self._outcome.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def hand_over(self) -> None:
        """The job may still be saving a checkpoint after Ctrl-C, so leave a reader behind until it ends."""
        self._filter = self._to_scan = None
        while not self._ended and not self._incoming.empty():
            self._step()
        if self._ended:
            return
        screen = self._screen.descriptor
        if screen is not None and stat.S_ISFIFO(os.fstat(screen).st_mode):
            screen = None  # Whoever reads that pipe is waiting for it to close.
        leave_a_reader(None, screen, self._saved.descriptor)

    def _open_saved(self) -> None:
        try:
            if self._save:
                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
                self._saved = Outlet(os.open(self._save, flags, 0o666))
        except OSError as error:
            self.warnings.append(f"cannot write {self._save}: {error.strerror}")
            print(f"assertdoc: {self.warnings[-1]}; the log is not being saved", file=sys.stderr)

    def _step(self) -> None:
        try:
            data = self._incoming.get(timeout=_PAUSE_SECONDS)
        except queue.Empty:
            self._show(None)
            return
        self._ended = not data
        if data:
            self._saved.write(data)
            self._show(data)
            self._offer(data)

    def _show(self, data: bytes | None) -> None:
        shown = data or b""
        try:
            if self._filter:
                shown = self._filter.pause() if data is None else self._filter.feed(data)
        except Exception as error:
            self._filter = None  # A flood on the screen is better than a dead job.
            Mistake(traceback.format_exc()).log()
            self.warnings.append(f"a bug in assertdoc stopped the folding of repeated asserts: {error!r}")
        self._screen.write(shown)
        self._last_shown = shown or self._last_shown

    def _offer(self, data: bytes) -> None:
        try:
            if self._to_scan and self._outcome.empty():
                self._to_scan.put(data, timeout=_STUCK_SECONDS)
        except queue.Full:
            self._to_scan = None
            self._outcome.put(InputError("the scan could not keep up, so the output was only passed through"))

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(sys.stdin.fileno(), _READ):
                self._incoming.put(data)
        self._incoming.put(b"")

    def _scan(self, chunks: queue.Queue[bytes]) -> None:
        try:
            self._outcome.put(self._analyse(iter(chunks.get, b"")))
        except Exception as error:
            self._outcome.put(error)
