"""Every way to put a tensor on a GPU, ask where it is, and take it back."""

import copy
import io
import pickle
import threading
from multiprocessing.reduction import ForkingPickler

import numpy as np
import torch
import torch.nn.functional as F
from simulation import stop_of
from torch import nn

GPU, SECOND = torch.device("cuda:0"), torch.device("cuda:1")


def check_cuda_starts_with_its_first_tensor():
    assert torch.cuda.is_available() and not torch.cuda.is_initialized()
    assert torch.ones(1).cuda().is_cuda and torch.cuda.is_initialized()


def check_ways_onto_the_gpu():
    host, gpu = torch.ones(3), torch.ones(3, device="cuda")
    made = [
        *(host.cuda(), host.cuda(0), host.to("cuda"), host.to(0), host.to(GPU, torch.half), host.to(device=0)),
        *(host.to(gpu), host.type_as(gpu), host.type(torch.cuda.FloatTensor), host.type(gpu.type())),
        *(host.to("cuda", torch.half, True, True), host.to("cuda", non_blocking=True, copy=True)),
        *(torch.tensor([1], device="cuda"), torch.as_tensor(np.ones(2), device=GPU), torch.asarray([1], device=0)),
        *(torch.zeros(2, device=0), torch.arange(3, device=torch.device(0)), torch.randperm(3, device="cuda")),
        *(torch.zeros_like(gpu), torch.rand_like(host, device="cuda"), torch.fft.fftfreq(4, device="cuda")),
        *(gpu.new(3), gpu.new([1]), gpu.new_tensor([1]), gpu.new_full((2,), 1), host.new_zeros(2, device="cuda")),
        *(torch.cuda.LongTensor([1]), torch.cuda.FloatTensor(2, 3), torch.tensor(gpu), torch.as_tensor(gpu)),
        *(torch.ops.aten.ones([2], device=GPU), torch.normal(gpu, 1.0), torch.eye(2, device="cuda")),
        *(gpu.data, gpu[1:], gpu.double(), gpu.to(torch.half), gpu + torch.tensor(1), copy.deepcopy(gpu)),
        *(nn.Parameter(gpu), torch.cat([gpu, gpu]), gpu.sort().indices, gpu[[0, 1]], gpu.type(torch.long)),
        *(nn.utils.rnn.pad_sequence([gpu, gpu[:1]]), torch.block_diag(gpu, gpu), F.one_hot(gpu.long())),
        *(torch.empty(3, device="meta").new_empty(2, device="cuda"), pickle.loads(pickle.dumps(gpu))),
        torch.vmap(lambda x: x.new_ones(2) * x)(gpu),
    ]
    misplaced = [number for number, tensor in enumerate(made) if tensor.device != GPU]
    assert not misplaced, misplaced
    assert all(tensor.is_cuda and not tensor.is_cpu and tensor.get_device() == 0 for tensor in made)


def check_an_ordinal_from_numpy():
    host, freest = torch.ones(1), np.argmax([2, 3])
    made = [host.to(freest), host.to(device=freest), host.cuda(freest), torch.ones(1, device=freest)]
    assert {torch.device(freest), *(tensor.device for tensor in made)} == {SECOND}


def check_ways_to_stay_on_the_host():
    gpu = torch.ones(3, device="cuda")
    made = [
        *(gpu.cpu(), gpu.to("cpu"), gpu.to(torch.ones(1)), gpu.type(torch.FloatTensor), gpu.type("torch.LongTensor")),
        *(torch.zeros_like(gpu, device="cpu"), gpu.new_zeros(2, device="cpu"), torch.empty(3).copy_(gpu)),
        *(torch.arange(gpu.sum()), torch.tensor([gpu[0], gpu[1]]), torch.as_tensor(gpu, device="cpu")),
        *(torch.zeros(2, pin_memory=True), torch.tensor([1], pin_memory=True), torch.ones(2).pin_memory()),
    ]
    assert [number for number, tensor in enumerate(made) if tensor.device.type != "cpu"] == []
    assert made[-1].is_pinned() and not made[0].is_pinned()
    assert gpu.to("meta").device.type == "meta"


