"""Checks of sends and receives, which each rank of a job runs."""

import random
import threading
import time

import pytest
import torch
import torch.distributed as dist

from torch_collectives import SIZE, same, strided, values

# More than any link holds for a receive that has not come.
LARGE = 1_500_000


def neighbours(rank):
    return (rank + 1) % SIZE, (rank - 1) % SIZE


def check_blocking_sends_around_a_ring(rank):
    after, before = neighbours(rank)
    token = torch.zeros(3)
    if rank == 0:
        dist.send(token + 1, after)
    assert dist.recv(token, before) == before
    if rank != 0:
        dist.send(token + 1, after)
    same(token, torch.full((3,), float(rank or SIZE)))


def check_large_transfers_that_cross(rank):
    after, before = neighbours(rank)
    for order in (list, reversed):
        received = torch.zeros(LARGE)
        batch = [dist.P2POp(dist.isend, values(rank, LARGE), after), dist.P2POp(dist.irecv, received, before)]
        for work in dist.batch_isend_irecv(list(order(batch))):
            work.wait()
        same(received, values(before, LARGE))


def check_tags_received_one_by_one_in_reverse(rank):
    after, before = neighbours(rank)
    lengths = [LARGE, 0, 5, 40_000]
    sends = [dist.isend(values(rank + tag, length), after, tag=tag) for tag, length in enumerate(lengths)]
    for tag, length in reversed(list(enumerate(lengths))):
        dist.recv(received := torch.zeros(length), before, tag=tag)
        same(received, values(before + tag, length))
    for send in sends:
        send.wait()


def check_random_traffic_matches_by_peer_and_tag_in_order(rank):
    def message(sender, receiver, tag, turn):
        seed = hash((sender, receiver, tag, turn)) % 2**31
        return values(seed, [0, 1, 300, 9_000][seed % 4], 3)

    shuffled = [(is_send, peer, tag) for is_send in (True, False) for peer in range(SIZE) for tag in (0, 1, 77)] * 4
    random.Random(rank).shuffle(shuffled)
    works, receipts = [], []
    for index, (is_send, peer, tag) in enumerate(shuffled):
        turn = shuffled[:index].count((is_send, peer, tag))
        lay = strided if index % 3 == 0 else torch.clone
        if is_send:
            works.append(dist.isend(lay(message(rank, peer, tag, turn)), peer, tag=tag))
        else:
            expected = message(peer, rank, tag, turn)
            receipts.append((lay(expected * 0), expected))
            works.append(dist.irecv(receipts[-1][0], peer, tag=tag))
    dist.barrier()
    for work in works:
        work.wait()
    for received, expected in receipts:
        same(received, expected)


def check_negative_tags_are_tags_of_their_own(rank):
    after, before = neighbours(rank)
    tags = [-1, 2**31 - 1, -(2**31), 0, -2]
    sends = [dist.isend(torch.tensor([tag]), after, tag=tag) for tag in tags]
    for tag in reversed(tags):
        dist.recv(received := torch.tensor([7]), before, tag=tag)
        assert received.item() == tag
    for send in sends:
        send.wait()


def check_a_receive_of_another_size_fails_its_group(rank):
    group = dist.new_group()
    with pytest.raises(dist.DistBackendError, match=r"(?=.*\b13\b)(?=.*\b12\b)"):
        if rank == 0:
            dist.send(torch.ones(13), 1, group, tag=4)
        if rank == 1:
            dist.recv(torch.zeros(12), 0, group, tag=4)
        dist.barrier(group)
    dist.barrier()
    dist.destroy_process_group(group)


def check_futures_and_polling_need_no_wait(rank):
    after, before = neighbours(rank)
    by_future, by_polling = strided(torch.zeros(LARGE)), strided(torch.zeros(5))
    future = dist.irecv(by_future, before, tag=1).get_future().then(lambda done: done.value()[0].clone())
    work = dist.irecv(by_polling, before, tag=2)
    sent = dist.isend(values(rank, LARGE), after, tag=1).get_future()
    dist.isend(values(rank, 5), after, tag=2)
    same(future.wait(), values(before, LARGE))
    while not work.is_completed():
        time.sleep(0.001)
    same(by_polling, values(before, 5))
    sent.wait()


def check_a_callback_that_blocks_holds_up_no_other_peers(rank):
    if rank == 0:
        is_blocked, may_end = threading.Event(), threading.Event()
        first, second = (dist.irecv(torch.zeros(1), peer).get_future() for peer in (1, 2))
        blocked = first.then(lambda _: is_blocked.set() or may_end.wait(50))
        second.then(lambda _: may_end.set())
    dist.barrier()
    if rank == 1:
        dist.send(torch.ones(1), 0)
    assert rank != 0 or is_blocked.wait(50)
    dist.barrier()
    if rank == 2:
        dist.send(torch.ones(1), 0)
    assert rank != 0 or blocked.wait()


def check_any_source(rank):
    if rank == 1:
        received = torch.zeros(LARGE)
        sources = []
        for _ in range(SIZE - 1):
            sources.append(dist.recv(received, tag=6))
            same(received, values(sources[-1], LARGE))
        assert sorted(sources) == [0, 2]
    else:
        dist.send(values(rank, LARGE), 1, tag=6)


def check_any_source_in_a_group_of_two(rank):
    pair = dist.new_group([0, 2])
    if rank == 2:
        dist.send(torch.ones(2), 0, pair)
    if rank == 0:
        received = torch.zeros(2)
        assert dist.recv(received, group=pair) == 2
        same(received, torch.ones(2))
    dist.destroy_process_group(pair)
