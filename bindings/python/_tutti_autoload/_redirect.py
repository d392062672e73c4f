"""TUTTI_TORCH: gives Tutti the groups that ask for "gloo" or for no backend.

PyTorch makes every group from a backend's name in one function, which is wrapped here. The group keeps the name that
was asked for, since libraries choose their code for the CPU by `get_backend() == "gloo"`. Its `name()` is "custom",
and its backend lacks Gloo's own attributes, such as `options`.

Code that constructs `ProcessGroupGloo` itself keeps Gloo. PyTorch does so for RPC, and for the checks of
TORCH_DISTRIBUTED_DEBUG=DETAIL, whose tensors still go through Tutti.
"""

import functools
import logging
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from . import DEVICES

_CUSTOM = dist.ProcessGroup.BackendType.CUSTOM

_is_installed = False
_is_announced = False


def _refuse_other_plugins(asked: str, served: dict[str, str]) -> None:
    """A group has one place for all backends that are not built in, and would give the first the calls of both."""
    for name in served.values():
        if name != "tutti" and dist.Backend.backend_type_map.get(name) == _CUSTOM:
            raise ValueError(
                f'TUTTI_TORCH cannot apply to "{asked}": PyTorch cannot have both Tutti and "{name}" in one group. '
                "Make a group for each backend, or unset TUTTI_TORCH."
            )


def _announce(group_rank: int | None) -> None:
    """The ranks outside the first group come here too, so none of them speaks for a later one."""
    global _is_announced
    if group_rank == 0 and not _is_announced:
        logging.getLogger("tutti").warning(
            'TUTTI_TORCH is set: process groups that ask for "gloo" or for no backend run on Tutti.'
        )
    _is_announced = True


def _redirected(make_group: Any, setting: str) -> Any:
    @functools.wraps(make_group)
    def redirected(
        group_size: int, group_rank: int | None, global_ranks_in_group: Any, backend: Any, *args: Any, **kwargs: Any
    ) -> Any:
        asked = c10d.BackendConfig(backend)
        served = {
            device: "tutti" if name == "gloo" and device in DEVICES else str(name)
            for device, name in asked.get_device_backend_map().items()
        }
        if "tutti" not in served.values():
            return make_group(group_size, group_rank, global_ranks_in_group, backend, *args, **kwargs)
        if setting.lower() not in ("1", "true", "yes", "on"):
            raise ValueError(f'TUTTI_TORCH is "{setting}", but must be 1, true, yes or on, or 0, false, no or off.')
        _refuse_other_plugins(backend, served)

        pairs = ",".join(f"{device}:{name}" for device, name in served.items())
        group, store = make_group(group_size, group_rank, global_ranks_in_group, pairs, *args, **kwargs)
        # A rank that is no member gets no group, and a tag may find one that exists.
        if store is not None and c10d._world.pg_map[group][0] == pairs:
            c10d._world.pg_map[group] = (backend, store)
            c10d._world.pg_backend_config[group] = str(asked)
        _announce(group_rank)
        return group, store

    return redirected


def install(setting: str) -> None:
    """A bad `setting` fails the groups that it would have applied to, and not the import."""
    global _is_installed
    if not _is_installed:
        c10d._new_process_group_helper = _redirected(c10d._new_process_group_helper, setting)
        # The CPU's default is "gloo" already.
        dist.Backend.default_device_backend_map["cuda"] = "tutti"
        _is_installed = True
