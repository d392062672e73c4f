"""Gives each process group a Tutti group, whose ranks meet through PyTorch's store."""

import atexit
import contextlib
import dataclasses
import datetime
import functools
import json
import math
import os
import secrets
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .._context import Context, create_group
from .._errors import Error
from .._group import Group
from .._tracker import Tracker

MakeBackend = Callable[[int, int, str, Callable[[], None]], Any]


@dataclasses.dataclass(eq=False)
class _World:
    context: Context
    timeout_ms: int
    members: list[int]
    name: str  # The same on all its members, and on no other context.
    users: int = 0


# That of the default process group, if it uses Tutti.
_default: _World | None = None
# A backend must be shut down before it ends, and while the interpreter is whole.
_open_backends: dict[Group, Any] = {}
_worlds: list[_World] = []


def _listening_host(size: int) -> str | None:
    """Loopback where the launcher says that the job is on this host, and otherwise Tutti's choice of interfaces."""
    is_local = os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE", "unknown")
    return "127.0.0.1" if is_local or size == 1 else None


def _timeout_ms(timeout: datetime.timedelta) -> int:
    """Within the range of TUTTI_TIMEOUT. Zero is PyTorch's word for none."""
    longest = 10**12
    return min(math.ceil(timeout.total_seconds() * 1000), longest) if timeout > datetime.timedelta(0) else longest


def _context_to_share(store: Any, key: str, size: int, alike: dict[str, _World]) -> str | None:
    """The default group's, or that of an earlier group of the same ranks, which saves a context's threads."""
    if _default is not None:
        return _default.name
    # A member may have destroyed the last group of such a context before the others.
    shared = set(alike)
    for rank in range(1, size):
        if shared:
            shared &= set(json.loads(store.get(f"{key}/{rank}")))
    return min(shared, default=None)


def _await_late_members(store: Any, keys: list[str], timeout_ms: int) -> None:
    """A group is created within its context's timeout, which may be shorter than its own."""
    if keys and any(world.timeout_ms < timeout_ms for world in _worlds):
        store.wait(keys, datetime.timedelta(milliseconds=min(timeout_ms, 2**31 - 1)))


def _join(options: Any) -> tuple[_World, Group, int]:
    """The group's first rank decides how it is made, and its timeout counts for all."""
    store, rank, size = options.store, options.group_rank, options.group_size
    members, name = options.global_ranks_in_group, f"torch {options.group_id}"
    # A store can outlive a process group, and then holds what an earlier one of the same name published.
    key = f"tutti/plan/{store.add(f'tutti/joins/{rank}', 1)}"
    alike = {world.name: world for world in _worlds if members and world.members == members}
    with contextlib.ExitStack() as stack:
        if rank == 0:
            plan: dict[str, Any] = {"timeout_ms": _timeout_ms(options.timeout)}
            _await_late_members(store, [f"{key}/{other}" for other in range(1, size)], plan["timeout_ms"])
            shared = _context_to_share(store, key, size, alike) if members else None
            plan["context"] = shared or secrets.token_hex(8)
            if shared is None:
                # The user's own secret stays out of the store. The prefix tells TUTTI_ENCRYPT not to rely on another.
                secret = os.environ.get("TUTTI_SECRET", "").strip()
                plan["secret"] = "" if secret else "exposed-" + secrets.token_hex(16)
                try:
                    tracker = Tracker(size, host=_listening_host(size), until="init", secret=secret or plan["secret"])
                except Error as error:
                    store.set(key, json.dumps({"failure": str(error)}))
                    raise
                plan["tracker"] = stack.enter_context(tracker).address
            store.set(key, json.dumps(plan))
        else:
            store.set(f"{key}/{rank}", json.dumps(list(alike)))
            _await_late_members(store, [key], _timeout_ms(options.timeout))
            plan = json.loads(store.get(key))

        if "failure" in plan:
            raise dist.DistBackendError(f"The group's first rank could not start a tracker: {plan['failure']}")
        if plan["context"] in alike:
            with (world := alike[plan["context"]]).context.current():
                return world, create_group(name, range(size)), plan["timeout_ms"]
        if "tracker" not in plan:
            assert _default is not None
            with _default.context.current():
                return _default, create_group(name, members), plan["timeout_ms"]
        settings = {"TUTTI_TRACKER": plan["tracker"], "TUTTI_TIMEOUT": f"{plan['timeout_ms']}ms"}
        if plan["secret"]:
            settings["TUTTI_SECRET"] = plan["secret"]
        context = Context("tracker", rank=rank, size=size, settings=settings)
        if rank == 0:
            tracker.wait()  # The others may not have had its last word yet.
        with context.current():
            group = create_group(name, range(size)) if members else context.world
        _worlds.append(world := _World(context, plan["timeout_ms"], members, plan["context"]))
        return world, group, plan["timeout_ms"]


def _leave(world: _World, group: Group) -> None:
    global _default
    del _open_backends[group]
    world.users -= 1
    # Whatever failed was raised by the call that met it, and a program's clean-up must get through.
    with contextlib.suppress(Error):
        if group is not world.context.world:
            group.destroy()
        elif world is _default:
            _default = None
    if world.users == 0:
        _worlds.remove(world)
        with contextlib.suppress(Error):
            world.context.close()


def _shut_down_all(pid: int) -> None:
    if os.getpid() == pid:
        for backend in reversed(list(_open_backends.values())):
            backend.shutdown()


@functools.cache
def _shut_down_at_exit(pid: int) -> None:
    """Called after the first context was made, so that it runs before the exit closes contexts."""
    atexit.register(_shut_down_all, pid)


def create_backend(make_backend: MakeBackend, options: Any, backend_options: object) -> Any:
    global _default
    if backend_options is not None:
        raise ValueError('The backend "tutti" takes no pg_options. Use the TUTTI_* variables of the environment.')
    try:
        world, group, timeout_ms = _join(options)
    except Error as error:
        raise dist.DistBackendError(str(error)) from error
    world.users += 1
    if not options.global_ranks_in_group:
        _default = world
    gpu_module = "hip" if torch.version.hip else "cuda"
    backend = make_backend(group._handle, timeout_ms, gpu_module, functools.partial(_leave, world, group))
    _open_backends[group] = backend
    _shut_down_at_exit(os.getpid())
    return backend
