"""Reads sh or bash text without running it, and finds each command that it could carry out.

Variables are followed as far as they are certain. UNKNOWN stands for whatever only a run could tell.
"""

from __future__ import annotations

import abc
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence

UNKNOWN = "…"
_GAP, _QUOTED = "\x01", "\x02"  # Between a word's fields; keeps an empty field alive.

_BLANK = r"(?:[ \t]|\\\n)*"
_WORD_END = r"(?=[\s;&|<>()]|\Z)"
_NAME = r"[A-Za-z_]\w*"


class Refused(Exception):
    """Holds what is not known to be harmless."""


class ShellReader(abc.ABC):
    """The syntax of one shell process, and its variables."""

    def __init__(self, environment: Mapping[str, str], is_bash: bool, may_write: bool) -> None:
        self._is_bash, self._may_write = is_bash, may_write
        self._variables = {name: value for name, value in environment.items() if name != "IFS"}
        self._assigned: list[str] = []
        self._functions: dict[str, list[str]] = {}
        self._documents: list[tuple[str, bool]] = []  # Here-documents that begin after this line.
        self._text, self._at, self._printed = "", 0, ""
        self._doubts = self._skipping = 0

    @abc.abstractmethod
    def _carry_out(self, words: list[str], given: Mapping[str, str]) -> None:
        """One command that may run. `given` has the variables that are set before it."""

    def _read(self, text: str) -> None:
        outer = self._text, self._at
        self._text, self._at = text, 0
        self._commands(r"\Z")
        self._text, self._at = outer

    def _take(self, pattern: str, blank: str = _BLANK) -> re.Match[str] | None:
        found = re.compile(f"{blank}(?:{pattern})", re.DOTALL).match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found

    def _need(self, pattern: str, blank: str = _BLANK) -> re.Match[str]:
        found = self._take(pattern, blank)
        if found is None:
            line = self._text[self._text.rfind("\n", 0, self._at) + 1 :].partition("\n")[0]
            raise Refused(f"shell text that was not understood: {line.strip()}")
        return found

    def _set(self, name: str, value: str) -> None:
        if not self._skipping:
            self._variables[name] = value
            self._assigned.append(name)

    def _forget(self, since: int) -> None:
        self._variables.update(dict.fromkeys(self._assigned[since:], UNKNOWN))

    @contextlib.contextmanager
    def _maybe(self) -> Iterator[None]:
        """For commands that may not run, or not to their end."""
        since, self._doubts = len(self._assigned), self._doubts + 1
        yield
        self._doubts -= 1
        self._forget(since)

    def _subshell(self, text: str | None = None) -> str:
        """Reads this text, or up to the closing bracket. Returns what is printed."""
        outer, self._printed = (dict(self._variables), list(self._assigned), self._printed), ""
        with self._maybe():
            self._commands(r"\)") if text is None else self._read(text)
        printed, (self._variables, self._assigned, self._printed) = self._printed, outer
        return printed

    def _line_ends(self) -> None:
        while self._take(r"(#[^\n]*)?\n|#[^\n]*\Z"):
            documents, self._documents = self._documents, []
            for mark, expands in documents:
                body = self._need(rf"(.*?)(?<=\n)\t*{re.escape(mark)}(\n|\Z)", "")[1]
                if expands:
                    self._read(': "' + re.sub(r'\\.|"', "", body, flags=re.DOTALL) + '"')

    def _commands(self, closer: str) -> str:
        while True:
            self._line_ends()
            if closed := self._take(closer):
                return closed[0].strip()
            self._chain()

    def _chain(self) -> None:
        since = len(self._assigned)
        self._pipeline()
        while operator := self._take(r"(&&|\|\|)"):
            with self._maybe():
                while operator:
                    self._line_ends()
                    self._pipeline()
                    operator = self._take(f"({re.escape(operator[1])})")
        if self._take("&"):
            self._forget(since)
        self._take(";(?![;&])")

    def _pipeline(self) -> None:
        since = len(self._assigned)
        self._take(rf"(!|time){_WORD_END}")
        self._command()
        while self._take(r"\|(?!\|)&?"):
            self._forget(since)
            self._line_ends()
            with self._maybe():
                self._command()

    def _command(self) -> None:
        if defined := self._take(r"function +([\w.:-]+)( *\(\))?|([\w.:-]+) *\( *\)"):
            self._line_ends()
            start, self._skipping = self._at, self._skipping + 1
            self._command()
            self._skipping -= 1
            self._functions.setdefault(defined[1] or defined[3], []).append(self._text[start : self._at])
        elif self._compound():
            while self._redirect():
                pass
        else:
            self._simple()

    def _compound(self) -> bool:
        if self._is_bash and self._take(r"\(\("):
            self._pieces(r"\)\)", arithmetic=True)
        elif self._is_bash and self._take(rf"\[\[{_WORD_END}"):
            while not self._take(rf"\]\]{_WORD_END}"):
                self._take(r"[\s&|()]+|[<>] ") or self._word()
        elif self._take(r"\("):
            self._printed += self._subshell()
        elif self._take(rf"\{{{_WORD_END}"):
            self._commands(r"\}")
        elif self._take(f"if{_WORD_END}"):
            closer = ""
            while closer != "fi":
                with self._maybe():
                    closer = self._commands(f"(then|elif|else|fi){_WORD_END}")
        elif self._take(f"case{_WORD_END}"):
            self._case()
        elif loop := self._take(f"(for|while|until){_WORD_END}"):
            start = self._at
            for _ in range(2):  # The second round meets what the first has changed.
                self._at = start
                with self._maybe():
                    self._for() if loop[1] == "for" else self._commands(f"do{_WORD_END}")
                    self._commands(f"done{_WORD_END}")
        else:
            return False
        return True

    def _for(self) -> None:
        if not self._compound():
            self._set(self._need(f"({_NAME})")[1], UNKNOWN)
            self._words()
        self._take(";")
        self._line_ends()
        self._need("do")

    def _case(self) -> None:
        self._word()
        self._need("in")
        closer = ""
        while closer != "esac":
            self._line_ends()
            if self._take(f"esac{_WORD_END}"):
                return
            while not self._take(r"\)"):
                self._take(r"[(|]") or self._word()
            with self._maybe():
                closer = self._commands(f";;&?|;&|esac{_WORD_END}")

    def _redirect(self) -> bool:
        found = self._take(r"\d*(<<<|<<-?|&>>?|>>|>\||[<>]&|<>|[<>])(?!\()")
        if found is None:
            return False
        start, operator = self._at, found[1]
        target = _text(self._word())
        if operator == "<":  # In `$(< file)` that alone prints the file.
            self._printed += UNKNOWN
        if operator in ("<<", "<<-"):
            self._documents.append((target, self._text[start : self._at].strip() == target))
        elif operator != "<<<" and not self._skipping:
            is_stream = re.fullmatch(r"/dev/(null|stdout|stderr)" + r"|\d+|-" * operator.endswith("&"), target)
            if re.match("/dev/(tcp|udp)/", target) or not (is_stream or operator == "<" or self._may_write):
                raise Refused(f"the redirect {operator} {target}")
        return True

    def _assignment(self) -> tuple[str, str] | None:
        found = self._take(rf"({_NAME})(\[[\w$]+\])?(\+?)=")
        if found is None:
            return None
        if self._take(r"\(", ""):
            items = []
            while not self._take(r"\)"):
                items += [] if self._take(r"\n|#[^\n]*") else _split(self._word())
            value = as_fields(items)
        else:
            value = _text(self._pieces(r"(?=[\s;&|<>)]|\Z)", splits=False))
        return found[1], UNKNOWN if found[2] else self._value(found[1]) + UNKNOWN if found[3] else value

    def _words(self) -> list[str]:
        words: list[str] = []
        while not self._take(r"(?=[\n;|)#]|&(?!>)|\Z)"):
            declares = words[:1] and words[0] in ("export", "local", "declare", "readonly", "typeset")
            if declares and (assigned := self._assignment()):
                words.append("=".join(assigned))
            elif not self._redirect():
                words += _split(self._word())
        return words

    def _word(self) -> str:
        if self._take(r"[<>]\("):
            return self._subshell()[:0] + UNKNOWN
        self._need(r"(?=[^\s;&|<>()])")
        return self._pieces(_WORD_END)

    def _pieces(self, end: str, splits: bool = True, quoted: bool = False, arithmetic: bool = False) -> str:
        word = self._value("HOME") if not quoted and self._take(r"~(?=[/\s])", "") else ""
        while not self._take(end, ""):
            if arithmetic and self._take(r"\(", ""):
                self._pieces(r"\)", arithmetic=True)
            elif escaped := self._take(r'\\([$`"\\\n])' if quoted else r"\\(.)", ""):
                word += escaped[1].strip("\n")
            elif not quoted and (literal := self._take(r"'([^']*)'", "")):
                word += _QUOTED + literal[1]
            elif not quoted and self._is_bash and self._take(r"\$'(\\.|[^'\\])*'", ""):
                word += UNKNOWN
            elif self._take('"', ""):
                inner = self._pieces('"', splits=False, quoted=True)
                word += inner if inner.startswith(_GAP) else _QUOTED + inner
            elif (value := self._expansion(quoted)) is not None:
                if splits:
                    value = UNKNOWN if "IFS" in self._variables else re.sub(r"[ \t\n]", _GAP, _globbed(value))
                word += value
            else:
                plain = self._need(r"[\w/.=-]+|[^'`]" + "|'" * quoted, "")[0]
                is_test = plain == "[" and self._text[self._at : self._at + 1] == " "
                word += plain if is_test or not splits else _globbed(plain)
        return word

    def _expansion(self, quoted: bool) -> str | None:
        if self._take(r"\$\(\(", ""):
            return self._pieces(r"\)\)", arithmetic=True)[:0] + UNKNOWN
        if self._take(r"\$\(", ""):
            return self._subshell()
        if old_style := self._take(r"`([^`\\]*)`", ""):
            return self._subshell(old_style[1])
        if plain := self._take(
            rf"\$({_NAME}|[\d@*#?$!-])|\$\{{(\w+|@)\}}|\$\{{(BASH_SOURCE|\w+(?=\[@))\[[0@]\]\}}", ""
        ):
            return self._value(plain[1] or plain[2] or plain[3])
        if default := self._take(r"\$\{(\w+)(:?)([-=])", ""):
            value, other = self._value(default[1]), self._pieces(r"\}", splits=False, quoted=quoted)
            if default[3] == "=":
                self._set(default[1], other if default[2] and not value else value or UNKNOWN)
            return UNKNOWN if value == UNKNOWN or (other and not value and not default[2]) else value or other
        return self._pieces(r"\}", quoted=quoted)[:0] + UNKNOWN if self._take(r"\$\{", "") else None

    def _value(self, name: str) -> str:
        if name.isdigit() and name != "0":
            arguments = _split(self._variables["@"])[: int(name)]
            return UNKNOWN if UNKNOWN in "".join(arguments) else "".join(arguments[int(name) - 1 :])
        is_the_shells = re.fullmatch(r"[\W_]|BASH\w*|RANDOM|SECONDS|REPLY|OPT(ARG|IND)|OLDPWD|(HOST|OS)\w+|\w*ID", name)
        return self._variables.get(name, UNKNOWN if is_the_shells else "")

    def _simple(self) -> None:
        start, outer = self._at, dict(self._variables)
        given: dict[str, str] = {}
        while (assigned := self._assignment()) or self._redirect():
            given.update([assigned] if assigned else [])
            self._variables.update(given)
        for name in given:
            del self._variables[name]
            self._variables.update({name: outer[name]} if name in outer else {})
        words = self._words()
        if not self._text[start : self._at].strip():
            self._need("(?!)")
        if words and not self._skipping:
            self._carry_out(words, given)
        for name, value in given.items():  # Before some built-ins, sh keeps them.
            if not words or words[0] in (":", ".", "eval", "export", "set", *self._functions):
                self._set(name, UNKNOWN if words else value)


def _globbed(text: str) -> str:
    return re.sub(r"[*?\[{~]", UNKNOWN, text)


def as_fields(words: Sequence[str]) -> str:
    return _GAP + _GAP.join(_QUOTED + word for word in words) if words else ""


def _split(word: str) -> list[str]:
    return [field.replace(_QUOTED, "") for field in word.split(_GAP) if field]


def _text(word: str) -> str:
    return " ".join(_split(word))
