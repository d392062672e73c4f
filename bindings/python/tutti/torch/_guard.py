"""Tells a group of the calls that PyTorch's own code refuses or drops, which never reach the backend.

PyTorch has no hook for that, so each function is changed from within: in its decorator's closure, or else in its code.
That reaches programs that have imported the name already, and keeps the identity by which torch.compile knows it.
"""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed import distributed_c10d as c10d

from .._group import as_c_text
from . import _blame

# Gives the backends that a call with these arguments was meant for.
Blame = Callable[[Mapping[str, Any]], list[Any]]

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

# The methods of ProcessGroup and the operators of the functional collectives are known by these words in their names.
_COLLECTIVE_WORDS = ("all_to_all", "alltoall", "barrier", "broadcast", "gather", "reduce", "scatter")
_TRANSFER_WORDS = ("p2p", "recv", "send")


def _has_word(name: str, words: Iterable[str]) -> bool:
    return any(word in name for word in words)


def _cell_of(function: Any) -> CellType | None:
    """None where it has no such decorator."""
    while inspect.isfunction(function):
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if "func" in cells:
            return cells["func"]
        function = getattr(function, "__wrapped__", None)
    return None


def _uncompiled(function: Callable[..., None]) -> Callable[..., None]:
    """After a graph break torch.compile would try it and its callees. Its own `disable` takes seconds to load."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def _tell(native: ModuleType, backends: list[Any], error: BaseException, must_fail: bool) -> None:
    for backend in backends:
        native.tell_group(backend, as_c_text(f"{type(error).__name__}: {error}".removesuffix(": ")), must_fail)


def _watched(
    native: ModuleType, function: Any, names: Sequence[str], blame: Blame, is_transfer: bool, steps: float = 1
) -> Any:
    """`names` are those of its first parameters."""

    @_uncompiled
    def on_failure(error: BaseException, entered: int, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
        if entered < steps:
            arguments = {names[i] if i < len(names) else str(i): value for i, value in enumerate(args)}
            # Between two steps the other ranks are waiting in the next, and a transfer has no number to use up.
            _tell(native, blame((kwargs or {}) | arguments), error, must_fail=is_transfer or entered > 0)

    return native.watch(function, on_failure)


def _watched_coalescing(native: ModuleType, function: Callable[..., Generator[Any, None, None]]) -> Any:
    """The block holds back some collectives until its end. After an exception PyTorch would hold all later ones too."""

    def end_block(stages: Generator[Any, None, None], group: Any, held: list[Any]) -> None:
        next(stages, None)

    @_uncompiled
    def on_failure(error: BaseException, entered: int, args: tuple[Any, ...], kwargs: None) -> None:
        _, group, held = args
        if held and entered == 0:
            _tell(native, _blame.backends_for_tensors(group, held), error, must_fail=False)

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
            if _blame.backends_of(group, set()):
                on_failure(error, 0, (stages, group, held), None)
                del c10d._world.pg_coalesce_state[group]
                if device:
                    group._end_coalescing(device)
            raise
        end_watched(stages, group, held)

    return block


def _forward(*args: Any, _plain: Any, _watched: Any, _is_traced: Any, **kwargs: Any) -> Any:
    return _plain(*args, **kwargs) if _is_traced() else _watched(*args, **kwargs)


def _watch_function(native: ModuleType, function: Any, blame: Blame, is_transfer: bool, steps: float = 1) -> None:
    names = list(inspect.signature(function).parameters)
    if cell := _cell_of(function):
        cell.cell_contents = _watched(native, cell.cell_contents, names, blame, is_transfer, steps)
    elif function.__closure__ is None:
        # Its code moves to a copy, which is what torch.compile traces.
        code = function.__code__
        copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
        copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
        function.__wrapped__ = copy
        function.__kwdefaults__ = (function.__kwdefaults__ or {}) | {
            "_plain": copy,
            "_watched": _watched(native, copy, names, blame, is_transfer, steps),
            "_is_traced": torch.compiler.is_dynamo_compiling,
        }
        # torch.compile chooses by the file and the name what it inlines and what it skips.
        function.__code__ = _forward.__code__.replace(
            co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=code.co_firstlineno
        )
        # It remembers the parameters of a function that it has traced.
        getattr(sys.modules.get("torch._dynamo.variables.functions"), "_spec_cache", {}).pop(function, None)


def _watch_plain_calls(native: ModuleType) -> None:
    for name, steps in (_COLLECTIVES | _TRANSFERS).items():
        blame = _blame.of_object_call if "object" in name else _blame.of_tensor_call
        if function := getattr(c10d, name, None):
            _watch_function(
                native, function, _blame.of_barrier if name == "barrier" else blame, name in _TRANSFERS, steps
            )
    for stage in (dist.P2POp.__new__, dist.P2POp.__init__):
        _watch_function(native, stage, _blame.of_tensor_call, is_transfer=True)
    _watch_function(native, dist.batch_isend_irecv, _blame.of_batch, is_transfer=True, steps=math.inf)
    if cell := _cell_of(c10d._coalescing_manager):
        cell.cell_contents = _watched_coalescing(native, cell.cell_contents)


def _watch_methods(native: ModuleType) -> None:
    for name, method in list(vars(dist.ProcessGroup).items()):
        is_call = _has_word(name, _COLLECTIVE_WORDS + _TRANSFER_WORDS) and not name.startswith("__")
        # Tutti has no monitored barrier, so no rank's takes a place in the order.
        if is_call and name != "monitored_barrier" and hasattr(method, "__func__"):
            is_transfer = _has_word(name, _TRANSFER_WORDS)
            blame = _blame.of_barrier_method if name == "barrier" else _blame.of_tensor_call
            watched = _watched(native, method.__func__, ["group", "opts"], blame, is_transfer)
            # It stays a built-in method, which pybind11 does not take for a subclass's override.
            setattr(dist.ProcessGroup, name, type(method)(watched))


def _watch_functional_calls(native: ModuleType) -> None:
    for name, function in list(vars(functional).items()):
        is_own = inspect.isfunction(function) and function.__module__ == functional.__name__
        if is_own and name[0] != "_" and {"group", "group_name"} & inspect.signature(function).parameters.keys():
            is_transfer = _has_word(name, _TRANSFER_WORDS)
            _watch_function(native, function, _blame.of_functional_call, is_transfer, math.inf if is_transfer else 1)


def _watch_operators(native: ModuleType) -> None:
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


@functools.cache
def install(native: ModuleType) -> None:
    _watch_plain_calls(native)
    _watch_methods(native)
    _watch_functional_calls(native)
    _watch_operators(native)
