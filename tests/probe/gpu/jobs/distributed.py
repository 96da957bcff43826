"""Two ranks that ask for NCCL."""

# ruff: noqa: B905 - also run on Python 3.9

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from simulation import stop_of
from torch import nn

RANK = int(os.environ["RANK"])
torch.cuda.set_device(RANK)
dist.init_process_group(
    "nccl", f"file://{os.getcwd()}/store", timedelta(seconds=60), 2, RANK, device_id=torch.device(RANK)
)


def mine(*values):
    return torch.tensor(values, dtype=torch.float32, device="cuda") + RANK


def check_reductions():
    mean, piece = mine(1), mine(0)
    dist.all_reduce(mean, dist.ReduceOp.AVG, async_op=True).wait()
    dist.reduce_scatter_tensor(piece, mine(10, 20), group=dist.new_group([0, 1], backend="nccl"))
    dist.barrier(device_ids=[RANK])
    assert (mean.item(), piece.item(), dist.get_backend()) == (1.5, [21, 41][RANK], "nccl")
    assert mean.device.index == RANK


def check_a_group_with_nccls_own_options():
    options, total = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True), mine(1)
    options.config.max_ctas = 8
    dist.all_reduce(total, group=dist.new_group([0, 1], backend="nccl", pg_options=options))
    assert total.item() == 3


def check_exchanges():
    stacked, swapped, uneven, objects = torch.empty(2, 1).cuda(), [mine(0), mine(0)], [mine(0), mine(0, 0)], [0, 0]
    dist.all_gather_into_tensor(stacked, mine(5))
    dist.all_to_all(swapped, [mine(10), mine(20)])
    dist.all_gather(uneven, mine(*[7] * (RANK + 1)))
    dist.all_gather_object(objects, {"rank": mine(0)})
    assert stacked.tolist() == [[5], [6]] and torch.cat(swapped).tolist() == [[10, 11], [20, 21]][RANK]
    assert torch.cat(uneven).tolist() == [7, 8, 8] and [o["rank"].device.index for o in objects] == [0, 1]


def check_a_rank_outside_the_group_sits_out():
    first, results = dist.new_group([0]), [mine(0) for _ in range(4)]
    dist.all_gather_into_tensor(results[0], mine(5), group=first)
    dist.reduce_scatter_tensor(results[1], mine(5), group=first)
    dist.all_to_all(results[2:3], [mine(5)], group=first)
    dist.all_reduce(results[3], dist.ReduceOp.AVG, group=first)
    dist.barrier(first)
    assert torch.cat(results).tolist() == [[5, 5, 5, 0], [1, 1, 1, 1]][RANK]


def check_ddp_with_sync_batch_norm_matches_one_big_batch():
    torch.manual_seed(0)
    data, whole = torch.randn(8, 3), nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())
    half = nn.Sequential(nn.Linear(3, 4), nn.SyncBatchNorm(4), nn.Tanh())
    half.load_state_dict(whole.state_dict())
    parallel = nn.parallel.DistributedDataParallel(half.cuda(), device_ids=[RANK], gradient_as_bucket_view=True)
    for _ in range(3):
        parallel(data.chunk(2)[RANK]).square().mean().backward()
        whole(data).square().mean().backward()
    for ours, theirs in zip(half.parameters(), whole.parameters()):
        assert ours.grad.is_cuda and torch.allclose(ours.grad.cpu(), theirs.grad, atol=1e-5)
    assert torch.allclose(half[1].running_var.cpu(), whole[1].running_var)


def check_a_fault_names_its_rank_and_module():
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Embedding(2, 2)).cuda(), device_ids=[RANK])
    facts = stop_of(lambda: model(torch.tensor([2])))
    assert (facts.rank, facts.module) == (RANK, "0")
