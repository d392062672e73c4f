"""A rank's own counters, as `Group.counters` gives them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from . import _core


@dataclass(frozen=True)
class CallCounters:
    """Of one kind of call. The bytes are those of a call's larger buffer, and the time includes waiting."""

    calls: int
    bytes: int
    seconds: float


@dataclass(frozen=True)
class InterfaceCounters:
    """Of one network interface or adapter. The rate is that of the past 10 s."""

    sent_bytes: int
    received_bytes: int
    resent_bytes: int
    failovers: int
    sent_bytes_per_second: int


@dataclass(frozen=True)
class Counters:
    """What one rank has done so far. `dataclasses.asdict` makes it fit for JSON.

    `calls` and `gpu_calls` are the group's, by a name such as "all_reduce" or "send/recv". `peer_wait_seconds` is by
    rank in the group, and `interfaces` by name; both cover all groups. What has nothing to count is absent.
    """

    calls: dict[str, CallCounters]
    gpu_calls: dict[str, CallCounters]
    peer_wait_seconds: dict[int, float]
    interfaces: dict[str, InterfaceCounters]


def read(group_handle: int) -> Counters:
    calls: dict[tuple[bool, str], dict[str, Any]] = defaultdict(dict)
    interfaces: dict[str, dict[str, int]] = defaultdict(dict)
    counters = Counters({}, {}, {}, {})
    for name, value, call, on_gpu, peer, interface in _core.group_counters(group_handle):
        if call:
            calls[on_gpu, call][name.removeprefix("call_")] = value if name == "call_seconds" else int(value)
        elif peer is None:
            interfaces[interface][name.removeprefix("interface_")] = int(value)
        else:
            counters.peer_wait_seconds[peer] = value
    for (on_gpu, call), values in calls.items():
        (counters.gpu_calls if on_gpu else counters.calls)[call] = CallCounters(**values)
    counters.interfaces.update((interface, InterfaceCounters(**values)) for interface, values in interfaces.items())
    return counters
