"""Downloads from the Hugging Face Hub go through Python, and nothing is fetched twice."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from ...protocol.kept_files import DOWNLOADS, SHAPES
from ...protocol.settings import Layout
from ..download_cache import Kept, hand_over, name_for
from ..mistakes import report_if_ours
from ..patching import SOME, AnyFunction, Patches, Releases, returning
from ..shield.gate import Gate
from .safetensors import without_weights

ENVIRONMENT = {"HF_HUB_DISABLE_TELEMETRY": "1"}

_DOWNLOADS = "huggingface_hub.file_download"


def environment_without_overlay(layout: Layout) -> dict[str, str]:
    return {"HF_XET_CACHE": os.path.join(layout.temp, "xet")}  # Importing hf_xet is enough to start a log there.


def route_requests(patches: Patches, gate: Gate) -> None:
    """hf_xet and hf_transfer download in native code. A script may switch them on itself, so variables do not do."""
    switches = {"HF_HUB_DISABLE_XET": True, "HF_HUB_ENABLE_HF_TRANSFER": False}
    patches.replace("huggingface_hub.constants", switches, SOME)
    patches.replace("huggingface_hub.utils._runtime", {"is_xet_available": returning(False)}, SOME)


def keep(patches: Patches, kept: Kept) -> None:
    # Its store of blobs that repositories share would take our links for files.
    patches.replace(_DOWNLOADS, {"shared_blobs_enabled": returning(False)}, SOME)

    @patches.wrap(_DOWNLOADS, "_download_to_tmp_and_move", releases=Releases(since="0.23"))
    def download(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs).arguments
        destination, size = call["destination_path"], call["expected_size"]
        if destination.exists() and not call["force_download"]:
            return None
        # Older releases have the hash of the contents only in this name.
        name = name_for(call.get("etag") or call["incomplete_path"].name)

        def whole(path: str) -> None:
            original(**{**call, "destination_path": Path(path), "incomplete_path": Path(f"{path}.incomplete")})

        found = kept.find(DOWNLOADS, name, size)
        if found is None and kept.is_skim and call["filename"].endswith(".safetensors") and not _is_data(destination):
            found = _shapes(kept, name, functools.partial(_fetch, call["url_to_download"], call["headers"]))
        found = found or kept.make(DOWNLOADS, name, whole)
        destination.unlink(missing_ok=True)
        return hand_over(found, os.fspath(destination))


def _is_data(destination: Path) -> bool:
    return any(part.startswith("datasets--") for part in destination.parts)


def _shapes(kept: Kept, name: str, fetch: AnyFunction) -> str | None:
    try:
        found = kept.find(SHAPES, name) or kept.make(
            SHAPES, name, lambda to: Path(to).write_bytes(without_weights(fetch))
        )
    except Exception as error:
        report_if_ours(error)  # Else a server sends no parts, or the library's own download will word the fault.
        return None
    kept.note("hub-shapes", "Only the names and shapes of the Hub's weights were fetched.")
    return found


def _fetch(url: str, headers: dict[str, str], start: int, end: int) -> bytes:
    """Through the library's own client, with its proxies and certificates. That was requests before httpx."""
    client = sys.modules["huggingface_hub.utils"].get_session()
    headers = {**headers, "Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    options = {"headers": headers, "timeout": sys.modules["huggingface_hub.constants"].HF_HUB_DOWNLOAD_TIMEOUT}
    is_httpx = callable(client.stream)
    with client.stream("GET", url, **options) if is_httpx else client.get(url, stream=True, **options) as response:
        if response.status_code != 206 or len(part := response.read() if is_httpx else response.content) != end - start:
            raise OSError(f"no part of {url}")
        return bytes(part)