def check_moves_copy_only_between_devices():
    host = torch.zeros(2)
    gpu = host.cuda()
    gpu += 1
    back = gpu.cpu()
    back += 1
    assert (host.tolist(), gpu.tolist(), back.tolist()) == ([0, 0], [1, 1], [2, 2])
    assert gpu.cuda() is gpu and gpu.to(GPU) is gpu and host.cpu() is host and torch.as_tensor(gpu, device=0) is gpu


def check_gradients_live_with_their_tensors():
    host, gpu = torch.ones(2, requires_grad=True), torch.ones(2, device="cuda:1", requires_grad=True)
    (host.cuda().sum().cpu() + gpu.cpu().sum()).backward()
    assert (host.grad.device.type, gpu.grad.device) == ("cpu", SECOND)
    assert gpu.is_leaf and torch.tensor([1.0], device="cuda", requires_grad=True).is_leaf


def check_the_current_device():
    with torch.cuda.device(1):
        assert torch.ones(1).cuda().device == torch.ones(1, device="cuda").device == SECOND
    with torch.cuda.device_of(torch.ones(1, device="cuda:5")):
        assert torch.cuda.current_device() == 5
    assert (torch.cuda.current_device(), torch.cuda.device_count()) == (0, 2)


def check_default_devices():
    with torch.device("cuda"):
        assert nn.Linear(2, 2).weight.is_cuda and torch.tensor([1]).is_cuda and torch.as_tensor([1]).is_cuda
        assert not torch.ones(1, device="cpu").is_cuda
    with torch.device("meta"):
        empty = nn.Linear(2, 2)
    assert empty.weight.is_meta and empty.to_empty(device="cuda").weight.is_cuda
    torch.set_default_tensor_type("torch.cuda.FloatTensor")
    assert torch.randn(2).is_cuda and torch.Tensor(2).is_cuda and torch.get_default_device() == GPU
    torch.set_default_tensor_type(torch.FloatTensor)
    assert not torch.randn(2).is_cuda


def check_moves_under_a_default_device():
    with torch.device("cuda"):
        gpu = torch.ones(2)
        assert gpu.cuda() is gpu and gpu.to("cuda") is gpu and gpu.type(torch.cuda.LongTensor).is_cuda
        assert gpu.cuda(1).device == SECOND and not gpu.cpu().is_cuda and gpu.cpu().cuda().is_cuda
        assert gpu.type() == "torch.cuda.FloatTensor" and gpu.cpu().type() == "torch.FloatTensor"
        assert stop_of(lambda: F.cross_entropy(torch.ones(1, 3).cuda(), torch.tensor([3]).cuda())).violation.value == 3


def check_a_host_index_into_a_gpu_tensor_is_guarded():
    assert stop_of(lambda: torch.ones(1, 3).cuda()[torch.tensor([3])]).violation.value == 3


def check_dlpack_keeps_the_device():
    gpu = torch.arange(4).cuda()[1:]
    for back in (torch.from_dlpack(gpu), torch.utils.dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(gpu))):
        assert back.device == GPU and back.data_ptr() == gpu.data_ptr()
    assert not torch.from_dlpack(gpu.cpu()).is_cuda and not torch.from_dlpack(np.ones(2)).is_cuda


def check_library_switches_are_remembered():
    cuda = torch.backends.cuda
    assert cuda.preferred_linalg_library("cusolver") == cuda.preferred_linalg_library()
    assert "Cusolver" in str(cuda.preferred_linalg_library())
    assert "Cublaslt" in str(cuda.preferred_blas_library("cublaslt"))
    cuda.cufft_plan_cache.clear()
    cuda.cufft_plan_cache[0].max_size = 8
    assert (cuda.cufft_plan_cache.max_size, cuda.cufft_plan_cache.size) == (8, 0)
    torch.cuda.tunable.enable()
    assert torch.cuda.tunable.is_enabled()


