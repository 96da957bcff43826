"""Writes a note for each op. This runs for every op of the job, so it does as little as it can."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..mistakes import report
from ..pipeline import Args, Kwargs, Op, Probe, own_state_of, state_of, tensors_in
from ..pipeline.internals import graph_task, no_overrides, small_bytes
from ..pipeline.sites import Sites
from . import non_finite
from .history import History
from .non_finite import Inputs
from .notes import MAX_DEPTH, MAX_WRITES, Birth, Note, Suspicion, View, covers_storage, is_ordinary, small_copy
from .plans import COPY, FILL_VALUES, MOVE, OPAQUE, POINTWISE, SOURCE, SOURCES, Plan

_eras = itertools.count(1)
_MAX_ANCHORS = 4
_BOOL = torch.bool
_NUMBERS = frozenset({int, float, bool, type(None)})


class Tracker:
    def __init__(
        self, probe: Probe, unreadable: Callable[[Tensor], bool] | None, ignores: Callable[[Op, Any], bool] | None
    ) -> None:
        self.sites = Sites(probe.project)
        self.history = History()
        self.is_suspect: Callable[[Tensor], bool] = non_finite.is_suspect
        self.explain: Callable[[Note, Note | None, Inputs, Args, Tensor, int], Suspicion | None] = non_finite.explain
        self.unreadable = unreadable or (lambda tensor: False)
        self._probe, self._unreadable, self._ignores = probe, unreadable, ignores
        self._era = next(_eras)
        self._plans: dict[Op, Plan] = {}
        self._anonymous = self.new_note(None)  # Shared by gradients and the like.
        self._anonymous.learned = self._anonymous.checked = True

    def note_of(self, tensor: Tensor) -> Note | None:
        note: Note | None = state_of(tensor).note
        return note if note is not None and note.era == self._era else None

    def new_note(self, plan: Plan | None) -> Note:
        note = Note()
        note.era, note.plan = self._era, plan
        return note

    def put(self, tensor: Tensor, note: Note | None) -> None:
        own_state_of(tensor).note = note

    def register(self, tensor: Tensor, kind: str, module: torch.nn.Module, name: str) -> None:
        """Tying a weight, or replicating a module, does not make a new table."""
        old = self.note_of(tensor)
        if old is None or old.born is None:
            note = copy.copy(old) if old else self.new_note(None)
            note.born = Birth(kind, type(module).__name__, name, self.sites.here(), tuple(tensor.shape))
            note.learned |= kind == "parameter"
            self.put(tensor, note)

    def saw(self, op: Op, args: Args, kwargs: Kwargs, result: Any) -> None:
        plan = self._plans.get(op)
        if plan is None:
            plan = self._plans[op] = Plan(op)
        if plan.is_ignored or (self._ignores is not None and self._ignores(op, result)):
            return
        try:
            if plan.is_collective:
                self._forget(args[:1])
            elif isinstance(result, Tensor):
                if not (plan.is_plain_pointwise and self._record_pointwise(plan, args, kwargs, result)):
                    self._record(plan, args, kwargs, result, first=True)
            elif result is None:
                self._record_lists(plan, args, kwargs)
            else:
                for number, tensor in enumerate(tensors_in(result)):
                    self._record(plan, args, kwargs, tensor, first=not number)
            if plan.is_lookup and not self.unreadable(args[1]):
                self.history.add(plan, args, self.note_of(args[1]), self.note_of(args[0]), self.sites.here())
        except Exception as error:
            with no_overrides():
                if all(map(is_ordinary, tensors_in((args, result, *kwargs.values())))):
                    report(error)
            # No note is better than an outdated one.
            self._forget((result, *args[:1]) if plan.in_place else result)

    def _forget(self, values: Any) -> None:
        for tensor in tensors_in(values):
            old, note = self.note_of(tensor), self.new_note(None)
            note.born, note.learned = old.born if old else None, True
            self.put(tensor, note)

    def _record_lists(self, plan: Plan, args: Args, kwargs: Kwargs) -> None:
        """Optimisers update lists of tensors in place. All that matters there is whether a NaN gets in."""
        if not plan.in_place:
            return
        bound = plan.op.bind(args, kwargs)
        for name in plan.op.written:
            written = bound[name] if isinstance(bound[name], (list, tuple)) else [bound[name]]
            for number, tensor in enumerate(written):
                if tensor is None or self.unreadable(tensor):
                    continue
                old = self.note_of(tensor)
                own = [a[number] if isinstance(a, (list, tuple)) and len(a) == len(written) else a for a in args]
                # A NaN born in an optimiser's state is found when it reaches the weights, in the same call.
                is_state = old is not None and old.born is None and tensor.dtype is not torch.float16
                was_finite = old is not None and old.learned and not old.taint
                if was_finite and ((is_state and self._all_finite(own)) or not self.is_suspect(tensor)):
                    continue
                self._record(plan, tuple(own), {}, tensor, first=False)

    def _all_finite(self, values: Any) -> bool:
        """As far as the notes know, without reading a value."""
        notes = (self.note_of(value) for value in values if isinstance(value, Tensor))
        return all(note is not None and note.checked and not note.taint for note in notes)

    def _is_finite(self, plan: Plan, args: Args, result: Tensor) -> bool:
        """For a gradient. Short of float16, sums and products overflow only once training has diverged, and
        that is found when it reaches the weights."""
        if plan.only_overflows and result.dtype is not torch.float16:
            notes = [self.note_of(value) for value in args if isinstance(value, Tensor)]
            if not any(note and note.taint for note in notes):
                return True
        return not self.is_suspect(result)

    def _record_pointwise(self, plan: Plan, args: Args, kwargs: Kwargs, result: Tensor) -> bool:
        """`_record` in one pass, for most ops of a forward pass. False, with nothing done, if this one needs more."""
        dtype, era, unreadable = result.dtype, self._era, self._unreadable
        floating = dtype.is_floating_point
        if kwargs or (unreadable and unreadable(result)) or graph_task() != -1:
            return False
        note, keeps, learned, depth = Note(), dtype is not _BOOL, False, 0
        kept: list[Any] = []
        for value in args:
            if type(value) is Tensor:
                source = state_of(value).note
                if source is None or source.era != era or source.anchors or (deepest := source.depth) >= MAX_DEPTH:
                    return False
                if source.batch or source.squashed_by:
                    note.batch, note.squashed_by = note.batch or source.batch, note.squashed_by or source.squashed_by
                if floating and source.learned:
                    learned, note.layer = True, note.layer or source.layer
                elif not keeps and source.holds_nan:
                    return False
                elif not learned:
                    values = (small_bytes(value) or small_copy(value)) if keeps else None
                    kept.append((source, value.shape, value.stride(), value.storage_offset(), value.dtype, values))
                    if deepest >= depth:
                        depth = deepest + 1
            elif type(value) in _NUMBERS:
                kept.append(value)
            else:
                return False
        if learned and note.batch:
            return False
        note.era, note.plan, note.site, note.checked, note.depth = era, plan, self.sites.here(4), floating, depth
        if learned:
            note.learned = True
        else:
            kept.append((None, result.shape, result.stride(), result.storage_offset(), dtype))
            note.packed = kept
        if floating and self.is_suspect(result):
            inputs = [(value, self.note_of(value)) for value in args if type(value) is Tensor]
            self._taint(note, None, inputs, args, result)
        own_state_of(result).note = note
        return True

    def _record(self, plan: Plan, args: Args, kwargs: Kwargs, result: Tensor, first: bool) -> None:
        floating = result.dtype.is_floating_point
        unreadable = self.unreadable(result)
        learned = False
        if floating and plan.kind != SOURCE:
            if unreadable and plan.in_place:
                return
            learned = not plan.in_place and graph_task() != -1  # A gradient.
            if learned and (unreadable or self._is_finite(plan, args, result)):
                self.put(result, self._anonymous)
                return

        inputs: Inputs = []
        if plan.kind != SOURCE:
            for value in (*args, *kwargs.values()) if kwargs else args:
                if type(value) is Tensor or isinstance(value, Tensor):
                    inputs.append((value, self.note_of(value)))
                elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], int):
                    inputs += [(item, self.note_of(item)) for item in value if isinstance(item, Tensor)]
            for tensor, source in inputs:
                if source.learned if source is not None else tensor.requires_grad:
                    learned = True
                    break

        old = self.note_of(result) if plan.in_place else None
        note = self.new_note(plan)
        note.site = self.sites.here()
        if old is not None and old.born is not None:
            note.born = old.born
            learned |= old.learned
        elif plan.kind == COPY and inputs and inputs[-1][1] is not None:
            source = inputs[-1][1]
            if source.born is not None and (not plan.in_place or covers_storage(result)):  # As deepcopy does.
                note.born, note.learned = source.born, source.learned

        if floating and (learned or plan.kind == OPAQUE or (unreadable and plan.kind != SOURCE)):
            self._summarise(note, plan, args, kwargs, inputs, result, follow_rows=not unreadable)
        else:
            self._detail(note, plan, args, kwargs, result, old, first)
        if floating and not unreadable and plan.kind != SOURCE and (note.learned or _computes(plan, inputs, result)):
            note.checked = not plan.in_place or covers_storage(result) or (old is not None and old.checked)
            if not _stays_finite(plan, args, inputs) and self.is_suspect(result):
                self._taint(note, old, inputs, args, result)
            elif old is not None and old.taint is not None and not covers_storage(result):
                note.taint = old.taint
        self.put(result, note)

    def _taint(self, note: Note, old: Note | None, inputs: Inputs, args: Args, result: Tensor) -> None:
        assert note.plan is not None
        unread = set(map(id, (result, *note.plan.only_updated(args))))
        floats = [(tensor, source) for tensor, source in inputs if tensor.is_floating_point() and tensor.numel()]
        read = [(tensor, source) for tensor, source in floats if not (id(tensor) in unread or self.unreadable(tensor))]
        note.taint = self.explain(note, old, read, args, result, self._probe.steps)

    def _summarise(
        self, note: Note, plan: Plan, args: Args, kwargs: Kwargs, inputs: Inputs, result: Tensor, follow_rows: bool
    ) -> None:
        note.learned = True
        if plan.weight is not None:
            weight = self.note_of(args[plan.weight])
            note.layer = weight.born if weight else None
        else:
            for _, source in inputs:
                if source is not None and (source.layer or source.squashed_by):
                    note.layer = note.layer or source.layer
                    note.squashed_by = note.squashed_by or source.squashed_by
            if plan.squashes:
                note.squashed_by = plan.squashes
        if follow_rows and plan.row_by_row:
            for _, source in inputs:
                if source is not None and (source.anchors or source.batch):
                    _anchor(note, plan, args, kwargs, inputs, result)
                    break

    def _detail(
        self, note: Note, plan: Plan, args: Args, kwargs: Kwargs, result: Tensor, old: Note | None, first: bool
    ) -> None:
        note.region = View.of(result, None)
        note.squashed_by = plan.squashes
        if old is not None and old.writes < MAX_WRITES and not covers_storage(result):
            note.before, note.writes, note.depth, note.batch = old, old.writes + 1, old.depth, old.batch
        if plan.kind == SOURCE:
            if not result.dim() and plan.name == "lift_fresh":  # The -100 of `labels[mask] = -100`.
                note.args = ()
            elif SOURCES.get(plan.name) == "constant":
                note.constant = args[FILL_VALUES[plan.name]] if plan.name in FILL_VALUES else int("ones" in plan.name)
            return
        if plan.kind == OPAQUE or (plan.kind == MOVE and not first):
            return
        # Values are needed only where they may change, and to know where an index or a mask put things.
        changes = plan.kind == POINTWISE and result.dtype is not torch.bool
        changes = changes or (plan.name == "sort" and first and not result.dtype.is_floating_point)
        names, view = plan.op.argument_names, self._view
        note.args = tuple([view(value, names[at], changes, note, result) for at, value in enumerate(args)])
        if kwargs:
            note.kwargs = {name: view(v, name, changes, note, result) for name, v in kwargs.items() if name != "out"}

    def _view(self, value: Any, name: str, keeps: bool, note: Note, result: Tensor) -> Any:
        """One argument as `note` remembers it."""
        if not isinstance(value, Tensor):
            is_list = isinstance(value, (list, tuple))
            return [self._view(item, name, keeps, note, result) for item in value] if is_list else value
        plan, source = note.plan, self.note_of(value)
        assert plan is not None
        if source is not None:
            if source.depth >= MAX_DEPTH or (value is result and plan.kind == COPY):
                source = self._anonymous
            note.depth = max(note.depth, source.depth + 1)
            note.batch, note.squashed_by = note.batch or source.batch, note.squashed_by or source.squashed_by
            if source.holds_nan and plan.kind == POINTWISE and result.dtype is _BOOL and not self.unreadable(value):
                return View.of(value, source)._replace(is_nan=value.isnan())
        keeps = keeps or (plan.kind == MOVE and name not in plan.carried)
        keeps = keeps or (plan.kind == COPY and _may_lose(value.dtype, result.dtype))
        return View.of(value, source, keeps and value is not result and not self.unreadable(value))


def _stays_finite(plan: Plan, args: Args, inputs: Inputs) -> bool:
    """Saves a pass over the result, for half of an optimiser's ops."""
    if plan.name == "bernoulli":
        return True
    is_gentle = plan.name in ("mul", "add") and type(args[1]) in (int, float) and abs(args[1]) <= 1
    return (plan.is_tame or is_gentle) and all(note and note.checked and not note.taint for _, note in inputs)


