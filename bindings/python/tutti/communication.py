"""The management interface of `mindspore.communication`.

Its world is `tutti.world()`, and its groups are those of `tutti.find_group`. Its state belongs to the process.
"""

import contextlib
import dataclasses
import numbers
import os
from collections.abc import Iterator

from . import _context
from ._errors import Error, NotFoundError, StaleHandleError
from ._group import Group

__all__ = [
    "HCCL_WORLD_COMM_GROUP",
    "MCCL_WORLD_COMM_GROUP",
    "NCCL_WORLD_COMM_GROUP",
    "GlobalComm",
    "create_group",
    "destroy_group",
    "get_group_rank_from_world_rank",
    "get_group_size",
    "get_local_rank",
    "get_local_rank_size",
    "get_rank",
    "get_world_rank_from_group_rank",
    "init",
    "release",
]

HCCL_WORLD_COMM_GROUP = "hccl_world_group"
MCCL_WORLD_COMM_GROUP = "mccl_world_group"
NCCL_WORLD_COMM_GROUP = "nccl_world_group"
_WORLD_OF_BACKEND = {"hccl": HCCL_WORLD_COMM_GROUP, "mccl": MCCL_WORLD_COMM_GROUP, "nccl": NCCL_WORLD_COMM_GROUP}
_WORLD_NAMES = {"world", *_WORLD_OF_BACKEND.values()}


class GlobalComm:
    """What `init` chose."""

    BACKEND = "hccl"
    WORLD_COMM_GROUP = HCCL_WORLD_COMM_GROUP
    INITED = False


@dataclasses.dataclass
class _Membership:
    is_scheduler: bool = False
    started_world: Group | None = None  # None where the application started it.
    created_groups: set[Group] = dataclasses.field(default_factory=set)


_membership = _Membership()


@contextlib.contextmanager
def _as_runtime_error() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise RuntimeError(str(error)) from error


def _check_type(call: str, name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{call}: {name} must be of type {kind.__name__}, not {type(value).__name__}.")


def _check_call(call: str, group: str, takes_world: bool = True) -> None:
    _check_type(call, "group", group, str)
    if not GlobalComm.INITED:
        raise RuntimeError(f"{call}: tutti.communication.init() is missing, or release() came first.")
    if group in _WORLD_NAMES and not takes_world:
        raise ValueError(f'{call}: "{group}" is the world. Name a sub-group.')


@contextlib.contextmanager
def _find(call: str, group: str, takes_world: bool = True) -> Iterator[Group | None]:
    """None on the scheduler."""
    _check_call(call, group, takes_world)
    with _as_runtime_error():
        if _membership.is_scheduler:
            yield None
        else:
            yield _context.world() if group in _WORLD_NAMES else _context.find_group(group)


def init(backend_name: str | None = None) -> None:
    """Joins the job as `tutti.init()` does, unless that has been done. The backend only names the world."""
    if backend_name is None:
        backend_name = GlobalComm.BACKEND if GlobalComm.INITED else "mccl"
    _check_type("init", "backend_name", backend_name, str)
    if backend_name not in _WORLD_OF_BACKEND:
        raise RuntimeError(f"init: {backend_name!r} is not a backend. Use one of {', '.join(_WORLD_OF_BACKEND)}.")
    _membership.is_scheduler = os.environ.get("MS_ROLE") == "MS_SCHED"
    if not _membership.is_scheduler and not _context.is_initialized():
        with _as_runtime_error():
            _membership.started_world = _context.init()
    GlobalComm.BACKEND = backend_name
    GlobalComm.WORLD_COMM_GROUP = _WORLD_OF_BACKEND[backend_name]
    GlobalComm.INITED = True


def release() -> None:
    """Destroys the groups from `create_group`, and the world unless the application started it."""
    global _membership
    ended, _membership = _membership, _Membership()
    GlobalComm.INITED = False
    with _as_runtime_error():
        if _context.is_initialized() and _context.world() is ended.started_world:
            _context.finalize()
        for group in ended.created_groups:
            with contextlib.suppress(StaleHandleError):  # It went with its world, or the application destroyed it.
                group.destroy()


def get_rank(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    with _find("get_rank", group) as found:
        return found.rank if found else 0


def get_group_size(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    with _find("get_group_size", group) as found:
        return found.size if found else 1


def get_local_rank(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """Among the group's members on this host."""
    with _find("get_local_rank", group) as found:
        return found.local_rank if found else 0


def get_local_rank_size(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """How many of the group's members are on this host."""
    with _find("get_local_rank_size", group) as found:
        return found.local_size if found else 1


def _world_ranks(group: Group) -> list[int]:
    return [group.to_world_rank(rank) for rank in range(group.size)]


def get_world_rank_from_group_rank(group: str, group_rank_id: int) -> int:
    call = "get_world_rank_from_group_rank"
    _check_type(call, "group_rank_id", group_rank_id, int)
    with _find(call, group, takes_world=False) as found:
        if found and not 0 <= group_rank_id < found.size:
            raise RuntimeError(f'{call}: group "{group}" has ranks 0 to {found.size - 1}, and no {group_rank_id}.')
        return found.to_world_rank(int(group_rank_id)) if found else 0


def get_group_rank_from_world_rank(world_rank_id: int, group: str) -> int:
    call = "get_group_rank_from_world_rank"
    _check_type(call, "world_rank_id", world_rank_id, int)
    with _find(call, group, takes_world=False) as found:
        if found is None:
            return 0
        rank = found.from_world_rank(int(world_rank_id)) if 0 <= world_rank_id < _context.world().size else None
        if rank is None:
            raise RuntimeError(f'{call}: world rank {world_rank_id} is not in "{group}", {_world_ranks(found)}.')
        return rank


def create_group(group: str, rank_ids: list[int]) -> None:
    """The group's rank i is `rank_ids[i]`. Members wait for each other, and other ranks may leave the call out."""
    call = "create_group"
    _check_call(call, group, takes_world=False)
    _check_type(call, "rank_ids", rank_ids, list)
    for rank in rank_ids:
        _check_type(call, "each of rank_ids", rank, numbers.Integral)
    ranks = [int(rank) for rank in rank_ids]
    if not ranks or len(set(ranks)) != len(ranks):
        raise ValueError(f'{call}: the ranks of "{group}" are {ranks}. Give at least one, and none twice.')
    if _membership.is_scheduler:
        return
    with _as_runtime_error():
        try:
            existing = _world_ranks(_context.find_group(group))
        except NotFoundError:
            existing = None
        if existing not in (None, ranks):
            raise ValueError(
                f'{call}: "{group}" has the ranks {existing}, not {ranks}. Destroy it, or use another name.'
            )
        if min(ranks) < 0 or max(ranks) >= _context.world().size:
            raise RuntimeError(f'{call}: "{group}" lists {ranks}, but ranks go from 0 to {_context.world().size - 1}.')
        created = _context.create_group(group, ranks)
    if existing is None:
        _membership.created_groups.add(created)


def destroy_group(group: str) -> None:
    """Frees the name. It does not wait for the other members."""
    with _find("destroy_group", group, takes_world=False) as found:
        if found:
            _membership.created_groups.discard(found)
            found.destroy()
