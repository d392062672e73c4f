"""Collectives on pickled objects.

Lengths go first. An object that cannot be pickled travels as a negative length and the reason, so that every rank
that waits for it raises, and none hangs. Each function makes two collectives, as its guard in `Group` expects.
"""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import ArgumentError


def _failure(reason: str) -> tuple[int, bytes]:
    text = reason.encode(errors="backslashreplace")
    return -len(text), text


def _pack(value: object) -> tuple[int, bytes]:
    try:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return _failure(f"cannot pickle its object: {type(error).__name__}: {error}")
    return len(data), data


def _unpack(group: _core.Group, sender: int, length: int, data: bytes | NDArray[np.uint8]) -> Any:
    if length < 0:
        raise ArgumentError(f'Rank {sender} of group "{group.name}" {bytes(data).decode()}')
    return pickle.loads(data if isinstance(data, bytes) else data.data)


def _unpack_all(group: _core.Group, lengths: NDArray[np.int64], data: NDArray[np.uint8]) -> list[Any]:
    parts = np.split(data, np.cumsum(abs(lengths))[:-1])
    return [_unpack(group, rank, int(lengths[rank]), part) for rank, part in enumerate(parts)]


def broadcast(group: _core.Group, value: Any, root: int) -> Any:
    is_root = group._rank == root
    length, data = _pack(value) if is_root else (0, b"")
    lengths = np.array([length], np.int64)
    group.broadcast(lengths, root)
    buffer = data if is_root else np.empty(abs(lengths[0]), np.uint8)
    group.broadcast(buffer, root)
    return value if is_root and length >= 0 else _unpack(group, root, int(lengths[0]), buffer)


def gather(group: _core.Group, value: object, root: int | None) -> list[Any] | None:
    """A root of None stands for every rank."""
    length, data = _pack(value)
    lengths = np.full(group.size, length, np.int64)
    group.all_gather(lengths)
    counts = abs(lengths).tolist()
    if root is None or (lengths < 0).any():
        buffer = np.empty(sum(counts), np.uint8)
        group.all_gather_v(data, counts, out=buffer)
        return _unpack_all(group, lengths, buffer)
    buffer = np.empty(sum(counts) if group._rank == root else 0, np.uint8)
    group.gather_v(data, counts, root, out=buffer)
    return _unpack_all(group, lengths, buffer) if group._rank == root else None


def _pack_each(values: Sequence[object] | None, size: int) -> list[tuple[int, bytes]]:
    if not isinstance(values, Sequence) or len(values) != size:
        return [_failure(f"must scatter a sequence of {size} objects, one for each rank.")] * size
    packed = [_pack(value) for value in values]
    failures = [part for part in packed if part[0] < 0]
    return failures[:1] * size or packed


def scatter(group: _core.Group, values: Sequence[object] | None, root: int) -> Any:
    packed = _pack_each(values, group.size) if group._rank == root else []
    own_length = np.empty(1, np.int64)
    group.scatter(np.array([length for length, _ in packed], np.int64), root, out=own_length)
    buffer = np.empty(abs(own_length[0]), np.uint8)
    group.scatter_v(b"".join(data for _, data in packed), [len(data) for _, data in packed], root, out=buffer)
    return _unpack(group, root, int(own_length[0]), buffer)
