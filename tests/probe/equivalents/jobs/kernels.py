"""The equivalents, imported under their libraries' names, against each formula written out the slow way."""

import collections
import inspect
import itertools
import math
import pickle

import numpy as np
import torch
import torch.nn.functional as F
from simulation import stop_of
from torch.testing import assert_close

from assertdoc.probe.mistakes import is_ours


def _random(*shape):
    return torch.randn(*shape).cuda().requires_grad_()


def _ids(*values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype).cuda()


def _slow_attention(q, k, v, sees, slopes=None, softcap=0.0):
    """One sequence, one query at a time."""
    result, group = torch.zeros(*q.shape[:2], v.shape[2]), q.shape[1] // k.shape[1]
    q, k, v = (part.detach().cpu() for part in (q, k, v))
    for row, head in itertools.product(range(len(q)), range(q.shape[1])):
        keys = [key for key in range(len(k)) if sees(row, key)]
        scores = k[keys, head // group] @ q[row, head] / math.sqrt(q.shape[2])
        scores = softcap * (scores / softcap).tanh() if softcap else scores
        if slopes is not None:
            scores -= float(slopes[head]) * (row + len(k) - len(q) - torch.tensor(keys)).abs()
        result[row, head] = scores.softmax(0) @ v[keys, head // group]
    return result


def check_flash_attention_with_each_option():
    from flash_attn import flash_attn_func

    options = itertools.product([(4, 4), (2, 5), (5, 3)], [False, True], [(-1, -1), (1, 1)], [0.0, 2.0])
    for number, ((rows, keys), causal, (left, right), softcap) in enumerate(options):
        q, k, v = _random(1, rows, 4, 8), _random(1, keys, 2, 8), _random(1, keys, 2, 8)
        slopes = torch.rand(4).cuda() if number % 3 == 1 else None

        def sees(row, key, shift=keys - rows, causal=causal, left=left, right=right):
            ahead = key - row - shift
            return not (causal and ahead > 0) and (left < 0 or -left <= ahead <= right)

        result = flash_attn_func(q, k, v, 0.0, None, causal, (left, right), softcap=softcap, alibi_slopes=slopes)
        assert result.is_cuda and result.is_contiguous()
        assert_close(result[0].cpu(), _slow_attention(q[0], k[0], v[0], sees, slopes, softcap))
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(result.sum(), (q, k, v)))


def check_packed_and_unpadded_calls_agree_with_the_plain_one():
    import flash_attn
    import flash_attn_interface
    from flash_attn.bert_padding import pad_input, unpad_input

    qkv, mask = _random(2, 4, 3, 2, 8), _ids([1, 1, 1, 0], [1, 1, 1, 1])
    plain = flash_attn.flash_attn_func(*qkv.unbind(2), causal=True)
    assert_close(flash_attn.flash_attn_qkvpacked_func(qkv, causal=True), plain)
    assert_close(flash_attn.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], causal=True), plain)
    assert_close(flash_attn_interface.flash_attn_func(*qkv.unbind(2), None, True), plain)
    packed, indices, starts, longest = unpad_input(qkv, mask)
    *_, used = unpad_input(qkv, mask)
    assert (starts.tolist(), starts.dtype, longest, used.tolist()) == ([0, 3, 7], torch.int32, 4, [3, 4])
    for result in (
        flash_attn.flash_attn_varlen_qkvpacked_func(packed, starts, longest, causal=True),
        flash_attn.flash_attn_varlen_kvpacked_func(packed[:, 0], packed[:, 1:], starts, starts, 4, 4, causal=True),
        flash_attn_interface.flash_attn_varlen_func(*packed.unbind(1), starts, starts, 4, 4, causal=True),
    ):
        assert_close(pad_input(result, indices, 2, 4), plain * mask[..., None, None])


