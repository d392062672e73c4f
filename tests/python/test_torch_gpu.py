"""The backend's path for GPU tensors, on the emulated device, which torch_device.cpp shows to PyTorch."""

import ctypes
import datetime
import pickle
import types

import pytest
import torch
import torch.distributed as dist

from torch_collectives import same, values
from torch_jobs import join, passes_on_ranks
from tutti import _paths
from tutti.torch._native import torch_version

FOLDER = _paths.PREFIX / "lib/tutti-test"
EXTENSION = FOLDER / "libtorch-device-{}.{}.so".format(*torch_version())
GPU = "emulated:0"
# More than the queues between two GPUs hold.
LARGE = 300_000

pytestmark = pytest.mark.skipif(not EXTENSION.exists(), reason="needs a build tree for this PyTorch, 2.11 or newer")


def on_gpus(size, body):
    def with_device(rank, store):
        ctypes.CDLL(FOLDER / "libtutti-device-emulated.so", ctypes.RTLD_GLOBAL)
        device = ctypes.CDLL(EXTENSION)
        device.start_device()
        torch.utils.rename_privateuse1_backend("emulated")
        module = types.SimpleNamespace(is_available=lambda: True, current_device=lambda: 0, device_count=lambda: 1)
        torch._register_device_module("emulated", module)
        join("cpu:tutti,emulated:tutti", store, rank, size, device_id=torch.device(GPU))
        body(rank, device)
        dist.destroy_process_group()

    passes_on_ranks(size, with_device, backend=None, TUTTI_PLUGIN_PATH=str(FOLDER), TUTTI_GPU_BLOCKS="2")


def late(device, tensor):
    """A copy that the current stream makes after a while, so that a call which does not wait for it gets garbage."""
    source = tensor.to(GPU)
    device.occupy_stream(30)
    return source.clone()


def test_collectives_keep_to_the_order_of_streams_and_hold_their_memory():
    def body(rank, device):
        total = values(0, 1001) + values(1, 1001)
        dist.all_reduce(blocking := late(device, values(rank, 1001)))
        same(blocking.cpu(), total)

        # Rank 0 lets go of its input long before rank 1 comes for it.
        device.occupy_stream(100 * rank)
        gathered = torch.empty(2 * LARGE, device=GPU)
        work = dist.all_gather_into_tensor(gathered, late(device, values(rank, LARGE)), async_op=True)
        work.wait()
        same(gathered.cpu(), torch.cat([values(0, LARGE), values(1, LARGE)]))

        columns = late(device, values(rank, 12).view(3, 4)).t()
        future = dist.all_reduce(columns, async_op=True).get_future()
        same(future.wait()[0].cpu(), (values(0, 12) + values(1, 12)).view(3, 4).t())

        blocks = [torch.empty(3 + other, device=GPU) for other in range(2)]
        dist.all_gather(blocks, late(device, values(rank, 3 + rank)))
        same(blocks[1].cpu(), values(1, 4))
        dist.barrier()
        entries = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())["entries"]
        assert [entry["state"] for entry in entries] == ["completed"] * 5

    on_gpus(2, body)


def test_sends_and_receives_cross_without_touching_the_host():
    def body(rank, device):
        for is_batch in (False, True):
            sent, received = late(device, values(rank, LARGE)), torch.empty(LARGE, 2, device=GPU)[:, 0]
            before = device.count_bytes_through_host()
            if is_batch:
                [work] = dist.batch_isend_irecv(
                    [dist.P2POp(dist.irecv, received, 1 - rank), dist.P2POp(dist.isend, sent, 1 - rank)]
                )
                work.get_future().wait()
            else:
                for work in [dist.isend(sent, 1 - rank), dist.irecv(received, 1 - rank)]:
                    work.wait()
            assert device.count_bytes_through_host() == before
            same(received.cpu(), values(1 - rank, LARGE))

    on_gpus(2, body)


def test_a_batch_of_receives_may_come_before_one_of_sends():
    def body(rank, device):
        received = [torch.empty(LARGE, device=GPU) for _ in range(2)]
        sent = [values(rank + index, LARGE).to(GPU) for index in range(2)]
        works = dist.batch_isend_irecv([dist.P2POp(dist.irecv, tensor, 1 - rank) for tensor in received])
        works += dist.batch_isend_irecv([dist.P2POp(dist.isend, tensor, 1 - rank) for tensor in sent])
        for work in works:
            work.wait()
        same([tensor.cpu() for tensor in received], [values(1 - rank + index, LARGE) for index in range(2)])

    on_gpus(2, body)


def test_destroying_a_group_ends_only_a_receive_that_nobody_has_waited_for():
    def body(rank, device):
        unwanted, wanted = (dist.new_group(timeout=datetime.timedelta(hours=1)) for _ in range(2))
        received = torch.empty(5, device=GPU)
        if rank == 0:
            dist.recv(received, 1, wanted)
            dist.destroy_process_group(wanted)
            same(received.cpu(), values(1, 5))
        else:
            dist.irecv(received, 0, unwanted)
            dist.destroy_process_group(unwanted)
            device.occupy_stream(500)
            dist.send(late(device, values(1, 5)), 0, wanted)
        dist.barrier()

    on_gpus(2, body)


def test_tags_match_and_types_are_checked():
    def body(rank, device):
        if rank == 0:
            for work in [dist.isend(late(device, values(tag, 5)), 1, tag=tag) for tag in (1, 2)]:
                work.wait()
        else:
            for tag in (2, 1):
                received = torch.empty(5, device=GPU)
                assert dist.recv(received, tag=tag) == 0
                same(received.cpu(), values(tag, 5))

        group = dist.new_group()
        tensor = torch.empty(4, dtype=[torch.uint8, torch.bool][rank], device=GPU)
        with pytest.raises(dist.DistBackendError, match="uint8 with label 1"):
            (dist.irecv if rank else dist.isend)(tensor, 1 - rank, group).wait(datetime.timedelta(seconds=60))
            dist.barrier(group)
        with pytest.raises(ValueError, match="needs a tag other than 0"):
            dist.recv(tensor, group=dist.new_group())

    on_gpus(2, body)


def test_coalesced_calls_have_a_future():
    def body(rank, device):
        tensors = [late(device, values(rank, length)) for length in (5, LARGE)]
        with dist._coalescing_manager(device=torch.device(GPU), async_ops=True) as block:
            for tensor in tensors:
                dist.all_reduce(tensor)
        [work] = block.works
        for result, length in zip(work.get_future().wait(), (5, LARGE), strict=True):
            same(result.cpu(), values(0, length) + values(1, length))

    on_gpus(2, body)


def test_groups_are_split_and_made_under_a_device_id():
    def body(rank, device):
        for group in (dist.split_group(split_ranks=[[0, 2]]), dist.new_group([0, 2])):
            if rank != 1:
                dist.all_reduce(total := torch.tensor([rank + 1.0]).to(GPU), group=group)
                assert total.cpu().item() == 4

    on_gpus(3, body)