def _computes(plan: Plan, inputs: Inputs, result: Tensor) -> bool:
    """Whether the op can make a NaN or an infinity. Those that it only moves are found when they are used."""
    if plan.kind == COPY:
        return any(_may_lose(tensor.dtype, result.dtype) for tensor, _ in inputs)
    return plan.kind != MOVE


def _may_lose(source: torch.dtype, target: torch.dtype) -> bool:
    if source is target or target is torch.bool or source is torch.bool:
        return False
    if source.is_floating_point and not target.is_floating_point:
        return True
    return target.itemsize < source.itemsize or (target.itemsize == source.itemsize and target.itemsize < 8)


def _anchor(note: Note, plan: Plan, args: Args, kwargs: Kwargs, inputs: Inputs, result: Tensor) -> None:
    """Keeps track of which rows belong to which sample, for as long as the first dimension stays the batch."""
    shape = result.shape
    if not shape or shape[0] * result.stride(0) != result.numel():
        return
    if plan.in_place and not covers_storage(result):
        return
    if plan.takes_dim or plan.kind not in (COPY, POINTWISE, MOVE, OPAQUE):
        dims = plan.op.bind(args, kwargs).get("dim")
        dims = [dims] if isinstance(dims, int) else dims or [0]
        if any(dim in (0, -inputs[0][0].dim()) for dim in dims):
            return
    anchors: tuple[View, ...] = ()
    for tensor, source in inputs:
        if source is None or not tensor.dim() or tensor.shape[0] != shape[0] or source.depth >= MAX_DEPTH:
            continue
        if (plan.kind == POINTWISE and tensor.dim() != len(shape)) or (
            plan.name[-2:] == "mm" and _is_right(tensor, plan, args)
        ):
            continue
        if source.anchors:
            if shape[0] * tensor.stride(0) == source.size:
                anchors += tuple(a for a in source.anchors if a not in anchors and shape[0] % a.shape[0] == 0)
                note.depth = max(note.depth, source.depth)
        elif source.batch is not None and shape[0]:
            anchors += (View.of(tensor, source),)
            note.depth = max(note.depth, source.depth + 1)
    if anchors:
        note.anchors, note.size = anchors[:_MAX_ANCHORS], result.numel()


def _is_right(tensor: Tensor, plan: Plan, args: Args) -> bool:
    """The rows of a plain product's right side are summed over."""
    return plan.weight is not None and tensor is args[plan.weight] and tensor.dim() == 2
