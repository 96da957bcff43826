"""Tell the job's own errors from those that only the replay's conditions caused."""

import re
from collections.abc import Iterable

from assertdoc.protocol.facts import Frame, Undecided
from assertdoc.protocol.gate import StopKind
from assertdoc.protocol.messages import Raised
from assertdoc.protocol.reasons import NOT_RUN, REFUSAL, Reason
from assertdoc.protocol.settings import ShieldKind
from assertdoc.replay.cuda_only import CUDA_ONLY, NAMED_IN_PATH, NAMED_IN_TEXT, without_folders
from assertdoc.replay.result import ScriptError, first_line
from assertdoc.replay.shield.stops import Stop

_FLASH_ATTENTION = re.compile(
    r"Flash ?Attention ?\d? (has been toggled|is not available)|flash_attention_\d", re.IGNORECASE
)
_OWN_EXTENSION = re.compile(r"No module named '([\w.]*(?:_cuda|cuda_)\w*)'")
_NEEDS_CUDA = re.compile(
    r"must be a CUDA tensor|Not implemented on (the )?CPU|[Nn]ot compiled with (GPU|CUDA) support|CUDA_HOME"
    r"|lib(cuda|cudart|cublas|cudnn|nvrtc|nvidia-ml)[\w.]*: cannot open|with arguments from the 'CPU' backend"
    r"|Expected \w+\.is_cuda\(\) to be true|cannot be accessed from Triton|Error building extension"
)
_NOT_SIMULATED = re.compile(
    r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available|from the '\w*CUDA' backend"
    r"|no attribute '_cuda_|Tried to instantiate dummy base class|not linked with support for cuda"
    r"|cannot import name '_cuda_|has not been compiled with (cu|CU)"
    r"|CPU Generator does not use offset|Storage device not recognized: cuda"
    r"|without ATen_cuda library|doesn't have NCCL built in|ProcessGroupNCCL is only supported"
    r"|(No such file or directory|Command):? \W*nvidia-smi|nvidia-smi: (command )?not found"
)
_TOO_FEW_GPUS = re.compile(
    r"\b(at least|requires?|needs?|expected) ([2-9]|[1-9]\d+|two|four|eight|multiple) (\w+ )?(GPUs|CUDA devices)"
    r"|not enough (GPUs|CUDA devices)|your machine only has|invalid (CUDA \W?)?device( id| ordinal|=\d)",
    re.IGNORECASE,
)
_CPU_LACKS = re.compile(
    r"not implemented for '(Half|BFloat16|ComplexHalf|Float8\w+)'|Unsupported dtype (Half|BFloat16)"
)
_OUT_OF_MEMORY = re.compile(
    r"^MemoryError|DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc", re.M
)
_KILLED_CHILD = re.compile(
    r"is killed by signal|terminated with signal SIG|Signal \d+ \(SIG\w+\) received|died with <Sig"
)
_LOST_PEER = re.compile(r"gloo.*(Connection (closed|reset) by (remote )?peer|Broken pipe)")
_LOST_PIPE = re.compile(r"EOFError: |(BrokenPipe|ConnectionReset)Error: .*")
_DISK_FULL = re.compile(
    r"No space left on device|Dis[ck] quota exceeded|not enough space on the disk|File too large|or disk is full"
    r"|PytorchStreamWriter failed writing|inline_container.*unexpected pos|iostream error|requested and \d+ written"
)
_BACKSTOP = rf"{REFUSAL}|DatabaseError: (not authorized|authorization denied)"
_REFUSED = {
    "overlay": re.compile(
        r"Read-only file system|Value too large for defined data|Device or resource busy|cross-device"
    ),
    **dict.fromkeys(
        ("landlock", "python"), re.compile(rf"Permission denied|readonly database|cross-device link|{_BACKSTOP}")
    ),
    "sandbox-exec": re.compile(rf"Operation not permitted|Failed to connect|readonly database|{_BACKSTOP}"),
}
_NO_PRIVILEGE = re.compile(
    r"Operation not permitted|^(sudo|u?mount|mk\w*fs[.\w]*): |must be (superuser|root)|/dev/\w+\W+Permission denied"
)
_BUCKET_CLIENTS = re.compile(r"[/\\](\w*boto\w*|s3transfer|s3fs|gcsfs|fsspec|google|smart_open)[/\\]")
_OUR_DOING = (
    Reason.PROBE_FAILURE,
    Reason.NOT_SIMULATED,
    Reason.CPU_ONLY_ERROR,
    Reason.WRITE_REFUSED,
    Reason.SCRATCH_FULL,
    Reason.OUT_OF_MEMORY,
)
_NOT_FOUND_NATIVELY = re.compile(r"^(?!\w+: \[Errno 2\] No such).*(No such file|not exist|not found|[Uu]nable to open)")


def excuse(error: Raised, shield: ShieldKind) -> Undecided | None:
    """Why this error says nothing about the job on a real GPU, if that is so."""
    if error.refused:
        return None
    summary = f"{error.type}: {error.message}"
    extension = _extension(error, summary)
    if extension:
        return Undecided(Reason.CUDA_ONLY_EXTENSION, f"{extension} ({first_line(summary)})", error.stack)
    if error.in_probe:
        return Undecided(Reason.PROBE_FAILURE, first_line(summary), error.stack)
    if error.type == "KeyboardInterrupt":
        return Undecided(Reason.KILLED, "a process of the job got SIGINT", error.stack)
    if error.type == "AssertionError" and error.stack and "device_count()" in error.stack[-1].source:
        return Undecided(Reason.TOO_FEW_GPUS, error.stack[-1].source, error.stack)
    found = excuse_in_text("\n".join((summary, *error.causes)), shield)
    return found and Undecided(found.reason, found.detail, error.stack)


