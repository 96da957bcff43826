"""Without an overlay, judges the system calls that open or change a file. Python's own have been redirected by then.

A file that is opened for writing is the scratch copy, and so is one that is read after that. New names go there too.
Renaming or deleting a real file is refused: `stat` and listings show the real disk, so it would still seem to be there.
"""

import contextlib
import errno
import os
import re
import shutil
import stat
from typing import NamedTuple

from assertdoc.common.file_view.os_functions import WRITES, Calls
from assertdoc.common.file_view.view import View
from assertdoc.common.paths import is_inside, resolved
from assertdoc.protocol.gate import StopKind
from assertdoc.replay.shield.ownership import is_in_the_job
from assertdoc.replay.shield.policy import Policy
from assertdoc.replay.shield.seccomp import Call, Rule, refusal
from assertdoc.replay.shield.stops import Stop

_SHARED_MEMORY = "/dev/shm"
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = -100, 0x100, 0x400
# Git would fail later, and not say why.
_NOT_COPIED = re.compile(r"^/(proc|sys|dev(?!/shm))/|/\.git/|/__pycache__(/|$)")
_PLAIN = (0, stat.S_IFREG)  # Opening a pipe would make the supervisor wait.
# Programs do as well without these, so a refusal is no news.
_OPTIONAL = re.compile(r"/(\.git|__pycache__|\.?cache|\.nv)/|/__pycache__$|^/(proc|sys)/")


class _Path(NamedTuple):
    """The positions of the arguments that name one file."""

    name: int | None  # None where the descriptor is the file's own.
    descriptor: int | None = None
    follows: bool = False  # A link in its last part.
    makes: bool = False
    flags: int | None = None  # These can turn `follows` round.


_OPENS = {"open": (_Path(0), 1), "openat": (_Path(1, 0), 2)}  # With the position of the flags; the mode comes next.
_CHANGES = {
    **dict.fromkeys(("unlink", "rmdir"), (_Path(0),)),
    **dict.fromkeys(("mkdir", "mknod"), (_Path(0, makes=True),)),
    **dict.fromkeys(("mkdirat", "mknodat"), (_Path(1, 0, makes=True),)),
    **dict.fromkeys(("rename", "link"), (_Path(0), _Path(1, makes=True))),  # A second name would let writes through.
    **dict.fromkeys(("renameat", "renameat2"), (_Path(1, 0), _Path(3, 2, makes=True))),
    "linkat": (_Path(1, 0, flags=4), _Path(3, 2, makes=True)),
    "unlinkat": (_Path(1, 0),),
    "truncate": (_Path(0, follows=True),),
    "symlink": (_Path(1, makes=True),),
    "symlinkat": (_Path(2, 1, makes=True),),
}
_ATTRIBUTES = {
    **dict.fromkeys(("chmod", "chown", "utime", "utimes", "setxattr", "removexattr"), _Path(0, follows=True)),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), _Path(0)),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), _Path(None, 0)),
    **dict.fromkeys(("fchmodat", "futimesat"), _Path(1, 0, follows=True)),
    **dict.fromkeys(("fchmodat2", "utimensat"), _Path(1, 0, follows=True, flags=3)),
    **dict.fromkeys(("setxattrat", "removexattrat"), _Path(1, 0, follows=True, flags=2)),
    "fchownat": _Path(1, 0, follows=True, flags=4),
}


