"""`assertdoc explain --replay`: the log's report, then the replay's."""

from __future__ import annotations

import dataclasses
import os
import re
import shlex
import sys
from pathlib import Path

from assertdoc.cli.output import Format, emit, mask_secrets_of, write
from assertdoc.cli.replay_answer import Answer
from assertdoc.cli.replay_progress import run_with_progress
from assertdoc.errors import InputError
from assertdoc.explain.diagnosis import ways
from assertdoc.explain.diagnosis.result_types import Diagnosis
from assertdoc.replay.options import Options
from assertdoc.report.diagnosis import diagnosis_document
from assertdoc.report.replay.as_json import replay_json
from assertdoc.report.replay.screen import replay_document


def explain_and_replay(diagnosis: Diagnosis, command: str, format: Format, output: Path | None, verbose: bool) -> bool:
    """Return whether either step found a failure."""
    first = diagnosis_document(dataclasses.replace(diagnosis, next_step=None), verbose)
    at_once = format is Format.terminal and output is None  # The replay may take a while.
    if at_once:
        emit(first, diagnosis)
        write("\n", sys.stdout)
    answer = Answer(format, output, None, diagnosis)
    try:
        words = _words(command)
        mask_secrets_of(words)
        result = run_with_progress(words, Options(favours=ways.favoured_by(diagnosis)), verbose, answer.begin)
    except InputError:
        if not at_once:
            emit(first, diagnosis, format, output)
        raise
    second = replay_document(result, verbose, diagnosis)
    data = {**dataclasses.asdict(diagnosis), "replay": replay_json(result, diagnosis)}
    answer.finish(second if at_once else first + second, data)
    return bool(diagnosis.findings) or result.exit_code == 1


def _words(command: str) -> list[str]:
    escaped = command.replace("\\", "\\\\") if os.name == "nt" else command  # There it separates folders.
    try:
        words = shlex.split(escaped)
    except ValueError as error:
        raise InputError(f"--replay: cannot split the command: {str(error).lower()}") from None
    if not words:
        raise InputError('--replay needs a command, as in --replay "python train.py"')
    needs_a_shell = re.search(r"[|&;<>$*~]", command) or re.match(r"\w+=", words[0])
    return ["sh", "-c", command] if needs_a_shell and os.name != "nt" else words