def check_rotary_is_a_product_of_complex_numbers():
    from flash_attn.layers.rotary import RotaryEmbedding, apply_rotary_emb

    x, angles = _random(2, 3, 2, 6), torch.arange(9.0).cuda()[:, None] * _ids(1, 0.01, dtype=torch.float32)
    turned = torch.complex(x[..., :2], x[..., 2:4]) * torch.polar(torch.ones_like(angles), angles)[1:4, None]
    wanted = torch.cat([turned.real, turned.imag, x[..., 4:]], -1)
    assert_close(apply_rotary_emb(x, angles.cos(), angles.sin(), seqlen_offsets=1), wanted)
    packed = apply_rotary_emb(x.flatten(0, 1), angles.cos(), angles.sin(), False, False, 1, _ids(0, 3, 6), 3)
    assert_close(packed, wanted.flatten(0, 1))
    qkv = RotaryEmbedding(4)(torch.stack([x, x, x], 2), seqlen_offset=1)
    assert_close(qkv, torch.stack([wanted, wanted, x], 2))
    qkv.sum().backward()


def check_xformers_masks():
    import xformers.ops as xops
    from xformers.ops.fmha.attn_bias import BlockDiagonalCausalMask, BlockDiagonalMask

    q, k, v = (_random(1, 5, 2, 8) for _ in range(3))
    blocks, lower = BlockDiagonalMask.from_seqlens([2, 3]), torch.full((5, 5), -math.inf).triu(1).cuda()
    for bias, sees in [
        (None, lambda row, key: True),
        (xops.LowerTriangularMask(), lambda row, key: key <= row),
        (xops.LowerTriangularMask().add_bias(lower.T), lambda row, key: key == row),
        (lower.expand(1, 2, 5, 5), lambda row, key: key <= row),
        (blocks, lambda row, key: (row < 2) == (key < 2)),
        (BlockDiagonalCausalMask.from_seqlens([2, 3]), lambda row, key: (row < 2) == (key < 2) and key <= row),
        (blocks.make_local_attention(2), lambda row, key: (row < 2) == (key < 2) and 0 <= row - key < 2),
    ]:
        assert_close(xops.memory_efficient_attention(q, k, v, bias)[0].cpu(), _slow_attention(q[0], k[0], v[0], sees))
    assert_close(xops.memory_efficient_attention(q[:, :, 0], k[:, :, 0], v[:, :, 0]).shape, (1, 5, 8))
    parts = [_random(2, 3, 4), _random(1, 5, 4)]
    mask, joined = BlockDiagonalMask.from_tensor_list(parts)
    assert_close(mask.split(joined), parts)


def _trained(make):
    torch.manual_seed(0)
    weight = _random(6)
    optimizer = make([weight])
    for _ in range(3):
        optimizer.zero_grad()
        weight.pow(3).sum().backward()
        optimizer.step()
    return weight.detach()


def check_fused_optimisers_match_torchs():
    from apex import optimizers
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    rates = {"lr": 0.1, "weight_decay": 0.1}
    for ours, torchs in [
        (lambda p: optimizers.FusedAdam(p, **rates), lambda p: torch.optim.AdamW(p, **rates)),
        (lambda p: optimizers.FusedAdam(p, adam_w_mode=False, **rates), lambda p: torch.optim.Adam(p, **rates)),
        (lambda p: DeepSpeedCPUAdam(p, adamw_mode=False, **rates), lambda p: torch.optim.Adam(p, **rates)),
        (lambda p: optimizers.FusedSGD(p, 0.1, 0.9, set_grad_none=True), lambda p: torch.optim.SGD(p, 0.1, 0.9)),
        (lambda p: optimizers.FusedLAMB(p, eps=1e-8, weight_decay=0, max_grad_norm=0), torch.optim.Adam),
    ]:
        assert_close(_trained(ours), _trained(torchs))
    weight = _random(6)
    before, weight.grad = weight.detach().clone(), torch.ones(6).cuda()
    optimizers.FusedLAMB([weight], lr=0.1).step()
    assert_close((weight - before).norm(), 0.1 * before.norm())


