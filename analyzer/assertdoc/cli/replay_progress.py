"""What the user sees on stderr while a replay runs."""

import codecs
import collections
import contextlib
import math
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

from assertdoc.cli.output import for_terminal, write
from assertdoc.inquiry.investigation import investigate
from assertdoc.protocol.facts import FaultFacts, Progress
from assertdoc.protocol.gate import StopKind
from assertdoc.protocol.settings import ShieldKind
from assertdoc.protocol.way import Way
from assertdoc.replay.observer import Observer
from assertdoc.replay.options import Options
from assertdoc.replay.result import Replay
from assertdoc.replay.shield.stops import Stop
from assertdoc.report.document import Paragraph, plural, printable, prose
from assertdoc.report.replay.screen import fault_summary, opening
from assertdoc.report.replay.shield import shield_notice, stop_phrase
from assertdoc.report.replay.sift import batches, duration

_LOG_EVERY_SECONDS = 60
_RATE_TICKS = 100


def run_with_progress(
    command: Sequence[str], options: Options, verbose: bool = False, on_found: Callable[[Replay], bool] | None = None
) -> Replay:
    """`on_found` returns whether it has shown the fault. The report is left to the caller."""
    with contextlib.closing(LiveProgress(verbose, options, on_found)) as progress:
        return investigate(command, options, progress)


class LiveProgress(Observer):
    """One line that rewrites itself in a terminal, and a line a minute elsewhere."""

    def __init__(self, verbose: bool, options: Options, on_found: Callable[[Replay], bool] | None = None) -> None:
        self._options, self._on_found = options, on_found
        self._verbose = verbose
        self._in_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._output = ""
        self._shown = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""  # Held back, since it may end in half a secret.
        self._line = ""
        self._logged = 0.0
        self._reading: collections.deque[tuple[float, int]] = collections.deque(maxlen=_RATE_TICKS)
        self._told: set[object] = set()

    def starting(self, shield: ShieldKind, gaps: tuple[str, ...], output: str) -> None:
        if not self._output:
            self._say(for_terminal(shield_notice(shield, gaps, self._options.on_gpu), sys.stderr))
        if not os.path.exists(os.path.dirname(self._output)):  # Of runs side by side, only the first is echoed.
            self._output, self._shown = output, 0

    def stopped(self, stops: Iterable[Stop]) -> None:
        for stop in stops:
            if stop.kind is StopKind.PORT and self._is_news(stop):  # A server's user must know where to call.
                self._tell(f"{stop_phrase(stop, 1).capitalize()}.")

    def running(self, seconds: float, reached: Mapping[Way, Progress], torch_loaded: bool) -> None:
        self._echo_output()
        states = [
            f"{way.value}: " * (len(reached) > 1)
            + (self._reading_state(seconds, progress) if progress.skipped else plural(progress.steps, "step"))
            for way, progress in reached.items()
            if progress.ops
        ]
        states += ["no fault yet"] if states and not self._options.keep_going else []
        self._show(seconds, "; ".join(states) or ("running" if torch_loaded else "waiting for torch"))

    def serving(self, seconds: float, ports: Iterable[int]) -> None:
        self._echo_output()
        where = f"on port {', '.join(map(str, ports))}"
        if self._is_news(where):
            self._tell(f"The job is waiting for requests {where}. Send it the one that failed.")
        self._show(seconds, "waiting for requests, no fault yet")

    def loader_unread(self, progress: Progress, budget: float) -> None:
        self._tell(
            f"The sift found no fault in {batches(progress.read)}, but the job left a loader unread. "
            f"In case it waits for a step count, every step now runs, for at most {budget:g} s."
        )

    def sifted(self, replay: Replay, budget: float | None) -> None:
        if isinstance(replay.verdict, FaultFacts):
            self._announce("Found without the maths, and not confirmed yet:", replay.verdict)
        elif budget is not None and replay.outcome.value != "other-error":
            limit = f" for at most {duration(budget)}" * (budget < math.inf)
            self._tell(
                f"The {replay.way.value} found no fault in {plural(replay.progress.steps, 'step')}. "
                f"The full maths go on{limit}."
            )

    def found(self, replay: Replay) -> None:
        self.close()
        is_shown = self._on_found is not None and self._on_found(replay)
        if not is_shown and self._on_found and isinstance(replay.verdict, FaultFacts):
            self._announce("Found, but not confirmed:" if replay.doubts else "Found:", replay.verdict)

    def _announce(self, sentence: str, fault: FaultFacts) -> None:
        if self._is_news((fault.stack, fault.violation)):
            self._draw("")
            self._say(for_terminal(((Paragraph(prose(sentence)), *opening(fault, os.getcwd())),), sys.stderr))

    def _is_news(self, what: object) -> bool:
        is_news = what not in self._told
        self._told.add(what)
        return is_news

    def working(self, seconds: float, doing: str) -> None:
        self._show(seconds, printable(" ".join(doing.split())))

    def _show(self, seconds: float, state: str) -> None:
        line = f"{int(seconds) // 60}:{int(seconds) % 60:02}  {state}"
        if self._in_terminal and not self._verbose:
            self._draw(f"{line}  (Ctrl-C stops)"[: shutil.get_terminal_size().columns - 1])
        elif seconds - self._logged >= _LOG_EVERY_SECONDS:
            self._logged = seconds
            self._say(line + "\n")

    def debugging(self, fault: FaultFacts) -> None:
        self.close()
        hint = Paragraph(prose("The op has not run. `p NAME` prints a value; `quit` ends the replay."))
        self._say(for_terminal((fault_summary(fault, os.getcwd()), (hint,)), sys.stderr))

    def close(self) -> None:
        self._echo_output()
        self._say(printable(self._unfinished))
        self._unfinished = ""
        self._draw("")
        if self._output and self._is_news("the end"):
            self._say("\n")

    def _reading_state(self, seconds: float, progress: Progress) -> str:
        self._reading.append((seconds, progress.read))
        text, (since, before) = f"{batches(progress.read)} read", self._reading[0]
        if progress.read > before and seconds > since:
            rate = (progress.read - before) / (seconds - since)
            text += f", {rate:,.{0 if rate >= 10 else 1}f}/s"
            text += f", {duration(progress.to_read / rate)} left" if progress.to_read else ""
        return f"{text}, {progress.read - progress.skipped:,} run"

    def _tell(self, sentence: str) -> None:
        self._draw("")
        self._say(for_terminal(((Paragraph(prose(sentence)),),), sys.stderr))

    def _draw(self, line: str) -> None:
        if line != self._line:
            self._line = line
            self._say(f"\r\x1b[K{line}")

    def _echo_output(self) -> None:
        if self._verbose and os.path.exists(self._output):
            with open(self._output, "rb") as file:
                file.seek(self._shown)
                while chunk := file.read(1 << 20):
                    self._shown += len(chunk)
                    text = self._unfinished + self._decoder.decode(chunk)
                    end = max(text.rfind("\n"), text.rfind("\r")) + 1
                    self._unfinished = text[end:]
                    self._say("\r".join(map(printable, text[:end].split("\r"))))

    def _say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # The terminal may be gone, and the report may be wanted all the same.
            write(text, sys.stderr)
