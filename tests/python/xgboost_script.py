"""Usage: xgboost_script.py PACKAGE FILE. Uses PACKAGE.collective and its tracker, and writes what it saw as JSON."""

import concurrent.futures
import dataclasses
import importlib
import inspect
import json
import socket
import sys
from pathlib import Path

import numpy as np

collective = importlib.import_module(f"{sys.argv[1]}.collective")
trackers = importlib.import_module(f"{sys.argv[1]}.tracker")
Op = collective.Op
HOST = "127.0.0.1"
# XGBoost has float16 on GPUs only.
TYPES = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)] + ["f4", "f8", "longdouble"]


def outcome(function, *arguments, **keywords):
    try:
        value = function(*arguments, **keywords)
    except Exception as error:
        return "raises " + next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins").__name__
    if isinstance(value, np.ndarray):
        flags = f"writeable={value.flags.writeable} contiguous={value.flags.c_contiguous}"
        return {"shape": value.shape, "items": f"{value.dtype} {flags} {[str(item) for item in value.flat]}"}
    return repr(value)


def interface(module):
    def parameters(function):
        return [f"{item.kind} {item.name}={item.default}" for item in inspect.signature(function).parameters.values()]

    found = {}
    for name, value in vars(module).items():
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__:
            if name == "CollectiveError":  # Tutti's stand-in for xgboost.core.XGBoostError.
                continue
            found[name] = {item.name: item.value for item in Op} if value is Op else parameters(value)
            methods = inspect.getmembers(value, inspect.isfunction)
            found |= {f"{name}.{key}": parameters(method) for key, method in methods if not key.startswith("_")}
    return found


def place():
    return [collective.get_rank(), collective.get_world_size(), collective.is_distributed()]


def odd_arrays(rank):
    grid = np.arange(12.0).reshape(3, 4) * (rank + 1)
    arrays = {
        "matrix": grid,
        "transposed": grid.T,
        "strided": grid[::-1, ::2],
        "repeated": np.broadcast_to(grid[1], (2, 4)),
        "read-only": np.frombuffer(grid.tobytes()),
        "unaligned": np.frombuffer(b"." + grid.tobytes(), offset=1),
        "scalar": np.array(rank),
        "empty": np.empty((0, 3)),
        "beyond float64": np.array([1 + np.finfo(np.longdouble).eps]) * (rank == 0),
        "swapped": grid.astype(grid.dtype.newbyteorder()),
        "list": [1.0],
        **{name: np.ones(2, name) for name in ("bool", "complex64", "object", "timedelta64[s]", "U1")},
    }
    return {name: outcome(collective.allreduce, array, Op.SUM) for name, array in arrays.items()} | {"input": str(grid)}


def everything():
    rank, size = collective.get_rank(), collective.get_world_size()
    seen = {"place": place(), "host": collective.get_processor_name(), **odd_arrays(rank)}
    random = np.random.default_rng(rank)
    for name in TYPES:
        # Whole numbers, whose sum does not depend on the order.
        values = random.integers(0 if name[0] == "u" else -40, 40, 7).astype(name)
        seen |= {f"{name} {op.name}": outcome(collective.allreduce, values, op) for op in Op}
    for root in range(size):
        value = {"root": root, "text": "é" * 100} if rank == root else None
        seen[f"broadcast {root}"] = outcome(collective.broadcast, value, root)
    seen["print"] = outcome(collective.communicator_print, 42)
    return seen


def job(tasks, body, spell=str.lower):
    tracker = trackers.RabitTracker(n_workers=len(tasks), host_ip=HOST, sortby="task", timeout=60)
    tracker.start()
    address = tracker.worker_args()

    def worker(task):
        args = collective.Config(retry=2, timeout=60).get_comm_config(address | {"dmlc_task_id": task})
        with collective.CommunicatorContext(**{spell(key): value for key, value in args.items()}) as entered:
            seen = body()
        shared = sorted(key for key in entered if "nccl" not in key and "secret" not in key.lower())
        return {"inside": seen, "after": place(), "args": shared}

    with concurrent.futures.ThreadPoolExecutor(len(tasks)) as pool:
        seen = dict(zip(tasks, pool.map(worker, tasks), strict=True))
    types = {key: type(value).__name__ for key, value in address.items() if "secret" not in key}
    return seen | {"types": types, "wait": outcome(tracker.wait_for, 60), "free": outcome(tracker.free)}


def on_another_thread():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return [place(), pool.submit(place).result(), outcome(collective.allreduce, np.ones(1), 9)]


def alone():
    seen = {"before init": everything(), "finalize": outcome(collective.finalize)}
    seen["signal"] = outcome(collective.signal_error)
    seen["communicator"] = outcome(collective.init, dmlc_communicator="none such")
    seen["init twice"] = [outcome(collective.init), outcome(collective.init, unknown=1), place()]
    collective.finalize()
    return seen


def worker_ports():
    if not hasattr(collective.Config, "worker_port"):
        return {}
    ports = {"none": None, "fixed": 5000, "any": 0, "callback": lambda: 5001}
    configs = {name: collective.Config(worker_port=port) for name, port in ports.items()}
    seen = {name: [config.update_worker_args({"a": 1}), config.get_comm_config({})] for name, config in configs.items()}
    for port in (-1, 65536):
        tracker = trackers.RabitTracker(1, HOST)
        tracker.start()
        args = tracker.worker_args()
        seen[f"port {port}"] = outcome(collective.init, **args, dmlc_worker_port=port)
        with collective.CommunicatorContext(**args, dmlc_worker_port=0):
            seen[f"after port {port}"] = place()
        tracker.wait_for(60)
    return seen


def bad_trackers():
    with socket.create_server((HOST, 0)) as holder:
        return {
            "sortby": outcome(trackers.RabitTracker, 1, HOST, sortby="age"),
            "no workers": outcome(trackers.RabitTracker, 0, HOST),
            "port in use": outcome(trackers.RabitTracker, 1, HOST, holder.getsockname()[1]),
            "not started": outcome(trackers.RabitTracker(1, HOST).wait_for, 1),
            "family": int(trackers.get_family(HOST)),
        }


report = {
    "interface": interface(collective) | interface(trackers),
    "config": dataclasses.asdict(collective.Config()),
    "alone": alone(),
    "bad trackers": bad_trackers(),
    "worker_port": worker_ports(),
    "three": job(["c", "a", "b"], everything),
    "one": job(["a"], place),
    "upper case": job(["1", "0"], on_another_thread, str.upper),
}
Path(sys.argv[2]).write_text(json.dumps(report))
