"""Tells a group of the calls that PyTorch's own Python code refuses or drops, which never reach the backend.

PyTorch has no hook for that, but its decorators keep each function in a closure. Replacing it there reaches programs
that have imported the name already, and keeps the identity by which torch.compile knows it.
"""

import functools
import inspect
from collections.abc import Callable, Generator
from types import CellType, FunctionType, ModuleType
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .._group import as_c_text

# How many calls of the backend each function makes.
_COLLECTIVES = {
    "_all_gather_base": 1,
    "all_gather": 1,
    "all_gather_coalesced": 1,
    "all_gather_into_tensor": 1,
    "all_gather_object": 2,
    "all_gather_single": 1,
    "all_reduce": 1,
    "all_reduce_coalesced": 1,
    "all_to_all": 1,
    "all_to_all_single": 1,
    "barrier": 1,
    "broadcast": 1,
    "broadcast_object_list": 2,
    "gather": 1,
    "gather_object": 2,
    "gather_single": 1,
    "reduce": 1,
    "reduce_scatter": 1,
    "reduce_scatter_single": 1,
    "reduce_scatter_tensor": 1,
    "scatter": 1,
    "scatter_object_list": 3,
}
_TRANSFERS = {"irecv": 1, "isend": 1, "recv": 1, "recv_object_list": 2, "send": 1, "send_object_list": 2}


def _cell_of(name: str) -> CellType | None:
    """None where this version of PyTorch lacks the function, or has no such decorator on it."""
    function: Any = getattr(c10d, name, None)
    while inspect.isfunction(function):
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if "func" in cells:
            return cells["func"]
        function = getattr(function, "__wrapped__", None)
    return None


def _backend_of(group: Any) -> Any:
    """Tutti's, or None. A rank that is no member has a number in place of the group."""
    group = dist.group.WORLD if group is None else group
    backends = map(group._get_backend, group._device_types) if isinstance(group, dist.ProcessGroup) else ()
    return next((backend for backend in backends if backend.name() == "tutti"), None)


def _tell(native: ModuleType, group: Any, error: BaseException, must_fail: bool) -> None:
    if (backend := _backend_of(group)) is not None:
        native.tell_group(backend, as_c_text(f"{type(error).__name__}: {error}".removesuffix(": ")), must_fail)


def _watched(native: ModuleType, function: Callable[..., Any], steps: int, is_transfer: bool) -> Any:
    position = list(inspect.signature(function).parameters).index("group")

    def on_failure(error: BaseException, entered: int, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
        if entered < steps:
            group = args[position] if position < len(args) else (kwargs or {}).get("group")
            # Between two steps the other ranks are waiting in the next, and a transfer has no number to use up.
            _tell(native, group, error, must_fail=is_transfer or entered > 0)

    return native.watch(function, on_failure)


def _watched_coalescing(native: ModuleType, function: Callable[..., Generator[Any, None, None]]) -> Any:
    """The block holds back some collectives until its end. After an exception PyTorch would hold all later ones too."""

    def end_block(stages: Generator[Any, None, None], group: Any, held: list[Any]) -> None:
        next(stages, None)

    def on_failure(error: BaseException, entered: int, args: tuple[Any, ...], kwargs: None) -> None:
        _, group, held = args
        if held and entered == 0:
            _tell(native, group, error, must_fail=False)

    end_watched = native.watch(end_block, on_failure)

    @functools.wraps(function)
    def block(group: Any = None, device: Any = None, *args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        stages = function(group, device, *args, **kwargs)
        manager = next(stages)
        group = group or dist.group.WORLD
        held = c10d._world.pg_coalesce_state[group]
        try:
            yield manager
        except BaseException as error:
            if _backend_of(group) is not None:
                on_failure(error, 0, (stages, group, held), None)
                del c10d._world.pg_coalesce_state[group]
                if device:
                    group._end_coalescing(device)
            raise
        end_watched(stages, group, held)

    return block


def _watch_undecorated(native: ModuleType, function: Any) -> None:
    """Its code moves to a copy, and it gets code that calls the copy."""

    def forward(*args: Any, _target: Any, **kwargs: Any) -> Any:
        return _target(*args, **kwargs)

    copy = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    function.__wrapped__ = copy
    function.__kwdefaults__ = {"_target": _watched(native, copy, 1, is_transfer=True)}
    function.__code__ = forward.__code__


@functools.cache
def install(native: ModuleType) -> None:
    for name, steps in (_COLLECTIVES | _TRANSFERS).items():
        if cell := _cell_of(name):
            cell.cell_contents = _watched(native, cell.cell_contents, steps, name in _TRANSFERS)
        elif name in ("irecv", "isend") and getattr(c10d, name).__closure__ is None:
            _watch_undecorated(native, getattr(c10d, name))
    if cell := _cell_of("_coalescing_manager"):
        cell.cell_contents = _watched_coalescing(native, cell.cell_contents)
