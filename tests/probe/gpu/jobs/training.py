"""Mixed precision, optimisers, compilers and the other machinery around a training step."""

# ruff: noqa: B905 - also run on Python 3.9

import contextlib
import copy
import gc
import io
import zipfile

import torch
import torch.nn.functional as F
from simulation import fails_before, needs_torch, needs_torchscript, sink, stop_of
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Embedding(5, 4), nn.Dropout(0.0), nn.Linear(4, 3))

    def forward(self, ids):
        return self.encoder(ids) + torch.zeros(3, device=ids.device)


def ids(*values):
    return torch.tensor(values, device="cuda")


def check_steps_are_forward_calls_until_there_is_an_optimiser():
    model = Tagger().cuda()
    for _ in range(3):
        nn.CrossEntropyLoss()(model(ids(1)), ids(0))
    assert sink.totals.steps == 3 and sink.totals.checks == 5
    optimiser = torch.optim.SGD(model.parameters())
    model(ids(1)), model(ids(1)), optimiser.step()
    assert stop_of(lambda: model(ids(5))).step == sink.totals.steps == 1


def check_steps_are_counted_after_one_that_raised():
    weights = [torch.ones(1, device="cuda", requires_grad=True)]
    abandoned, inner, outer = (torch.optim.SGD(weights) for _ in range(3))
    with contextlib.suppress(ZeroDivisionError):
        abandoned.step(lambda: 1 / 0)
    before = sink.totals.steps
    outer.step(inner.step), inner.step()
    assert sink.totals.steps == before + 2


def check_autocast_follows_the_cuda_table():
    x, layer = torch.ones(2, 4).cuda(), nn.Linear(4, 4).cuda()
    for low in (torch.float16, torch.bfloat16):
        with torch.autocast("cuda", dtype=low):
            y = layer(x)
            lowered = [y, y.relu(), x @ x.T, y.mean(), y.dot(y) if y.dim() == 1 else y[0].dot(y[0])]
            lowered += [nn.LSTM(4, 2).cuda()(x)[0], nn.MultiheadAttention(4, 2).cuda()(x, x, y)[0]]
            raised = [y.softmax(-1), y.sum(), y.exp(), y**2, F.layer_norm(y, [4]), y.norm(), y.cumsum(0)]
            raised += [F.cross_entropy(y, ids(0, 1)), F.mse_loss(y, x), x.addcmul(y, y), x.cpu() @ x.cpu().T]
            with torch.autocast("cuda", enabled=False):
                raised.append(layer(x))
            assert torch.is_autocast_enabled() and y.sum(dtype=low).dtype == low
        assert [t.dtype for t in lowered] == [low] * len(lowered)
        assert [t.dtype for t in raised] == [torch.float32] * len(raised)
        y.sum().backward()
        assert layer.weight.grad.dtype == layer(x).dtype == torch.float32


def check_float16_really_overflows():
    with torch.inference_mode(), torch.cuda.amp.autocast():
        assert F.linear(torch.full((1, 1), 67500.0).cuda(), torch.ones(1, 1).cuda()).isinf().all()


def check_bce_is_refused_under_autocast():
    with torch.autocast("cuda"):
        assert F.binary_cross_entropy(torch.ones(1), torch.ones(1)) == 0
        try:
            F.binary_cross_entropy(torch.ones(1).cuda(), torch.ones(1).cuda())
        except RuntimeError as error:
            assert "unsafe to autocast" in str(error)
        else:
            raise AssertionError("accepted")


def check_half_ops_without_a_cpu_kernel():
    x = torch.rand(1, 2, 4, 4, 4).cuda().half().requires_grad_()
    F.avg_pool3d(x, 2).sum().backward()
    assert x.grad.dtype == torch.half
    assert F.group_norm(x, 1).dtype == F.layer_norm(x, [4]).dtype == torch.half
    assert torch._softmax(x, 1, True).dtype == torch.float


def check_fourier_transforms_in_float16():
    signal = torch.arange(8.0).cuda().half()
    spectrum = torch.fft.rfft(signal)
    assert spectrum.dtype == torch.complex32 and spectrum.abs().dtype == torch.half and spectrum.abs()[0] == 28
    restored = torch.fft.irfft(spectrum * 2)
    assert restored.is_cuda and torch.allclose(restored, signal * 2, atol=0.05)


def check_a_product_that_names_its_dtype():
    needs_torch("2.8", "out_dtype")
    large = torch.full((1, 1), 1024.0).cuda().half()
    product = torch.mm(large, large, out_dtype=torch.float32)
    assert product.is_cuda and product.tolist() == [[2**20]]
    assert torch.addmm(product, large, large, out_dtype=torch.float32, alpha=2).tolist() == [[3 * 2**20]]
    assert torch.addmm(product, large, large, out_dtype=torch.float32, out=product) is product and product == 2**21


