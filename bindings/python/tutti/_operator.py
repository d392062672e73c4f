"""Reductions that the program defines."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import ArgumentError
from ._mindspore import with_dlpack


def _dtype_of(array: Any) -> np.dtype[Any] | None:
    if isinstance(array, np.ndarray | np.generic):
        return array.dtype
    array = with_dlpack(array)
    try:
        return (np.from_dlpack(array) if hasattr(array, "__dlpack__") else np.asarray(memoryview(array))).dtype
    except (BufferError, RuntimeError, ValueError):
        return None


@dataclasses.dataclass(frozen=True)
class Operator:
    """An associative operator for host arrays, whose items have `shape` and are never cut.

    `function(left, right)` gets copies of some of the call's items, as two NumPy arrays of shape `(n, *shape)`, and
    returns their results in the same shape. Unless it is `commutative`, `left` always comes from lower ranks than
    `right`.

    It cannot call Tutti. If it raises, the group fails: the call or its handle raises that exception, and the other
    ranks raise `AbortedError` with its text. In an asynchronous call it may run on Tutti's thread, and the rank's other
    asynchronous calls then wait for it and for the GIL.
    """

    function: Callable[[NDArray[Any], NDArray[Any]], ArrayLike]
    _: dataclasses.KW_ONLY
    commutative: bool = False
    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ArgumentError(f"An Operator needs a function of two arrays, not {self.function!r}.")
        if not isinstance(self.shape, tuple) or any(operator.index(length) < 1 for length in self.shape):
            raise ArgumentError(f"An Operator's shape is a tuple of lengths from 1, not {self.shape!r}.")

    def _on_bytes_of(self, array: object) -> tuple[Callable[[bytearray, bytearray], NDArray[np.uint8]], int] | None:
        """The function for the bytes of arrays like this one, and the bytes of an item."""
        dtype = _dtype_of(array)
        if dtype is None:
            return None

        def combine(*operands: bytearray) -> NDArray[np.uint8]:
            left, right = (np.frombuffer(operand, dtype).reshape(-1, *self.shape) for operand in operands)
            result = np.asarray(self.function(left, right))
            if result.shape != left.shape:
                raise ArgumentError(f"An Operator gave the shape {result.shape} for operands of shape {left.shape}.")
            return np.ascontiguousarray(result.astype(dtype, casting="same_kind", copy=False)).view(np.uint8)

        return combine, dtype.itemsize * math.prod(self.shape)
