from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from ._operator import Operator

# Whatever offers the buffer protocol or DLPack.
Array: TypeAlias = object
Counts: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]
Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg", "band", "bor", "bxor"] | Compressed | PremulSum | Operator

_Function = TypeVar("_Function", bound=Callable[..., Any])

class Compressed:
    """A sum or average that lets a long all_reduce or reduce_scatter round what it sends between hosts."""
    def __init__(self, op: Literal["sum", "avg"], wire_format: Literal["bfloat16", "int8"]) -> None: ...
    @property
    def op(self) -> str: ...
    @property
    def wire_format(self) -> str: ...

class PremulSum:
    """A sum in which each rank first multiplies by its own scalar: an array of one element of the call's type."""
    def __init__(self, scalar: Array) -> None: ...
    @property
    def scalar(self) -> Array: ...

class Handle:
    """An asynchronous call. Both methods raise its failure, and say whether it has ended.

    The arrays stay alive until the call has ended, even if the handle is dropped. Once one call has failed, the handles
    of all that were queued behind it raise too. The call goes on after an interrupted `wait`. The handle of a call on a
    GPU ends when its stream is idle.
    """
    def test(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> bool: ...

class Request(Handle):
    """A send or receive with a tag. `peer` and `tag` are its message's, once `test` or `wait` has seen it succeed.

    A receive has no time limit until `wait` is called without a timeout. From then on `TUTTI_TIMEOUT` applies, and
    Ctrl-C fails the group. `cancel` ends a receive that has no message yet, and says whether it did. `test` and `wait`
    then raise `AbortedError`, on any thread, and the group goes on.
    """
    def cancel(self) -> bool: ...
    @property
    def peer(self) -> int | None: ...
    @property
    def tag(self) -> int | None: ...

class Registration:
    def __init__(self, array: Array) -> None: ...
    def close(self) -> None: ...

class Group:
    def __init__(self, handle: int) -> None: ...
    @property
    def _handle(self) -> int: ...
    @property
    def _rank(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def size(self) -> int: ...
    def _release_streams(self) -> None: ...
    def prepare(self, stream: object) -> None: ...
    @overload
    def all_reduce(
        self, array: Array, op: Op = "sum", *, out: Array | None = None, stream: object = None, async_op: Literal[True]
    ) -> Handle: ...
    @overload
    def all_reduce(
        self, array: Array, op: Op = "sum", *, out: Array | None = None, stream: object = None, async_op: bool = False
    ) -> Handle | None: ...
    @overload
    def reduce(
        self,
        array: Array,
        root: int = 0,
        op: Op = "sum",
        *,
        out: Array | None = None,
        stream: object = None,
        async_op: Literal[True],
    ) -> Handle: ...
    @overload
    def reduce(
        self,
        array: Array,
        root: int = 0,
        op: Op = "sum",
        *,
        out: Array | None = None,
        stream: object = None,
        async_op: bool = False,
    ) -> Handle | None: ...
    @overload
    def broadcast(
        self, array: Array, root: int = 0, *, out: Array | None = None, stream: object = None, async_op: Literal[True]
    ) -> Handle: ...
    @overload
    def broadcast(
        self, array: Array, root: int = 0, *, out: Array | None = None, stream: object = None, async_op: bool = False
    ) -> Handle | None: ...
    @overload
    def all_gather(
        self, array: Array, *, out: Array | None = None, stream: object = None, async_op: Literal[True]
    ) -> Handle: ...
    @overload
    def all_gather(
        self, array: Array, *, out: Array | None = None, stream: object = None, async_op: bool = False
    ) -> Handle | None: ...
    @overload
    def reduce_scatter(
        self, array: Array, op: Op = "sum", *, out: Array | None = None, stream: object = None, async_op: Literal[True]
    ) -> Handle: ...
    @overload
    def reduce_scatter(
        self, array: Array, op: Op = "sum", *, out: Array | None = None, stream: object = None, async_op: bool = False
    ) -> Handle | None: ...
    @overload
    def all_to_all(
        self, array: Array, *, out: Array | None = None, stream: object = None, async_op: Literal[True]
    ) -> Handle: ...
    @overload
    def all_to_all(
        self, array: Array, *, out: Array | None = None, stream: object = None, async_op: bool = False
    ) -> Handle | None: ...
    @overload
    def gather(
        self, array: Array, root: int = 0, *, out: Array | None = None, stream: object = None, async_op: Literal[True]
    ) -> Handle: ...
    @overload
    def gather(
        self, array: Array, root: int = 0, *, out: Array | None = None, stream: object = None, async_op: bool = False
    ) -> Handle | None: ...
    @overload
    def scatter(
        self, array: Array, root: int = 0, *, out: Array | None = None, stream: object = None, async_op: Literal[True]
    ) -> Handle: ...
    @overload
    def scatter(
        self, array: Array, root: int = 0, *, out: Array | None = None, stream: object = None, async_op: bool = False
    ) -> Handle | None: ...
    @overload
    def barrier(self, *, stream: object = None, async_op: Literal[True]) -> Handle: ...
    @overload
    def barrier(self, *, stream: object = None, async_op: bool = False) -> Handle | None: ...
    @overload
    def scan(
        self, array: Array, op: Op = "sum", *, out: Array | None = None, stream: object = None, async_op: Literal[True]
    ) -> Handle: ...
    @overload
    def scan(
        self, array: Array, op: Op = "sum", *, out: Array | None = None, stream: object = None, async_op: bool = False
    ) -> Handle | None: ...
    @overload
    def exclusive_scan(
        self, array: Array, op: Op = "sum", *, out: Array | None = None, stream: object = None, async_op: Literal[True]
    ) -> Handle: ...
    @overload
    def exclusive_scan(
        self, array: Array, op: Op = "sum", *, out: Array | None = None, stream: object = None, async_op: bool = False
    ) -> Handle | None: ...
    @overload
    def all_gather_v(
        self,
        array: Array,
        counts: Counts,
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        stream: object = None,
        async_op: Literal[True],
    ) -> Handle: ...
    @overload
    def all_gather_v(
        self,
        array: Array,
        counts: Counts,
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        stream: object = None,
        async_op: bool = False,
    ) -> Handle | None: ...
    @overload
    def reduce_scatter_v(
        self,
        array: Array,
        counts: Counts,
        op: Op = "sum",
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        stream: object = None,
        async_op: Literal[True],
    ) -> Handle: ...
    @overload
    def reduce_scatter_v(
        self,
        array: Array,
        counts: Counts,
        op: Op = "sum",
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        stream: object = None,
        async_op: bool = False,
    ) -> Handle | None: ...
    @overload
    def all_to_all_v(
        self,
        array: Array,
        counts: Counts,
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        out_counts: Counts | None = None,
        out_offsets: Counts | None = None,
        stream: object = None,
        async_op: Literal[True],
    ) -> Handle: ...
    @overload
    def all_to_all_v(
        self,
        array: Array,
        counts: Counts,
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        out_counts: Counts | None = None,
        out_offsets: Counts | None = None,
        stream: object = None,
        async_op: bool = False,
    ) -> Handle | None: ...
    @overload
    def gather_v(
        self,
        array: Array,
        counts: Counts | None,
        root: int = 0,
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        stream: object = None,
        async_op: Literal[True],
    ) -> Handle: ...
    @overload
    def gather_v(
        self,
        array: Array,
        counts: Counts | None,
        root: int = 0,
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        stream: object = None,
        async_op: bool = False,
    ) -> Handle | None: ...
    @overload
    def scatter_v(
        self,
        array: Array,
        counts: Counts | None,
        root: int = 0,
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        stream: object = None,
        async_op: Literal[True],
    ) -> Handle: ...
    @overload
    def scatter_v(
        self,
        array: Array,
        counts: Counts | None,
        root: int = 0,
        *,
        offsets: Counts | None = None,
        out: Array | None = None,
        stream: object = None,
        async_op: bool = False,
    ) -> Handle | None: ...
    @overload
    def send(self, array: Array, peer: int, *, stream: object = None, async_op: Literal[True]) -> Handle: ...
    @overload
    def send(self, array: Array, peer: int, *, stream: object = None, async_op: bool = False) -> Handle | None: ...
    @overload
    def recv(self, array: Array, peer: int, *, stream: object = None, async_op: Literal[True]) -> Handle: ...
    @overload
    def recv(self, array: Array, peer: int, *, stream: object = None, async_op: bool = False) -> Handle | None: ...
    @overload
    def batch(
        self,
        sends: Sequence[tuple[Array, int]] = (),
        receives: Sequence[tuple[Array, int]] = (),
        *,
        stream: object = None,
        async_op: Literal[True],
    ) -> Handle: ...
    @overload
    def batch(
        self,
        sends: Sequence[tuple[Array, int]] = (),
        receives: Sequence[tuple[Array, int]] = (),
        *,
        stream: object = None,
        async_op: bool = False,
    ) -> Handle | None: ...
    def isend(self, array: Array, peer: int, tag: int = 0) -> Request: ...
    def irecv(self, array: Array, peer: int, tag: int = 0) -> Request: ...

def version() -> str: ...
def waiting_threads() -> int: ...
def start(is_default: bool, bootstrap: int, job: str, rank: int, size: int, settings: list[str], /) -> int: ...
def join(settings: list[str], /) -> int: ...
def finalize() -> None: ...
def context_destroy(context: int, /) -> None: ...
def context_set_current(context: int, /) -> None: ...
def world() -> int: ...
def group_create(name: str, world_ranks: list[int], /) -> int: ...
def group_create_within(parent: int, name: str, ranks: list[int], /) -> int: ...
def group_find(name: str, /) -> int: ...
def group_split(group: int, color: int, key: int, /) -> int: ...
def group_shrink(group: int, /) -> int: ...
def group_grow(group: int, count: int, /) -> int: ...
def job_address(group: int, /) -> str: ...
def group_destroy(group: int, /) -> None: ...
def group_abort(group: int, reason: str, /) -> None: ...
def group_refuse(group: int, reason: str, /) -> None: ...
def guard(function: _Function, steps: int, /) -> _Function: ...
def group_status(group: int, /) -> None: ...
def group_rank(group: int, /) -> int: ...
def group_local_rank(group: int, /) -> int: ...
def group_local_size(group: int, /) -> int: ...
def group_completed(group: int, /) -> int: ...
def group_counters(group: int, /) -> list[tuple[str, float, str, bool, int | None, str]]: ...
def group_shrink_point(group: int, /) -> int: ...
def group_to_world_rank(group: int, rank: int, /) -> int: ...
def group_from_world_rank(group: int, world_rank: int, /) -> int: ...
def allocate(byte_count: int, /) -> NDArray[np.uint8]: ...
def tracker_create(
    host: str | None,
    port: int,
    size: int,
    order: int,
    until: int,
    secret: str | None,
    timeout: float,
    settings: list[str],
) -> int: ...
def tracker_address(tracker: int, /) -> str: ...
def tracker_wait(tracker: int, seconds: float, /) -> bool: ...
def tracker_destroy(tracker: int, /) -> None: ...
