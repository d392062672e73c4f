"""Tells a group of the calls that PyTorch's own code refuses or drops, which never reach the backend.

PyTorch has no hook for that, so these are wrapped with Tutti's first group. They behave as before on other backends,
and give `torch.compile` the same graph.

- The collectives, sends and receives of `torch.distributed` and of `ProcessGroup`, and `_coalescing_manager`.
- `P2POp` and `batch_isend_irecv`, which count as a send or receive.
- The functional collectives, and the operators behind them that a compiled graph calls from Python.

An object call or a sparse sum that raises between its steps fails its group. In a group of several backends, a call
counts for the backend of its tensors' device, and for Tutti if it shows no device. If a second exception, such as a
MemoryError, keeps a call from being counted, all of the rank's groups fail.

These cannot be counted:

- A call that the program leaves out, as when an exception ends a compiled graph or a backward pass early, or when
  `torch.compile` fails while it traces.
- A call whose arguments name no group, such as a `batch_isend_irecv` that is given no `P2POp`, or a generator.
- A call that PyTorch rejects on its way from C++, from `torch.ops.c10d`, from a method of `group._get_backend(...)`,
  or from a method of `ProcessGroup` that the program bound before Tutti's first group.
"""

import functools
import inspect
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed import distributed_c10d as c10d

from .._group import as_c_text
from . import _blame
from ._groups import Member, members_of
from ._native import Native
from ._patch import decorate

# Gives the groups that a call with these arguments was meant for.
Blame = Callable[[Mapping[str, Any]], list[Member]]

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
    "monitored_barrier": 1,
    "reduce": 1,
    "reduce_scatter": 1,
    "reduce_scatter_single": 1,
    "reduce_scatter_tensor": 1,
    "scatter": 1,
    "scatter_object_list": 3,
}
_TRANSFERS = {"irecv": 1, "isend": 1, "recv": 1, "recv_object_list": 2, "send": 1, "send_object_list": 2}

# The methods of ProcessGroup and the operators of the functional collectives are known by these words in their names.
_COLLECTIVE_WORDS = ("all_to_all", "alltoall", "barrier", "broadcast", "gather", "reduce", "scatter")
_TRANSFER_WORDS = ("p2p", "recv", "send")


def _has_word(name: str, words: Iterable[str]) -> bool:
    return any(word in name for word in words)


