"""Writes a report in the format and to the place that was asked for. All that we print has its secrets masked here."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from assertdoc.errors import InputError

if TYPE_CHECKING:
    from assertdoc.protocol.masking.secrets import Secrets
    from assertdoc.report.document import Document

_secrets: Secrets | None = None


class Format(str, Enum):
    terminal = "terminal"
    markdown = "markdown"
    json = "json"


def mask_secrets_of(command: Sequence[str]) -> None:
    """From now on, in every report and message. Call it as soon as the job's command is known."""
    from assertdoc.protocol.masking.secrets import Secrets
    from assertdoc.report.pasting import refuse_masked

    global _secrets
    _secrets = Secrets(command)
    refuse_masked(command)


def _masked(value: Any) -> Any:
    return value if _secrets is None else _secrets.everywhere(value)


def check_writable(path: Path | None, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse a bad destination before the work starts, and never let it replace an input."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path if path.exists() else path.absolute().parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")
    if path.is_file() and any(os.path.exists(source) and path.samefile(source) for source in inputs):
        raise InputError(f"cannot write {path}: it is also an input, and would be lost")


def files_named_in(command: Iterable[str]) -> list[str]:
    """Whatever in a command may be a file's name, also inside `bash -c '...'` or after `--option=`."""
    return [name for word in command for name in (word, *re.split(r"""[\s=;|&<>()'"]+""", word)) if name]


def check_distinct(by_option: Mapping[str, Path | None]) -> None:
    for (option, first), (other, second) in itertools.combinations(by_option.items(), 2):
        if first and second and os.path.realpath(first) == os.path.realpath(second):
            raise InputError(f"{option} and {other} both name {first}")


def emit(document: Document, result: Any, format: Format = Format.terminal, output: Path | None = None) -> None:
    """Write `document`, or for JSON the dataclass or dict `result`, to `output` or stdout."""
    if format is Format.json:
        from assertdoc.report import jsondata

        text = jsondata.render(result, _masked)
    elif format is Format.markdown:
        from assertdoc.report import markdown

        text = markdown.render(_masked(document))
    else:
        text = for_terminal(document, None if output else sys.stdout)
    if output is None:
        _write(text, sys.stdout)
        return
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        _write(text, sys.stdout)  # The input may have been a pipe, which cannot be read twice.
        raise InputError(f"cannot write {output}: {error.strerror}; the report went to stdout") from error


def for_terminal(document: Document, stream: TextIO | None) -> str:
    """Draw `document` to suit `stream`, or a file when that is None."""
    from assertdoc.report import terminal

    document = _masked(document)
    if stream is None:
        return terminal.render(document, width=100)
    return terminal.render(document, width=shutil.get_terminal_size((100, 24)).columns, color=_wants_color(stream))


def show(document: Document, stream: TextIO) -> None:
    _write(for_terminal(document, stream), stream)


def tell(message: str) -> None:
    """One line on stderr."""
    from assertdoc.report.document import printable

    write(f"assertdoc: {printable(' '.join(message.splitlines()))}\n", sys.stderr)


def write(text: str, stream: TextIO) -> None:
    _write(_masked(text), stream)


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError:
        discard(stream)  # The reader has seen enough, but the exit status must still tell the result.


def discard(stream: TextIO) -> None:
    """Otherwise Python complains when it flushes a closed pipe at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _wants_color(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR") or not (stream.isatty() or os.environ.get("FORCE_COLOR")):
        return False
    from rich.console import Console

    console = Console(file=stream)
    return console.color_system is not None and not console.legacy_windows
