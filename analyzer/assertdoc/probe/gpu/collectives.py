"""torch.distributed over gloo, with the NCCL features that gloo lacks built from those it has."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..patching import ALL, AnyFunction, Patches, Releases, returning
from ..pipeline import Probe, internals, tensors_in

Arguments = dict[str, Any]

_C10D = "torch.distributed.distributed_c10d torch.distributed"


def _adapts(patches: Patches, *names: str, releases: Releases = ALL) -> Callable[[AnyFunction], AnyFunction]:
    """As `wrap`, but the wrapper gets the call's arguments by name, since their order differs between releases."""

    def decorate(adapter: AnyFunction) -> AnyFunction:
        @patches.wrap(_C10D, *names, releases=releases)
        def by_name(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(original).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.arguments.get("group") == dist.GroupMember.NON_GROUP_MEMBER:
                return original(*args, **kwargs)  # It only warns.
            return adapter(original, dict(bound.arguments))

        return adapter

    return decorate


class _AbsentNccl:
    """For a build without NCCL. Its options only tune speed, and are dropped on the way to gloo."""

    NCCLConfig = SimpleNamespace

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError("This torch doesn't have NCCL built in")


def install(probe: Probe) -> None:
    if dist.is_available():
        _install_groups(probe, probe.patches)
        _install_reductions(probe.patches)
        _install_exchanges(probe.patches)


def _install_groups(probe: Probe, patches: Patches) -> None:
    patches.replace(_C10D, {"is_nccl_available": returning(True)})
    for name in ("ProcessGroupNCCL", "ProcessGroupCudaP2P"):  # Callers take that answer to mean that these exist.
        group_class = getattr(dist.distributed_c10d, name, None) or type(name, (_AbsentNccl,), {})
        for module in _C10D.split():
            patches.add(module, {name: group_class})
    asked_for_nccl = False

    @_adapts(patches, "init_process_group", "new_group", "_new_group_with_tag")
    def over_gloo(original: AnyFunction, call: Arguments) -> Any:
        nonlocal asked_for_nccl
        backend = call["backend"]
        is_first = original.__name__ == "init_process_group"
        if "nccl" in str(backend).lower() or (is_first and backend is None):
            probe.note("gloo")
            asked_for_nccl |= is_first
            call["backend"] = "gloo"
        call.update({name: None for name in ("device_id", "pg_options", "backend_options") if name in call})
        return original(**call)

    @patches.wrap("torch.distributed", "get_backend")  # Torch's own code still gets the truth.
    def get_backend(original: AnyFunction, group: Any = None) -> Any:
        backend = original(group)
        return "nccl" if asked_for_nccl and group in (None, dist.group.WORLD) else backend

    @_adapts(patches, "barrier")
    def barrier(original: AnyFunction, call: Arguments) -> Any:
        return dist.all_reduce(torch.zeros(1, device="cpu"), group=call["group"], async_op=call["async_op"])


def _handle(call: Arguments, result: Any) -> Any:
    return internals.finished_work(list(tensors_in(result))) if call["async_op"] else None


def _install_reductions(patches: Patches) -> None:
    @_adapts(patches, "all_reduce", "reduce")
    def with_average(original: AnyFunction, call: Arguments) -> Any:
        if call["op"] != dist.ReduceOp.AVG:
            return original(**call)
        original(**{**call, "op": dist.ReduceOp.SUM, "async_op": False})
        tensor = call["tensor"].detach()
        tensor.div_(dist.get_world_size(call["group"]), rounding_mode=None if tensor.is_floating_point() else "trunc")
        return _handle(call, call["tensor"])

    @_adapts(patches, "reduce_scatter", "reduce_scatter_tensor")
    @_adapts(patches, "reduce_scatter_single", releases=Releases(since="2.13"))
    def reduce_scatter(original: AnyFunction, call: Arguments) -> Any:
        output, group = call["output"], call["group"]
        pieces = call["input_list"] if "input_list" in call else call["input"].chunk(dist.get_world_size(group))
        total = torch.cat([piece.detach().reshape(-1) for piece in pieces])
        dist.all_reduce(total, op=call["op"], group=group)
        mine = total.split([piece.numel() for piece in pieces])[dist.get_rank(group)]
        output.detach().copy_(mine.view(output.shape))
        return _handle(call, output)


def _install_exchanges(patches: Patches) -> None:
    def exchange(outputs: list[Tensor], inputs: list[Tensor], group: Any) -> None:
        """Sends inputs[r] to rank r, and receives outputs[r] from it. The sizes may differ."""
        sizes = [output.numel() for output in outputs]
        sent = torch.cat([tensor.detach().reshape(-1) for tensor in inputs])
        received = sent.new_empty(sum(sizes))
        dist.all_to_all_single(received, sent, sizes, [tensor.numel() for tensor in inputs], group=group)
        for output, piece in zip(outputs, received.split(sizes)):
            output.detach().copy_(piece.view(output.shape))

    @_adapts(patches, "all_to_all")
    def all_to_all(original: AnyFunction, call: Arguments) -> Any:
        exchange(call["output_tensor_list"], call["input_tensor_list"], call["group"])
        return _handle(call, call["output_tensor_list"])

    @_adapts(patches, "all_gather")
    def all_gather(original: AnyFunction, call: Arguments) -> Any:
        outputs, tensor = call["tensor_list"], call["tensor"]
        if all(output.shape == tensor.shape for output in outputs):
            return original(**call)
        exchange(outputs, [tensor] * len(outputs), call["group"])
        return _handle(call, outputs)

    @_adapts(patches, "all_gather_into_tensor")
    @_adapts(patches, "all_gather_single", releases=Releases(since="2.13"))
    def all_gather_into_tensor(original: AnyFunction, call: Arguments) -> Any:
        # gloo takes only the concatenated form, and no input that is a view of the output.
        output, mine = call["output_tensor"], call["input_tensor"].detach().reshape(-1).clone()
        pieces = [torch.empty_like(mine) for _ in range(dist.get_world_size(call["group"]))]
        dist.all_gather(pieces, mine, group=call["group"])
        output.data.copy_(torch.cat(pieces).view(output.shape))
        return _handle(call, output)
