"""Opens to Tutti's groups what PyTorch's Python code keeps for the backends that it knows by name."""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ._groups import members_of
from ._native import torch_version
from ._patch import decorate


def _or_world(group: Any) -> Any:
    return group or dist.group.WORLD


def _monitored_barrier(plain: Any) -> Any:
    @functools.wraps(plain)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> Any:
        if not members_of(group, {"cpu"}):
            return plain(group, timeout, wait_all_ranks)
        return _or_world(group).monitored_barrier(timeout, wait_all_ranks)

    return monitored_barrier


def _set_timeout(plain: Any) -> Any:
    @functools.wraps(plain)
    def set_timeout(timeout: Any, group: Any = None) -> Any:
        return _or_world(group).set_timeout(timeout) if members_of(group) else plain(timeout, group)

    return set_timeout


def _register(group: Any, parent: Any, ranks: list[int]) -> None:
    """As PyTorch does for the groups that it makes."""
    world: Any = c10d._world
    members = dist.get_process_group_ranks(parent)
    world.pg_group_ranks[group] = {members[rank]: place for place, rank in enumerate(ranks)}
    world.pg_map[group] = (world.pg_map[parent][0], group.get_group_store())
    world.pg_backend_config[group] = world.pg_backend_config[parent]
    world.pg_names[group] = group.group_name
    world.pg_to_tag[group] = f"ptd:{group.group_name}"
    world.tags_to_pg.setdefault(world.pg_to_tag[group], []).append(group)
    torch._C._distributed_c10d._register_process_group(group.group_name, group)


def _split_group(plain: Any) -> Any:
    """PyTorch's own demands a GPU, and options that only NCCL has."""

    @functools.wraps(plain)
    def split_group(
        parent_pg: Any = None,
        split_ranks: Any = None,
        timeout: Any = None,
        pg_options: Any = None,
        group_desc: str | None = None,
        *more: Any,
        **named: Any,
    ) -> Any:
        parent = _or_world(parent_pg)
        device = getattr(parent, "bound_device_id", None)
        members = members_of(parent, {device.type if device else "cpu"})
        if not members or not split_ranks or any((*more, *named.values())):
            return plain(parent_pg, split_ranks, timeout, pg_options, group_desc, *more, **named)
        listed = [rank for ranks in split_ranks for rank in ranks]
        if not all(split_ranks) or len(set(listed)) < len(listed) or not set(listed) <= set(range(parent.size())):
            raise ValueError(
                f"split_ranks is {split_ranks}, but must be lists of the ranks 0 to {parent.size() - 1}, none of them "
                "empty and no rank twice."
            )
        members[0].split_count += 1
        ranks = next((sorted(ranks) for ranks in split_ranks if parent.rank() in ranks), None)
        if ranks is None:
            return None
        name = f"{parent.group_name}:split:{members[0].split_count}:{ranks[0]}"
        group = parent.split_group(ranks, timeout=timeout, group_name=name, group_desc=group_desc or "undefined")
        group.bound_device_id = device
        _register(group, parent, ranks)
        return group

    return split_group


def _split_source(plain: Any) -> Any:
    """It is the backend that `new_group` splits with the help of all its ranks, which Tutti does not need."""

    @functools.wraps(plain)
    def split_source(*args: Any, **kwargs: Any) -> Any:
        source = plain(*args, **kwargs)
        return None if source is not None and source.name() == "tutti" else source

    return split_source


def _shrunk_group(plain: Any) -> Any:
    """PyTorch gives the backend one kind of device, under the type of Gloo or NCCL."""

    @functools.wraps(plain)
    def shrunk_group(backend: Any, *args: Any, **kwargs: Any) -> Any:
        group = plain(backend, *args, **kwargs)
        if backend.name() == "tutti":
            for device in {"cpu", "cuda"} - {device.type for device in group._device_types}:
                group._register_backend(torch.device(device), getattr(group.BackendType, group.name().upper()), backend)
        return group

    return shrunk_group


def _batch(plain: Any) -> Any:
    """On a GPU a batch is one launch with one work, as for NCCL. On the CPU each transfer has its own, as for Gloo."""

    @functools.wraps(plain)
    def batch_isend_irecv(p2p_op_list: Any) -> Any:
        c10d._check_p2p_op_list(p2p_op_list)
        group, device = p2p_op_list[0].group, p2p_op_list[0].tensor.device
        if device.type == "cpu" or not members_of(group, {device.type}):
            return plain(p2p_op_list)
        with c10d._coalescing_manager(group, device, async_ops=True) as block:
            plain(p2p_op_list)
        return block.works

    return batch_isend_irecv


def _open_to_tutti(method: str) -> None:
    """For a method of ProcessGroup that passes on to known backends alone."""
    plain = getattr(dist.ProcessGroup, method)

    @functools.wraps(plain)
    def call(group: Any) -> Any:
        members = members_of(group) if group.name() != "nccl" else []
        return getattr(members[0].backend, method)() if members else plain(group)

    setattr(dist.ProcessGroup, method, call)


def install() -> None:
    decorate(c10d._get_split_source, _split_source)
    decorate(dist.batch_isend_irecv, _batch)
    for method in {"_get_sequence_number_for_group", "_set_sequence_number_for_group"} & vars(dist.ProcessGroup).keys():
        _open_to_tutti(method)
    if torch_version() >= (2, 10):
        decorate(c10d._create_shrunk_process_group, _shrunk_group)
    if torch_version() < (2, 14):
        decorate(dist.monitored_barrier, _monitored_barrier)
        decorate(c10d._set_pg_timeout, _set_timeout)
    if torch_version() < (2, 15):
        decorate(dist.split_group, _split_group)