def check_modules():
    model = nn.Sequential(nn.LazyLinear(2), nn.BatchNorm1d(2)).to(1)
    assert model(torch.ones(4, 3, device=1)).device == SECOND
    assert {tensor.device for tensor in copy.deepcopy(model).half().state_dict().values()} == {SECOND}
    assert not any(tensor.is_cuda for tensor in model.cpu().state_dict().values())
    lstm = nn.LSTM(2, 3, num_layers=2, dropout=0.5).cuda()
    packed = nn.utils.rnn.pack_padded_sequence(torch.ones(4, 2, 2).cuda(), [2, 4], enforce_sorted=False)
    output, lengths = nn.utils.rnn.pad_packed_sequence(lstm(packed.to("cuda"))[0])
    assert output.is_cuda and not lengths.is_cuda
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).cuda().eval()
    with torch.no_grad():
        padding = torch.tensor([[False, False, True]] * 2).cuda()
        assert encoder(torch.ones(2, 3, 8).cuda(), src_key_padding_mask=padding).is_cuda


def check_types_and_printing():
    gpu = torch.ones(1, device="cuda")
    assert repr(gpu) == "tensor([1.], device='cuda:0')" and gpu.type() == "torch.cuda.FloatTensor"
    assert isinstance(gpu, torch.cuda.FloatTensor) and not isinstance(gpu.cpu(), torch.cuda.FloatTensor)
    assert isinstance(gpu.device, torch.device) and pickle.loads(pickle.dumps(gpu.device)) == GPU
    assert pickle.loads(pickle.dumps(torch.zeros)) is torch.zeros
    assert torch.from_dlpack(gpu).tolist() == [1]


def check_subclasses_keep_their_type():
    class Boxes(torch.Tensor):
        pass

    moved = torch.ones(2).as_subclass(Boxes).to("cuda")
    assert type(moved) is Boxes and moved.is_cuda and type(moved.cpu()) is Boxes and moved.new_ones(1).is_cuda
    assert type(Boxes([1.0])) is Boxes and Boxes(torch.ones(1).cuda()).is_cuda
    labels = torch.tensor([0, 3]).as_subclass(Boxes).cuda()
    assert type(F.one_hot(labels, 4)) is Boxes and F.one_hot(labels, 4).is_cuda
    assert stop_of(lambda: F.one_hot(labels, 3)).violation.value == 3


def check_sparse_and_nested():
    indices = torch.tensor([[0, 1], [1, 0]])
    coo = torch.sparse_coo_tensor(indices, [1.0, 2.0], (2, 2), device="cuda")
    assert coo.is_cuda and coo.coalesce().indices().is_cuda and not indices.is_cuda
    assert coo.to_sparse_csr().is_cuda and (coo @ torch.ones(2, 2).cuda()).is_cuda and not coo.cpu().is_cuda
    assert torch.cuda.sparse.FloatTensor(indices, torch.ones(2), torch.Size([2, 2])).is_cuda
    table = nn.Embedding(4, 2, sparse=True).cuda()
    table(indices.cuda()).sum().backward()
    assert table.weight.grad.is_cuda
    jagged = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)], layout=torch.jagged, device="cuda")
    assert (jagged * 2).is_cuda and jagged.values().is_cuda


def check_checkpoints():
    for zipped in (True, False):
        file = io.BytesIO()
        state = {"gpu": torch.ones(2, device="cuda:1"), "host": torch.ones(2)}
        torch.save(state, file, _use_new_zipfile_serialization=zipped)
        assert b"cuda:1" in file.getvalue()  # The bytes that a real GPU writes.
        for where, wanted in [
            (None, ["cuda:1", "cpu"]),
            ("cpu", ["cpu", "cpu"]),
            (GPU, ["cuda:0", "cuda:0"]),
            ({"cuda:1": "cuda:0"}, ["cuda:0", "cpu"]),
            (lambda storage, _: storage.cuda(1), ["cuda:1", "cuda:1"]),
        ]:
            loaded = torch.load(io.BytesIO(file.getvalue()), map_location=where, weights_only=zipped)
            assert [str(tensor.device) for tensor in loaded.values()] == wanted


def check_a_tensor_sent_to_another_process_stays_on_its_gpu():
    message = ForkingPickler.dumps(torch.ones(2, device="cuda:1"))
    assert ForkingPickler.loads(message).device == SECOND


