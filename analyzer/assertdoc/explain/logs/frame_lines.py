"""Recognises the lines that tracebacks are made of, in each style, and tells library code from the user's."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

_NAME = r"[\w<>.*]+"
_PLAIN = re.compile(rf"""File ?["“']([^"”\n]{{1,500}}?)["”'] ?, ?line ?(\d{{1,9}})(?:,? ?in\b ?({_NAME})?)?""")
# A paste's first line.
_HEADLESS = re.compile(rf"""\s*(?:"?([^\s"]{{1,500}})", )?line (\d{{1,9}}), in ({_NAME})\s*$""")
_NOTEBOOK_FILE = re.compile(rf"\s*File ([^\n]{{1,500}}?):(\d{{1,9}})(?:, in ({_NAME}).*)?\s*$")
_NOTEBOOK_CELL = re.compile(
    rf"\s*(?:\S.{{0,300}}\.ipynb )?(?:Cell|Input) (In ?\[[\d ]*\]|\d+)(?:,? line (\d{{1,9}}))?(?:,? in ({_NAME}))?"
)
_OLD_NOTEBOOK = re.compile(rf"\s*(<ipython-input-[\w-]+>|(?:[A-Za-z]:|~)?[/\\.][^\n]{{0,500}}?\.py) in\b ?({_NAME})?")
_PYTEST_SHORT = re.compile(rf"\s*(\S{{1,500}}\.py):(\d{{1,9}}): in ({_NAME})\s*$")

HEADER = re.compile(r"Traceback (?:of TorchScript.{0,30})?\(most recent call last\)|Stack \(most recent call last\)")
INNERMOST_FIRST = re.compile(r"[Tt]hread 0x\w+.{0,80}\(most recent call first\)|Stack \(most recent call first\)")
DEBUGGER_HEADER = re.compile(r"Exception has occurred: ([\w.]+)")
ARROW = re.compile(r"\s*-*-> ?(\d{1,9})(?: (.*))?$")
RICH_ARROW = re.compile(r"[│|]? *❱ *(\d{1,9}) (.*)")
RICH_LOCATION = re.compile(rf"(\S+):(\d{{1,9}}) ?in ?({_NAME})$")
PYTEST_LOCATION = re.compile(r"\s*(\S{1,500}\.py):(\d{1,9}):(?: [\w.]+)?\s*$")
ERROR = re.compile(
    r"(?:^[\s`*]*(?:E {2,})?|(?<=\]))((?:\w+\.){0,8}\w{0,60}(?:Error|Exception|Interrupt|Exit)(?:\*{0,2}:.*|\s*$))"
)

_LIBRARY = re.compile(
    r"(?:site|dist) ?- ?packages|/lib(?:64)?/python\d|/python\d\.\d+/|/Lib/|^<frozen|^<string>|^<eval_with_key>"
    r"|torchinductor_|/torch_compile_cache/|/transformers_modules/"
    r"|/(?:debugpy|pydev\w*)/|/(?:bin|Scripts)/[\w-]+(?:\.exe/.*)?$|(?:^|/)runpy\.py$"
    # Reporters often shorten the path of an installed package.
    r"|(?:^|/)torch/(?:_\w+|nn|autograd|cuda|amp|optim|utils|distributed|distributions|functional|jit|tensor)\b"
    r"|(?:^|/)(?:torch_(?:geometric|scatter|sparse|frame)|pytorch_lightning)/"
    r"|(?:^|/)transformers/(?:models|generation|trainer\w*\.py|modeling_\w+\.py)"
)


class Location(NamedTuple):
    file: str | None
    line: int | None
    function: str | None
    lead: str = ""  # What stood before it on its line: a prefix that nobody knows.
    rest: str = ""  # What stood after it: more of a traceback that was pasted as one line.
    arrow: bool = False  # The source is the line that an arrow marks, not the next one.


def location(text: str) -> Location | None:
    if "File" in text and (match := _PLAIN.search(text)):
        function = match[3].replace("**", "__") if match[3] else None  # Markdown shows __call__ in bold.
        return Location(match[1], int(match[2]), function, text[: match.start()], text[match.end() :])
    if "line " in text and (match := _HEADLESS.match(text)):
        return Location(match[1], int(match[2]), match[3])
    if match := _NOTEBOOK_FILE.match(text):
        return Location(match[1], int(match[2]), match[3], arrow=True)
    if match := _NOTEBOOK_CELL.match(text):
        return Location(f"Cell {match[1]}", int(match[2]) if match[2] else None, match[3], arrow=True)
    if " in" in text and (match := _OLD_NOTEBOOK.match(text)):
        return Location(match[1], None, match[2], arrow=True)
    if match := _PYTEST_SHORT.match(text):
        return Location(match[1], int(match[2]), match[3])
    return None


@functools.lru_cache(maxsize=1024)
def is_library(path: str | None) -> bool:
    return path is not None and bool(_LIBRARY.search(path.replace("\\", "/")))


def is_torch(path: str | None) -> bool:
    return is_library(path) and bool(re.search(r"(?:^|[/\\])torch[/\\](?!lib[/\\]python)", path or ""))
