"""The runner's end of `--pdb`: carry the terminal to the stopped process, whose own streams may be redirected."""

import contextlib
import os
import select
import sys
from collections.abc import Callable

from assertdoc.protocol.settings import Layout
from assertdoc.replay.options import Options
from assertdoc.replay.trial import Trial


def stops_in(trial: Trial, options: Options) -> bool:
    return options.pdb and trial.is_shown and not trial.keep_going


def prepare_pipes(layout: Layout) -> None:
    os.mkfifo(layout.debugger_input)
    os.mkfifo(layout.debugger_output)


def relay(layout: Layout, still_running: Callable[[], bool]) -> None:
    """Returns when the debugger has ended. Its output goes to stderr, since stdout may be taking a JSON report."""
    with (
        open(os.open(layout.debugger_output, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as output,
        open(os.open(layout.debugger_input, os.O_RDWR), "wb", buffering=0) as commands,
    ):
        sources, greeted = [output.fileno()], False
        while still_running():
            ready = select.select(sources, [], [], 0.2)[0]
            if output.fileno() in ready:
                text = output.read(1 << 16)
                if text == b"" and greeted:
                    return
                if text:
                    sys.stderr.buffer.write(text)
                    sys.stderr.flush()
                    sources, greeted = sources + [0] * (not greeted), True
            if 0 in ready:
                typed = b""
                with contextlib.suppress(OSError):
                    typed = os.read(0, 4096)
                commands.write(typed or b"\nquit\n")
                if not typed:
                    sources.remove(0)
