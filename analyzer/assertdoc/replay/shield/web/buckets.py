"""Copy-on-write buckets: what the job has written or deleted, laid over what the real bucket holds."""

import contextlib
import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from email.utils import format_datetime
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple

from assertdoc.protocol.gate import StopKind
from assertdoc.replay.shield.policy import Policy
from assertdoc.replay.shield.stops import Stop
from assertdoc.replay.shield.web.bucket_urls import Place
from assertdoc.replay.shield.web.http_messages import Answer, Request


class NotImitated(Exception):
    """The answer is made up, so the job is not to blame for what follows."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


@dataclass
class Blob:
    path: Path | None  # None for a copy of a real object: a signature to copy it does not allow us to read it.
    size: int = 0
    md5: bytes = bytes(16)
    details: dict[str, Any] = field(default_factory=dict)  # What the job said about it, in its API's words.
    modified: datetime = field(default_factory=lambda: datetime.now(timezone.utc))

    @property
    def etag(self) -> str:
        return f'"{self.md5.hex()}"'

    @property
    def timestamp(self) -> str:
        return self.modified.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def span(self, asked: str) -> range:
        """The bytes that a Range header means."""
        found = re.fullmatch(r"bytes=(\d*)-(\d*)", asked)
        if found is None:
            return range(self.size)
        if not found[1]:
            return range(self.size)[-int(found[2]) :]
        return range(self.size)[int(found[1]) : int(found[2] or self.size) + 1]

    def read(self, asked: str = "") -> Iterator[bytes]:
        if self.path is None:
            raise NotImitated(Answer(403))
        return _from_file(self.path, self.span(asked))

    def download(self, request: Request, headers: dict[str, str]) -> Answer:
        asked = request.headers.get("range", "")
        span = self.span(asked)
        if asked and not span:
            return Answer(416, {"content-range": f"bytes */{self.size}"}, b"<Error><Code>InvalidRange</Code></Error>")
        headers = {"content-type": "application/octet-stream", **headers, "accept-ranges": "bytes", "etag": self.etag}
        headers |= {"content-length": str(len(span)), "last-modified": format_datetime(self.modified, usegmt=True)}
        if asked:
            headers["content-range"] = f"bytes {span.start}-{span.stop - 1}/{self.size}"
        return Answer(206 if asked else 200, headers, b"" if request.method == "HEAD" else self.read(asked))


class Page(NamedTuple):
    """Of a real listing."""

    keys: list[str]
    folders: list[str]
    after: str  # Where the page before it ended.
    is_last: bool

    @property
    def end(self) -> str:
        return max(self.keys + self.folders, default=self.after)


@dataclass
class Bucket:
    is_created: bool = False
    objects: dict[str, Blob | None] = field(default_factory=dict)  # None where the job has deleted one.
    page_ends: dict[str, str] = field(default_factory=dict)  # By the token for the next page.
    _real_keys: dict[str, list[str]] = field(default_factory=dict)  # By prefix, where one page showed them all.

    def put(self, key: str, blob: Blob | None) -> None:
        old, self.objects[key] = self.objects.get(key), blob
        discard([old])

    def merge(self, page: Page, prefix: str, delimiter: str) -> tuple[dict[str, Blob | None], list[str]]:
        """The keys and folders that the page should show. A key without a blob keeps its real entry."""
        if page.is_last and not page.after and not page.folders:
            self._real_keys[prefix] = page.keys
        keys: dict[str, Blob | None] = {key: None for key in page.keys if key not in self.objects}
        folders = {folder for folder in page.folders if not self.is_emptied(folder)}
        for key, blob in list(self.objects.items()):
            cut = key.find(delimiter, len(prefix)) if delimiter else -1
            name = key if cut < 0 else key[: cut + len(delimiter)]
            if blob and key.startswith(prefix) and page.after < name and (page.is_last or name <= page.end):
                if cut < 0:
                    keys[key] = blob
                else:
                    folders.add(name)
        return dict(sorted(keys.items())), sorted(folders)

    def is_emptied(self, folder: str) -> bool:
        """Whether the job is known to have replaced or deleted every real key there."""
        known = (keys for prefix, keys in list(self._real_keys.items()) if folder.startswith(prefix))
        return any(all(key in self.objects for key in keys if key.startswith(folder)) for keys in known)


@dataclass
class Upload:
    details: dict[str, Any]
    parts: dict[int, Blob] = field(default_factory=dict)


class Buckets:
    def __init__(self, folder: Path, policy: Policy) -> None:
        self._folder, self._policy = folder, policy
        self._changed: dict[tuple[str, str], Bucket] = {}
        self.uploads: dict[str, Upload] = {}

    def __getitem__(self, place: Place) -> Bucket:
        return self._changed.get((place.server, place.bucket)) or Bucket()

    def to_change(self, place: Place) -> Bucket:
        self._policy.note(Stop(StopKind.UPLOAD, place.label))
        return self._changed.setdefault((place.server, place.bucket), Bucket())

    def has_changed(self, place: Place) -> bool:
        bucket = self[place]
        return bucket.is_created or (place.key in bucket.objects if place.key else bool(bucket.objects))

    def begin_upload(self, details: dict[str, Any]) -> str:
        name = secrets.token_hex(16)
        self.uploads[name] = Upload(details)
        return name

    def store(self, contents: Iterable[bytes], details: dict[str, Any]) -> Blob:
        path, digest = self._folder / secrets.token_hex(16), hashlib.md5(usedforsecurity=False)
        with path.open("wb") as file:
            for piece in contents:
                file.write(piece)
                digest.update(piece)
        return Blob(path, path.stat().st_size, digest.digest(), details)

    def join(self, place: Place, parts: list[Blob | None], details: dict[str, Any], span: str = "") -> Blob:
        """A new object from others, of which None is one in the real bucket."""
        known = [part for part in parts if part and part.path]
        if len(known) < len(parts):
            self._policy.note(Stop(StopKind.REQUEST, place.label))
            return Blob(None, details=details)
        return self.store((piece for part in known for piece in part.read(span)), details)


def discard(blobs: Iterable[Blob | None]) -> None:
    for blob in blobs:
        if blob and blob.path:
            with contextlib.suppress(OSError):  # On Windows, while the job is reading it.
                blob.path.unlink()


def body_of(request: Request) -> Iterator[bytes]:
    return _from_file(request.body, range(request.body.stat().st_size))


def pieces(source: BufferedIOBase, size: int) -> Iterator[bytes]:
    while size:
        piece = source.read(min(size, 1 << 20))
        if not piece:
            raise EOFError
        size -= len(piece)
        yield piece


def _from_file(path: Path, span: range) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(span.start)
        yield from pieces(file, len(span))
