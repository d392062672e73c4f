"""Memory that ranks and adapters use in place, and GPU streams."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._errors import ArgumentError


def empty(shape: SupportsIndex | Sequence[SupportsIndex], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """As `numpy.empty`, in memory that the ranks of a host read without a copy. It may outlive `finalize`."""
    lengths = [operator.index(length) for length in (shape if isinstance(shape, Sequence) else [shape])]
    element = np.dtype(dtype)
    byte_count = math.prod(lengths) * element.itemsize
    if element.hasobject or element.itemsize == 0:
        raise ArgumentError(f"tutti.empty needs elements of a fixed size that are no objects, not {element}.")
    if min(lengths, default=0) < 0 or byte_count >= 2**63:
        raise ArgumentError(f"tutti.empty cannot make an array of shape {tuple(lengths)}.")
    return np.ndarray(lengths, element, buffer=_core.allocate(byte_count).data)


class Registration(_core.Registration):
    """Lets adapters, and for a GPU array also peers, use the array in place until `close` or the end of `with`."""

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@dataclass(frozen=True)
class Stream:
    """A native GPU stream by its address, for a call whose arrays do not tell "cuda" from "hip"."""

    ptr: int
    backend: str = "cuda"
