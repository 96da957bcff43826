"""The executor of a skim: ops on real values run, and ops on hollow ones only get their shapes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...protocol.facts import DECIDED, KEPT
from ..mistakes import dispensable
from ..pipeline import Args, Executor, Kwargs, Op, Probe, internals, map_tensors, tensors_in
from ..pipeline.ops import written_by
from ..pipeline.repairs import repair
from . import hollow_collectives, spans
from .choosing import CHOOSERS, IS_ABOVE, with_answers, with_positions
from .hollow_memory import SMALL, hollow, hollow_twin, is_inexact
from .marks import ASSUMED, GUESSED, HOLLOW, highest_mark, is_hollow, mark_of, raise_marks
from .refusals import is_refused
from .shapes import Form, build, forms_in, masks_as_positions, predict, reshaped, sign, skip_write
from .skipped_random_draws import Draws
from .stand_in_exits import Exits
from .stand_ins import StandIns

Route = Callable[[Op, Args, Kwargs, Any], Any]

_REMEMBERED_SIGNATURES = 20_000
_UNKNOWN = object()
# Their first argument lends only its shape, dtype and device.
_LIKE = {f"{name}_like" for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")} | {
    f"new_{name}" for name in ("empty", "empty_strided", "zeros", "ones", "full")
}
_METADATA = {"is_same_size", "is_set_to", "is_pinned", "record_stream", "_fused_sdp_choice", "_nnz", "is_coalesced"}
_METADATA |= {"_nested_tensor_from_mask_left_aligned"}


class SkimKernels:
    def __init__(self, probe: Probe, real: Executor, stand_ins: StandIns, exits: Exits, draws: Draws) -> None:
        self._probe, self.draws = probe, draws
        self._real = real
        self._stand_ins, self._exits = stand_ins, exits
        self._routes: dict[Op, Route] = {}
        self._forms: dict[tuple[object, ...], Any] = {}
        self.loading = 0  # How many calls that load a model are under way.
        self.shape_only: tuple[str, ...] = ()  # Namespaces whose custom ops are skipped, though their body is Python.

    def execute(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        if op.is_random and device is None:
            self.draws.before(op, args, kwargs)
        route = self._routes.get(op)
        if route is None:
            route = self._routes[op] = self._route(op)
        return route(op, args, kwargs, device)

    def _route(self, op: Op) -> Route:
        if op.namespace == "c10d":
            return lambda *call: hollow_collectives.run(self._real, self._stand_ins, *call)
        if op.namespace != "aten":
            in_python = internals.is_custom_op(op.overload.name())
            passes = op.namespace == "profiler" or (in_python and op.namespace not in self.shape_only)
            return self._real if passes else self._ordinary
        if op.name in ("resize", "resize_as"):
            return self._resize
        if op.name in _METADATA or op.name.startswith("sym_") or torch.Tag.inplace_view in op.overload.tags:
            return self._real
        if op.name in _LIKE:
            return self._like
        if op.name.startswith(("_foreach_", "_fused_")) and op.written and not op.schema.returns:
            return self._update_many
        routes: dict[str, Route] = {
            "_local_scalar_dense": self._read,
            "index": self._index,
            "native_batch_norm": self._batch_norm,
            "_amp_foreach_non_finite_check_and_unscale": self._unscale,
            "_pack_padded_sequence": self._pack,
            **dict.fromkeys(("index_put", "_index_put_impl", "embedding_dense_backward"), self._gradient_of_a_lookup),
            **dict.fromkeys(("isnan", "isinf", "isposinf", "isneginf", "eq", "ne"), self._finiteness),
            **dict.fromkeys(IS_ABOVE, self._comparison),
        }
        return routes.get(op.name, self._ordinary)

    def _ordinary(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        signature: list[object] = [op]
        try:
            mark = sign(args, signature, not op.is_pointwise)
            if kwargs:
                signature += kwargs
                mark = max(mark, sign(kwargs.values(), signature, not op.is_pointwise))
        except RuntimeError:  # Sparse and nested tensors.
            return self._compute(op, args, kwargs, device, highest_mark([args, list(kwargs.values())]))
        if mark != HOLLOW and not (self.loading and _moves_weights(op, args, kwargs)):
            return self._compute(op, args, kwargs, device, mark) if mark else self._real(op, args, kwargs, device)
        if op.guards and device is None and self._breaks_a_rule(op, args, kwargs):
            return self._compute(op, args, kwargs, device, HOLLOW)  # The host's error, which jobs may catch.
        key = tuple(signature)
        forms = self._forms.get(key)
        if forms is None:
            forms = self._learn(key, op, args, kwargs)
        if type(forms) is Form and not op.written and forms.dtype.is_floating_point:
            return hollow(*forms)
        if forms is _UNKNOWN:
            return self._compute(op, args, kwargs, device, HOLLOW)
        return self._skip(op, args, kwargs, device, forms)

    def _learn(self, key: tuple[object, ...], op: Op, args: Args, kwargs: Kwargs) -> Any:
        if len(self._forms) >= _REMEMBERED_SIGNATURES:
            self._forms.clear()
        forms: Any = _UNKNOWN
        with dispensable(NotImplementedError):
            forms = _UNKNOWN if is_refused(op, args, kwargs) else predict(op, args, kwargs)
        forms = self._forms[key] = () if forms is None else forms
        return forms

    def _skip(self, op: Op, args: Args, kwargs: Kwargs, device: int | None, forms: Any) -> Any:
        results = forms_in(forms)
        exact = [form for form in results if not is_inexact(form.dtype)]
        chooses = bool(exact) and op.name in CHOOSERS and not op.written and is_inexact(args[0].dtype)
        is_exact = bool(exact) and (len(exact) == len(results) or op.name in CHOOSERS or op.name.startswith("cumm"))
        if is_exact and not chooses and all(t.numel() <= SMALL for t in tensors_in(args) if mark_of(t) == HOLLOW):
            return self._compute(op, args, kwargs, device, HOLLOW)
        if op.written:
            return skip_write(op, args, kwargs, forms)
        result = build(forms) if forms != () else None
        if chooses:
            result = with_positions(self._stand_ins, op, args, kwargs, result)
        if is_exact:
            spans.keep(result, spans.foresee(op, args, kwargs))
        return result

    def _compute(self, op: Op, args: Args, kwargs: Kwargs, device: int | None, mark: int) -> Any:
        """Runs the op for real, on stand-ins where its inputs are hollow, and marks what it makes or changes."""
        if not mark:
            return self._real(op, args, kwargs, device)
        written = written_by(op, args, kwargs)
        guessed_shape = op.has_dynamic_shape and _shape_mark(op, args, kwargs) >= GUESSED
        foreseen = spans.foresee(op, args, kwargs) if mark >= GUESSED else ()
        originals: dict[int, Tensor] = {}

        def filled(tensor: Tensor) -> Tensor:
            values = self._stand_ins.fill(tensor)
            if values is not tensor:
                raise_marks(values, GUESSED)
                originals[id(values)] = tensor
            return values

        if mark == HOLLOW:
            args, kwargs = map_tensors(filled, (args, kwargs))
        if op.guards and (mark >= GUESSED or device is not None):
            args, kwargs = self._made_legal(op, args, kwargs)
        try:
            result = self._real(op, args, kwargs, device)
        except Exception as error:
            if mark >= GUESSED:
                self._exits.failed_on_stand_ins(error)
            raise
        if written:
            result = map_tensors(lambda tensor: originals.get(id(tensor), tensor), result)
        elif op.name == "nonzero":
            result = result.contiguous()  # A span tells the columns by their place in memory.
        for tensor in tensors_in([result, written]):
            raise_marks(tensor, mark if is_inexact(tensor.dtype) else min(mark, GUESSED))
        spans.keep(result, foreseen)
        if guessed_shape:
            self._exits.read(DECIDED)
        elif isinstance(result, bool) and mark >= GUESSED:
            return self._exits.decide(result, op.name)
        return result

    def _made_legal(self, op: Op, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """The guards pass over stand-ins, but the CPU's kernels would not."""
        for check in op.checks(args, kwargs):
            if is_hollow(check.tensor) and check.judge() is not None:
                args, kwargs = repair(check, args, kwargs)
        return args, kwargs

    def _breaks_a_rule(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        checks = op.checks(args, kwargs)
        return any(not is_hollow(check.tensor) and check.judge() is not None for check in checks)

    def _like(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        template = args[0]
        if mark_of(template) == HOLLOW and is_inexact(kwargs.get("dtype") or template.dtype):
            count = template.numel() if op.name.endswith("_like") else math.prod(args[1])
            # Small constants may be targets or coordinates. The rest are gradients, optimiser state and dropout masks.
            if (
                count > SMALL
                or op.name == "empty_like"
                or isinstance(template, torch.nn.Parameter)
                or internals.in_backward()
            ):
                return self._ordinary(op, args, kwargs, device)
        return self._real(op, args, kwargs, device)

    def _update_many(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        """An optimiser's update of many tensors at once, of which some may be real."""
        written = written_by(op, args, kwargs)
        mark = HOLLOW if written and mark_of(written[0]) == HOLLOW else highest_mark([args, list(kwargs.values())])
        if mark != HOLLOW:
            return self._compute(op, args, kwargs, device, mark)
        return raise_marks(written, HOLLOW)

    def _resize(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        if mark_of(args[0]) != HOLLOW:
            return self._real(op, args, kwargs, device)
        return reshaped(args[0], predict(op, args, kwargs))

    def _read(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        """Native code takes a tensor for a number, as in `x[:n]`. Python's own reads do not get here."""
        mark = mark_of(args[0])
        if mark < GUESSED:
            return op.run(*args)
        value = op.run(self._stand_ins.fill(args[0]))
        self._exits.read(KEPT if isinstance(value, float) else DECIDED)
        return value

    def _index(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        source, indices = args[:2]
        masks = [index for index in tensors_in(indices) if index.dtype in (torch.bool, torch.uint8)]
        if not masks or kwargs or mark_of(source) != HOLLOW:
            return self._ordinary(op, args, kwargs, device)
        result = None
        with dispensable(IndexError, NotImplementedError):
            filled = map_tensors(self._stand_ins.fill, indices)
            positions = masks_as_positions(filled, source)
            result = build(predict(op, (source, positions), {}))
        if result is None:
            return self._compute(op, args, kwargs, device, HOLLOW)
        if highest_mark(masks) >= GUESSED:
            self._exits.read(DECIDED)
        return result

    def _gradient_of_a_lookup(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        """No guard mends an index here, and the gradient of a plain sum is real, so the CPU would meet a bad one."""
        node = internals.autograd_node()
        if node is not None and node.name() in ("IndexBackward0", "EmbeddingBackward0") and highest_mark(args[1]):
            if op.written:
                raise_marks(args[0], HOLLOW)
            else:
                args = (hollow_twin(args[0]), *args[1:])
        return self._ordinary(op, args, kwargs, device)

    def _batch_norm(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        """Its schema does not admit that it updates the running statistics."""
        if args[5]:
            raise_marks(args[3:5], highest_mark(args[:3]))
        return self._ordinary(op, args, kwargs, device)

    def _unscale(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        """GradScaler finds no overflow, and so takes every step."""
        gradients, found_overflow = args[:2]
        if highest_mark(gradients) != HOLLOW:
            return self._ordinary(op, args, kwargs, device)
        raise_marks(gradients, HOLLOW)
        return raise_marks(found_overflow, ASSUMED)

    def _pack(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        """The batch sizes depend on the lengths alone."""
        data, lengths = (self._stand_ins.fill(tensor) for tensor in args[:2])
        packed, batch_sizes = self._real(op, (data, lengths, *args[2:]), kwargs, device)
        raise_marks(packed, highest_mark(args[:2]))
        raise_marks(batch_sizes, min(mark_of(args[1]), GUESSED))
        return packed, batch_sizes

    def _finiteness(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        """Tests for NaN and infinity get the answer of a healthy run."""
        tested, other = args[0], args[1] if len(args) > 1 else args[0]
        is_test = other is tested or (type(other) is float and math.isinf(other))
        if not is_test or op.written or mark_of(tested) != HOLLOW or not is_inexact(tested.dtype):
            return (self._comparison if len(args) > 1 else self._ordinary)(op, args, kwargs, device)
        answer = op.name == ("eq" if other is tested else "ne")
        result = internals.functions.full_like(tested, answer, dtype=torch.bool)
        raise_marks(result, ASSUMED)
        return result

    def _comparison(self, op: Op, args: Args, kwargs: Kwargs, device: int | None) -> Any:
        result = self._ordinary(op, args, kwargs, device)
        return with_answers(self._stand_ins, self._exits, op, args, result)


def _moves_weights(op: Op, args: Args, kwargs: Kwargs) -> bool:
    """While a model is loaded, large floats are weights on their way to becoming parameters."""
    return any(t.is_floating_point() and t.numel() > SMALL and not t.is_meta for t in tensors_in(args)) and (
        str(kwargs.get("device")) != "meta"
    )


def _shape_mark(op: Op, args: Args, kwargs: Kwargs) -> int:
    """The mark of the values on which the result's shape depends."""
    if op.name == "index":
        return highest_mark([index for index in tensors_in(args[1]) if index.dtype in (torch.bool, torch.uint8)])
    return 0 if kwargs.get("output_size") else highest_mark(args[1] if op.name == "masked_select" else args)