def check_norms_and_losses_match_torchs():
    from apex.normalization import FusedLayerNorm, FusedRMSNorm
    from flash_attn.losses.cross_entropy import CrossEntropyLoss
    from flash_attn.ops.triton.layer_norm import rms_norm_fn
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss, LigerRMSNorm

    x, weight, labels = _random(3, 4), _random(5, 4), _ids(4, -100, 0)
    assert_close(FusedLayerNorm(4).cuda()(x), F.layer_norm(x, [4]))
    assert_close(FusedRMSNorm(np.int64(4)).cuda()(x), F.rms_norm(x, [4], eps=1e-5))
    assert_close(LigerRMSNorm(4).cuda()(x), F.rms_norm(x, [4], eps=1e-6))
    assert_close(rms_norm_fn(x, weight[0], None, x, prenorm=True), (F.rms_norm(2 * x, [4], weight[0], 1e-6), 2 * x))
    wanted = F.cross_entropy(x @ weight.T, labels, label_smoothing=0.1)
    assert_close(CrossEntropyLoss(label_smoothing=0.1, inplace_backward=True)(x @ weight.T, labels), wanted)
    assert_close(LigerFusedLinearCrossEntropyLoss(label_smoothing=0.1)(weight, x, labels), wanted)


def check_scatter_and_segments():
    import torch_scatter
    from torch_scatter.scatter import scatter_max

    x, index, starts = _random(5, 2), _ids(0, 0, 2, 2, 2), _ids(0, 2, 2, 5)
    for name, reduce in {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}.items():
        wanted = torch.stack([reduce(x[:2], 0), torch.zeros(2).cuda(), reduce(x[2:], 0)])
        for result in (
            torch_scatter.scatter(x, index, 0, reduce=name),
            torch_scatter.segment_coo(x, index, reduce=name),
            torch_scatter.segment_csr(x, starts, reduce=name),
        ):
            assert_close(result, wanted)
            assert_close(torch.autograd.grad(result.sum(), x), torch.autograd.grad(wanted.sum(), x, retain_graph=True))
    assert scatter_max(x, index, 0)[1].tolist() == [x[:2].argmax(0).tolist(), [5, 5], (x[2:].argmax(0) + 2).tolist()]
    assert_close(torch_scatter.scatter_softmax(x, index, 0), torch.cat([x[:2].softmax(0), x[2:].softmax(0)]))
    assert_close(torch_scatter.gather_csr(x[:3], starts), x[index])


def check_bad_input_is_a_fault_that_says_what_the_real_kernel_does():
    import flash_attn
    import torch_scatter
    from flash_attn.losses.cross_entropy import CrossEntropyLoss
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss
    from xformers import ops

    x, qkv = _random(2, 3), _random(4, 3, 1, 8)
    mask = ops.fmha.BlockDiagonalMask.from_seqlens([3, 3])
    for action, value, instead in [
        (lambda: flash_attn.flash_attn_varlen_qkvpacked_func(qkv, _ids(0, 2, 7), 5), 7, "out of bounds in silence"),
        (lambda: flash_attn.flash_attn_varlen_qkvpacked_func(qkv, _ids(0, 3, 2), 5), 2, "out of bounds in silence"),
        (lambda: ops.memory_efficient_attention(*qkv[None].unbind(2), mask), 6, "out of bounds"),
        (lambda: CrossEntropyLoss()(x, _ids(0, 3)), 3, "a loss of 0"),
        (lambda: LigerFusedLinearCrossEntropyLoss()(x, x, _ids(0, 2)), 2, "out of bounds in silence"),
        (lambda: torch_scatter.scatter_max(x, _ids(0, 4), 0, dim_size=4), 4, "out of bounds in silence"),
        (lambda: torch_scatter.segment_csr(x, _ids(0, 3)), 3, "out of bounds in silence"),
        (lambda: torch_scatter.scatter_mean(x, _ids(0, 4), 0, dim_size=4), 4, None),
    ]:
        fault = stop_of(action)
        assert fault.violation.value == value
        assert instead in fault.instead if instead else fault.instead is None


def check_a_call_without_an_equivalent_is_named():
    from apex import fp16_utils
    from flash_attn import flash_attn_func
    from flash_attn.ops.fused_dense import FusedDense

    class Dense(FusedDense):
        pass

    x = _random(1, 2, 1, 8)
    assert not isinstance(x, FusedDense)
    for action, detail in [
        (lambda: fp16_utils.FP16_Optimizer(x), "apex (apex.fp16_utils.FP16_Optimizer"),
        (lambda: Dense(2, 2), "flash-attn (flash_attn.ops.fused_dense.FusedDense"),
        (lambda: flash_attn_func(x, x, x, return_attn_probs=True), "flash-attn (attention with return_attn_probs"),
    ]:
        stop = stop_of(action)
        assert (stop.reason, stop.detail) == ("cuda-only-extension", f"{detail} has no equivalent here)")


