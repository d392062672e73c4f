"""The interface of `mindspore.communication.management`.

Its world is `tutti.world()`, and its groups are those of `tutti.find_group`. Its state belongs to the process.

Before `init`, the four getters of ranks and sizes answer from the variables of Open MPI, then MindSpore's `RANK_ID`,
`RANK_SIZE`, `LOCAL_RANK` and `LOCAL_RANK_SIZE`, then those of `tutti run`. Without any, they give rank 0 of 1.

An argument of the wrong type raises TypeError. Empty or repeated `rank_ids`, a name in use with other ranks, and
destroying the world raise ValueError. All else raises RuntimeError, with any failure of Tutti's as its `__cause__`.

Unlike in MindSpore 2.10:

- The backend need not suit the device. The names of all three worlds, and "world", always mean the world.
- `release` clears `GlobalComm.INITED`, and `init` may follow.
- `create_group` on a rank that is no member gives a group that translates ranks, and does not raise.
- Destroying an unknown group and translating a negative rank raise RuntimeError, not KeyError and TypeError.
- `get_comm_name` is not empty on the CPU.
- There is no `comm_func`, `Backend` or `GlobalComm.CHECK_ENVS`.
"""

import contextlib
import dataclasses
import numbers
import os
from collections.abc import Iterator

from .. import _context
from .._errors import Error, NotFoundError, StaleHandleError
from .._group import Group