class FileCalls:
    def __init__(self, policy: Policy, sees_every_read: bool) -> None:
        self._policy, self._sees_every_read = policy, sees_every_read
        self._view = View(policy.layout)
        self._shared: set[str] = set()  # What the job has made in /dev/shm, as torch and multiprocessing must.

    def rules(self) -> dict[str, Rule]:
        # Looking at each of Python's reads would slow every import. They have O_CLOEXEC, unlike a shell's or `fopen`'s.
        bits = 0 if self._sees_every_read else WRITES | os.O_PATH | os.O_CLOEXEC
        return {
            **{name: Rule(self._open, flags, bits, os.O_CLOEXEC) for name, (_, flags) in _OPENS.items()},
            "creat": Rule(self._open),
            "openat2": Rule(errno.ENOSYS),  # A filter cannot see its flags. Programs fall back on openat.
            **dict.fromkeys(_CHANGES, Rule(self._change)),
            **dict.fromkeys(_ATTRIBUTES, Rule(self._set_attribute)),
        }

    def check(self, path: str, makes: bool) -> None:
        if self._is_the_jobs(path, makes):
            return
        if not _OPTIONAL.search(path):
            self._policy.note(Stop(StopKind.FILE, path))
        raise refusal(errno.EACCES)

    def remove_shared_memory(self) -> None:
        """A job that is stopped cannot."""
        for path in self._shared:
            with contextlib.suppress(OSError):
                (shutil.rmtree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)

    def _open(self, call: Call) -> int | None:
        if call.name == "creat":
            place, flags, mode = _Path(0), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, call.integer(1)
        else:
            place, position = _OPENS[call.name]
            flags, mode = call.integer(position), call.integer(position + 1)
        place = place._replace(follows=not flags & (os.O_NOFOLLOW | os.O_EXCL))
        if not flags & WRITES:
            return self._open_to_read(call, place, flags)
        path = _path(call, place)
        if self._is_the_jobs(path, makes=bool(flags & os.O_CREAT)) or _kind(path) == stat.S_IFCHR:
            return None
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            path = self._policy.layout.temp
        elif _NOT_COPIED.search(path) or stat.S_IFMT(self._view.find(path).mode) not in _PLAIN:
            self.check(path, makes=False)
        return self._open_copy(call, path, flags, mode)

    def _open_to_read(self, call: Call, place: _Path, flags: int) -> int | None:
        try:
            path = _path(call, place)
            found = self._view.find(path, place.follows)
        except OSError:  # Some programs hide their memory.
            return None
        kind = _kind(path)
        if found.exempt or found.actual == path or not (found.mode or kind) or (kind and self._view.is_ours(path)):
            return None
        if stat.S_IFMT(found.mode) not in (*_PLAIN, stat.S_IFDIR):
            return None
        return self._open_copy(call, path, flags & ~os.O_PATH, 0)  # Linux hands over no O_PATH descriptor.

    def _open_copy(self, call: Call, path: str, flags: int, mode: int) -> int:
        copy = Calls(self._view).open(path, flags, mode)
        try:
            return call.hand_over(copy, flags)
        finally:
            os.close(copy)

    def _change(self, call: Call) -> int | None:
        places = _CHANGES[call.name]
        paths = [_path(call, place) for place in places]
        exists = _kind(paths[0]) or self._view.find(paths[0], follow=False).upper_mode
        if bool(exists) == places[0].makes:  # It would have failed anyway, as `mkdir -p` expects.
            raise refusal(errno.EEXIST if places[0].makes else errno.ENOENT)
        others = [path for place, path in zip(places, paths, strict=True) if not self._is_the_jobs(path, place.makes)]
        if not others:
            return None
        if not (all(map(_is_new, others)) and self._change_the_view(call, *paths)):
            self.check(min(others, key=_is_new), makes=False)
        return 0

    def _change_the_view(self, call: Call, path: str, target: str = "") -> bool:
        calls = Calls(self._view)
        match call.name.removesuffix("2").removesuffix("at"):
            case "mkdir":
                calls.mkdir(path)
            case "unlink" | "rmdir":
                (calls.rmdir if stat.S_ISDIR(calls.lstat(path).st_mode) else calls.unlink)(path)
            case "rename":
                calls.rename(path, target)
            case "symlink":
                calls.symlink(call.text(0), path)
            case _:
                return False
        return True

    def _set_attribute(self, call: Call) -> int | None:
        path = _path(call, _ATTRIBUTES[call.name])
        if self._is_the_jobs(path, makes=False):
            return None
        if not _OPTIONAL.search(path) and not _is_new(path):
            self._policy.note(Stop(StopKind.MODE, path))
        return 0

    def _is_the_jobs(self, path: str, makes: bool) -> bool:
        if is_inside(path, self._policy.layout.root) or path.startswith("/memfd:"):
            return True
        if process := re.match(r"/proc/(\d+)/", path):  # Pipes have such names too.
            return is_in_the_job(int(process[1]), self._policy.layout)
        if not path.startswith(_SHARED_MEMORY + os.sep):
            return False
        top = os.sep.join(path.removesuffix(" (deleted)").split(os.sep)[:4])
        if makes and not _kind(top):
            self._shared.add(top)
        return top in self._shared


def path_seen_by(thread: int, name: str, descriptor: int = _AT_FDCWD, follow: bool = True) -> str:
    """The real path. `os.path.realpath` would take /proc/self, and so /dev/stdout, for the supervisor's."""
    start = f"/proc/{thread}/cwd" if descriptor == _AT_FDCWD else f"/proc/{thread}/fd/{descriptor}"

    def read_link(path: str) -> str:
        return f"/proc/{thread}" if path in ("/proc/self", "/proc/thread-self") else os.readlink(path)

    return resolved(os.path.join(start, name or os.curdir).rstrip(os.sep) or os.sep, follow, read_link)


def _path(call: Call, place: _Path) -> str:
    name = "" if place.name is None or not call.arguments[place.name] else call.text(place.name)
    flags = 0 if place.flags is None else call.integer(place.flags)
    follow = not flags & _AT_SYMLINK_NOFOLLOW if place.follows else bool(flags & _AT_SYMLINK_FOLLOW)
    return path_seen_by(
        call.thread, name, _AT_FDCWD if place.descriptor is None else call.integer(place.descriptor), follow
    )


def _is_new(path: str) -> bool:
    return not _kind(path) and not _NOT_COPIED.search(path)


def _kind(path: str) -> int:
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except OSError:
        return 0
