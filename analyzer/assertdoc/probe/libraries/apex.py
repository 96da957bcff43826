"""NVIDIA apex's fused optimisers and norms, its mixed precision and its data parallelism."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..equivalents import layers, optimizers
from ..equivalents.package import Package
from ..patching import AnyFunction, do_nothing
from ..pipeline import map_tensors

APEX = Package("apex", "0.1")
simulate = APEX.install

_NORMS = "apex.normalization apex.normalization.fused_layer_norm"


@APEX.replaces("apex.optimizers apex.optimizers.fused_adam")
class FusedAdam(optimizers.Adam):
    def before_step(self) -> None:
        APEX.note()


@APEX.replaces("apex.optimizers apex.optimizers.fused_lamb")
class FusedLAMB(optimizers.Stepwise):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        set_grad_none: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
    ) -> None:
        APEX.note()
        APEX.refuse("FusedLAMB", amsgrad=amsgrad, no_grad_averaging=not grad_averaging)
        defaults = {"lr": lr, "bias_correction": bias_correction, "betas": betas, "eps": eps}
        super().__init__(params, {**defaults, "weight_decay": weight_decay, "max_grad_norm": max_grad_norm})
        self.adam_w_mode, self.use_nvlamb = adam_w_mode, use_nvlamb

    def before_step(self) -> None:
        grads = [weight.grad for group in self.param_groups for weight in group["params"] if weight.grad is not None]
        size = torch.stack([grad.float().norm() for grad in grads] or [torch.zeros(())]).norm()
        limit = self.defaults["max_grad_norm"]
        self._excess = (size / limit).clamp(min=1) if limit > 0 else 1.0

    def update(self, group: optimizers.Group, weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> None:
        decay, step = group["weight_decay"], group["step"] if group["bias_correction"] else None
        grad = grad / self._excess + (0 if self.adam_w_mode else decay * weight)
        update = optimizers.adam_direction(grad, mean, square, group["betas"], group["eps"], step)
        update = update + decay * weight if self.adam_w_mode else update
        weight.sub_(group["lr"] * update * (optimizers.trust_ratio(weight, update) if decay or self.use_nvlamb else 1))


@APEX.replaces("apex.optimizers apex.optimizers.fused_sgd")
class FusedSGD(torch.optim.SGD):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        wd_after_momentum: bool = False,
        *_: object,
        **__: object,
    ) -> None:
        APEX.note()
        APEX.refuse("FusedSGD", wd_after_momentum=wd_after_momentum)
        super().__init__(params, lr, momentum, dampening, weight_decay, nesterov)


@APEX.replaces("apex.optimizers apex.optimizers.fused_adagrad")
class FusedAdagrad(torch.optim.Adagrad):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        set_grad_none: bool = True,
        adagrad_w_mode: bool = False,
    ) -> None:
        APEX.note()
        APEX.refuse("FusedAdagrad", adagrad_w_mode=adagrad_w_mode)
        super().__init__(params, lr, weight_decay=weight_decay, eps=eps)


@APEX.replaces(_NORMS, "FusedLayerNorm", "MixedFusedLayerNorm")
class FusedLayerNorm(torch.nn.Module):
    _is_rms = False

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        memory_efficient: bool = False,
        **_: object,
    ) -> None:
        super().__init__()
        APEX.note()
        shape = torch.Size([int(normalized_shape)] if isinstance(normalized_shape, Integral) else normalized_shape)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.weight = torch.nn.Parameter(torch.empty(shape)) if elementwise_affine else None
        self.bias = torch.nn.Parameter(torch.empty(shape)) if elementwise_affine and not self._is_rms else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                torch.nn.init.constant_(parameter, value)

    def forward(self, input: Tensor) -> Tensor:
        return layers.norm(input, self.normalized_shape, self.weight, self.bias, self.eps, self._is_rms)


@APEX.replaces(_NORMS, "FusedRMSNorm", "MixedFusedRMSNorm")
class FusedRMSNorm(FusedLayerNorm):
    _is_rms = True


@APEX.replaces("apex.contrib.layer_norm apex.contrib.layer_norm.layer_norm")
class FastLayerNorm(FusedLayerNorm):
    def __init__(self, hidden_size: int, eps: float = 1e-5, memory_efficient: bool = False) -> None:
        super().__init__(hidden_size, eps)


@APEX.replaces(_NORMS, "fused_layer_norm_affine", "mixed_dtype_fused_layer_norm_affine")
def fused_layer_norm_affine(
    input: Tensor, weight: Tensor, bias: Tensor, normalized_shape: Sequence[int], eps: float = 1e-6, *_: Any, **__: Any
) -> Tensor:
    return layers.norm(input, normalized_shape, weight, bias, eps)


@APEX.replaces(_NORMS, "fused_rms_norm_affine", "mixed_dtype_fused_rms_norm_affine")
def fused_rms_norm_affine(
    input: Tensor, weight: Tensor, normalized_shape: Sequence[int], eps: float = 1e-6, *_: Any, **__: Any
) -> Tensor:
    return layers.norm(input, normalized_shape, weight, None, eps, rms=True)


_AMP, _PARALLEL = "apex.amp", "apex.parallel apex.parallel.distributed"
_FP16 = "apex.fp16_utils apex.fp16_utils.fp16util"


class _LossScaler:
    """Scripts log and set its scale, which is never applied."""

    def __init__(self) -> None:
        self._loss_scale, self._unskipped = 1.0, 0

    def loss_scale(self) -> float:
        return self._loss_scale


_STATE = APEX.supplies(_AMP, "_amp_state")(SimpleNamespace(loss_scalers=[]))


@APEX.replaces(_AMP)
def initialize(
    models: Any, optimizers: Any = None, enabled: bool = True, opt_level: str = "O1", *_: object, **options: Any
) -> Any:
    """The models stay in float32, which needs neither master weights nor a scaled loss."""
    _STATE.loss_scalers = [_LossScaler() for _ in range(options.get("num_losses", 1))]
    if enabled and opt_level != "O0":
        APEX.probe.note("apex.amp", "apex.amp ran in float32, so an overflow of float16 would not show.")
        for model in models if isinstance(models, list) else [models]:
            model.register_forward_pre_hook(_widen_inputs, with_kwargs=True)
    return models if optimizers is None else (models, optimizers)


def _widen_inputs(model: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    return map_tensors(lambda x: x.float() if x.dtype == torch.float16 else x, (args, kwargs))


@APEX.replaces(_AMP)
def scale_loss(loss: Tensor, *_: object, **__: object) -> contextlib.nullcontext[Tensor]:
    return contextlib.nullcontext(loss)


@APEX.replaces(_AMP)
def master_params(optimizer: torch.optim.Optimizer) -> Iterator[Tensor]:
    return (weight for group in optimizer.param_groups for weight in group["params"])


@APEX.replaces(_AMP)
def state_dict(destination: dict[str, Any] | None = None) -> dict[str, Any]:
    destination = {} if destination is None else destination
    for number, scaler in enumerate(_STATE.loss_scalers):
        destination[f"loss_scaler{number}"] = {"loss_scale": scaler.loss_scale(), "unskipped": 0}
    return destination


@APEX.replaces(_AMP, "half_function", "float_function", "promote_function")
def _uncast(fn: AnyFunction) -> AnyFunction:
    return fn


@APEX.replaces(_AMP)
def disable_casts() -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


APEX.replaces(_AMP, "load_state_dict", *(f"register_{to}_function" for to in ("half", "float", "promote")))(do_nothing)


@APEX.supplies(_FP16)
def to_python_float(t: Any) -> Any:
    return t.item() if hasattr(t, "item") else t[0]


# Scripts take these with `import *`, which sees only the names that exist.
for _name in ("network_to_half", "prep_param_lists", "convert_network", "FP16_Optimizer"):
    APEX.supplies(_FP16, _name)(lambda *_, name=_name, **__: APEX.lacks(f"apex.fp16_utils.{name}"))


@APEX.replaces(_PARALLEL)
class DistributedDataParallel(torch.nn.parallel.DistributedDataParallel):
    def __init__(self, module: torch.nn.Module, *_: object, **options: Any) -> None:
        APEX.note()
        APEX.refuse("DistributedDataParallel", summed_gradients=not options.get("gradient_average", True))
        super().__init__(module, broadcast_buffers=False, find_unused_parameters=True)


@APEX.replaces("apex.parallel")
class SyncBatchNorm(torch.nn.SyncBatchNorm):
    def __init__(self, *args: Any, **options: Any) -> None:
        APEX.note()
        options.update(zip(("channel_last", "fuse_relu"), args[6:]))
        APEX.refuse("SyncBatchNorm", **{name: options.pop(name, None) for name in ("channel_last", "fuse_relu")})
        super().__init__(*args[:6], **options)

    def forward(self, input: Tensor, z: Tensor | None = None) -> Tensor:
        APEX.refuse("SyncBatchNorm", z=z)
        return super().forward(input)


@APEX.replaces("apex.parallel")
def convert_syncbn_model(module: torch.nn.Module, process_group: Any = None, channel_last: bool = False) -> Any:
    APEX.refuse("convert_syncbn_model", channel_last=channel_last)
    convert: AnyFunction = torch.nn.SyncBatchNorm.convert_sync_batchnorm
    return convert(module, process_group)
