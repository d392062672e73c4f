"""Changes a function of PyTorch's from within: in its decorator's closure, or else in its code.

That reaches programs that have imported the name already, and keeps the identity by which torch.compile knows it.
"""

import inspect
import sys
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import torch


def _cell_of(function: Any) -> CellType | None:
    """None where it has no such decorator."""
    while inspect.isfunction(function):
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if "func" in cells:
            return cells["func"]
        function = getattr(function, "__wrapped__", None)
    return None


def _forward(*args: Any, _plain: Any, _changed: Any, _is_traced: Any, **kwargs: Any) -> Any:
    return _plain(*args, **kwargs) if _is_traced() else _changed(*args, **kwargs)


def decorate(function: Any, decorator: Callable[[Any], Any]) -> None:
    if cell := _cell_of(function):
        cell.cell_contents = decorator(cell.cell_contents)
    elif "_changed" in (function.__kwdefaults__ or {}):
        function.__kwdefaults__["_changed"] = decorator(function.__kwdefaults__["_changed"])
    elif function.__closure__ is None:
        # Its code moves to a copy, which is what torch.compile traces.
        code = function.__code__
        copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
        copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
        function.__wrapped__ = copy
        function.__kwdefaults__ = (function.__kwdefaults__ or {}) | {
            "_plain": copy,
            "_changed": decorator(copy),
            "_is_traced": torch.compiler.is_dynamo_compiling,
        }
        # torch.compile chooses by the file and the name what it inlines and what it skips.
        function.__code__ = _forward.__code__.replace(
            co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=code.co_firstlineno
        )
        # It remembers the parameters of a function that it has traced.
        getattr(sys.modules.get("torch._dynamo.variables.functions"), "_spec_cache", {}).pop(function, None)


def decorate_built_in(function: Any, decorator: Callable[[Any], Any]) -> None:
    """Such a function has no inside, so every module that has it gets the new one."""
    changed = decorator(function)
    for module in list(sys.modules.values()):
        if inspect.ismodule(module) and object.__getattribute__(module, "__dict__").get(function.__name__) is function:
            setattr(module, function.__name__, changed)
