"""flash-attn 2 and 3."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..equivalents import layers
from ..equivalents.attention import Attention, rotated
from ..equivalents.fallbacks import unpacked_count
from ..equivalents.offsets import checked_offsets
from ..equivalents.package import Package

FLASH = Package("flash-attn", "2.8.3")
simulate = FLASH.install

_ATTENTION = "flash_attn flash_attn.flash_attn_interface"
_VERSION_3 = "flash_attn_interface flash_attn_3.flash_attn_interface"
_PADDING, _ROTARY = "flash_attn.bert_padding", "flash_attn.layers.rotary"
_NORMS = "flash_attn.ops.triton.layer_norm"
# The order of the arguments of functions that share one equivalent.
_LENGTHS = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
_OPTIONS_2 = "dropout_p softmax_scale causal window_size softcap alibi_slopes deterministic return_attn_probs"
_OPTIONS_1 = "dropout_p softmax_scale causal return_attn_probs deterministic"
_SHARED_3 = "q_descale k_descale v_descale window_size attention_chunk softcap"
_OPTIONS_3 = f"softmax_scale causal qv {_SHARED_3} num_splits pack_gqa deterministic sm_margin return_attn_probs"
_PACKED_OPTIONS_3 = f"softmax_scale causal {_SHARED_3} deterministic num_heads_q sm_margin return_attn_probs"
_LOSS_OPTIONS = "label_smoothing logit_scale lse_square_scale inplace_backward process_group return_z_loss"
_NORM_OPTIONS = "x weight bias residual x1 weight1 bias1 eps dropout_p rowscale prenorm residual_in_fp32"
_NORM_RESULTS = "return_dropout_mask out_dtype out residual_out"
_HONOURED = {"dropout_p": "dropout", "softmax_scale": "scale", "window_size": "window", "alibi_slopes": "slopes"}
_HONOURED |= {"causal": "causal", "softcap": "softcap"}
_OFF: dict[str, object] = dict.fromkeys(("causal", "deterministic", "return_attn_probs"), False)
_OFF |= {"dropout_p": 0.0, "softcap": 0.0, "window_size": (-1, -1)}
_ONLY_TUNING = ("max_seqlen", "max_seqlen_q", "max_seqlen_k", "num_splits", "pack_gqa", "deterministic", "sm_margin")
_UNLEARNED = "gives such a label a loss of 0 in silence, so the model never learns it"


def _named(names: str, args: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names.split(), args))


def _starts(cu_seqlens: Tensor, packed: Tensor, op: str) -> list[int]:
    with FLASH.unchecked("does not check its offsets, and would read and write out of bounds in silence"):
        return checked_offsets(cu_seqlens, len(packed), op, "cu_seqlens").tolist()


def _attention(modules: str, name: str, arguments: str) -> None:
    @FLASH.replaces(modules, name)
    def attend(*args: Any, **call: Any) -> Tensor:
        call.update(_named(arguments, args))
        if "qkv" in call:
            call.update(zip("qkv", call.pop("qkv").unbind(-3)))
        if "kv" in call:
            call.update(zip("kv", call.pop("kv").unbind(-3)))
        q, k, v = map(call.pop, "qkv")
        shared = call.pop("cu_seqlens", None)
        cu_q, cu_k = call.pop("cu_seqlens_q", shared), call.pop("cu_seqlens_k", shared)
        attention = Attention(**{field: call.pop(option) for option, field in _HONOURED.items() if option in call})
        FLASH.refuse("attention", **{option: value for option, value in call.items() if option not in _ONLY_TUNING})
        if cu_q is None:
            return attention(q, k, v)
        return attention.packed(q, k, v, _starts(cu_q, q, "flash_attn_varlen"), _starts(cu_k, k, "flash_attn_varlen"))

    # Models look in it for the options that a release has.
    named = [Parameter(each, Parameter.POSITIONAL_OR_KEYWORD, default=_OFF.get(each)) for each in arguments.split()]
    vars(attend)["__signature__"] = Signature(named)


for _kind, _tensors, _lengths in (
    ("func", "q k v", _LENGTHS),
    ("kvpacked_func", "q kv", _LENGTHS),
    ("qkvpacked_func", "qkv", "cu_seqlens max_seqlen"),
):
    _attention(_ATTENTION, f"flash_attn_{_kind}", f"{_tensors} {_OPTIONS_2}")
    _attention(_ATTENTION, f"flash_attn_varlen_{_kind}", f"{_tensors} {_lengths} {_OPTIONS_2} block_table")
    _attention(_ATTENTION, f"flash_attn_unpadded_{_kind}", f"{_tensors} {_lengths} {_OPTIONS_1}")
_attention(_VERSION_3, "flash_attn_func", f"q k v {_OPTIONS_3}")
_attention(_VERSION_3, "flash_attn_qkvpacked_func", f"qkv {_PACKED_OPTIONS_3}")
_attention(_VERSION_3, "flash_attn_varlen_func", f"q k v {_LENGTHS} seqused_q seqused_k {_OPTIONS_3}")


@FLASH.replaces(f"{_ATTENTION} {_VERSION_3}")
def flash_attn_with_kvcache(*args: Any, **kwargs: Any) -> Tensor:
    FLASH.lacks("flash_attn_with_kvcache")


# The real padding helpers are made of a gather and an assignment too, so they assert as these do.
@FLASH.supplies(_PADDING)
def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    rows = input.flatten(1)
    return rows.gather(0, indices[:, None].expand(-1, rows.shape[1])).view(-1, *input.shape[1:])


@FLASH.supplies(_PADDING)
def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return input[indices], input


@FLASH.supplies(_PADDING)
def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_put((indices,), values)


@FLASH.supplies(_PADDING)
def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    return index_put_first_axis(hidden_states, indices, batch * seqlen).unflatten(0, (batch, seqlen))  # type: ignore[no-any-return]


def _unpadded(hidden_states: Tensor, mask: Tensor, lengths: Tensor) -> tuple[Any, ...]:
    indices = mask.flatten().nonzero().flatten()
    starts = F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    return index_first_axis(hidden_states.flatten(0, 1), indices), indices, starts, int(lengths.max())


@FLASH.supplies(_PADDING)
def unpad_input(hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None) -> tuple[Any, ...]:
    """Release 2.7 added a fifth result. The job was written for one release or the other, and gets what it unpacks."""
    mask = attention_mask if unused_mask is None else attention_mask + unused_mask
    results = (*_unpadded(hidden_states, mask, mask.sum(-1)), attention_mask.sum(-1, dtype=torch.int32))
    return results[:4] if unpacked_count() == 4 else results


@FLASH.supplies(_PADDING)
def unpad_input_for_concatenated_sequences(hidden_states: Tensor, attention_mask_in_length: Tensor) -> tuple[Any, ...]:
    lengths = attention_mask_in_length
    mask = torch.arange(lengths.shape[-1], device=lengths.device) < lengths.sum(-1, keepdim=True)
    return _unpadded(hidden_states, mask, lengths[lengths != 0])


@FLASH.replaces(_ROTARY, "apply_rotary_emb", "apply_rotary_emb_func")
def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    offsets = torch.as_tensor(seqlen_offsets, device=x.device).reshape(-1, 1)
    if cu_seqlens is None:
        positions = torch.arange(x.shape[1], device=x.device) + offsets
    else:
        starts = torch.tensor(_starts(cu_seqlens, x, "apply_rotary_emb"), device=x.device)
        tokens = torch.arange(len(x), device=x.device)
        sequence = torch.bucketize(tokens, starts[1:-1], right=True)
        positions = (tokens + (offsets[:, 0] - starts[:-1])[sequence]) * (tokens < starts[-1])
    with FLASH.unchecked("refuses this position on the host, or leaves its token unrotated in silence"):
        cos, sin = (F.embedding(positions, table).unsqueeze(-2) for table in (cos, sin))
    result = rotated(x, cos, sin, interleaved)
    if inplace:
        _overwrite(x, result)
    return result


def _overwrite(target: Tensor, values: Tensor) -> None:
    """A kernel writes behind autograd's back, so the other views of the same memory stay usable."""
    target.data.copy_(values.detach())


