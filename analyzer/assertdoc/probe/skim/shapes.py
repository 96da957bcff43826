"""What an op would return, without running it: asked of torch's meta kernels once for each signature."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..mistakes import foreign_code
from ..pipeline import Args, Kwargs, Op, internals, map_tensors
from ..pipeline.ops import written_by
from ..pipeline.state import BLANK, copy_state
from .hollow_memory import bytes_spanned, hollow, hollow_storage
from .marks import HOLLOW, raise_marks

_META = torch.device("meta")
_empty_strided = internals.functions.empty_strided
_storage: Any = internals.TensorBase.untyped_storage
_PLAIN = frozenset({int, type(None), str, torch.dtype, torch.memory_format, torch.layout, torch.device})


class Form(NamedTuple):
    """The arguments of `hollow`."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    size: int


def sign(values: Any, signature: list[object], exact_floats: bool) -> int:
    """Adds to `signature` all that can decide a result's form, and returns the highest mark.

    This runs for every op. It raises RuntimeError for a tensor without strides or storage.
    """
    highest = 0
    for value in values:
        kind = type(value)
        if kind in _PLAIN:
            signature.append(value)
        elif isinstance(value, Tensor):
            mark = getattr(_storage(value), "assertdoc_state", BLANK).mark
            if mark > highest:
                highest = mark
            signature += (value.shape, value.stride(), value.dtype)
        elif kind is list or kind is tuple:
            if value and type(value[0]) is int:
                signature.append(tuple(value))
            else:
                signature += (list, len(value))
                highest = max(highest, sign(value, signature, exact_floats))
        elif kind is bool or (kind is float and exact_floats):
            signature += (kind, value)  # 1, 1.0 and True are equal, and give different dtypes.
        else:
            signature.append(kind)
    return highest


def predict(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """The op's result with a Form for each tensor."""
    args, kwargs = map_tensors(_on_meta, (args, kwargs))
    if "device" in op.argument_names:
        kwargs = {**kwargs, "device": _META}
    if kwargs.get("generator") is not None:
        kwargs = {**kwargs, "generator": None}
    with foreign_code():  # No meta kernel, a shape that depends on values, or a mistake that the real one will word.
        if op.name == "_grouped_mm" and args[0].dtype == args[1].dtype and op.bind(args, kwargs)["out_dtype"] is None:
            # Its meta kernel takes only bfloat16, and the real one would fill every expert's weights.
            result = op.run(args[0].bfloat16(), args[1].bfloat16(), *args[2:], **kwargs).to(args[0].dtype)
        else:
            result = op.run(*args, **kwargs)
    return map_tensors(_form_of, result)


def build(forms: Any) -> Any:
    kind = type(forms)
    if kind is Form:
        return hollow(*forms)
    return kind([build(form) for form in forms]) if kind is tuple or kind is list else forms


def forms_in(forms: Any) -> list[Form]:
    if type(forms) is Form:
        return [forms]
    return [form for part in forms for form in forms_in(part)] if isinstance(forms, (tuple, list)) else []


def masks_as_positions(indices: list[Tensor | None], source: Tensor) -> list[Tensor | None]:
    """For `source[indices]`, whose shape depends on how many entries of each mask are true."""
    positions: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            positions.append(index)
        elif index.dim() and index.shape == source.shape[len(positions) : len(positions) + index.dim()]:
            count = int(index.count_nonzero())
            positions += [_empty_strided((count,), (1,), dtype=torch.int64, device=_META)] * index.dim()
        else:
            raise IndexError("the mask does not fit")
    return positions


def _on_meta(tensor: Tensor) -> Any:
    return _empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)


def _form_of(tensor: Tensor) -> Form:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise NotImplementedError("only dense results can be hollow")
    shape, stride = tuple(tensor.shape), tensor.stride()
    return Form(shape, stride, tensor.dtype, bytes_spanned(shape, stride, tensor.dtype))


def skip_write(op: Op, args: Args, kwargs: Kwargs, forms: Any) -> Any:
    written = written_by(op, args, kwargs)
    raise_marks(written, HOLLOW)
    if op.allocates:
        return build(forms)
    results = forms_in(forms)
    outputs = [reshaped(written[place], form) for place, form in enumerate(results[: len(written)])]
    return outputs[0] if type(forms) is Form else tuple(outputs) or None


def reshaped(tensor: Tensor, form: Form) -> Tensor:
    if tensor.shape != form.shape:
        storage = hollow_storage(form.size)
        copy_state(tensor.untyped_storage(), storage)
        tensor.set_(storage, 0, form.shape, form.stride)
    return tensor