def check_amp_trains_as_float32_does():
    from apex import amp
    from apex.fp16_utils import to_python_float

    model, x = torch.nn.Linear(2, 1).cuda(), torch.ones(3, 2).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    assert amp.initialize(model, enabled=False) is model
    assert amp.initialize([model], optimizer, opt_level="O2", loss_scale=128.0) == ([model], optimizer)
    with amp.scale_loss(model(x.half()).sum(), optimizer) as scaled:
        scaled.backward()
    assert [to_python_float(weight.grad.sum()) for weight in amp.master_params(optimizer)] == [6, 3]
    amp._amp_state.loss_scalers[0]._loss_scale = 4
    assert amp.state_dict()["loss_scaler0"]["loss_scale"] == 4
    amp.load_state_dict(amp.state_dict())


def check_amp_leaves_a_batch_its_class():
    from apex import amp

    batch = collections.OrderedDict(ids=_ids(0))
    assert amp.initialize(torch.nn.Identity(), opt_level="O1")(batch) is batch


def check_an_equivalent_passes_for_the_real_function():
    from flash_attn import flash_attn_func
    from torch_scatter import scatter_add

    assert "window_size" in inspect.signature(flash_attn_func).parameters
    assert (flash_attn_func.__name__, scatter_add.__name__) == ("flash_attn_func", "scatter_add")
    assert pickle.loads(pickle.dumps([flash_attn_func, scatter_add])) == [flash_attn_func, scatter_add]


def check_a_subclass_is_not_blamed_for_what_an_equivalent_lacks():
    from flash_attn.layers.rotary import RotaryEmbedding

    class Scaled(RotaryEmbedding):
        pass

    try:
        Scaled(4).inv_freq  # noqa: B018
    except AttributeError as error:
        assert is_ours(error) or not hasattr(error, "obj")  # Python 3.9 does not say whose attribute it was.
    else:
        raise AssertionError("this attribute exists now, so choose another")


def check_apex_parallel_wraps_a_model():
    from apex import parallel

    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    model = parallel.convert_syncbn_model(torch.nn.Sequential(torch.nn.BatchNorm1d(2), parallel.SyncBatchNorm(2)))
    wrapped = parallel.DistributedDataParallel(model.cuda(), delay_allreduce=True)
    wrapped(_random(3, 2)).sum().backward()
    assert wrapped.module[1].bias.grad.tolist() == [3, 3]
    torch.distributed.destroy_process_group()


def check_swiglu_with_its_weights_apart():
    from xformers.ops import SwiGLU

    layer, x = SwiGLU(2, 3, bias=False, _pack_weights=False).cuda(), _random(4, 2)
    assert list(layer.state_dict()) == ["w1.weight", "w2.weight", "w3.weight"]
    assert_close(layer(x), layer.w3(F.silu(layer.w1(x)) * layer.w2(x)))


def check_bare_rotary_and_loss_extensions():
    import rotary_emb
    import xentropy_cuda_lib

    x, angles = torch.randn(3, 2).cuda(), torch.randn(3).cuda()
    turned = x.clone()
    for conj, wanted in ((False, torch.view_as_real(torch.view_as_complex(x) * (1j * angles).exp())), (True, x)):
        rotary_emb.apply_rotary(*turned.unbind(1), angles.cos(), angles.sin(), *turned.unbind(1), conj)
        assert_close(turned, wanted)
    logits, labels, grad = _random(3, 5), _ids(4, -100, 0), torch.tensor([2.0, 0.0, 1.0]).cuda()
    wanted = F.cross_entropy(logits, labels, reduction="none", label_smoothing=0.1)
    losses, lse = xentropy_cuda_lib.forward(logits, labels, 0.1)
    assert_close(losses, wanted)
    (slopes,) = torch.autograd.grad(wanted, logits, grad)
    assert_close(xentropy_cuda_lib.backward(grad, logits, lse, labels, 0.1, True, 5), slopes)
    fault = stop_of(lambda: xentropy_cuda_lib.forward(logits, _ids(0, 5, 1), 0.0))
    assert fault.violation.value == 5 and "a loss of 0" in fault.instead