__all__ = [
    "HCCL_WORLD_COMM_GROUP",
    "MCCL_WORLD_COMM_GROUP",
    "NCCL_WORLD_COMM_GROUP",
    "GlobalComm",
    "create_group",
    "destroy_group",
    "get_comm_name",
    "get_group_rank_from_world_rank",
    "get_group_size",
    "get_local_rank",
    "get_local_rank_size",
    "get_process_group_ranks",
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
# What the getters answer before `init`: the first that is set of mpirun's, MindSpore's and `tutti run`'s variables.
_LAUNCHER_VARIABLES = {
    "rank": ("OMPI_COMM_WORLD_RANK", "RANK_ID", "RANK"),
    "size": ("OMPI_COMM_WORLD_SIZE", "RANK_SIZE", "WORLD_SIZE"),
    "local_rank": ("OMPI_COMM_WORLD_LOCAL_RANK", "LOCAL_RANK"),
    "local_size": ("OMPI_COMM_WORLD_LOCAL_SIZE", "LOCAL_RANK_SIZE", "LOCAL_WORLD_SIZE"),
}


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


def _is_scheduler() -> bool:
    return os.environ.get("MS_ROLE") == "MS_SCHED"


def _check_call(call: str, group: str) -> None:
    _check_type(call, "group", group, str)
    if not GlobalComm.INITED:
        raise RuntimeError(f"{call}: tutti.communication.init() is missing, or release() came first.")


def _group_named(name: str) -> Group:
    return _context.world() if name in _WORLD_NAMES else _context.find_group(name)


@contextlib.contextmanager
def _find(call: str, group: str) -> Iterator[Group | None]:
    """None on the scheduler."""
    _check_call(call, group)
    with _as_runtime_error():
        if _membership.is_scheduler:
            yield None
        else:
            yield _group_named(group)


def _place(call: str, group: str, attribute: str, alone: int) -> int:
    """A rank or size. As in MindSpore, a program may ask without `init`, and the group then does not count."""
    _check_type(call, "group", group, str)
    if GlobalComm.INITED:
        with _find(call, group) as found:
            return int(getattr(found, attribute)) if found else alone
    for name in () if _is_scheduler() else _LAUNCHER_VARIABLES[attribute]:
        if text := os.environ.get(name, "").strip():
            if not text.isdecimal():
                raise ValueError(f"{call}: {name} is {text!r}. Set it to a whole number, or unset it.")
            return int(text)
    return alone


def init(backend_name: str | None = None) -> None:
    """Joins the job as `tutti.init()` does, unless that has been done. The backend only names the world.

    The backend is "hccl", "nccl" or by default "mccl". It fills in `GlobalComm`, and sets no environment variable. With
    `MS_ROLE=MS_SCHED` it joins nothing and returns at once, and the process is rank 0 of 1 in every group. Parameter
    servers join as workers do.
    """
    if backend_name is None:
        backend_name = GlobalComm.BACKEND if GlobalComm.INITED else "mccl"
    _check_type("init", "backend_name", backend_name, str)
    if backend_name not in _WORLD_OF_BACKEND:
        raise RuntimeError(f"init: {backend_name!r} is not a backend. Use one of {', '.join(_WORLD_OF_BACKEND)}.")
    _membership.is_scheduler = _is_scheduler()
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
    return _place("get_rank", group, "rank", alone=0)


def get_group_size(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    return _place("get_group_size", group, "size", alone=1)


def get_local_rank(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """Among the group's members on this host."""
    return _place("get_local_rank", group, "local_rank", alone=0)


def get_local_rank_size(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """How many of the group's members are on this host."""
    return _place("get_local_rank_size", group, "local_size", alone=1)


def _world_ranks(group: Group) -> list[int]:
    return [group.to_world_rank(rank) for rank in range(group.size)]


def get_process_group_ranks(group: str = GlobalComm.WORLD_COMM_GROUP) -> list[int]:
    """The members' world ranks, in the group's order."""
    with _find("get_process_group_ranks", group) as found:
        return _world_ranks(found) if found else [0]


def get_comm_name(group: str = GlobalComm.WORLD_COMM_GROUP) -> str:
    """The group's name in Tutti's messages."""
    with _find("get_comm_name", group) as found:
        return found.name if found else ""


def get_world_rank_from_group_rank(group: str, group_rank_id: int) -> int:
    call = "get_world_rank_from_group_rank"
    _check_call(call, group)
    _check_type(call, "group_rank_id", group_rank_id, int)
    with _find(call, group) as found:
        if found and not 0 <= group_rank_id < found.size:
            raise RuntimeError(f'{call}: group "{group}" has ranks 0 to {found.size - 1}, and no {group_rank_id}.')
        return found.to_world_rank(int(group_rank_id)) if found else 0


def get_group_rank_from_world_rank(world_rank_id: int, group: str) -> int:
    call = "get_group_rank_from_world_rank"
    _check_call(call, group)
    _check_type(call, "world_rank_id", world_rank_id, int)
    with _find(call, group) as found:
        if found is None:
            return 0
        rank = found.from_world_rank(int(world_rank_id)) if 0 <= world_rank_id < _context.world().size else None
        if rank is None:
            raise RuntimeError(f'{call}: world rank {world_rank_id} is not in "{group}", {_world_ranks(found)}.')
        return rank


def create_group(group: str, rank_ids: list[int], options: object = None) -> None:
    """The group's rank i is `rank_ids[i]`. Members wait for each other, and other ranks may leave the call out.

    `options` is MindSpore's `GroupOptions`. It only tunes HCCL, so it has no effect, as on MindSpore's CPU backend.
    """
    call = "create_group"
    _check_call(call, group)
    _check_type(call, "rank_ids", rank_ids, list)
    for rank in rank_ids:
        _check_type(call, "each of rank_ids", rank, numbers.Integral)
    ranks = [int(rank) for rank in rank_ids]
    if not ranks or len(set(ranks)) != len(ranks):
        raise ValueError(f'{call}: the ranks of "{group}" are {ranks}. Give at least one, and none twice.')
    if options is not None and not hasattr(options, "hccl_config"):
        raise TypeError(f"{call}: options must be MindSpore's GroupOptions or None, not {type(options).__name__}.")
    if _membership.is_scheduler:
        return
    with _as_runtime_error():
        try:
            existing = _world_ranks(_group_named(group))
        except NotFoundError:
            existing = None
        if existing not in (None, ranks):
            raise ValueError(f'{call}: "{group}" has the ranks {existing}, not {ranks}. Use another name.')
        if existing is not None:
            return
        if min(ranks) < 0 or max(ranks) >= _context.world().size:
            raise RuntimeError(f'{call}: "{group}" lists {ranks}, but ranks go from 0 to {_context.world().size - 1}.')
        _membership.created_groups.add(_context.create_group(group, ranks))


def destroy_group(group: str) -> None:
    """Frees the name. It does not wait for the other members."""
    with _find("destroy_group", group) as found:
        if group in _WORLD_NAMES:
            raise ValueError(f'destroy_group: "{group}" is the world. Use release().')
        if found:
            _membership.created_groups.discard(found)
            found.destroy()
