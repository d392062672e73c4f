"""Finds the Tutti groups that a call was meant for, from arguments of which any may be wrong."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import is_fake
from torch.distributed import _functional_collectives as functional
from torch.distributed import distributed_c10d as c10d

from ._groups import Member, members_of


def tensors_in(value: Any, depth: int = 3) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, c10d._CollOp | dist.P2POp):
        yield from tensors_in(getattr(value, "tensor", None), 0)
    elif isinstance(value, list | tuple) and depth > 0:
        for item in value:
            yield from tensors_in(item, depth - 1)


def members_for_tensors(group: Any, arguments: list[Any]) -> list[Member]:
    tensors = list(tensors_in(arguments))
    # A compiler traces with fake tensors. Such a call sends nothing, so it has no place in the group's order.
    if torch._guards.active_fake_mode() is not None or any(map(is_fake, tensors)):
        return []
    return members_of(group, {tensor.device.type for tensor in tensors})


def of_tensor_call(arguments: Mapping[str, Any]) -> list[Member]:
    return members_for_tensors(arguments.get("group"), list(arguments.values()))


def of_object_call(arguments: Mapping[str, Any]) -> list[Member]:
    """Tensors among the objects do not decide the device."""
    group = dist.group.WORLD if arguments.get("group") is None else arguments["group"]
    if not isinstance(group, dist.ProcessGroup):
        return []
    device = arguments.get("device") or c10d._get_object_coll_device(group)
    return members_of(group, {str(device).partition(":")[0]})


def of_barrier(arguments: Mapping[str, Any]) -> list[Member]:
    group = dist.group.WORLD if arguments.get("group") is None else arguments["group"]
    if arguments.get("device_ids") is not None or getattr(group, "bound_device_id", None) is not None:
        return members_of(group, {torch._C._get_accelerator().type})
    return of_object_call(arguments)


def of_monitored_barrier(arguments: Mapping[str, Any]) -> list[Member]:
    return members_of(arguments.get("group"), {"cpu"})


def of_barrier_method(arguments: Mapping[str, Any]) -> list[Member]:
    device = getattr(arguments.get("opts"), "device", None)
    return members_of(arguments.get("group"), {device.type} if isinstance(device, torch.device) else set())


def of_batch(arguments: Mapping[str, Any]) -> list[Member]:
    given = [item for value in arguments.values() for item in (value if isinstance(value, list | tuple) else [value])]
    transfers = [item for item in given if isinstance(item, dist.P2POp)]
    return list({member for transfer in transfers for member in members_for_tensors(transfer.group, [transfer])})


def of_functional_call(arguments: Mapping[str, Any]) -> list[Member]:
    """These also take a group's name, a mesh or a list of ranks."""
    group = arguments.get("group", arguments.get("group_name"))
    if group is not None and not isinstance(group, dist.ProcessGroup):
        try:
            group = torch._C._distributed_c10d._resolve_process_group(
                functional._resolve_group_name(group, arguments.get("tag", ""))
            )
        except (MemoryError, RecursionError):
            raise
        except Exception:  # It names no group.
            return []
    return members_for_tensors(group, list(arguments.values()))
