"""Programs that are known to be harmless, by their names, each with an expression for the arguments that keep it so."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .shell_text import UNKNOWN

_ANY = ".*"
_VERSION = r" (--?version|-[vV]|-dump\w+)"


def _without(words: str) -> str:
    return f"(?!.* ({words}|{UNKNOWN})).*"


_GIT = (
    r"( -C \S+| --no-pager| --git-dir=\S+)*("
    r" (rev-parse|rev-list|describe|log|show|diff|diff-index|status|ls-files|cat-file|show-ref|name-rev|merge-base)"
    rf"(?= |$){_without('--output|--ext-diff')}| (--)?version| (branch|tag)( --show-current| --list| -[arv]+)*"
    r"| config( --(global|local|system|worktree|bool|int|path))? (--get \S+|--list|\w+\.[\w.]+)"
    r"| remote( -v| get-url \S+)?| symbolic-ref( -q| --short)* HEAD)"
)
_READERS = {
    "basename bc cat cut cygpath df dirname du echo egrep expr false free getconf grep head id locale ls lsb_release"
    " lscpu md5sum nproc objdump printenv printf ps pwd readlink realpath rocminfo seq sha256sum sleep stat sw_vers"
    " tail test tr true tty uname uptime wc where which whoami": _ANY,
    "git": _GIT,
    "nvidia-smi": r"( -L| --list-gpus| -q| -x| --query\S*| --format\S*| (-i|-d) \S+| --id=\S+| topo -m| --version)*",
    "nvcc gcc g++ cc c++ clang clang++ ld ninja cmake hipcc ffmpeg ffprobe uv": _VERSION,
    "conda": r" (info( --\w+)*|shell\.\w+ hook)",
    "hostname": r"( -[sfiI]| --fqdn| --ip-address)*",
    "date": r"( -u| -I\w*| \+\S*)*",
    "ldconfig": " -p",
    "sysctl": r"( -n| [\w.]+)+",
    "file": _without(r"-\w*C|--co"),
    "sort": _without(r"-\w*o|--o|--co"),
    "uniq shuf": r"( -[cdu]| -[in] ?[\d-]+)*",
    "find": _without("-(delete|exec|ok|fprint|fls)"),
    "awk": rf"( -F ?\S+)? (?!-)(?!.*(system|[>|@]|{UNKNOWN})).*",
    "sed": r"( -[nEre])* (\d+p|s/[^/ ]*/[^/ ]*/[gp]?)( \w\S*)*",
}
_FILE_WRITERS = {
    "rm mv cp ln touch tee mkdir rmdir mktemp chmod truncate gzip gunzip unzip sort uniq": _ANY,
    "tar": _without(r"\S*:|-I|--\S*(command|program|action)"),
    "find": _without("-(exec|ok)"),
}

# Each runs the command that follows these arguments.
WRAPPERS = {
    "env": r"( -u \w+| \w+=\S*)*",
    "nohup": "",
    "time": "( -[pv])*",
    "nice": r"( -n ?-?\d+)?",
    "timeout": r"( -[sk] \S+| --\S+)* \d\S*",
    "stdbuf": r"( -[ioe]\w+)+",
    "taskset": r"( -c)? \d\S*",
    "uv": r" run( --(no-sync|frozen|locked|offline|active|quiet))*",
    "conda": r" run( (-n|--name|-p|--prefix) \S+| --no-capture-output| --live-stream)*",
    "poetry": " run",
}


def spelled(arguments: Sequence[str]) -> str:
    """As the expressions above see them: one space before each."""
    return "".join(" " + (re.sub(r"\s", "_", word) or "_") for word in arguments)


def is_harmless(name: str, arguments: Sequence[str], may_write: bool) -> bool:
    known = [*_READERS.items(), *(_FILE_WRITERS.items() if may_write else ())]
    return any(name in names.split() and re.fullmatch(allowed, spelled(arguments)) for names, allowed in known)
