"""Finds the Tutti groups that a call was meant for, from arguments of which any may be wrong."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import is_fake
from torch.distributed import _functional_collectives as functional
from torch.distributed import distributed_c10d as c10d


def backends_of(group: Any, device_types: set[str]) -> list[Any]:
    """Tutti's. Where the devices are unknown or nobody serves one, the call may have been meant for any backend."""
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):  # A rank that is no member has a number in its place.
        return []
    served = {device.type: group._get_backend(device) for device in group._device_types}
    meant = device_types if device_types and device_types <= served.keys() else served.keys()
    # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps each backend.
    backends = dict.fromkeys(getattr(served[kind], "wrapped_pg", served[kind]) for kind in meant)
    return [backend for backend in backends if backend.name() == "tutti"]


def tensors_in(value: Any, depth: int = 3) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, c10d._CollOp | dist.P2POp):
        yield from tensors_in(getattr(value, "tensor", None), 0)
    elif isinstance(value, list | tuple) and depth > 0:
        for item in value:
            yield from tensors_in(item, depth - 1)


def backends_for_tensors(group: Any, arguments: list[Any]) -> list[Any]:
    tensors = list(tensors_in(arguments))
    # A compiler traces with fake tensors. Such a call sends nothing, so it has no place in the group's order.
    if torch._guards.active_fake_mode() is not None or any(map(is_fake, tensors)):
        return []
    return backends_of(group, {tensor.device.type for tensor in tensors})


def of_tensor_call(arguments: Mapping[str, Any]) -> list[Any]:
    return backends_for_tensors(arguments.get("group"), list(arguments.values()))


def of_object_call(arguments: Mapping[str, Any]) -> list[Any]:
    """Tensors among the objects do not decide the device."""
    group = dist.group.WORLD if arguments.get("group") is None else arguments["group"]
    if not isinstance(group, dist.ProcessGroup):
        return []
    device = arguments.get("device") or c10d._get_object_coll_device(group)
    return backends_of(group, {str(device).partition(":")[0]})


def of_barrier(arguments: Mapping[str, Any]) -> list[Any]:
    group = dist.group.WORLD if arguments.get("group") is None else arguments["group"]
    if arguments.get("device_ids") is not None or getattr(group, "bound_device_id", None) is not None:
        return backends_of(group, {torch._C._get_accelerator().type})
    return of_object_call(arguments)


def of_barrier_method(arguments: Mapping[str, Any]) -> list[Any]:
    device = getattr(arguments.get("opts"), "device", None)
    return backends_of(arguments.get("group"), {device.type} if isinstance(device, torch.device) else set())


def of_batch(arguments: Mapping[str, Any]) -> list[Any]:
    given = [item for value in arguments.values() for item in (value if isinstance(value, list | tuple) else [value])]
    transfers = [item for item in given if isinstance(item, dist.P2POp)]
    return list({backend for transfer in transfers for backend in backends_for_tensors(transfer.group, [transfer])})


def of_functional_call(arguments: Mapping[str, Any]) -> list[Any]:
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
    return backends_for_tensors(group, list(arguments.values()))
