"""The interface of `xgboost.collective`.

Each thread is a worker of its own, and is rank 0 of 1 until it calls `init`. Unlike in XGBoost 3.4:

- `communicator_print` prints at the worker, and not at the tracker.
- `allreduce` takes float16, and `broadcast` takes None.
- A bad root or operator raises `CollectiveError` before `init` too.
- There is no federated communicator, and `dmlc_nccl_path` is ignored.
"""

import dataclasses
import enum
import os
import socket
import threading
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from . import _context, _core, _xgboost
from ._group import Group, guarded
from .tracker import CollectiveError, RabitTracker, _as_collective_error

__all__ = [
    "CollectiveError",
    "CommunicatorContext",
    "Config",
    "Op",
    "RabitTracker",
    "allreduce",
    "broadcast",
    "communicator_print",
    "finalize",
    "get_processor_name",
    "get_rank",
    "get_world_size",
    "init",
    "is_distributed",
    "signal_error",
]

_T = TypeVar("_T")
_Argument = int | str | None


class Op(enum.IntEnum):
    MAX = 0
    MIN = 1
    SUM = 2
    BITWISE_AND = 3
    BITWISE_OR = 4
    BITWISE_XOR = 5


_OPERATORS: "dict[int, _core.Op]" = {
    Op.MAX: "max",
    Op.MIN: "min",
    Op.SUM: "sum",
    Op.BITWISE_AND: "band",
    Op.BITWISE_OR: "bor",
    Op.BITWISE_XOR: "bxor",
}
_SETTINGS = {"dmlc_task_id": "TUTTI_TASK_ID", "dmlc_retry": "TUTTI_TRACKER_RETRIES", "dmlc_timeout": "TUTTI_TIMEOUT"}
_UNLIMITED_SECONDS = 365 * 24 * 3600
_LAST_PORT = 65535


@dataclasses.dataclass
class Config:
    """What a framework passes on to `init` (retry, timeout, worker_port) and to `RabitTracker` (the rest)."""

    retry: int | None = None
    timeout: int | None = None
    tracker_host_ip: str | None = None
    tracker_port: int | None = None
    tracker_timeout: int | None = None
    worker_port: Callable[[], int] | int | None = None

    def update_worker_args(self, args: dict[str, int | str]) -> dict[str, int | str]:
        """Adds this worker's port to `args`, and returns it. Each worker calls it for itself."""
        if self.worker_port is not None:
            args["dmlc_worker_port"] = self.worker_port() if callable(self.worker_port) else self.worker_port
        return args

    def get_comm_config(self, args: dict[str, int | str]) -> dict[str, int | str]:
        """Adds the workers' values to `args`, and returns it."""
        values = {"dmlc_retry": self.retry, "dmlc_timeout": self.timeout}
        args.update({key: value for key, value in values.items() if value is not None})
        return args


class _Worker:
    """A thread's place in a job. Without a context, the world is the application's."""

    def __init__(self, context: _context.Context | None, tracker_address: str | None) -> None:
        self.context = context
        self.tracker_address = tracker_address
        self.world: Group = context.world if context else _context.world()
        # Also runs when the thread ends, so that nobody waits for it.
        self.leave = weakref.finalize(self, _close, context, os.getpid())
        self.leave.atexit = False


class _ThreadState(threading.local):
    worker: _Worker | None = None


_thread = _ThreadState()


def _close(context: _context.Context | None, pid: int) -> None:
    if context is not None and os.getpid() == pid:
        context.close()


def _tracker_address(host: _Argument, port: _Argument) -> str | None:
    if not host and not port:
        return None
    if not host or not port:
        raise CollectiveError(f"init: dmlc_tracker_uri is {host!r} and dmlc_tracker_port is {port!r}. Give both.")
    return f"[{str(host).strip('[]')}]:{port}" if ":" in str(host) else f"{host}:{port}"


def _port_range(port: _Argument) -> str | None:
    """It stays open upwards, since a worker of Tutti's needs up to two ports where XGBoost's needs one."""
    if not str(port).isdecimal() or (first := int(str(port))) > _LAST_PORT:
        raise CollectiveError(f"init: dmlc_worker_port is {port!r}. Give a port up to {_LAST_PORT}, or 0 for any.")
    return f"{first}-{_LAST_PORT}" if first else None


def _refuse_separate_models() -> None:
    """XGBoost's library sums its histograms through its own communicator, for which Tutti cannot stand in."""
    size = get_world_size()
    if size > 1 and (own_size := _xgboost.own_world_size()) < size:
        raise CollectiveError(
            f"XGBoost cannot train through tutti.collective: rank {get_rank()} is one of {size} workers, but XGBoost's "
            f"own communicator has {own_size}, so the workers would end with different models. For one model, also "
            "enter xgboost.collective.CommunicatorContext on every worker, with an xgboost.tracker.RabitTracker. That "
            "tracker has no secret, so keep it to a network that you trust. For a model of this worker's own, train "
            "outside tutti.collective's context, or after its finalize()."
        )


