"""Gives a process group a Tutti group, in a context that it shares with others where it can.

A sub-group lives in the default group's context. In a job of another backend, `new_group(backend="tutti")` needs a
context for each set of ranks. That takes up to two threads, and the "world ranks" in its messages are the group's own.

A context's first rank starts a tracker, and publishes its address and a random secret in PyTorch's store. Where
`TUTTI_SECRET` is set, on every rank, that is used and stays out of the store.

Messages call the default group "world", and another by its `group_desc` and PyTorch's name: "mesh_dp (torch 1)".
"""

import contextlib
import dataclasses
import os
import secrets
from collections.abc import Callable
from typing import Any

from .._context import Context, create_group
from .._errors import Error
from .._group import Group
from .._tracker import Tracker
from . import _meeting


@dataclasses.dataclass(eq=False)
class World:
    context: Context
    members: list[int]
    name: str  # The same on all its members, and on no other context.
    groups: dict[Group, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Request:
    """What PyTorch asks for."""

    store: Any
    rank: int
    size: int
    members: list[int]  # Their ranks in the default group. That group has none, nor has one that stands beside it.
    name: str
    description: str
    timeout_ms: int
    is_default: bool = False
    parent: tuple[World, list[int]] | None = None  # A context that all members have, and their ranks in it.


# That of the default process group, if it uses Tutti.
_default: World | None = None
_worlds: list[World] = []


def _listening_host(size: int) -> str | None:
    """Loopback where the launcher says that the job is on this host, and otherwise Tutti's choice of interfaces."""
    is_local = os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE", "unknown")
    return "127.0.0.1" if is_local or size == 1 else None


def _group_name(request: Request) -> str:
    """Descriptions repeat, so PyTorch's own name for the group follows."""
    own = f"torch {request.name[-100:]}"
    description = request.description[:200].replace("\0", " ")
    name = own if description in ("", "undefined") else f"{description} ({own})"
    is_taken = any(name in world.groups.values() for world in _worlds)
    return f"{name} {secrets.token_hex(4)}" if is_taken else name


def _context_to_share(size: int, alike: dict[str, World], answer_of: Callable[[int], Any]) -> str | None:
    """That of an earlier group of the same ranks, which saves a context's threads."""
    # A member may have destroyed the last group of such a context before the others.
    shared = set(alike)
    for rank in range(1, size):
        if shared:
            shared &= set(answer_of(rank))
    return min(shared, default=None)


def is_default(world: World) -> bool:
    return world is _default


def _open_world(request: Request, plan: dict[str, Any], tracker: Tracker | None) -> World:
    settings = {"TUTTI_TRACKER": plan["tracker"], "TUTTI_TIMEOUT": f"{plan['timeout_ms']}ms"}
    if plan["secret"]:
        settings["TUTTI_SECRET"] = plan["secret"]
    context = Context("tracker", rank=request.rank, size=request.size, settings=settings)
    if tracker is not None:
        tracker.wait()  # The others may not have had its last word yet.
    _worlds.append(World(context, request.members, plan["context"]))
    return _worlds[-1]


def join(request: Request) -> tuple[World, Group, int]:
    """The group's first rank decides how it is made, and its timeout counts for all."""
    global _default
    alike = {world.name: world for world in _worlds if request.members and world.members == request.members}
    parent = request.parent or ((_default, request.members) if _default and request.members else None)
    tracker = None

    def decide(answer_of: Callable[[int], Any]) -> dict[str, Any]:
        nonlocal tracker
        shared = parent[0].name if parent else _context_to_share(request.size, alike, answer_of)
        plan = {"timeout_ms": request.timeout_ms, "name": _group_name(request), "context": shared}
        if shared is not None:
            return plan
        # The user's own secret stays out of the store. The prefix tells TUTTI_ENCRYPT not to rely on another.
        own = os.environ.get("TUTTI_SECRET", "").strip()
        published = "" if own else "exposed-" + secrets.token_hex(16)
        tracker = Tracker(request.size, host=_listening_host(request.size), until="init", secret=own or published)
        stack.enter_context(tracker)
        return plan | {"context": secrets.token_hex(8), "secret": published, "tracker": tracker.address}

    with contextlib.ExitStack() as stack:
        if request.rank == 0:
            plan = _meeting.lead(request.store, request.size, request.timeout_ms, decide)
        else:
            plan = _meeting.follow(request.store, request.rank, request.timeout_ms, list(alike))
        if "tracker" in plan:
            parent = _open_world(request, plan, tracker), list(range(request.size))
    world, world_ranks = parent or (alike[plan["context"]], list(range(request.size)))
    with world.context.current():
        group = create_group(plan["name"], world_ranks) if request.members else world.context.world
    if request.is_default:
        _default = world
    world.groups[group] = plan["name"]
    return world, group, plan["timeout_ms"]


def leave(world: World, group: Group) -> None:
    global _default
    del world.groups[group]
    # Whatever failed was raised by the call that met it, and a program's clean-up must get through.
    with contextlib.suppress(Error):
        if group is not world.context.world:
            group.destroy()
        elif world is _default:
            _default = None
    if not world.groups:
        _worlds.remove(world)
        with contextlib.suppress(Error):
            world.context.close()
