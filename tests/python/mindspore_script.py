"""Usage: mindspore_script.py PACKAGE. One of three workers of PACKAGE.communication. Writes PACKAGE-RANK.json."""

import importlib
import inspect
import json
import os
import sys
from pathlib import Path
from unittest import mock

import mindspore as ms
import numpy as np
from mindspore._c_expression import GroupOptions

PACKAGE = sys.argv[1]
comm = importlib.import_module(f"{PACKAGE}.communication")
management = importlib.import_module(f"{PACKAGE}.communication.management")
GETTERS = [comm.get_rank, comm.get_group_size, comm.get_local_rank, comm.get_local_rank_size]


def outcome(function, *arguments, **keywords):
    try:
        return repr(function(*arguments, **keywords))
    except Exception as error:
        return f"raises {type(error).__name__}"


def interface():
    def describe(value):
        if not inspect.isfunction(value):
            return value if isinstance(value, str) else value.__name__
        return [f"{item.kind} {item.name}={item.default}" for item in inspect.signature(value).parameters.values()]

    return {name: [describe(getattr(module, name)) for module in (comm, management)] for name in comm.__all__}


def state():
    return [comm.GlobalComm.BACKEND, comm.GlobalComm.WORLD_COMM_GROUP, comm.GlobalComm.INITED]


def group_facts(*group):
    seen = {getter.__name__: outcome(getter, *group) for getter in GETTERS}
    seen["ranks"] = outcome(comm.get_process_group_ranks, *group)
    for rank in (0, 1, 2, 3, "0") if group else ():
        seen[f"to world {rank!r}"] = outcome(comm.get_world_rank_from_group_rank, *group, rank)
        seen[f"from world {rank!r}"] = outcome(comm.get_group_rank_from_world_rank, rank, *group)
    return seen


def before_init():
    seen = {
        "state": state(),
        "create": outcome(comm.create_group, "g", [0]),
        "destroy": outcome(comm.destroy_group, "g"),
    }
    seen["backends"] = [outcome(comm.init, name) for name in (1, "gloo") if os.getenv("MS_ROLE") != "MS_SCHED"]
    launched = {"RANK_ID": "5", "RANK_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_RANK_SIZE": "4"}
    for name, variables in {"alone": {}, "launched": launched, "garbled": {"RANK_ID": "five"}}.items():
        with mock.patch.dict(os.environ, variables, clear=True):
            seen[name] = group_facts("g")
    return seen


def groups(rank):
    world = comm.GlobalComm.WORLD_COMM_GROUP
    seen = {
        "default": group_facts(),
        "world": group_facts(world),
        "unknown": group_facts("g"),
        "number": group_facts(1),
    }
    options = GroupOptions()
    options.hccl_config = {"hccl_buffer_size": 400}
    for name, ranks in {"all": [1, 2, 0], "pair": [2, 0]}.items():
        if rank in ranks:  # MindSpore fails on a rank that is no member.
            comm.create_group(name, ranks, options=options)
            seen[name] = group_facts(name)
            seen[f"{name} again"] = [outcome(comm.create_group, name, other) for other in (ranks, sorted(ranks))]
            comm.destroy_group(name)
            seen[f"{name} destroyed"] = group_facts(name)
    mistakes = [
        (1, [0]),
        ("g", (0, 1)),
        ("g", []),
        ("g", [0, 0]),
        ("g", [0.0]),
        ("g", [0, 1, 2], {}),
        ("g", [0, 1, 2, 7]),
    ]
    seen["mistakes"] = {repr(arguments): outcome(comm.create_group, *arguments) for arguments in mistakes}
    seen["create the world"] = outcome(comm.create_group, world, [0, 1, 2])
    seen["destroy"] = [outcome(comm.destroy_group, group) for group in (world, None)]
    return seen


def tensors(rank):
    """The one part that differs: MindSpore's collectives are operators, and Tutti's are a group's methods."""

    def own():
        return ms.Tensor(np.arange(6, dtype=np.float32).reshape(2, 3)) + rank

    if PACKAGE == "mindspore":
        results = ms.ops.AllReduce()(own()), ms.ops.AllGather()(own()), ms.ops.Broadcast(1)((own(),))[0]
    else:
        world = importlib.import_module("tutti").world()
        results = own(), ms.ops.zeros((6, 3)), own()
        world.all_reduce(results[0])
        world.all_gather(own(), out=results[1])
        world.broadcast(results[2], 1)
    names = "sum", "gathered", "broadcast"
    return {name: f"{result.dtype} {result.asnumpy().tolist()}" for name, result in zip(names, results, strict=True)}


ms.set_device("CPU")
report = {"interface": interface(), "before init": before_init()}
comm.init()
rank = comm.get_rank()
report |= {"state": state(), "tensors": tensors(rank), "groups": groups(rank), "release": outcome(comm.release)}
Path(f"{PACKAGE}-{rank}.json").write_text(json.dumps(report))
