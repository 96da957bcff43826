"""Tells the probe's own exceptions from the job's. No torch here.

Most exceptions with one of our frames innermost are the job's: we passed its call on, and native code refused it.
"""

from __future__ import annotations

import contextlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from opcode import opname
from types import TracebackType
from typing import TypeVar

from ..protocol.messages import Mistake
from .frames import is_probe_file

Error = TypeVar("Error", bound=BaseException)

# Native code does not refuse a call with one of these.
_PROGRAMMING_ERRORS = (NameError, AttributeError, KeyError, ImportError, RecursionError)
_ON_PURPOSE = ("RAISE", "RERAISE", "CALL", "PRECALL", "WITH_", "BEFORE_WITH", "FOR_ITER", "YIELD", "SEND")
_WRONG_CALL = re.compile(r"([\w.<>]+)\(\) (?:got (?:an unexpected|multiple|some positional)|missing \d|takes )")
_NO_ATTRIBUTE = re.compile(r"(?:type object )?'(\w+)' (?:object )?has no attribute")

listeners: list[Callable[[Exception], None]] = []
send: Callable[[Mistake], None] = Mistake.log  # A replay sends them to the runner instead.
_sent: set[tuple[object, ...]] = set()


class ForeignError(Exception):
    """The job's code or a library's failed when we called it, as a dataset may that works only inside a worker."""


@contextlib.contextmanager
def foreign_code() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report_if_ours(error)
        raise ForeignError from error


@contextlib.contextmanager
def dispensable(*expected: type[Exception]) -> Iterator[None]:
    """For work that the verdict can do without. No error leaves it, and one that is not `expected` is reported."""
    try:
        yield
    except expected:
        pass
    except Exception as error:
        report(error)


def report(error: Exception) -> None:
    """The one place for an error that we go on from. It may recur at each op, so it is sent once."""
    place = (type(error), *((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)))
    if not isinstance(error, ForeignError) and place not in _sent:
        _sent.add(place)
        send(Mistake("".join(traceback.format_exception(type(error), error, error.__traceback__))))


def report_if_ours(error: Exception) -> None:
    """Where our code and someone else's run under one handler."""
    if is_ours(error):
        report(error)


def as_on_a_gpu(error: Error) -> Error:
    """Marks an error that CUDA torch would raise too, whatever its words."""
    vars(error)["assertdoc_as_on_a_gpu"] = True
    return error


def is_as_on_a_gpu(error: BaseException) -> bool:
    return "assertdoc_as_on_a_gpu" in vars(error)


def leaving(error: Exception) -> None:
    """Called by each outermost function of the probe, as an error passes it on the way to the job."""
    caller = sys._getframe(1).f_back
    if listeners and caller is not None and not is_probe_file(caller.f_code.co_filename) and is_ours(error):
        for listener in listeners:
            listener(error)


def is_ours(error: BaseException) -> bool:
    if is_as_on_a_gpu(error) or isinstance(error, StopIteration) or not isinstance(error, Exception):
        return False
    innermost = error.__traceback__
    while innermost is not None and innermost.tb_next is not None:
        innermost = innermost.tb_next
    is_inside = innermost is not None and is_probe_file(innermost.tb_frame.f_code.co_filename)
    if innermost is not None and is_inside and _went_wrong(error, innermost):
        return True
    return _broke_torch(error) or _outgrew_a_stand_in(error, is_inside)


def _went_wrong(error: Exception, at: TracebackType) -> bool:
    instruction = opname[at.tb_frame.f_code.co_code[at.tb_lasti]]
    if instruction.startswith("RAISE"):
        return isinstance(error, AssertionError)  # The others imitate torch or the system.
    if instruction in ("CALL_FUNCTION_EX", "RERAISE"):  # The job's own arguments, passed on.
        return isinstance(error, (NameError, RecursionError))
    # After an inlined call, the position may be that of the call's last cache entry.
    return isinstance(error, _PROGRAMMING_ERRORS) or not instruction.startswith((*_ON_PURPOSE, "CACHE"))


def _broke_torch(error: Exception) -> bool:
    """Whether a part of torch, as it was imported, tripped over what we changed in it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    importing = [str(frame.f_globals.get("__name__")) for frame in frames if frame.f_code.co_name == "<module>"]
    is_a_part = bool(importing) and importing[-1].startswith("torch.") and "torch" not in importing
    return is_a_part and not isinstance(error, ImportError)


def _outgrew_a_stand_in(error: Exception, is_inside: bool) -> bool:
    """Whether the job wanted an argument or an attribute that our replacement lacks. The original may have it."""
    message = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    if isinstance(error, AttributeError) and (named := _NO_ATTRIBUTE.match(message)):
        owner = getattr(error, "obj", None)  # From Python 3.10.
        homes = [str(kind.__module__) for kind in (owner if isinstance(owner, type) else type(owner)).__mro__]
        return _is_our_name(named[1]) if owner is None else any(home.startswith(f"{__package__}.") for home in homes)
    if isinstance(error, TypeError) and (named := _WRONG_CALL.match(message)):
        first, _, rest = named[1].partition(".")
        return _is_our_name(first) and (is_inside or "<locals>" in rest or _is_our_class(first, rest))
    return False


def _our_modules() -> list[dict[str, object]]:
    return [vars(module) for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]


def _is_our_name(name: str) -> bool:
    return any(getattr(names.get(name), "__module__", None) == names["__name__"] for names in _our_modules())


def _is_our_class(name: str, method: str) -> bool:
    """One that stands in for torch's. The job may have a class of the same name as any other."""
    found = getattr(sys.modules.get("torch.cuda"), name, None)
    return bool(method) and isinstance(found, type) and found.__module__.startswith(f"{__package__}.")