def _uncompiled(function: Callable[..., None]) -> Callable[..., None]:
    """After a graph break torch.compile would try it and its callees. Its own `disable` takes seconds to load."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def _tell(native: Native, members: list[Member], error: BaseException, must_fail: bool) -> None:
    for member in members:
        reason = as_c_text(f"{type(error).__name__}: {error}".removesuffix(": "))
        native.tell_group(member.group._handle, reason, must_fail)


def _watch(native: Native, function: Any, on_failure: Callable[..., None]) -> Any:
    return native.watch(function, on_failure, function.__name__, function.__doc__ or "")


def _watched(
    native: Native, function: Any, names: Sequence[str], blame: Blame, is_transfer: bool, steps: float = 1
) -> Any:
    """`names` are those of its first parameters."""

    @_uncompiled
    def on_failure(error: BaseException, entered: int, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
        if entered < steps:
            arguments = {names[i] if i < len(names) else str(i): value for i, value in enumerate(args)}
            # Between two steps the other ranks are waiting in the next, and a transfer has no number to use up.
            _tell(native, blame((kwargs or {}) | arguments), error, must_fail=is_transfer or entered > 0)

    return _watch(native, function, on_failure)


def _watched_coalescing(native: Native, function: Callable[..., Generator[Any, None, None]]) -> Any:
    """The block holds back some collectives until its end. After an exception PyTorch would hold all later ones too."""

    def end_block(stages: Generator[Any, None, None], group: Any, held: list[Any]) -> None:
        next(stages, None)

    @_uncompiled
    def on_failure(error: BaseException, entered: int, args: tuple[Any, ...], kwargs: None) -> None:
        _, group, held = args
        if held and entered == 0:
            _tell(native, _blame.members_for_tensors(group, held), error, must_fail=False)

    end_watched = _watch(native, end_block, on_failure)

    @functools.wraps(function)
    def block(group: Any = None, device: Any = None, *args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        stages = function(group, device, *args, **kwargs)
        manager = next(stages)
        group = group or dist.group.WORLD
        held = c10d._world.pg_coalesce_state[group]
        try:
            yield manager
        except BaseException as error:
            if members_of(group):
                on_failure(error, 0, (stages, group, held), None)
                del c10d._world.pg_coalesce_state[group]
                if device:
                    group._end_coalescing(device)
            raise
        end_watched(stages, group, held)

    return block


def _watch_function(native: Native, function: Any, blame: Blame, is_transfer: bool, steps: float = 1) -> None:
    names = list(inspect.signature(function).parameters)
    decorate(function, lambda inner: _watched(native, inner, names, blame, is_transfer, steps))


def _watch_plain_calls(native: Native) -> None:
    barriers = {"barrier": _blame.of_barrier, "monitored_barrier": _blame.of_monitored_barrier}
    for name, steps in (_COLLECTIVES | _TRANSFERS).items():
        blame = _blame.of_object_call if "object" in name else _blame.of_tensor_call
        if function := getattr(c10d, name, None):
            _watch_function(native, function, barriers.get(name, blame), name in _TRANSFERS, steps)
    for stage in (dist.P2POp.__new__, dist.P2POp.__init__):
        _watch_function(native, stage, _blame.of_tensor_call, is_transfer=True)
    _watch_function(native, dist.batch_isend_irecv, _blame.of_batch, is_transfer=True, steps=math.inf)
    decorate(c10d._coalescing_manager, functools.partial(_watched_coalescing, native))


def _watch_methods(native: Native) -> None:
    barriers = {"barrier": _blame.of_barrier_method, "monitored_barrier": _blame.of_monitored_barrier}
    for name, method in list(vars(dist.ProcessGroup).items()):
        is_call = _has_word(name, _COLLECTIVE_WORDS + _TRANSFER_WORDS) and not name.startswith("__")
        if is_call and hasattr(method, "__func__"):
            is_transfer = _has_word(name, _TRANSFER_WORDS)
            blame = barriers.get(name, _blame.of_tensor_call)
            watched = _watched(native, method.__func__, ["group", "opts"], blame, is_transfer)
            # It stays a built-in method, which pybind11 does not take for a subclass's override.
            setattr(dist.ProcessGroup, name, type(method)(watched))


def _watch_functional_calls(native: Native) -> None:
    for name, function in list(vars(functional).items()):
        is_own = inspect.isfunction(function) and function.__module__ == functional.__name__
        if is_own and name[0] != "_" and {"group", "group_name"} & inspect.signature(function).parameters.keys():
            is_transfer = _has_word(name, _TRANSFER_WORDS)
            _watch_function(native, function, _blame.of_functional_call, is_transfer, math.inf if is_transfer else 1)


def _watch_operators(native: Native) -> None:
    """Compiled graphs and backward passes call these, and not the functions around them."""
    for qualified_name in torch._C._dispatch_get_all_op_names():
        space, _, name = qualified_name.partition("::")
        is_call = _has_word(name, _COLLECTIVE_WORDS + _TRANSFER_WORDS) and "." not in name
        if is_call and space in ("_c10d_functional", "_c10d_functional_autograd"):
            packet = getattr(getattr(torch.ops, space), name)
            names = [argument.name for argument in packet.default._schema.arguments]
            is_transfer = _has_word(name, _TRANSFER_WORDS)
            for operator in (packet, packet.default):
                steps = math.inf if is_transfer else 1
                operator._op = _watched(native, operator._op, names, _blame.of_functional_call, is_transfer, steps)
            # TorchScript knows an operator by that function.
            torch.jit._builtins._register_builtin(packet._op, qualified_name)


def install(native: Native) -> None:
    _watch_plain_calls(native)
    _watch_methods(native)
    _watch_functional_calls(native)
    _watch_operators(native)