def _rotate_part(part: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, offsets: int | Tensor) -> None:
    part.copy_(apply_rotary_emb(part, cos, sin, interleaved, False, offsets))


@FLASH.supplies(_ROTARY)
def apply_rotary_emb_torch(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    return rotated(x, cos.unsqueeze(-2), sin.unsqueeze(-2), interleaved)


@FLASH.replaces(_ROTARY)
def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    first = num_heads_q or 0
    q, k = (0, 1) if qkv.dim() == 5 else (slice(first), slice(first, (first + qkv.shape[2]) // 2))
    _rotate_part(qkv[:, :, q], cos, sin, interleaved, seqlen_offsets)
    cos_k, sin_k = (cos, sin) if cos_k is None or sin_k is None else (cos_k, sin_k)
    _rotate_part(qkv[:, :, k], cos_k, sin_k, interleaved, seqlen_offsets)
    return qkv


@FLASH.replaces(_ROTARY)
def apply_rotary_emb_kv_(
    kv: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False, seqlen_offsets: int | Tensor = 0
) -> Tensor:
    _rotate_part(kv[:, :, 0], cos, sin, interleaved, seqlen_offsets)
    return kv


@FLASH.supplies(_ROTARY)
class RotaryEmbedding(torch.nn.Module):
    def __init__(
        self, dim: int, base: float = 10000.0, interleaved: bool = False, scale_base: Any = None, *_: Any, **__: Any
    ) -> None:
        super().__init__()
        FLASH.refuse("RotaryEmbedding", scale_base=scale_base)
        self.dim, self.base, self.interleaved = dim, base, interleaved
        self._seq_len_cached = 0

    def _update_cos_sin_cache(self, seqlen: int, device: Any = None, dtype: Any = None) -> None:
        self._seq_len_cached = max(self._seq_len_cached, seqlen)
        speeds = self.base ** (torch.arange(0, self.dim, 2, device=device) / -self.dim)
        angles = torch.arange(self._seq_len_cached, device=device)[:, None] * speeds
        self._cos_cached, self._sin_cached = angles.cos().to(dtype), angles.sin().to(dtype)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Any:
        length = qkv.shape[1] + (seqlen_offset if isinstance(seqlen_offset, int) else 0)
        self._update_cos_sin_cache(max_seqlen or length, qkv.device, qkv.dtype)
        cos, sin = self._cos_cached, self._sin_cached
        if kv is None:
            return apply_rotary_emb_qkv_(qkv, cos, sin, None, None, self.interleaved, seqlen_offset, num_heads_q)
        query = apply_rotary_emb(qkv, cos, sin, self.interleaved, True, seqlen_offset)
        return query, apply_rotary_emb_kv_(kv, cos, sin, self.interleaved, seqlen_offset)


@FLASH.replaces("flash_attn.ops.triton.cross_entropy")
def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[Tensor, Tensor]:
    if process_group is not None and process_group.size() > 1:
        FLASH.lacks("a cross-entropy that is split over ranks")
    logits = logits if logit_scale == 1 else logits * logit_scale
    with FLASH.unchecked(_UNLEARNED):
        losses, z_losses = layers.cross_entropy(logits, labels, ignore_index, label_smoothing, lse_square_scale)
    return losses + z_losses, z_losses.detach()


@FLASH.replaces("flash_attn.losses.cross_entropy")
class CrossEntropyLoss(torch.nn.Module):
    def __init__(self, ignore_index: int = -100, reduction: str = "mean", *args: Any, **options: Any) -> None:
        super().__init__()
        FLASH.note()
        options.update(_named(_LOSS_OPTIONS, args))
        self.return_z_loss = options.pop("return_z_loss", False)
        self.ignore_index, self.reduction, self._options = ignore_index, reduction, options

    def forward(self, input: Tensor, target: Tensor, precomputed_lse: Tensor | None = None) -> Any:
        results = cross_entropy_loss(input, target, ignore_index=self.ignore_index, **self._options)
        if self.reduction != "none":
            count = (target != self.ignore_index).sum() if self.reduction == "mean" else 1
            results = results[0].sum() / count, results[1].sum() / count
        return results if self.return_z_loss else results[0]


@FLASH.replaces("flash_attn.ops.rms_norm")
def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return layers.norm(x, weight.shape, weight, None, epsilon, rms=True)


def _norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    *,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
    **others: Any,
) -> Any:
    FLASH.refuse("layer_norm_fn", **others)
    total = F.dropout(x.float(), dropout_p) + (0 if residual is None else residual)
    result = layers.norm(total, weight.shape, weight, bias, eps, is_rms_norm).to(x.dtype)
    kept_as = residual.dtype if residual is not None else torch.float32 if residual_in_fp32 else x.dtype
    return (result, total.to(kept_as)) if prenorm else result


@FLASH.replaces(_NORMS)
def layer_norm_fn(*args: Any, **options: Any) -> Any:
    return _norm(**_named(f"{_NORM_OPTIONS} zero_centered_weight is_rms_norm {_NORM_RESULTS}", args), **options)


@FLASH.replaces(_NORMS)
def rms_norm_fn(*args: Any, **options: Any) -> Any:
    return _norm(**_named(f"{_NORM_OPTIONS} zero_centered_weight {_NORM_RESULTS}", args), **options, is_rms_norm=True)


@FLASH.supplies("flash_attn.ops.rms_norm")
class RMSNorm(torch.nn.Module):
    def __init__(self, hidden_size: int, eps: float = 1e-5, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.eps, self.weight = eps, torch.nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))

    def forward(self, x: Tensor, residual: Any = None, prenorm: bool = False, residual_in_fp32: bool = False) -> Any:
        return rms_norm_fn(
            x, self.weight, None, residual, eps=self.eps, prenorm=prenorm, residual_in_fp32=residual_in_fp32
        )


@FLASH.supplies(_NORMS, "RMSNorm")
class _TritonRMSNorm(RMSNorm):
    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        zero_centered_weight: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        FLASH.refuse("RMSNorm", dropout_p=dropout_p, zero_centered_weight=zero_centered_weight)
        super().__init__(hidden_size, eps, device, dtype)


# The native extensions that are built apart from the package. Projects copy their autograd wrappers and call them bare.
@FLASH.replaces("rotary_emb")
def apply_rotary(x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, out1: Tensor, out2: Tensor, conj: bool) -> None:
    cos, sin = cos.float(), -sin.float() if conj else sin.float()
    first, second = x1 * cos - x2 * sin, x1 * sin + x2 * cos  # The outputs may be the inputs.
    _overwrite(out1, first)
    _overwrite(out2, second)


@FLASH.replaces("xentropy_cuda_lib", "forward")
def _xentropy(logits: Tensor, labels: Tensor, smoothing: float, total_classes: int = -1) -> tuple[Tensor, Tensor]:
    """The wrapper zeroes the losses of the label that it ignores, and does not say which: any negative one passes."""
    if total_classes > logits.shape[1]:
        FLASH.lacks("a cross-entropy that is split over ranks")
    with FLASH.unchecked(_UNLEARNED):
        losses, _ = layers.cross_entropy(logits, labels.clamp(min=-1), -1, smoothing, 0.0)
    return losses, logits.float().logsumexp(-1)


@FLASH.replaces("xentropy_cuda_lib", "backward")
def _xentropy_grad(
    grad: Tensor, logits: Tensor, lse: Tensor, labels: Tensor, smoothing: float, inplace: bool, total_classes: int = -1
) -> Tensor:
    is_label = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    slopes = (logits - lse[:, None]).exp() - is_label * (1 - smoothing) - smoothing / logits.shape[1]
    return (grad[:, None] * slopes).to(logits.dtype)


@FLASH.replaces("dropout_layer_norm")
def dropout_add_ln_fwd(x0: Tensor, residual: Tensor | None, gamma: Tensor, beta: Tensor | None, *options: Any) -> Any:
    rowscale, colscale, x0_subset, out_subset, dropout_p, eps, _, _, _, residual_in_fp32, is_rms = options
    FLASH.refuse("dropout_add_ln_fwd", rowscale=rowscale, colscale=colscale, subset=x0_subset, out_subset=out_subset)
    mask = (torch.rand(x0.shape, device=x0.device) >= dropout_p).to(torch.uint8) if dropout_p else None
    total = x0.float() if mask is None else x0.float() * mask / (1 - dropout_p)
    total = total if residual is None else total + residual
    mean = total.mean(-1)
    scale = ((total if is_rms else total - mean[:, None]).square().mean(-1) + eps).rsqrt()
    result = layers.norm(total, gamma.shape, gamma, beta, eps, is_rms).to(x0.dtype)
    kept_as = residual.dtype if residual is not None else torch.float32 if residual_in_fp32 else x0.dtype
    return result, total.to(kept_as), mask, mean, scale


@FLASH.replaces("dropout_layer_norm")
def dropout_add_ln_bwd(dz: Tensor, dx: Tensor | None, x: Tensor, x0: object, mask: Tensor | None, *options: Any) -> Any:
    mean, scale, gamma, *_, dropout_p, _, _, has_residual, is_rms = options
    normed = (x if is_rms else x - mean[:, None]) * scale[:, None]
    slopes = dz.float() * gamma
    grad = slopes - normed * (slopes * normed).mean(-1, keepdim=True)
    grad = (grad if is_rms else grad - slopes.mean(-1, keepdim=True)) * scale[:, None]
    grad = grad if dx is None else grad + dx
    dx0 = (grad if mask is None else grad * mask / (1 - dropout_p)).to(dz.dtype)
    dgamma, dbeta = ((dz * factor).sum(0).to(gamma.dtype) for factor in (normed, 1))
    return dx0, grad.to(x.dtype) if has_residual else None, dgamma, dbeta, None, None
