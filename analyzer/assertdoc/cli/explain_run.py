"""Carries out `assertdoc explain`."""

from __future__ import annotations

import gc
import sys

from assertdoc.cli import inputs
from assertdoc.cli.explain_request import Request
from assertdoc.cli.output import Format, check_distinct, check_writable, emit, files_named_in, write
from assertdoc.database.definitions import Database
from assertdoc.database.loading import load_configured
from assertdoc.database.matching import vocabulary
from assertdoc.errors import InputError
from assertdoc.explain.diagnosis.diagnose import diagnose
from assertdoc.explain.diagnosis.result_types import Diagnosis
from assertdoc.explain.digest import Digest
from assertdoc.explain.logs.files import scanning
from assertdoc.explain.logs.log_paths import LogFile, expand
from assertdoc.explain.logs.scan import scan
from assertdoc.report.diagnosis import diagnosis_document, grouping_document

_USAGE = """Usage: assertdoc explain [OPTIONS] [LOG]...

Give a log file, or pipe the job's output:
  assertdoc explain job.log
  python train.py 2>&1 | assertdoc explain --tee

`assertdoc explain --help` lists the options.
"""


def run(request: Request) -> int:
    """Return the exit status."""
    gc.freeze()  # Or each collection, and those at exit, would walk all that the imports made.
    if not request.paths and (sys.stdin is None or sys.stdin.isatty()):
        write(_USAGE, sys.stderr)
        return 2
    named = [path for path in request.paths if path != "-"]
    files, problems = expand(named)
    stdin = ["/dev/stdin"] if not named or "-" in request.paths else []
    _check(request, [*(file.path for file in files), *stdin, *files_named_in([request.replay or ""])])
    database = load_configured(request.patterns)
    if request.tee:
        return _live(request, database)
    if request.group:
        return _group(request, files, problems, database)
    digests, warnings = inputs.read_files(files, problems, scanning(vocabulary(database))) if named else ([], [])
    piped, trouble = _piped(request, database)
    return _report(request, diagnose(digests + piped, database, warnings + trouble))


def _piped(request: Request, database: Database) -> tuple[list[Digest], list[str]]:
    return inputs.read_stdin(database, request.save) if not request.paths or "-" in request.paths else ([], [])


def _group(request: Request, files: list[LogFile], problems: list[str], database: Database) -> int:
    from assertdoc.explain.diagnosis.grouping import RunReader, group, runs_of

    runs, warnings = inputs.read_files(files, problems, RunReader(database)) if files or problems else ([], [])
    piped, trouble = _piped(request, database)
    grouping = group(runs + runs_of(piped, database), warnings + trouble)
    emit(grouping_document(grouping, request.verbose), grouping, request.format, request.output)
    return int(request.exit_code and bool(grouping.groups))


def _check(request: Request, logs: list[str]) -> None:
    save, output = request.save, request.output
    if (request.tee or save) and any(path != "-" for path in request.paths):
        raise InputError("--tee and --save work on a pipe, so they cannot go with a file")
    if request.group and (request.tee or request.replay):
        raise InputError("--group reads finished runs, so it cannot go with --tee or --replay")
    check_distinct({"--save": save, "--output": output})
    check_writable(output, logs)
    if not request.tee or (save and save.is_file()):  # Beside a running job, a bad path is only a warning.
        check_writable(save, logs)


def _live(request: Request, database: Database) -> int:
    from assertdoc.cli.tee import Tee

    # The job's output must not end up inside a JSON or Markdown report.
    screen = sys.stdout if request.format is Format.terminal or request.output else sys.stderr
    name, words = str(request.save or inputs.STDIN), vocabulary(database)
    tee = Tee(lambda chunks: scan(name, chunks, words), screen.fileno(), request.save)
    try:
        diagnosis = diagnose(tee.run(), database, tee.warnings)
        return _report(request._replace(replay=None) if tee.interrupted else request, diagnosis)
    finally:
        tee.hand_over()


def _report(request: Request, diagnosis: Diagnosis) -> int:
    if request.replay is None:
        emit(diagnosis_document(diagnosis, request.verbose), diagnosis, request.format, request.output)
        return int(request.exit_code and bool(diagnosis.findings))
    from assertdoc.cli.explain_replay import explain_and_replay

    found = explain_and_replay(diagnosis, request.replay, request.format, request.output, request.verbose)
    return int(request.exit_code and found)