def check_optimisers_with_a_grad_scaler():
    for make, options in [
        *((torch.optim.AdamW, {flag: True}) for flag in ("fused", "foreach", "capturable")),
        (torch.optim.SGD, {"fused": True, "momentum": 0.9, "lr": 0.1}),
        (torch.optim.RMSprop, {}),
    ]:
        model, scaler = Tagger().cuda(), torch.amp.GradScaler(init_scale=2.0**18)
        optimiser, before = make(model.parameters(), **options), model.encoder[2].bias.clone()
        for _ in range(6):
            optimiser.zero_grad()
            with torch.autocast("cuda"):
                loss = F.cross_entropy(checkpoint(model, ids(1, 2), use_reentrant=False), ids(0, 0))
            scaler.scale(loss).backward()
            scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimiser)
            scaler.update()
        optimiser.load_state_dict(copy.deepcopy(optimiser.state_dict()))
        assert scaler.get_scale() < 2.0**18 and not torch.equal(before, model.encoder[2].bias)


def check_checkpointing_redraws_the_same_dropout():
    for reentrant in (True, False):
        x = torch.ones(64, device="cuda", requires_grad=True)
        y = checkpoint(F.dropout, x, use_reentrant=reentrant)
        y.sum().backward()
        assert torch.equal(x.grad, y)


def check_data_parallel():
    model = Tagger().cuda()
    parallel = nn.DataParallel(model, device_ids=[0, 1, 3])
    parallel(ids(0, 1, 2, 3)).sum().backward()
    wanted = torch.autograd.grad(model(ids(0, 1, 2, 3)).sum(), list(model.parameters()))
    assert all(torch.allclose(p.grad, grad) and p.grad.is_cuda for p, grad in zip(model.parameters(), wanted))
    assert stop_of(lambda: parallel(ids(0, 1, 2, 5))).module == "encoder.0"


def check_loaders_pin_in_a_thread():
    loader = DataLoader(TensorDataset(torch.arange(4)), batch_size=2, num_workers=1, pin_memory=True)
    assert [(batch.is_pinned(), batch.tolist()) for (batch,) in loader] == [(True, [0, 1]), (True, [2, 3])]


def check_compile():
    compiled = torch.compile(Tagger().cuda(), mode="max-autotune")
    facts = stop_of(lambda: compiled(ids(5)))
    assert (facts.violation.family, facts.module, facts.compiled) == ("compiled-index", "encoder.0", True)
    assert next(iter(compiled.state_dict())).startswith("_orig_mod.")
    table = torch.arange(3).cuda()
    assert torch.compile(lambda index: table.index_select(0, index))(ids(-1)).tolist() == [2]
    outside = torch.compile()(torch.compiler.disable(lambda: table[ids(3)]))
    assert stop_of(outside).violation.family == "advanced-index"
    outside.calls = 0
    assert torch.compile(outside).calls == 0


def check_the_compiler_can_be_reset():
    compiled = torch.compile(Tagger().cuda(), mode="reduce-overhead")
    torch.compiler.cudagraph_mark_step_begin()
    torch.compiler.reset()
    assert stop_of(lambda: compiled(ids(5))).violation.value == 5


def check_scripted_code_can_be_listed():
    needs_torchscript()

    @torch.jit.script
    def swish(x):
        return x * torch.sigmoid(x)

    assert "torch.sigmoid(x)" in swish.code and swish.code.startswith("def swish")
    assert "aten::linear" in str(torch.jit.script(nn.Linear(2, 2).cuda()).graph)


def check_torchscript():
    needs_torchscript()
    tracers = (lambda model: torch.jit.trace(model, ids(1)), lambda model: torch.jit.trace(model.forward, ids(1)))
    for convert in (torch.jit.script, *tracers):
        scripted, file = torch.jit.freeze(convert(Tagger().cuda().eval())), io.BytesIO()
        assert stop_of(lambda model=scripted: model(ids(5))).module == "encoder.0"
        torch.jit.save(scripted, file)
        loaded = torch.jit.load(io.BytesIO(file.getvalue()), map_location="cuda")
        assert torch.equal(loaded(ids(1)), scripted(ids(1))) and loaded(ids(1)).is_cuda
        assert stop_of(lambda model=loaded: model(ids(5))).violation.value == 5


