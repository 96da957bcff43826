"""Writes what a replay gives the user: its report, a patch and a reproducer."""

import sys
from pathlib import Path
from typing import Any

from assertdoc.cli.output import Format, emit, for_terminal, tell, write
from assertdoc.errors import InputError
from assertdoc.explain.diagnosis.result_types import Diagnosis
from assertdoc.protocol.facts import FaultFacts
from assertdoc.replay.result import KernelAssert, Replay
from assertdoc.report.document import Document
from assertdoc.report.pasting import to_paste
from assertdoc.report.replay import reproducer
from assertdoc.report.replay.as_json import replay_json
from assertdoc.report.replay.screen import opening


class Answer:
    """The report, in two parts: the line and the value as soon as they stand, and the rest at the end."""

    def __init__(self, format: Format, output: Path | None, report: Path | None, log: Diagnosis | None) -> None:
        self._format, self._output, self._report, self._log = format, output, report, log
        self._written = ""

    def begin(self, replay: Replay) -> bool:
        """Returns whether the fault has been shown. JSON and Markdown must stay single documents."""
        if not isinstance(replay.verdict, FaultFacts):
            return False
        if self._report and (self._report.is_file() or not self._report.exists()) and not self._report.is_symlink():
            emit((), replay_json(replay, self._log), Format.json, self._report)  # In case we are killed.
        if self._format is not Format.terminal or self._output is not None:
            return False
        self._written = for_terminal((opening(replay.verdict, replay.project),), sys.stdout)
        write(self._written, sys.stdout)
        return True

    def finish(self, document: Document, data: Any) -> None:
        if self._report is not None:
            emit(document, data, Format.json, self._report)
        if not self._written:
            emit(document, data, self._format, self._output)
            return
        words, lines = self._written.split(), for_terminal(document, sys.stdout).splitlines(keepends=True)
        # The lines may break elsewhere now, after a longer label or a change of the window's width.
        shown = next((count for count in range(len(lines)) if "".join(lines[:count]).split() == words), 0)
        write("".join(lines[shown:]), sys.stdout)


def write_patch(result: Replay, file: Path) -> None:
    patch = result.remedy.fixes[0].patch if result.remedy and result.remedy.fixes else None
    if patch is None:
        tell("no patch was written, because there is none for this fix")
        return
    try:
        file.write_bytes(patch.encode(errors="surrogateescape"))  # Not masked, or it would not apply.
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from error
    tell(f"the patch is saved. To apply it: {to_paste(['git', 'apply', str(file)])}")


def write_reproducer(result: Replay, folder: Path) -> Path | None:
    """Trouble here must not cost the report of a long replay."""
    if isinstance(result.verdict, KernelAssert):
        tell("no reproducer, because no check saw this kernel's inputs")
    try:
        return reproducer.save(result.verdict, folder) if isinstance(result.verdict, FaultFacts) else None
    except InputError as error:
        tell(str(error))
        return None
