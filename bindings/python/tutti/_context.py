"""Starting and stopping, and telling the other ranks of an exception that ends this one."""

import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import Literal

from . import _core
from ._errors import ArgumentError, Error, NotInitializedError
from ._group import Group, forget_world, group_of, live_groups

Bootstrap = Literal["auto", "mpi", "threads", "single", "tracker"]
Settings = Mapping[str, object]

# By tutti_bootstrap_t.
_BOOTSTRAPS = ("auto", "mpi", "threads", "single", "tracker")

_thread = threading.local()
_open_contexts: set["Context"] = set()


def setting_texts(settings: Settings | None) -> list[str]:
    return [f"{name}={value}" for name, value in (settings or {}).items()]


def _start(
    is_default: bool, bootstrap: str, job: str, rank: int | None, size: int | None, settings: Settings | None
) -> int:
    if bootstrap not in _BOOTSTRAPS:
        raise ArgumentError(f"{bootstrap!r} is not a bootstrap. Use one of {', '.join(_BOOTSTRAPS)}.")
    if bootstrap not in ("threads", "tracker") and (rank, size) != (None, None):
        raise ArgumentError(f'With bootstrap="{bootstrap}" the launcher gives the rank and size. Leave them out.')
    _watch_process()
    rank = -1 if rank is None else rank
    return _core.start(is_default, _BOOTSTRAPS.index(bootstrap), job, rank, size or 0, setting_texts(settings))


@contextlib.contextmanager
def _current(handle: int) -> Iterator[None]:
    """0 is the default context."""
    before = getattr(_thread, "context", 0)
    _core.context_set_current(handle)
    _thread.context = handle
    try:
        yield
    finally:
        _thread.context = before
        with contextlib.suppress(Error):  # It was closed meanwhile.
            _core.context_set_current(before)


def init(
    bootstrap: Bootstrap = "auto", *, rank: int | None = None, size: int | None = None, settings: Settings | None = None
) -> Group:
    """Joins the job, and gives its world. `settings` are `TUTTI_*` values that override the environment."""
    if bootstrap == "threads":
        raise ArgumentError("Ranks that are threads need a tutti.Context each.")
    _start(True, bootstrap, "", rank, size, settings)
    with _current(0):
        return world()


def join(address: str | None = None, *, settings: Settings | None = None) -> Group:
    """In place of `init`: waits until a group of a running job grows, and gives it. The default is `TUTTI_JOIN`."""
    _watch_process()
    handle = _core.join(setting_texts(settings) + ([f"TUTTI_JOIN={address}"] if address else []))
    with _current(0):
        return group_of(handle, _core.world())


def finalize() -> None:
    """Completes queued calls, and ends what `init` began. The interpreter's exit does the same."""
    with _current(0):
        handle = _core.world()
        try:
            _core.finalize()
        finally:
            forget_world(handle)


def is_initialized() -> bool:
    return _core.world() != 0


def world() -> Group:
    """The group of all ranks."""
    handle = _core.world()
    if not handle:
        raise NotInitializedError("Tutti is not initialized: tutti.init() is missing, or tutti.finalize() came first.")
    return group_of(handle, handle)


def create_group(name: str, world_ranks: Sequence[int]) -> Group:
    """Its rank i is `world_ranks[i]`. Members wait for each other; any other rank gets a group that only translates."""
    return group_of(_core.group_create(name, list(world_ranks)), _core.world())


def find_group(name: str) -> Group:
    return group_of(_core.group_find(name), _core.world())


@contextlib.contextmanager
def session(
    bootstrap: Bootstrap = "auto", *, rank: int | None = None, size: int | None = None, settings: Settings | None = None
) -> Iterator[Group]:
    """`init` and `finalize` around a block. An exception that leaves it reaches the other ranks."""
    group = init(bootstrap, rank=rank, size=size, settings=settings)
    try:
        yield group
    except BaseException as error:
        _tell_others(error, group._handle)
        raise
    finally:
        with _current(0):
            if _core.world() == group._handle:
                finalize()


class Context:
    """One rank of a world beside the default one. Within `with`, the thread's `world()` and named groups are its.

    With `bootstrap="threads"`, the ranks are the `size` threads of this process that give the same `job`.
    """

    def __init__(
        self,
        bootstrap: Bootstrap = "auto",
        *,
        job: str = "",
        rank: int | None = None,
        size: int | None = None,
        settings: Settings | None = None,
    ) -> None:
        self._handle = _start(False, bootstrap, job, rank, size, settings)
        self._scopes = contextlib.ExitStack()
        _open_contexts.add(self)
        with self.current():
            self.world = world()

    def current(self) -> contextlib.AbstractContextManager[None]:
        """Makes it this thread's context for a block, and leaves it open."""
        return _current(self._handle)

    def close(self) -> None:
        if self not in _open_contexts:
            return
        _open_contexts.discard(self)
        try:
            _core.context_destroy(self._handle)
        finally:
            forget_world(self.world._handle)

    def __enter__(self) -> "Context":
        self._scopes.enter_context(self.current())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._scopes.close()
        if error is not None:
            _tell_others(error, self.world._handle)
        self.close()


def abort_all(reason: str, world_handle: int | None = None) -> None:
    """Fails every group that this rank is in, of one world or of all."""
    for group in live_groups(world_handle):
        with contextlib.suppress(Error):  # This rank is no member, or the group is gone.
            group.abort(reason)


def _tell_others(error: BaseException, world_handle: int | None = None) -> None:
    if not (isinstance(error, SystemExit) and error.code in (None, 0)):
        abort_all(f"{type(error).__name__}: {error}"[:2000].removesuffix(": "), world_handle)


def _end_everything(pid: int) -> None:
    if os.getpid() != pid:
        return
    # A daemon thread would keep its group for ever.
    if _core.waiting_threads():
        abort_all("The interpreter exited while another thread was in a call.")
    with contextlib.ExitStack() as stack:
        stack.enter_context(_current(0))
        if is_initialized():
            stack.callback(finalize)
        for context in list(_open_contexts):
            stack.callback(context.close)


@functools.cache
def _watch_process_once(pid: int) -> None:
    print_exception = sys.excepthook

    def on_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        print_exception(kind, error, trace)
        _tell_others(error)

    sys.excepthook = on_uncaught
    atexit.register(_end_everything, pid)


def _watch_process() -> None:
    _watch_process_once(os.getpid())
