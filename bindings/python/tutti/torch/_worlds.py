"""Gives a process group a Tutti group, in a context that it shares with others where it can."""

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


@dataclasses.dataclass(frozen=True)
class Request:
    """What PyTorch asks for."""

    store: Any
    rank: int
    size: int
    members: list[int]  # Their ranks in the default group, which itself has none.
    name: str
    description: str
    timeout_ms: int


@dataclasses.dataclass(eq=False)
class World:
    context: Context
    members: list[int]
    name: str  # The same on all its members, and on no other context.
    users: int = 0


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
    return own if description in ("", "undefined") else f"{description} ({own})"


def _context_to_share(size: int, alike: dict[str, World], answer_of: Callable[[int], Any]) -> str | None:
    """The default group's, or that of an earlier group of the same ranks, which saves a context's threads."""
    if _default is not None:
        return _default.name
    # A member may have destroyed the last group of such a context before the others.
    shared = set(alike)
    for rank in range(1, size):
        if shared:
            shared &= set(answer_of(rank))
    return min(shared, default=None)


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
    tracker = None

    def decide(answer_of: Callable[[int], Any]) -> dict[str, Any]:
        nonlocal tracker
        shared = _context_to_share(request.size, alike, answer_of) if request.members else None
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
        world = _open_world(request, plan, tracker) if "tracker" in plan else alike.get(plan["context"], _default)
    assert world is not None
    if request.members:
        with world.context.current():
            group = create_group(plan["name"], range(request.size) if world.members else request.members)
    else:
        _default, group = world, world.context.world
    world.users += 1
    return world, group, plan["timeout_ms"]


def leave(world: World, group: Group) -> None:
    global _default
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
