"""Groups. Their calls on arrays are in `_core.Group`."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from . import _core, _counters, _objects
from ._counters import Counters
from ._errors import NotFoundError, UsageError

T = TypeVar("T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

# The wildcards of `irecv`.
ANY_RANK: Final = -2
ANY_TAG: Final = -1

_NO_RANK = -1
_NO_COLOR = -1


def guarded(steps: int) -> Callable[[_Function], _Function]:
    """For a function that makes `steps` collectives on its first argument. See core/guard.h."""
    return lambda function: _core.guard(function, steps)


def as_c_text(reason: str) -> str:
    return reason.replace("\0", " ").encode(errors="backslashreplace").decode()


class Group(_core.Group):
    """Ranks that make the same collective calls in the same order. `world`, `create_group` and `split` make them.

    A call on arrays works in place, unless it is given `out=`. A rank that has no output ignores `out`, and one that
    has no input reads nothing from `array`. In place, `all_gather` and `gather` take a block for each rank, with this
    rank's filled in, and `reduce_scatter` and `scatter` leave the result in this rank's block. Off the root, the
    `array` of `gather` and `scatter` is one block. Rank 0 of an `exclusive_scan` has no output.

    The `_v` calls take `counts` and `offsets=` in elements. In place, `all_to_all_v` receives the counts that it sends.
    With `out=` it needs `out_counts=`, and takes `out_offsets=`. `batch` takes two lists of `(array, peer)`.

    The `_object` calls move pickles of any size. An object that cannot be pickled raises on every rank. Any other
    exception between an object call's lengths and its data fails the group with `AbortedError`.
    """

    _world_handle: int

    def __repr__(self) -> str:
        place = f"rank {self._rank} of {self.size}" if self.is_member else f"{self.size} other ranks"
        return f"<tutti.Group {self.name!r}: {place}>"

    def __reduce__(self) -> str:
        raise TypeError(f"{self!r} cannot be pickled or copied. Pass its name, and use tutti.find_group.")

    @property
    def is_member(self) -> bool:
        return self._rank != _NO_RANK

    @property
    def rank(self) -> int:
        return _core.group_rank(self._handle)

    @property
    def local_rank(self) -> int:
        """Among the members on this host."""
        return _core.group_local_rank(self._handle)

    @property
    def local_size(self) -> int:
        return _core.group_local_size(self._handle)

    @property
    def completed(self) -> int:
        """The number of the last collective that this rank completed."""
        return _core.group_completed(self._handle)

    @property
    def shrink_point(self) -> int:
        """For a group from `shrink`: the old group's last collective that all survivors completed."""
        return _core.group_shrink_point(self._handle)

    def counters(self) -> Counters:
        """This rank's calls on the group, its waits for the members, and its network traffic so far.

        No other rank takes part. Any thread may ask, also once the group has failed. A call on a GPU counts once its
        kernel has ended.

            all_reduce = group.counters().calls["all_reduce"]
            print(all_reduce.calls, all_reduce.bytes / all_reduce.seconds)
        """
        return _counters.read(self._handle)

    def to_world_rank(self, rank: int) -> int:
        return _core.group_to_world_rank(self._handle, rank)

    def from_world_rank(self, world_rank: int) -> int | None:
        """None for a rank that is no member."""
        try:
            return _core.group_from_world_rank(self._handle, world_rank)
        except NotFoundError:
            return None

    @guarded(steps=1)
    def split(self, color: int | None, key: int = 0) -> "Group | None":
        """Ranks of one color form a group, ordered by key and then by rank. None joins no group."""
        handle = _core.group_split(self._handle, _NO_COLOR if color is None else color, key)
        return self._adopt(handle) if handle else None

    def _adopt(self, handle: int) -> "Group":
        try:
            return group_of(handle, self._world_handle)
        except BaseException:
            # Its other members would wait for this one.
            _core.group_abort(handle, "The call that made it raised before the program had its group.")
            raise

    def create_group(self, name: str, ranks: Sequence[int]) -> "Group":
        """As `tutti.create_group`, with ranks of this group."""
        return group_of(_core.group_create_within(self._handle, name, list(ranks)), self._world_handle)

    @guarded(steps=1)
    def grow(self, count: int) -> "Group":
        """A new group of the members, and after them `count` processes that call `tutti.join`."""
        return self._adopt(_core.group_grow(self._handle, count))

    def job_address(self) -> str:
        """What newcomers pass to `tutti.join`."""
        return _core.job_address(self._handle)

    def shrink(self) -> "Group":
        """A new group of the members that are still there. Every survivor calls it once."""
        return group_of(_core.group_shrink(self._handle), self._world_handle)

    def destroy(self) -> None:
        """Completes queued calls and sends, cancels open `irecv`s, and frees the name. It waits for no member.

        A request that was not yet seen to end then raises `StaleHandleError`. Ctrl-C fails the queued calls.
        """
        is_gone = True
        try:
            _core.group_destroy(self._handle)
        except UsageError:
            is_gone = False
            raise
        finally:
            if is_gone:
                with _lock:
                    _live.pop(self._handle, None)
                self._release_streams()

    def abort(self, reason: str = "") -> None:
        """Fails the group on every member. Any thread may call it."""
        _core.group_abort(self._handle, as_c_text(reason))

    @guarded(steps=1)
    def refuse(self, reason: str = "") -> None:
        """Stands for a collective that this rank cannot make, so that its next one cannot pass for it."""
        _core.group_refuse(self._handle, as_c_text(reason))

    def check(self) -> None:
        """Raises the first cause of the group's failure, if it has failed."""
        _core.group_status(self._handle)

    @guarded(steps=2)
    def broadcast_object(self, value: Any = None, root: int = 0) -> Any:
        """The root's value, on every rank."""
        return _objects.broadcast(self, value, root)

    @guarded(steps=2)
    def all_gather_object(self, value: T) -> list[T]:
        """Every rank's value, in rank order."""
        return _objects.gather(self, value, None) or []

    @guarded(steps=2)
    def gather_object(self, value: T, root: int = 0) -> list[T] | None:
        """The same on the root, and None elsewhere."""
        return _objects.gather(self, value, root)

    @guarded(steps=2)
    def scatter_object(self, values: Sequence[object] | None = None, root: int = 0) -> Any:
        """This rank's one of the root's values."""
        return _objects.scatter(self, values, root)


# Reentrant, since a signal handler may ask for a group.
_lock = threading.RLock()
_live: dict[int, Group] = {}


def group_of(handle: int, world_handle: int) -> Group:
    """The one object for a handle."""
    if (known := _live.get(handle)) is not None:
        return known
    made = Group(handle)
    made._world_handle = world_handle
    with _lock:
        return _live.setdefault(handle, made)


def live_groups(world_handle: int | None = None) -> list[Group]:
    """Those of one world, or of all."""
    with _lock:
        return [group for group in _live.values() if world_handle in (None, group._world_handle)]


def forget_world(world_handle: int) -> None:
    for group in live_groups(world_handle):
        with _lock:
            _live.pop(group._handle, None)
        group._release_streams()