def check_torchscript_loads_onto_the_gpu_that_it_was_saved_from():
    needs_torchscript()
    from_the_host, from_a_gpu = torch.jit.script(Tagger()).save_to_buffer(), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(from_the_host)) as old, zipfile.ZipFile(from_a_gpu, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0"))

    def devices(saved, *location):
        return {str(weight.device) for weight in torch.jit.load(io.BytesIO(saved), *location).parameters()}

    assert devices(from_a_gpu.getvalue()) == {"cuda:0"}
    assert devices(from_a_gpu.getvalue(), "cpu") == devices(from_the_host) == {"cpu"}


def check_a_tracer_runs_its_example():
    needs_torchscript()
    model = Tagger().cuda()
    assert stop_of(lambda: torch.jit.trace(model, ids(5))).violation.value == 5
    assert stop_of(lambda: torch.jit.trace_module(model, {"forward": ids(6)})).violation.value == 6


def check_cuda_graphs_replay_with_new_inputs():
    model, static, graph = Tagger().cuda(), ids(0, 1), torch.cuda.CUDAGraph()
    twin = copy.deepcopy(model)
    optimiser, reference = (torch.optim.SGD(m.parameters(), lr=0.1) for m in (model, twin))
    with torch.cuda.graph(graph):
        loss = model(static).square().sum()
        loss.backward()
        optimiser.step()
    for batch in (ids(2, 3), ids(4, 4)):
        static.copy_(batch)
        graph.replay()
        reference.zero_grad()
        wanted = twin(batch).square().sum()
        wanted.backward()
        reference.step()
        assert torch.allclose(loss, wanted)
    static.fill_(7)
    assert stop_of(graph.replay).violation.value == 7


def check_attention_backends():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    x = torch.ones(1, 1, 4, 8).cuda()
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert F.scaled_dot_product_attention(x, x, x, dropout_p=0.1).is_cuda


def check_flex_attention():
    needs_torch("2.5", "flex_attention")
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    x = torch.ones(1, 1, 16, 16, device="cuda", requires_grad=True)
    causal = create_block_mask(lambda batch, head, query, key: query >= key, None, None, 16, 16)
    torch.compile(flex_attention)(x, x, x, block_mask=causal).sum().backward()
    assert x.grad.is_cuda


@fails_before("2.5", "torch.cond refuses to run under a dispatch mode")
def check_control_flow():
    table = torch.ones(3).cuda()
    branches = (lambda index: table[index], lambda index: table[index * 0])
    assert stop_of(lambda: torch.cond(table.sum() > 0, *branches, (ids(3),))).violation.value == 3


def check_export():
    model = Tagger().cuda()
    assert torch.equal(torch.export.export(model, (ids(1),)).module()(ids(2)), model(ids(2)))


def check_profiler():
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile, torch.profiler.record_function("step"):
        torch.ones(2).cuda().exp()
    assert "aten::exp" in profile.key_averages().table(sort_by="cuda_time_total")


def check_custom_ops_are_opened():
    @torch.library.custom_op("job::pick", mutates_args=(), device_types="cuda")
    def pick(table: torch.Tensor, index: torch.Tensor, device: torch.device) -> torch.Tensor:
        return table[index] + torch.ones(1, device=device)

    table = torch.ones(2).cuda()
    assert pick(table, ids(1), table.device).tolist() == [2]
    assert stop_of(lambda: pick(table, ids(2), table.device)).violation.value == 2


def check_function_transforms():
    table = torch.ones(3, 4).cuda()
    gradient = torch.vmap(torch.func.grad(lambda row, index: row.gather(0, index).sum()))
    assert gradient(table, ids([0], [1], [3])).is_cuda
    assert stop_of(lambda: gradient(table, ids([0], [1], [4]))).violation.value == 4


def check_a_loss_under_vmap_is_still_a_loss():
    facts = stop_of(lambda: torch.vmap(F.cross_entropy)(torch.ones(2, 1, 3).cuda(), ids([0], [3])))
    assert (facts.violation.family, facts.violation.value, facts.violation.bound) == ("class-target", 3, 3)


def check_forward_mode_autograd():
    second = torch.func.hessian(lambda x: (x**3).sum())(torch.ones(2).cuda())
    assert second.is_cuda and second.tolist() == [[6, 0], [0, 6]]


def check_the_user_is_not_blamed_for_what_only_the_cpu_rejects():
    scores = torch.rand(1, 3).cuda()
    for action in (
        lambda: ids(1) // ids(0),
        lambda: F.multilabel_margin_loss(scores, ids([3, -1, 0])),
        lambda: scores.index_select(0, ids(2**32)),
        lambda: torch.batch_norm_stats(scores, 1e-5),
    ):
        assert stop_of(action).reason == "cpu-only-error"
    table = torch.eye(3).cuda()
    assert F.embedding_bag(ids(0, 1, 2), table, ids(1, 2), mode="sum").tolist() == [[1, 1, 0], [0, 0, 1]]


def check_backward_of_indexing_has_no_device_check():
    index = ids(0)
    picked = torch.ones(3, device="cuda", requires_grad=True)[index]
    index.data.fill_(3)
    assert stop_of(picked.sum().backward).reason == "cpu-only-error"


def check_one_hot_in_every_mode():
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            assert F.one_hot(ids(2), 3).tolist() == [[0, 0, 1]]
            violation = stop_of(lambda: F.one_hot(ids(0, 3), num_classes=3)).violation
            assert (violation.op, violation.family, violation.value) == ("one_hot", "scatter-gather", 3)


def check_nothing_accumulates_over_steps():
    model = Tagger().cuda()
    optimiser = torch.optim.Adam(model.parameters())

    def objects_after(steps):
        for _ in range(steps):
            optimiser.zero_grad()
            with torch.autocast("cuda"):
                model(torch.tensor([1]).cuda()).cpu().sum().backward()
            optimiser.step()
        gc.collect()
        return len(gc.get_objects())

    settled = objects_after(5)
    assert objects_after(100) - settled < 20