def init(**args: _Argument) -> None:
    """Joins the job at `dmlc_tracker_uri` and `dmlc_tracker_port`, else the application's world, else the launcher's.

    A job at a tracker is apart from `tutti.world()`. The application's world is borrowed with its settings. A second
    `init` leaves the first job. The other arguments, in upper or lower case, are:

    - `dmlc_task_id` orders the ranks by value, so 9 comes before 10. XGBoost compares them as text.
    - `dmlc_retry`: how often to try the tracker again, 1, 2, 4... seconds later. By default until the timeout, where
      XGBoost tries 3 times.
    - `dmlc_timeout`: seconds without progress before a call fails. The default is 600, where XGBoost's is 1800, and 0
      or less means a year. Workers that give one must give the same.
    - `dmlc_worker_port`: with a tracker, the worker listens on the first free ports from this one upwards. Open two
      for each worker on a host, where XGBoost needs one. 0 means any, and a `TUTTI_PORT_RANGE` argument overrides it.
    - Any `TUTTI_*` setting.

    Among several workers, the real XGBoost then refuses to train on this thread without a communicator of its own.
    For that check, `Booster.update` and `Booster.boost` are wrapped, now or when the program imports XGBoost.
    """
    given = {key.lower(): value for key, value in args.items() if value is not None}
    if (kind := given.get("dmlc_communicator", "rabit")) != "rabit":
        raise CollectiveError(f'init: Tutti has no communicator {kind!r}. Leave dmlc_communicator out, or use "rabit".')
    address = _tracker_address(given.get("dmlc_tracker_uri"), given.get("dmlc_tracker_port"))
    if isinstance(timeout := given.get("dmlc_timeout"), int) and timeout <= 0:
        given["dmlc_timeout"] = _UNLIMITED_SECONDS
    settings = {key.upper(): value for key, value in given.items() if key.startswith("tutti_")}
    settings |= {setting: given[key] for key, setting in _SETTINGS.items() if key in given}
    # Without a tracker the range would also move the port at which a launcher's ranks meet.
    if address is not None and (ports := _port_range(given.get("dmlc_worker_port", 0))):
        settings.setdefault("TUTTI_PORT_RANGE", ports)

    context: _context.Context | None
    finalize()
    with _as_collective_error():
        if address is not None:
            context = _context.Context("tracker", settings=settings | {"TUTTI_TRACKER": address})
        else:
            context = None if _context.is_initialized() else _context.Context(settings=settings)
        _thread.worker = _Worker(context, address)
    if get_world_size() > 1:
        _xgboost.check_before_training(_refuse_separate_models)


def finalize() -> None:
    """Leaves the job. A world that the application started stays."""
    worker, _thread.worker = _thread.worker, None
    if worker is not None:
        with _as_collective_error():
            worker.leave()


def get_rank() -> int:
    return _thread.worker.world._rank if _thread.worker else 0


def get_world_size() -> int:
    return _thread.worker.world.size if _thread.worker else 1


def is_distributed() -> bool:
    """Whether this thread has other workers, or a tracker."""
    worker = _thread.worker
    return worker is not None and (worker.tracker_address is not None or worker.world.size > 1)


def communicator_print(msg: Any) -> None:
    # One write, so that the lines of several workers do not mix.
    print(f"{str(msg).strip()}\n", end="", flush=True)


def get_processor_name() -> str:
    return socket.gethostname()


def broadcast(data: _T, root: int) -> _T:
    """The root's object, on every worker. It travels pickled."""
    if _thread.worker is None:
        if root != 0:
            raise CollectiveError(f"broadcast: the root is {root}, but before init this thread is rank 0 of 1.")
        return data
    with _as_collective_error():
        return cast(_T, _thread.worker.world.broadcast_object(data, root))


def allreduce(data: NDArray[Any], op: Op) -> NDArray[Any]:
    """The result as a new array of the same shape, in C order. `data` stays as it is."""
    with _as_collective_error():
        return _allreduce(_thread.worker.world if _thread.worker else None, data, op)


@guarded(steps=1)
def _allreduce(world: Group | None, data: NDArray[Any], op: Op) -> NDArray[Any]:
    if not isinstance(data, np.ndarray):
        raise TypeError(f"allreduce takes a numpy.ndarray, not a {type(data).__name__}.")
    if data.dtype.kind not in "iuf" or not data.dtype.isnative:
        raise TypeError(f"allreduce takes integers and floats in native byte order, not {data.dtype}. Use astype.")
    if op not in _OPERATORS:
        raise CollectiveError(f"allreduce: {op!r} is not an operator. Use one of Op's members.")
    result = data.copy(order="C")
    if world is not None:
        world.all_reduce(result, _OPERATORS[op])
    return result


def signal_error() -> None:
    """Fails the job: every worker's calls raise, and so does the tracker's `wait_for`. This worker goes on."""
    worker = _thread.worker
    if worker is None:
        raise CollectiveError("signal_error: this thread is in no job. Call init first.")
    with _as_collective_error():
        worker.world.abort(f"Rank {get_rank()} called signal_error().")


class CommunicatorContext:
    """`init` and `finalize` around a block. An exception that leaves it fails the others' calls with its message.

    In a borrowed world it only finalizes, as XGBoost's always does. Unlike XGBoost's, it works without a tracker.
    """

    def __init__(self, **args: _Argument) -> None:
        self.args = args

    def __enter__(self) -> dict[str, _Argument]:
        init(**self.args)
        return self.args

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # The application may handle the exception and go on with its own world.
        if error is not None and _thread.worker is not None and _thread.worker.context is not None:
            _context._tell_others(error, _thread.worker.world._handle)
        finalize()
