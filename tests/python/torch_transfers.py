"""Checks of sends and receives, which each rank of a job runs."""

import random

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


def check_a_receive_of_another_size_fails_alone(rank):
    after, before = neighbours(rank)
    sends = [dist.isend(torch.ones(length), after, tag=4) for length in (3, 2)]
    received = torch.zeros(2)
    with pytest.raises(dist.DistBackendError, match=f"rank {before} sent 12 bytes with tag 4, but the tensor holds 8"):
        dist.recv(received, before, tag=4)
    same(received, torch.zeros(2))
    same(dist.irecv(received, before, tag=4).get_future().wait(), [torch.ones(2)])
    for send in sends:
        send.wait()


def check_any_source_in_a_group_of_two(rank):
    pair = dist.new_group([0, 2])
    if rank == 2:
        dist.send(torch.ones(2), 0, pair)
    if rank == 0:
        assert dist.recv(received := torch.zeros(2), group=pair) == 2
        same(received, torch.ones(2))
    dist.destroy_process_group(pair)