def check_forced_numpy_is_a_copy():
    gpu = torch.zeros(2).cuda()
    gpu.numpy(force=True)[0] = 1
    assert gpu.tolist() == [0, 0]


def check_threads_are_guarded():
    found, table = [], torch.ones(3).cuda()
    thread = threading.Thread(target=lambda: found.append(stop_of(lambda: table[torch.tensor([3])])))
    thread.start()
    thread.join()
    assert found[0].violation.value == 3


def check_the_cuda_api_answers():
    cuda = torch.cuda
    start, end, side = cuda.Event(enable_timing=True), torch.Event(enable_timing=True), cuda.Stream()
    start.record()
    with cuda.stream(side), cuda.nvtx.range("copy"), cuda.profiler.profile():
        assert cuda.current_stream() == side
    end.record()
    assert cuda.current_stream() == cuda.default_stream() and start.elapsed_time(end) > 0
    free, total = cuda.mem_get_info()
    assert 0 < free < total == cuda.get_device_properties(0).total_memory
    assert cuda.memory_stats()["allocated_bytes.all.peak"] > 0 and "Allocated memory" in cuda.memory_summary()
    assert torch.backends.cudnn.is_available() and torch.backends.cudnn.version() and torch.version.cuda
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        assert torch.backends.cudnn.benchmark
    assert torch.get_device_module() is cuda and torch.has_cuda and torch.has_cudnn and not torch.has_mps
    if hasattr(torch, "accelerator"):
        assert torch.ones(1).to(torch.accelerator.current_accelerator()).is_cuda


def check_no_public_query_needs_a_real_gpu():
    needs_arguments = (TypeError,)
    failures = []
    for module in (torch.cuda, getattr(torch, "accelerator", torch.cuda)):
        for name in module.__all__:
            function = getattr(module, name)
            if callable(function) and not isinstance(function, type):
                try:
                    function()
                except needs_arguments:
                    pass
                except Exception as error:
                    failures.append((name, error))
    assert failures == []


def check_a_storage_knows_its_device():
    x = torch.ones(2, device=SECOND)
    assert x.untyped_storage().device == x.storage().device == SECOND and x.untyped_storage().is_cuda
    assert x.cpu().untyped_storage().device.type == "cpu" and not x.cpu().storage().is_cuda


def check_generators():
    generator = torch.Generator(device="cuda").manual_seed(3)
    first = torch.randn(2, device="cuda", generator=generator)
    assert torch.equal(first, torch.randn(2, device="cuda", generator=generator.manual_seed(3)))
    assert generator.device.type == "cuda" and isinstance(torch.default_generator, torch.Generator)
    assert torch.Generator(device=None).device.type == "cpu"
    torch.cuda.set_rng_state(torch.arange(16, dtype=torch.uint8))  # The size that a real GPU saves.
    state = torch.cuda.get_rng_state()
    with torch.random.fork_rng(devices=[0]):
        drawn = torch.rand(2, device="cuda")
    assert torch.equal(state, torch.cuda.get_rng_state()) and torch.equal(drawn, torch.rand(2, device="cuda"))


def check_gpu_random_ops_leave_the_host_stream_alone():
    def draw():
        torch.manual_seed(1)
        x = torch.rand(4, 4, device="cuda")
        drawn = [F.dropout(x), torch.randn_like(x), torch.randint_like(x, 9), x.bernoulli(), x.multinomial(2)]
        drawn += [torch.randperm(9, device="cuda"), torch.randint(9, (3,), device="cuda"), x.clone().normal_()]
        drawn += [F.rrelu(x - 1, training=True), F.dropout2d(x.view(1, 4, 2, 2)), torch.native_dropout(x, 0.5, True)[0]]
        drawn += [F.scaled_dot_product_attention(x, x, x, dropout_p=0.5), nn.Linear(2, 2, device="cuda").weight]
        with torch.inference_mode():
            drawn.append(F.dropout(x))
        return drawn, torch.get_rng_state()

    (first, host_state), (second, _) = draw(), draw()
    assert torch.equal(host_state, torch.manual_seed(1).get_state())
    assert all(map(torch.equal, first, second))
