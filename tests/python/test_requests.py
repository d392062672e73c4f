"""Sends and receives with tags, and asynchronous calls that take no threads."""

import concurrent.futures
import gc
import random
import time
import weakref

import numpy as np
import pytest

import tutti
from jobs import as_processes, as_threads
from test_calls import expect

# More than any link holds for a receive that has not come.
LARGE = 1_000_003


def message(sender, receiver, tag, turn):
    count = [0, 1, 301, 40_001][(sender + receiver + tag + turn) % 4]
    return np.arange(count) + 1000 * sender + 100 * receiver + 10 * tag + turn


@pytest.mark.parametrize("shared_memory", ["1", "0"])
def test_random_traffic_matches_by_peer_and_tag_then_in_order(shared_memory):
    def body(world):
        calls = [
            (is_send, peer, tag) for is_send in (True, False) for peer in range(3) for tag in (0, 1, 2**31 - 1)
        ] * 4
        random.Random(world.rank).shuffle(calls)
        sends, receipts = [], []
        for index, (is_send, peer, tag) in enumerate(calls):
            turn = calls[:index].count((is_send, peer, tag))
            if is_send:
                sends.append(world.isend(message(world.rank, peer, tag, turn), peer, tag))
            else:
                expected = message(peer, world.rank, tag, turn)
                received = np.zeros_like(expected)
                receipts.append((world.irecv(received, peer, tag), peer, tag, received, expected))
        for request, peer, tag, received, expected in receipts:
            assert request.wait() and request.test() and (request.peer, request.tag) == (peer, tag)
            expect(received, expected)
        assert all(send.wait() for send in sends)

    as_threads(3, body, TUTTI_SHM=shared_memory)


def test_wildcards_tell_the_peer_and_the_tag():
    def body(world):
        if world.rank != 0:
            world.barrier()
            for tag in (7, 5):
                world.isend(np.array([world.rank, tag]), 0, tag).wait()
            return
        received = np.zeros((4, 2), int)
        requests = [world.irecv(row, tutti.ANY_RANK, tutti.ANY_TAG) for row in received]
        assert not requests[0].test() and not requests[0].wait(0.01)
        assert (requests[0].peer, requests[0].tag) == (None, None)
        world.barrier()
        assert all(request.wait() for request in requests)
        assert [[request.peer, request.tag] for request in requests] == received.tolist()
        assert [[tag for peer, tag in received if peer == sender] for sender in (1, 2)] == [[7, 5], [7, 5]]

    as_threads(3, body)


def test_every_kind_of_transfer_has_tag_0_and_one_order():
    def body(world):
        arrays = [np.full(LARGE if turn % 5 == 0 else 3, turn * (1 - world.rank)) for turn in range(24)]
        plain, tagged = (world.send, world.isend) if world.rank == 0 else (world.recv, world.irecv)
        peer, seeded, handles = 1 - world.rank, random.Random(world.rank), []
        for array in arrays:
            kind = seeded.randrange(4)
            handles.append(tagged(array, peer) if kind == 0 else plain(array, peer, async_op=kind != 1))
        assert all(handle is None or handle.wait() for handle in handles)
        assert [np.unique(array).tolist() for array in arrays] == [[turn] for turn in range(24)]

    as_threads(2, body)


def test_a_cancelled_receive_takes_no_message_and_leaves_the_group_usable():
    def body(world):
        if world.rank == 1:
            world.barrier()
            send = world.isend(np.ones(LARGE), 0, 3)
            assert not send.cancel() and send.wait()
            return
        received = np.zeros(LARGE)
        alone, awaited = (world.irecv(received, 1, 3) for _ in range(2))
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            wait = pool.submit(awaited.wait)
            time.sleep(0.05)
            assert alone.cancel() and awaited.cancel()
        for call in (alone.test, alone.wait, awaited.wait, wait.result):
            with pytest.raises(tutti.AbortedError, match="cancelled"):
                call()
        world.barrier()
        last = world.irecv(received, 1, 3)
        assert last.wait() and not last.cancel() and received.all()

    as_threads(2, body)


def test_a_receive_times_out_only_once_it_is_waited_for():
    def body(world):
        request = world.irecv(np.zeros(1), 0, 9)
        assert not request.wait(1.5)
        world.check()
        with pytest.raises(tutti.TimedOutError):
            request.wait()

    as_threads(1, body, TUTTI_TIMEOUT="1")


def test_another_count_or_type_fails_the_group():
    def body(world):
        for sent in (np.zeros(3), np.zeros(2, np.int64)):
            group = world.split(0)
            with pytest.raises(tutti.MismatchError):
                (group.isend(sent, 1, 4) if group.rank == 0 else group.irecv(np.zeros(2), 0, 4)).wait()
                group.barrier()

    as_threads(2, body)


def test_a_groups_end_completes_sends_cancels_receives_and_lets_go_of_their_arrays():
    def body(world):
        group, array = world.split(0), np.full(LARGE, 1 - world.rank)
        if world.rank == 1:
            time.sleep(0.05)
            return group.irecv(array, 0, 2).wait() and array.all()
        unused = np.zeros(1)
        alive = [weakref.ref(array), weakref.ref(unused)]
        group.isend(array, 1, 2)
        unanswered = group.irecv(unused, 1, 8)
        del array, unused
        gc.collect()
        assert all(array() is not None for array in alive)
        group.destroy()
        with pytest.raises(tutti.StaleHandleError):
            unanswered.wait()
        return [array() for array in alive]

    assert as_threads(2, body) == [[None, None], True]


def test_dropped_requests_do_not_pile_up():
    def body(world):
        alive = []
        for _ in range(1000):
            world.isend(array := np.ones(1), 0)
            alive.append(weakref.ref(array))
            world.irecv(np.zeros(1), 0).wait()
        assert sum(array() is not None for array in alive) < 100

    as_threads(1, body)


def test_threads_do_not_grow_with_groups_and_peers():
    ranks = as_processes(
        3,
        """
        import os
        import numpy as np, tutti

        world = tutti.init()

        def threads_with(count):
            handles = []
            for group in [world.split(0) for _ in range(count)]:
                handles.append(group.barrier(async_op=True))
                for peer in {0, 1, 2} - {world.rank}:
                    handles += [group.irecv(np.zeros(1), peer, 1), group.recv(np.zeros(1), peer, async_op=True)]
                    handles += [group.isend(np.ones(1), peer, 1), group.send(np.ones(1), peer, async_op=True)]
            threads = len(os.listdir("/proc/self/task"))
            assert all(handle.wait() for handle in handles)
            return threads

        print(-threads_with(1) + threads_with(12))
        """,
    )
    assert all(rank.returncode == 0 and int(rank.stdout) <= 1 for rank in ranks), ranks
