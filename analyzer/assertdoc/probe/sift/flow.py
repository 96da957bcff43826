"""Follows the batches that run: which one the job is working on, and what it does with their values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..patching import AnyFunction
from ..pipeline import Args, Kwargs, Op, Probe, describe, internals, map_tensors, own_state_of, state_of, tensors_in
from ..pipeline.ops import written_by
from ..pipeline.sites import Sites
from . import bad_floats
from .handed_batches import HandedBatch
from .op_log import Blank, Entry, OpLog

_CAST = describe(internals.to_copy)
_MASKS = (torch.bool, torch.uint8)
_MOST_IN_HAND = 1 << 12


class Flow:
    def __init__(self, probe: Probe, unreadable: Callable[[Tensor], bool]) -> None:
        self.current: HandedBatch | None = None
        self.log = OpLog()
        self.has_float_checks = False  # That depend on the weights. Only then can a NaN in the data fail one.
        self._probe, self._sites, self._unreadable = probe, Sites(probe.project), unreadable
        self._unseen: list[HandedBatch] = []  # Batches that the job has yet to work on.

        @probe.patches.wrap("torch:Tensor", "tolist", "numpy")
        def read(original: AnyFunction, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
            if internals.mode_count() and state_of(tensor).sources and _is_plain(tensor):  # Or the probe reads.
                self.log.add(Entry("read", None, (tensor,), escapes=True))
            return original(tensor, *args, **kwargs)

    def arrived(self, handed: HandedBatch) -> None:
        """Before the job gets the batch."""
        handed.first_entry = self.log.count
        for tensor in tensors_in(handed.fields.values if handed.fields else ()):
            own_state_of(tensor).sources = handed
        self._unseen = [*(each for each in self._unseen[-_MOST_IN_HAND:] if each.thread is None), handed]
        self.tidy()

    def tidy(self) -> None:
        """Only batches that are yet to be learnt need the log."""
        waiting = [each.first_entry for each in self.batches_in_hand() if each.copy is not None]
        self.log.forget_before(min(waiting, default=self.log.count))
        self.log.is_wanted = bool(waiting)

    def batches_in_hand(self) -> list[HandedBatch]:
        return [*self._unseen, *filter(None, [self.current])]

    def saw(self, op: Op, args: Args, kwargs: Kwargs, result: Any) -> None:
        if internals.graph_task() != -1:
            if self.current is not None:
                self.current.pace.trains = True
            return
        if not self._unseen:
            return
        inputs, outputs = list(tensors_in((args, tuple(kwargs.values())))), list(tensors_in(result))
        real = [tensor for tensor in inputs if not self._unreadable(tensor)]
        if op.name == "lift_fresh":
            self._came_from_python(result)
            return
        handed_batches = [handed for tensor in real if (handed := state_of(tensor).sources)]
        handed = max(handed_batches, key=lambda each: (each.thread is None, each.number), default=None)
        is_skipped = len(real) < len(inputs)
        if handed and (is_skipped or any(isinstance(tensor, torch.nn.Parameter) for tensor in real)) and not op.is_view:
            self.begin(handed)
        if is_skipped and not op.is_view:
            self._met_the_model(op, inputs, real, outputs)
        outputs = [tensor for tensor in outputs if not self._unreadable(tensor)]
        for tensor in outputs if handed and not op.is_view else ():
            own_state_of(tensor).sources = handed
        plain = list(filter(_is_plain, outputs))
        if all(map(_is_plain, real)) and (not is_skipped or outputs or (real and op.guards)):
            self._log(op, args, kwargs, result, plain, is_skipped)
        if len(plain) < len(outputs) or (outputs and not all(map(_is_plain, real))):  # No tape follows a sparse tensor.
            self.log.add(Entry(op, None, tuple(filter(_is_plain, real)), outputs=tuple(plain), escapes=True))

    def _log(self, op: Op, args: Args, kwargs: Kwargs, result: Any, outputs: list[Tensor], is_skipped: bool) -> None:
        if op.namespace == "c10d":
            shared = tuple(tensor for tensor in tensors_in(args) if not self._unreadable(tensor))
            self.log.add(Entry(op, None, shared, written=shared, escapes=True))
            return
        written = () if is_skipped else tuple(written_by(op, args, kwargs))
        is_scalar = isinstance(result, (bool, int, float)) and not is_skipped
        is_read = is_scalar or (not is_skipped and bool(outputs) and _has_a_shape_from_values(op, args))
        args, kwargs = map_tensors(self._blank, (args, kwargs)) if is_skipped else (args, kwargs)
        escapes = is_scalar and type(result) is not bool
        spot = self._sites.here() if op.guards and self._probe.count_skipped else None
        self.log.add(Entry(op, op.run, args, kwargs, tuple(outputs), written, op, is_read, escapes, spot))

    def _blank(self, tensor: Tensor) -> Any:
        return Blank(tuple(tensor.shape), tensor.dtype) if self._unreadable(tensor) else tensor

    def _met_the_model(self, op: Op, inputs: list[Tensor], real: list[Tensor], outputs: list[Tensor]) -> None:
        if op.name in ("index", "masked_select"):  # The count becomes a size, which later ops may be given.
            for mask in (tensor for tensor in real if tensor.dtype in _MASKS and _is_plain(tensor)):
                self.log.add(Entry(_count_true, _count_true, (mask,), is_read=True))
        data = [t for t in real if t.is_floating_point() and state_of(t).sources and _is_plain(t)]
        for tensor in data:
            self.log.add(Entry(bad_floats.kind_of, bad_floats.kind_of, (tensor,), is_read=True))
        bad_floats.follow(op, inputs, data, list(filter(self._unreadable, outputs)))

    def entries_for(self, handed: HandedBatch) -> list[Entry] | None:
        entries = self.log.since(handed.first_entry)
        if entries is None or self.has_float_checks:
            return entries
        return [entry for entry in entries if entry.run is not bad_floats.kind_of]

    def begin(self, handed: HandedBatch) -> None:
        """Batches that are read side by side are used together: the job may have joined them."""
        if handed.thread is None:
            leader = handed.leader or handed
            for each in (leader, *leader.followers):
                each.pace.begin(each)
            self.current = leader

    def _came_from_python(self, tensor: Tensor) -> None:
        """It may be one of a batch's lists or arrays, or be made from whatever Python holds of the batch."""
        if tensor.is_meta or not _is_plain(tensor):
            return
        for handed in self.batches_in_hand() if tensor.numel() > 1 else ():
            for field in tensors_in(handed.loose):
                if field.shape == tensor.shape and field.to(tensor.dtype).equal(tensor):
                    self.log.add(Entry(_CAST, _CAST.run, (field,), {"dtype": tensor.dtype}, (tensor,), op=_CAST))
                    own_state_of(tensor).sources = handed
                    return
        self.log.add(Entry("python", None, (), outputs=(tensor,)))
        newest = self._unseen[-1]
        oldest = next(handed for handed in self._unseen if handed.pace is newest.pace)
        if oldest.loose:
            own_state_of(tensor).sources = oldest


def _count_true(mask: Tensor) -> int:
    return int(mask.count_nonzero())


def _is_plain(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _has_a_shape_from_values(op: Op, args: Args) -> bool:
    if op.name == "index":
        return any(index.dtype in _MASKS for index in tensors_in(args[1]))
    return op.has_dynamic_shape or op.name == "_pack_padded_sequence"
