"""Group.counters."""

import dataclasses
import json
import time

import numpy as np
import pytest

import tutti
from jobs import as_threads


def test_calls_are_counted_for_their_group_and_outlast_its_failure():
    def body(world):
        group = world.split(0)
        assert group.counters().calls == {}
        for _ in range(3):
            group.all_reduce(np.ones(10_001))
        group.barrier()
        world.barrier()
        group.abort()
        return group.counters()

    for counters in as_threads(2, body):
        assert {name: (call.calls, call.bytes) for name, call in counters.calls.items()} == {
            "all_reduce": (3, 240_024),
            "barrier": (1, 0),
        }
        assert counters.calls["all_reduce"].seconds > 0
        assert counters.gpu_calls == counters.interfaces == {}
        assert '"all_reduce": {"calls": 3, "bytes": 240024,' in json.dumps(dataclasses.asdict(counters))


def test_a_wait_is_by_peer_and_traffic_by_interface():
    worlds = {}

    def body(world):
        worlds[world.rank] = world
        world.barrier()
        data = np.zeros(1_000_000, np.uint8)
        if world.rank == 1:
            world.recv(data, 0)
        else:
            deadline = time.monotonic() + 30
            while worlds[1].counters().peer_wait_seconds.get(0, 0) < 0.05 and time.monotonic() < deadline:
                time.sleep(0.005)
            world.send(data, 1)
        return world.counters()

    counters = as_threads(2, body, TUTTI_SHM="0", TUTTI_NET_PLUGIN="socket")[1]
    assert list(counters.peer_wait_seconds) == [0] and counters.peer_wait_seconds[0] >= 0.05
    assert 1_000_000 <= counters.interfaces["lo"].received_bytes < 1_050_000
    assert counters.interfaces["lo"].sent_bytes < 50_000


def test_a_destroyed_group_has_none():
    def body(world):
        group = world.split(0)
        group.destroy()
        with pytest.raises(tutti.StaleHandleError):
            group.counters()

    as_threads(1, body)