def spoiled_by(caught: Raised, shield: ShieldKind) -> Undecided | None:
    """Whether the job caught an error that it would not have met on a GPU. Trying out an extension is no such thing."""
    found = excuse(caught, shield)
    if found is None or found.reason not in _OUR_DOING:
        return None
    return Undecided(found.reason, f"{found.detail} (the job caught this error and went on)", found.stack)


def excuse_in_text(text: str, shield: ShieldKind) -> Undecided | None:
    if refused := re.search(f"{NOT_RUN} (.*)", text):
        return Undecided(Reason.PROGRAM_REFUSED, refused[1])
    signs = (
        (Reason.CUDA_ONLY_EXTENSION, _NEEDS_CUDA),
        (Reason.NOT_SIMULATED, _NOT_SIMULATED),
        (Reason.TOO_FEW_GPUS, _TOO_FEW_GPUS),
        (Reason.CPU_ONLY_ERROR, _CPU_LACKS),
        (Reason.OUT_OF_MEMORY, _OUT_OF_MEMORY),
        (Reason.KILLED, _KILLED_CHILD),
    )
    for reason, sign in signs:
        if line := _matching_line(sign, text):
            return Undecided(reason, line)
    if shield != "off" and (line := _matching_line(_DISK_FULL, text)):
        return Undecided(Reason.SCRATCH_FULL, line)
    if shield != "off" and (line := _matching_line(_NO_PRIVILEGE, text)):
        return Undecided(Reason.WRITE_REFUSED, line)
    return refused_write(text, shield)


def refused_write(text: str, shield: ShieldKind) -> Undecided | None:
    line = shield in _REFUSED and _matching_line(_REFUSED[shield], text)
    return Undecided(Reason.WRITE_REFUSED, line) if line else None


def missed_scratch_copy(text: str, stack: tuple[Frame, ...], new_names: frozenset[str]) -> Undecided | None:
    """Native code cannot see a file or folder that exists only in the portable shield's view."""
    line = _matching_line(_NOT_FOUND_NATIVELY, text)
    if line and new_names.intersection(re.split(r"""[\s/\\'"`,:]+""", line)):
        return Undecided(Reason.WRITE_REFUSED, line, stack)
    return None


def failed_natively(error: ScriptError, new_names: frozenset[str]) -> Undecided | None:
    """The same for a shell or a program, which need not say what it has missed: `[ -f done ] || exit 1`."""
    if not new_names or (error.stack and error.type != "CalledProcessError"):
        return None
    missed = f"a shell or a program may have missed a new file, such as {min(new_names)}"
    return Undecided(Reason.WRITE_REFUSED, f"{missed} ({first_line(error.message)})", error.stack)


def after_stops(ending: ScriptError | Undecided | None, stops: Iterable[Stop]) -> Undecided | None:
    """Why the job's end proves nothing, if the shield kept something from it. None stands for a clean end."""
    stack = ending.stack if ending else ()
    doubts = [stop for stop in stops if stop.withholds]
    if ending is not None:  # Nobody can tell which of a job's errors come from a made-up answer.
        in_a_bucket_client = any(_BUCKET_CLIENTS.search(frame.file) for frame in stack)
        kinds = (StopKind.REQUEST, StopKind.UPLOAD) if in_a_bucket_client else (StopKind.REQUEST,)
        doubts = [*(stop for stop in stops if stop.kind in kinds), *doubts]
    if not doubts:
        return None
    if isinstance(ending, ScriptError):
        result = f"the job then failed with {ending.summary}"
    else:
        result = ending.detail if ending else "the job went on without it, and met no fault"
    stop = doubts[-1]
    if stop.kind is StopKind.PROGRAM:
        return Undecided(Reason.PROGRAM_REFUSED, f"{stop.target}; {result}", stack)
    detail = f"{stop.target} was out of reach; {result}"
    if stop.kind is StopKind.FILE:
        return Undecided(Reason.WRITE_REFUSED, detail, stack)
    return Undecided(Reason.NETWORK_STOPPED, detail, stack, stop.target)


def is_aftermath(error: Raised) -> bool:
    """Whether the error only says that another process had already failed."""
    wrappers = ("ChildFailedError", "ProcessRaisedException", "ProcessExitedException", "CalledProcessError")
    if error.type in (*wrappers, "SignalException"):
        return True
    return bool(lost_peer(error) or _LOST_PIPE.fullmatch(f"{error.type}: {error.message}"))


def lost_peer(error: Raised) -> Undecided | None:
    line = _matching_line(_LOST_PEER, error.message)
    return Undecided(Reason.LOST_PEER, line, error.stack) if line else None


def _extension(error: Raised, summary: str) -> str | None:
    if _FLASH_ATTENTION.search(summary):
        return "flash-attn"
    for text in (summary, *error.causes[:1]):
        if text.startswith(("ImportError", "ModuleNotFoundError", "PackageNotFoundError")):
            if named := NAMED_IN_TEXT.search(without_folders(text)):
                return CUDA_ONLY[named[1]]
            if own := _OWN_EXTENSION.search(text):
                return own[1]
    for frame in reversed(error.stack):  # The libraries below the user's innermost line.
        if frame.user:
            break
        if named := NAMED_IN_PATH.search(frame.file):
            return CUDA_ONLY[named[1]]
    return None


def _matching_line(sign: re.Pattern[str], text: str) -> str | None:
    return next((line.strip()[:300] for line in text.splitlines() if sign.search(line)), None)
