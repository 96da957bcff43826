"""Safetensors files load onto the simulated GPU, and hold only the shapes of what a skim has skipped."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..patching import AnyFunction
from ..shield.native_paths import READ, WRITE, PathArgument

if TYPE_CHECKING:
    from ..pipeline.context import Probe
    from ..skim.skimming import Skim

PATH_ARGUMENTS = (
    PathArgument("safetensors", "serialize_file", 1, "filename", WRITE),
    PathArgument("safetensors", "safe_open", 0, "filename", READ),
)

_SKIMMED = "assertdoc_skimmed"  # The key in a file's metadata.
_LARGEST_HEADER = 100_000_000
# Positions, masks and maps of ids are needed. Large tensors of narrower integers are quantised weights.
_LARGEST_FETCHED = {"I64": 1 << 23, "BOOL": 1 << 23, **dict.fromkeys(("I32", "I16", "I8", "U8"), 1 << 16)}


class _Reader:
    """A file or a slice whose tensors pass through `change`, with their names, as they are read."""

    def __init__(self, reader: Any, change: Callable[[str, Any], Any], name: str = "") -> None:
        self._reader, self._change, self._name = reader, change, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def __enter__(self) -> _Reader:
        self._reader.__enter__()
        return self

    def __exit__(self, *error: object) -> Any:
        return self._reader.__exit__(*error)

    def __getitem__(self, index: object) -> Any:
        return self._change(self._name, self._reader[index])

    def get_tensor(self, name: str) -> Any:
        return self._change(name, self._reader.get_tensor(name))

    def get_tensors(self) -> dict[str, Any]:
        return {name: self._change(name, tensor) for name, tensor in self._reader.get_tensors().items()}

    def get_slice(self, name: str) -> Any:
        return _Reader(self._reader.get_slice(name), self._change, name)


class _SkimmedReader(_Reader):
    def get_slice(self, name: str) -> Any:
        saved = self._reader.get_slice(name)
        return _Slice(self.get_tensor(name), saved.get_dtype()) if saved.get_shape() == [0] else saved


class _Slice:
    def __init__(self, tensor: Any, dtype: str) -> None:
        self._tensor, self._dtype = tensor, dtype

    def __getitem__(self, index: Any) -> Any:
        return self._tensor[index]

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        return self._dtype


def without_weights(fetch: Callable[[int, int], bytes]) -> bytes:
    """A file as a skim would save it, made from a few parts of the real one. `fetch` takes a start and an end."""
    start = 8 + int.from_bytes(fetch(0, 8), "little")
    if start > _LARGEST_HEADER:
        raise ValueError("not a safetensors file")
    header = json.loads(fetch(8, start))
    metadata, shapes, size = header.pop("__metadata__", None) or {}, {}, 0
    spans: list[list[int]] = []
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        first, last = entry["data_offsets"]
        if last - first > _LARGEST_FETCHED.get(entry["dtype"], 0):
            shapes[name] = entry["shape"]
            entry.update(shape=[0], data_offsets=[0, 0])
            continue
        entry["data_offsets"], size = [size, size + last - first], size + last - first
        if spans and spans[-1][1] == first:
            spans[-1][1] = last
        elif last > first:
            spans.append([first, last])
    text = json.dumps({"__metadata__": {**metadata, _SKIMMED: json.dumps(shapes)}, **header}).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *(fetch(start + a, start + b) for a, b in spans)])


def simulate(probe: Probe) -> None:
    from ..gpu.tags import HOST, ordinal_of

    @probe.patches.wrap("safetensors", "safe_open")
    def safe_open(original: AnyFunction, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
        ordinal = HOST if device is None else ordinal_of(device)
        if ordinal == HOST:
            return original(filename, framework, device, **options)
        return _Reader(original(filename, framework, "cpu", **options), lambda _, tensor: tensor.cuda(ordinal))


def skim(skim: Skim) -> None:
    import torch

    from ..skim.hollow_memory import new_hollow
    from ..skim.marks import GUESSED, mark_of

    @skim.probe.patches.wrap("safetensors.torch", "save_file")
    def save_file(original: AnyFunction, tensors: Any, filename: Any, metadata: Any = None, **options: Any) -> Any:
        shapes = {name: list(tensor.shape) for name, tensor in tensors.items() if mark_of(tensor) >= GUESSED}
        if shapes:
            empty = {name: torch.empty(0, dtype=tensors[name].dtype, device="cpu") for name in shapes}
            tensors, metadata = {**tensors, **empty}, {**(metadata or {}), _SKIMMED: json.dumps(shapes)}
        return original(tensors, filename, metadata, **options)

    @skim.probe.patches.wrap("safetensors", "safe_open")
    def safe_open(original: AnyFunction, filename: Any, framework: str, *args: Any, **kwargs: Any) -> Any:
        reader = original(filename, framework, *args, **kwargs)
        is_torch = framework in ("pt", "torch", "pytorch")
        shapes = json.loads((reader.metadata() or {}).get(_SKIMMED, "{}")) if is_torch else {}

        def restored(name: str, saved: Any) -> Any:
            return new_hollow(shapes[name], saved.dtype).to(saved.device) if name in shapes else saved

        return _SkimmedReader(reader, restored) if shapes else reader
