"""A job that fails for want of a program or a package on this machine has no error of its own."""

import re
from collections.abc import Iterable, Iterator

from assertdoc.common.probed_commands import NVIDIA_SMI
from assertdoc.protocol.facts import Absent, Undecided
from assertdoc.protocol.reasons import Reason
from assertdoc.replay.cuda_only import without_folders
from assertdoc.replay.result import ScriptError

_NOT_FOUND_BY_A_SHELL = re.compile(
    r"^[^\s:]+: (?:line )?\d+: (?:exec: )?(?P<name>[^\s:]+): (?:(?:command )?not found|No such file or directory)$"
    r"|^(?:\S*/)?(?:env|timeout|nohup|nice): (?:failed to run command )?\W?(?P<wrapped>[^\s:'’]+)\W?: No such file",
    re.MULTILINE,
)
_NOT_FOUND_BY_PYTHON = re.compile(r"No such file or directory: '([^']+)'")
_STATUS_NOT_FOUND = re.compile(r"exit status 127\b")
_SETS_UP = re.compile(r"conda|mamba|activate|spack|^module$|^ml$")
_OTHER_NAMES = {"flash_attn": "flash.?att", "flash_attn_interface": "flash.?att", "liger_kernel": "liger"}


def for_want_of(verdict: object, facts: Iterable[object], output_tail: str, used_gpu: bool) -> Undecided | None:
    """The reason that takes the verdict's place, if something absent explains it. None stands for a clean run."""
    absent = [fact for fact in facts if isinstance(fact, Absent)]
    if isinstance(verdict, ScriptError):
        packages = [fact for fact in absent if fact.kind == "package"]
        for package in sorted(packages, key=lambda fact: not fact.by_the_job):
            if _is_about(package, verdict):
                return Undecided(Reason.OPTIONAL_PACKAGE, f"{package.name} ({verdict.summary})", verdict.stack)
        if not used_gpu and Absent("program", NVIDIA_SMI) in absent:  # Scripts pick their GPU from what it prints.
            return Undecided(Reason.MISSING_PROGRAM, f"{NVIDIA_SMI}; later, {verdict.summary}", verdict.stack)
    name = next(_missing_programs(verdict, absent, output_tail), None)
    return Undecided(Reason.MISSING_PROGRAM, name, getattr(verdict, "stack", ())) if name else None


def _is_about(package: Absent, error: ScriptError) -> bool:
    """Whether the error or its line names the package, or something that the failed import would have set."""
    line = error.stack[-1].source if error.stack else ""
    name = _OTHER_NAMES.get(package.name, package.name.replace("_", "."))
    if re.search(name, without_folders(error.message), re.IGNORECASE):
        return True
    if package.by_the_job and "'NoneType' object is not callable" in error.message:
        return True  # The None that stands for a class is often passed on under another name.
    is_a_missing_name = error.type in ("NameError", "AssertionError") or "'NoneType'" in error.message
    return is_a_missing_name and not set(package.words).isdisjoint(re.findall(r"\w+", f"{line} {error.message}"))


def _missing_programs(verdict: object, absent: list[Absent], output_tail: str) -> Iterator[str]:
    printed = [found["name"] or found["wrapped"] for found in _NOT_FOUND_BY_A_SHELL.finditer(output_tail)]
    programs = [fact for fact in absent if fact.kind == "program"]
    # A shell goes on after such a line, and may end with 0, though the work that the line names was never done.
    skipped_work = [fact.name for fact in programs if fact.words]
    if verdict is None:
        yield from skipped_work
    elif isinstance(verdict, Undecided):
        yield from [*skipped_work, *reversed(printed)] if verdict.reason == Reason.NO_TORCH else ()
    elif isinstance(verdict, ScriptError):
        if verdict.type == "FileNotFoundError" and verdict.stack and verdict.stack[-1].function == "_execute_child":
            yield from _NOT_FOUND_BY_PYTHON.findall(verdict.message)
        if verdict.type == "ModuleNotFoundError":  # The script could not set up its environment.
            names = [*(fact.name for fact in programs), *printed]
            yield from (f"{name}; later, {verdict.message}" for name in names if _SETS_UP.search(name))
        if _STATUS_NOT_FOUND.search(verdict.message):
            yield from [*reversed(printed), *(fact.name for fact in reversed(programs))]
        elif verdict.type == "SystemExit" and not verdict.stack:
            last_line = output_tail.strip().rpartition("\n")[2]
            yield from printed[-1:] if _NOT_FOUND_BY_A_SHELL.match(last_line) else ()
        yield from skipped_work
