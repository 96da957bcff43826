"""A seccomp filter that stops chosen system calls and asks the supervisor about each. It needs no privilege.

A job could change a call's arguments after they were read, so this guards against accidents and not attacks.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import select
import struct
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from assertdoc.protocol.messages import Mistake
from assertdoc.replay.shield import linux
from assertdoc.replay.shield.call_numbers import ARCHITECTURES

_SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 2, 1 << 3, 1 << 5
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE = _WAKE_ON_THIS_CORE = 1
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # Offsets in struct seccomp_data.
_X32_CALLS = 0x40000000
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_PAGE = 4096
ALL_BITS = 0xFFFFFFFF

Instruction = tuple[int, int, int, int]


@dataclass(frozen=True)
class Call:
    """A system call that waits for its answer."""

    name: str
    thread: int
    arguments: tuple[int, ...]
    id: int
    listener: int

    def integer(self, position: int) -> int:
        return ctypes.c_int32(self.arguments[position]).value

    def read(self, address: int, size: int) -> bytes:
        with self._memory(os.O_RDONLY) as memory:
            return os.pread(memory, size, address)

    def text(self, position: int) -> str:
        return os.fsdecode(self.read(self.arguments[position], _PAGE).partition(b"\0")[0])

    def write(self, address: int, data: bytes) -> None:
        with self._memory(os.O_WRONLY) as memory:
            os.pwrite(memory, data, address)

    def hand_over(self, descriptor: int, flags: int) -> int:
        """Returns the number that a copy of `descriptor` has in the caller."""
        request = bytearray(struct.pack("QIIII", self.id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))

    @contextlib.contextmanager
    def _memory(self, flags: int) -> Iterator[int]:
        memory = os.open(f"/proc/{self.thread}/mem", flags)
        try:
            yield memory
        finally:
            os.close(memory)


# None lets the call go on. A number is returned in its place, and an OSError becomes its error.
Judge = Callable[[Call], int | None]


class Rule(NamedTuple):
    judge: Judge | int  # Or the error that the call always gets.
    argument: int | None = None  # If given, a call is let through when that argument's `bits` are `harmless`.
    bits: int = ALL_BITS
    harmless: int = 0


def install(rules: Mapping[str, Rule]) -> int:
    """Filters this thread and all that it starts. Returns the descriptor for `serve`, or raises OSError."""
    if platform.machine() not in ARCHITECTURES:
        raise OSError(f"no table of system calls for {platform.machine()}")
    number = ARCHITECTURES[platform.machine()].numbers["seccomp"]
    linux.forbid_new_privileges()
    with linux.packet_filter(_program(rules)) as program:
        try:
            return linux.call(
                "syscall", number, _SET_MODE_FILTER, _SPEC_ALLOW | _NEW_LISTENER | _WAIT_KILLABLE, program
            )
        except OSError:  # Before Linux 5.19.
            return linux.call("syscall", number, _SET_MODE_FILTER, _SPEC_ALLOW | _NEW_LISTENER, program)


def serve(listener: int, rules: Mapping[str, Rule]) -> None:
    """Answers until no filtered process is left. If the supervisor dies, each such call fails."""
    names = {number: name for name, number in ARCHITECTURES[platform.machine()].numbers.items()}
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        notification = bytearray(_NOTIFICATION.size)
        with contextlib.suppress(FileNotFoundError):  # The caller has been killed or interrupted.
            fcntl.ioctl(listener, _RECEIVE, notification)
            id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            _answer(Call(names[number], thread, tuple(arguments), id, listener), rules[names[number]].judge)


def _answer(call: Call, judge: Judge | int) -> None:
    assert callable(judge)
    result, error = None, 0
    try:
        result = judge(call)
    except OSError as failure:
        error = failure.errno or errno.EACCES
    except Exception:  # A mistake of ours must neither let the call through nor leave it waiting.
        traceback.print_exc()
        Mistake(traceback.format_exc()).log()
        error = errno.EACCES
    flags = _CONTINUE if result is None and not error else 0
    try:
        fcntl.ioctl(call.listener, _SEND, struct.pack("QqiI", call.id, result or 0, -error, flags))
    except OSError:  # Before Linux 5.5 a call cannot go on, which the canary then finds.
        fcntl.ioctl(call.listener, _SEND, struct.pack("QqiI", call.id, 0, -errno.ENOSYS, 0))


def _program(rules: Mapping[str, Rule]) -> list[Instruction]:
    architecture = ARCHITECTURES[platform.machine()]
    unknown = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)  # 32-bit programs number their calls in another way.
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture.id), unknown]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), unknown]
    for name, rule in rules.items():
        if name in architecture.numbers:
            block = _block(rule)
            program += [(_IF_EQUAL, 0, len(block), architecture.numbers[name]), *block]
    return [*program, (_RETURN, 0, 0, _ALLOW)]


def _block(rule: Rule) -> list[Instruction]:
    verdict = (_RETURN, 0, 0, _ASK if callable(rule.judge) else _FAIL | rule.judge)
    if rule.argument is None:
        return [verdict]
    test = [(_LOAD, 0, 0, _ARGUMENTS + 8 * rule.argument), (_AND, 0, 0, rule.bits), (_IF_EQUAL, 1, 0, rule.harmless)]
    return [*test, verdict, (_RETURN, 0, 0, _ALLOW)]


def refusal(code: int) -> OSError:
    return OSError(code, os.strerror(code))
