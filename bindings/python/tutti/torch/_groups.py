"""Makes the backend of each process group, and keeps it until it is shut down."""

import atexit
import dataclasses
import datetime
import functools
import hashlib
import inspect
import math
import os
from typing import Any

import torch
import torch.distributed as dist

from .._errors import Error
from . import _worlds
from ._native import Native, torch_version
from ._worlds import Request

_bindings: Any = torch._C._distributed_c10d

# By PyTorch's object for their backend, which must be shut down before it ends, and while the interpreter is whole.
open_members: dict[Any, "Member"] = {}
# Of every group so far: its name, its description, its members' ranks in the default group, and this one's in it.
history: list[tuple[str, str, list[int], int]] = []


class Member:
    """This rank in one process group. The backend calls its public methods."""

    def __init__(self, native: Native, request: Request) -> None:
        try:
            self._world, self.group, timeout_ms = _worlds.join(request)
        except Error as error:
            raise dist.DistBackendError(str(error)) from error
        self._native, self._request = native, request
        self._members = request.members or list(range(request.size))
        self.split_count = 0
        history.append((request.name, request.description, self._members, request.rank))
        self.capsule = native.make_backend(self.group._handle, len(history) - 1, timeout_ms, self)
        self.backend = _as_backend(native, self.capsule)
        open_members[self.backend] = self
        _shut_down_at_exit(os.getpid())

    def split(self, ranks: list[int], name: str, description: str, timeout_ms: int) -> object:
        return self._child(ranks, timeout_ms, name=name, description=description, **self._subset(ranks))

    def shrink(self, excluded: list[int], timeout_ms: int) -> object:
        """What is left of a whole world is numbered anew, and so needs a context of its own."""
        ranks = sorted(set(range(self._request.size)) - set(excluded))
        place = self._subset(ranks) if self._request.members else {"is_default": _worlds.is_default(self._world)}
        return self._child(ranks, timeout_ms, name=f"{self._request.name}:shrunk:{_digest(ranks)}", **place)

    def leave(self) -> None:
        del open_members[self.backend]
        _worlds.leave(self._world, self.group)

    def _subset(self, ranks: list[int]) -> dict[str, Any]:
        parent = self._world, [self.group.to_world_rank(rank) for rank in ranks]
        return {"members": [self._members[rank] for rank in ranks], "parent": parent, "is_default": False}

    def _child(self, ranks: list[int], timeout_ms: int, **changes: Any) -> object:
        """Only its members take part. PyTorch's name for it may differ between them, so they meet under their ranks."""
        request = dataclasses.replace(
            self._request,
            store=_bindings.PrefixStore(_digest(ranks), self._request.store),
            rank=ranks.index(self._request.rank),
            size=len(ranks),
            timeout_ms=_within_range(timeout_ms),
            **changes,
        )
        return Member(self._native, request).capsule


def _digest(ranks: list[int]) -> str:
    return hashlib.sha256(repr(ranks).encode()).hexdigest()[:16]


def _within_range(timeout_ms: int) -> int:
    """That of TUTTI_TIMEOUT. Zero is PyTorch's word for none."""
    longest = 10**12
    return min(timeout_ms, longest) if timeout_ms > 0 else longest


def _as_backend(native: Native, capsule: object) -> Any:
    """Only PyTorch's own bindings can make its Python object, so it passes through a process group."""
    name, carrier = f"tutti carrier {id(capsule)}", _bindings.ProcessGroup(_bindings.HashStore(), 0, 1)
    _bindings._register_process_group(name, carrier)
    try:
        native.attach(capsule, name)
    finally:
        _bindings._unregister_process_group(name)
    return carrier._get_backend(torch.device("cpu"))


def _makers_variables() -> dict[str, Any]:
    """Those of PyTorch's function that makes groups, which passes on too little in older versions."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)


def _become_default(group: Any, config: Any) -> None:
    """Of a group such as "cpu:tutti", older versions take Gloo for the default backend, though it has none."""
    if group.name() in ("gloo", "undefined") and config.get_device_backend_map().get("cpu") != "gloo":
        group._set_default_backend(group.BackendType.CUSTOM)


def _shut_down_all(pid: int) -> None:
    if os.getpid() == pid:
        for backend in reversed(list(open_members)):
            backend.shutdown()


@functools.cache
def _shut_down_at_exit(pid: int) -> None:
    """Called after the first context was made, so that it runs before the exit closes contexts."""
    atexit.register(_shut_down_all, pid)


def create_backend(native: Native, options: Any) -> Any:
    timeout_ms = _within_range(math.ceil(options.timeout / datetime.timedelta(milliseconds=1)))
    place = options.store, options.group_rank, options.group_size, options.global_ranks_in_group
    maker = _makers_variables()
    if maker and torch_version() < (2, 14):
        _become_default(maker["pg"], maker["backend_config"])
    description = str(getattr(options, "group_desc", None) or maker.get("group_desc", "undefined"))
    request = Request(*place, options.group_id, description, timeout_ms, is_default=not dist.is_initialized())
    return Member(native, request).backend


def members_of(group: Any, device_types: set[str] | None = None) -> list[Member]:
    """Where the devices are unknown or nobody serves one, a call may have been meant for any backend."""
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):  # A rank that is no member has a number in its place.
        return []
    served = {device.type: group._get_backend(device) for device in group._device_types}
    meant = device_types if device_types and device_types <= served.keys() else served.keys()
    # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps each backend.
    backends = dict.fromkeys(getattr(served[kind], "wrapped_pg", served[kind]) for kind in meant)
    return [open_members[backend] for backend in backends if backend in open_members]