def check_bare_norm_extension_and_its_gradients():
    from dropout_layer_norm import dropout_add_ln_bwd, dropout_add_ln_fwd

    x0, residual, gamma, beta, dz, dx = (_random(*shape) for shape in [(3, 8), (3, 8), [8], [8], (3, 8), (3, 8)])
    unused = [None] * 4
    for is_rms, p in itertools.product([False, True], [0.0, 0.5]):
        z, x, mask, *sizes = dropout_add_ln_fwd(x0, residual, gamma, beta, *unused, p, 1e-5, 1, 0, None, False, is_rms)
        total = (x0 * mask / (1 - p) if p else x0) + residual
        wanted = (F.rms_norm if is_rms else F.layer_norm)(total, [8], gamma, eps=1e-5) + beta
        assert_close((z, x), (wanted, total))
        grads = dropout_add_ln_bwd(dz, dx, x, None, mask, *sizes, gamma, *unused, p, 1, 0, True, is_rms)
        assert_close(grads[:4], torch.autograd.grad((wanted, total), (x0, residual, gamma, beta), (dz, dx)))


def check_rotating_one_part_in_place_leaves_the_others_usable():
    import rotary_emb
    from flash_attn.layers.rotary import apply_rotary_emb

    x, cos, sin = _random(1, 2, 3, 4), torch.zeros(2, 2).cuda(), torch.ones(2, 2).cuda()
    q, k, v = (x * 1).split(1, 2)
    turned = apply_rotary_emb(q, cos, sin, inplace=True)
    with torch.no_grad():
        rotary_emb.apply_rotary(*k.chunk(2, -1), cos[:, None], sin[:, None], *k.chunk(2, -1), False)
    assert_close(torch.cat([q, k], 2), torch.cat([-x[:, :, :2, 2:], x[:, :, :2, :2]], -1))
    (turned.sum() + v.sum()).backward()
    assert x.grad[0, 0].tolist() == [[1, 1, -1, -1], [0] * 4, [1] * 4]


def check_options_mean_the_same_by_position():
    from apex.optimizers import FusedSGD
    from deepspeed.ops.adam import DeepSpeedCPUAdam
    from flash_attn import flash_attn_unpadded_func
    from flash_attn.losses.cross_entropy import CrossEntropyLoss
    from flash_attn.ops.triton.layer_norm import rms_norm_fn
    from flash_attn_interface import flash_attn_func
    from liger_kernel.transformers import LigerCrossEntropyLoss

    q, x, labels, starts = _random(1, 4, 2, 8), _random(3, 8), _ids(1, 0, 7), _ids(0, 4, dtype=torch.int32)
    assert_close(
        flash_attn_func(q, q, q, None, False, *[None] * 4, (1, 0)), flash_attn_func(q, q, q, window_size=(1, 0))
    )
    unpadded = flash_attn_unpadded_func(q[0], q[0], q[0], starts, starts, 4, 4, 0.0, None, True, False, True)
    assert_close(unpadded, flash_attn_func(q, q, q, causal=True)[0])
    assert_close(rms_norm_fn(x, x[0], None, None, None, None, None, 0.5), F.rms_norm(x, (8,), x[0], 0.5))
    smoothed = F.cross_entropy(x, labels, label_smoothing=0.2)
    assert_close(CrossEntropyLoss(-100, "mean", 0.2)(x, labels), smoothed)
    assert_close(LigerCrossEntropyLoss(None, -100, 0.0, 0.2)(x, labels), smoothed)
    weights = [torch.nn.Parameter(torch.ones(1))]
    assert DeepSpeedCPUAdam(weights, 0.1, True, (0.9, 0.99), 1e-8, 0.25).defaults["weight_decay"] == 0.25
    assert FusedSGD(weights, 0.1, 0.9, 0, 0, False, False, True).defaults["maximize"] is False
