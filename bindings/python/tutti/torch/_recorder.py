"""Adds Tutti's calls to the dumps of PyTorch's flight recorder, in the form that `torchfrtrace` reads.

`_dump_fr_trace` and `_dump_fr_trace_json` get the last `TORCH_FR_BUFFER_SIZE` calls, by default 2,000. The entries have
no stack traces or threads. Dumps that PyTorch makes in C++, as its debug server does, lack them.
"""

import functools
import json
import pickle
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from . import _groups
from ._native import Native
from ._patch import decorate_built_in

# Far above the numbers that PyTorch gives the groups of its own backends.
_FIRST_GROUP_ID = 1_000_000

# The analyser's words for calls, where they differ from Tutti's.
_CALL_NAMES = {
    "all_gather_coalesced": "ALLGATHER_coalesced",
    "all_gather_single": "_all_gather_base",
    "all_gather_single_coalesced": "all_gather_into_tensor_coalesced",
    "all_reduce_coalesced": "allreduce_coalesced",
    "all_to_all_single": "all_to_all",
    "gather_single": "gather",
    "monitored_barrier": "barrier",
    "reduce_scatter_single": "_reduce_scatter_base",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
}


def _entry(record: tuple[Any, ...]) -> dict[str, Any]:
    number, group, call, collectives, transfers, timeout_ms, peer, created, completed, ended, inputs, tensors = record
    name, description, _, rank = _groups.history[group]
    is_transfer = call == "send" or call.startswith("recv")
    if is_transfer:
        call = f"send {rank}->{peer}" if call == "send" else f"recv {rank}<-{max(peer, -1)}"
    return {
        "record_id": number,
        "pg_id": _FIRST_GROUP_ID + group,
        "process_group": (name, description),
        "collective_seq_id": collectives,
        "p2p_seq_id": transfers,
        "op_id": collectives + transfers,
        # The analyser refuses a library that it does not know.
        "profiling_name": f"gloo:{_CALL_NAMES.get(call, call)}",
        "backend": "tutti",
        "time_created_ns": created,
        "input_dtypes": [dtype for dtype, _ in tensors[:inputs]],
        "input_sizes": [sizes for _, sizes in tensors[:inputs]],
        "output_dtypes": [dtype for dtype, _ in tensors[inputs:]],
        "output_sizes": [sizes for _, sizes in tensors[inputs:]],
        "state": "completed" if completed else "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": completed or None,
        "retired": bool(ended),
        "timeout_ms": timeout_ms,
        "is_p2p": is_transfer,
        "frames": [],
        "thread_id": "",
        "thread_name": "",
    }


def _add_calls(trace: dict[str, Any], native: Native, has_calls: bool, has_only_open: bool, number_as: Any) -> None:
    entries = [_entry(record) for record in sorted(native.records())]
    for name, description, members, _ in _groups.history:
        trace["pg_config"][name] = {"name": name, "desc": description, "ranks": str(members)}
    for entry in entries:
        stages = ("enqueued", "started", "completed")
        status = trace["pg_status"].setdefault(
            str(entry["pg_id"]), {f"last_{stage}_collective": number_as(-1) for stage in stages}
        )
        for stage in stages if entry["state"] == "completed" else stages[:1]:
            status[f"last_{stage}_collective"] = number_as(entry["collective_seq_id"])
    if has_calls:
        shown = [entry for entry in entries if not (has_only_open and entry["state"] == "completed")]
        trace["entries"] = sorted(trace.get("entries", []) + shown, key=lambda entry: entry["time_created_ns"])


def _with_tutti(native: Native, parameters: tuple[str, ...], codec: Any, plain: Any) -> Any:
    @functools.wraps(plain)
    def dump(*args: Any, **kwargs: Any) -> bytes:
        dumped: bytes = plain(*args, **kwargs)
        given = dict(zip((*parameters, "backend"), args, strict=False)) | kwargs
        if given.get("backend", "gloo") not in ("gloo", "tutti"):
            return dumped
        trace = codec.loads(dumped)
        has_calls, has_only_open = given.get("includeCollectives") is not False, bool(given.get("onlyActive"))
        _add_calls(trace, native, has_calls, has_only_open, str if codec is json else int)
        return json.dumps(trace).encode() if codec is json else pickle.dumps(trace)

    return dump


def install(native: Native) -> None:
    bindings: Any = torch._C._distributed_c10d
    for dump, parameters, codec in (
        (bindings._dump_fr_trace, ("includeCollectives", "includeStackTraces", "onlyActive"), pickle),
        (bindings._dump_fr_trace_json, ("includeCollectives", "onlyActive"), json),
    ):
        decorate_built_in(dump, functools.partial(_with_tutti, native, parameters, codec))
    # Newer versions would record each call themselves, which takes longer than a short call does.
    self_recording: set[str] = getattr(c10d, "_FR_SELF_RECORDING_BACKENDS", set())
    self_recording.add("tutti")
