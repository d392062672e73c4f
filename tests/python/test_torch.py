"""The backend "tutti" of torch.distributed: its calls, groups and faults."""

import concurrent.futures
import datetime
import gc
import os
import signal
import time

import pytest
import torch
import torch.distributed as dist

import jobs
import torch_collectives
import torch_order
import torch_transfers
import tutti.torch
from torch_jobs import DIED, join, on_ranks, passes_on_ranks, sum_of_ranks
from tutti.torch import _native

SHORT = datetime.timedelta(milliseconds=200)


@pytest.mark.parametrize(
    ("checks", "settings"),
    [(torch_collectives, {}), (torch_order, {}), (torch_transfers, {}), (torch_transfers, {"TUTTI_SHM": "0"})],
    ids=["collectives", "order", "transfers", "transfers-by-tcp"],
)
def test_calls(checks, settings):
    def body(rank):
        for name, check in list(vars(checks).items()):  # A warning adds to it.
            if name.startswith("check_"):
                check(rank)

    passes_on_ranks(torch_collectives.SIZE, body, **settings)


def test_a_process_group_has_its_own_counters():
    def body(rank):
        alone = dist.new_group([0])
        before = tutti.torch.counters().calls.get("all_reduce", tutti.CallCounters(0, 0, 0))
        dist.all_reduce(torch.ones(1000))
        after = tutti.torch.counters(dist.group.WORLD).calls["all_reduce"]
        assert (after.calls - before.calls, after.bytes - before.bytes) == (1, 4000)
        if rank == 0:
            assert "all_reduce" not in tutti.torch.counters(alone).calls
        else:
            with pytest.raises(ValueError, match="not in the process group"):
                tutti.torch.counters(alone)

    passes_on_ranks(2, body)


def test_the_setting_compresses_long_sums():
    def body(_rank):
        values, block = torch.full((100_000,), 1.001), torch.empty(50_000)
        dist.reduce_scatter_tensor(block, values)
        dist.all_reduce(values)
        assert (values == 2).all() and torch.equal(block, torch.full_like(block, 1.001) + 1)

    # Without shared memory, each rank counts as a host.
    passes_on_ranks(2, body, TUTTI_SHM="0", TUTTI_NET_MBPS="1000", TUTTI_COMPRESS="bfloat16")


def open_resources():
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))


def test_groups_come_and_go_on_one_store_and_leave_nothing_open():
    def body(rank, store):
        gc.collect()  # Earlier tests have left pipes.
        before = open_resources()
        for default in ("tutti", "cpu:tutti", "tutti"):
            join(default, store, rank, 3, seconds=1800)
            # The first shares the default group's context, and the second cannot.
            for ranks, timeout in [([0, 2], None), ([1, 2], datetime.timedelta(seconds=50)), ([1], None)]:
                group = dist.new_group(ranks, timeout)
                if rank in ranks:
                    assert sum_of_ranks(group) == sum(ranks)
                    dist.barrier(group, async_op=True).wait()
            assert sum_of_ranks() == 3 and dist.group.WORLD.name() != "gloo"
            dist.destroy_process_group()
        deadline = time.monotonic() + 10  # A thread that was joined stays listed for a moment.
        while open_resources() != before:
            assert time.monotonic() < deadline, (before, open_resources())

    passes_on_ranks(3, body, backend=None)


def test_groups_share_a_context_only_while_all_their_members_have_it():
    def body(rank):
        first = dist.new_group()
        if rank == 1:
            dist.destroy_process_group(first)
        second, third = dist.new_group(), dist.new_group()
        assert sum_of_ranks(second) == 1
        dist.destroy_process_group(second)
        assert sum_of_ranks(third) == 1

    passes_on_ranks(2, body)


def test_a_group_of_tutti_within_a_job_of_gloo():
    def body(rank):
        group = dist.new_group([1, 2], backend="tutti")
        # Gloo's init fails on a slow rank if a quick one has left already.
        dist.barrier()
        return rank and (dist.get_backend(group), sum_of_ranks(group))

    assert on_ranks(3, body, backend="gloo") == [0, ("tutti", 3), ("tutti", 3)]


def test_a_call_that_cannot_be_counted_fails_the_group():
    class Unspeakable(Exception):
        def __str__(self):
            raise MemoryError

    def body(rank):
        if rank == 1:
            with pytest.raises(MemoryError) as raised:
                dist.all_gather_object([None] * 2, torch_order.Unpicklable(Unspeakable))
            assert isinstance(raised.value.__context__, Unspeakable)
        with pytest.raises(dist.DistBackendError, match="kept Tutti from counting"):
            dist.all_gather_object([None] * 2, rank)

    passes_on_ranks(2, body)


def test_every_kind_of_timeout_fails_its_group_alone():
    def body(rank):
        groups = [dist.new_group(timeout=datetime.timedelta(seconds=seconds)) for seconds in (2, 60, 60, 60)]
        if rank == 0:
            late = dist.all_reduce(torch.ones(1), group=groups[0], async_op=True)
            waits = [
                lambda: groups[1].barrier(SHORT).wait(),
                lambda: dist.all_reduce(torch.ones(1), group=groups[2], async_op=True).wait(SHORT),
                lambda: dist.irecv(torch.ones(1), 1, groups[3]).wait(SHORT),
            ]
            for wait in waits:
                with pytest.raises(dist.DistBackendError, match="timeout of 200 ms"):
                    wait()
            with pytest.raises(RuntimeError, match=r'all_reduce #1 on group "torch 1" for rank 1.*limit is 2 s'):
                late.get_future().wait()
        assert sum_of_ranks() == 1
        with pytest.raises(dist.DistBackendError, match="timeout of 200 ms"):
            dist.barrier(groups[1])

    passes_on_ranks(2, body)


def test_a_mismatch_names_both_counts():
    def body(rank):
        with pytest.raises(dist.DistBackendError, match=r"(?=.*\b11\b)(?=.*\b12\b).*same count"):
            dist.all_reduce(torch.ones(11 + rank))

    passes_on_ranks(2, body)


def test_a_rank_that_dies_fails_what_waits_for_it():
    def body(rank):
        if rank == 1:
            dist.recv(torch.ones(1), 0)
            os.kill(os.getpid(), signal.SIGKILL)
        works = [dist.irecv(torch.ones(1), 1, tag=tag) for tag in (1, 2)] + [dist.barrier(async_op=True)]
        dist.isend(torch.ones(1), 1)
        for work in works:
            with pytest.raises(dist.DistBackendError, match="rank 1"):
                work.wait()

    assert on_ranks(2, body) == [None, DIED]


def test_ctrl_c_ends_a_wait():
    def body(rank):
        groups = [dist.new_group(timeout=datetime.timedelta(seconds=60)) for _ in range(2)]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        if rank == 0:
            for wait in (lambda: dist.barrier(groups[0]), lambda: dist.recv(torch.ones(1), 1, groups[1])):
                with pytest.raises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, 0.1)
                    wait()
        assert sum_of_ranks() == 1
        with pytest.raises(dist.DistBackendError, match="interrupted"):
            dist.barrier(groups[1])

    passes_on_ranks(2, body)


def test_a_signal_handler_may_destroy_the_group_of_the_receive_that_it_interrupts():
    def body(rank):
        group = dist.new_group()
        signal.signal(signal.SIGALRM, lambda *_: dist.destroy_process_group(group))
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(dist.DistBackendError, match="destroyed"):
            dist.irecv(torch.ones(1), group=group).wait()

    passes_on_ranks(1, body)


def test_a_receive_times_out_only_once_it_or_its_future_is_wanted():
    def body(rank):
        groups = [dist.new_group(timeout=datetime.timedelta(seconds=1)) for _ in range(2)]
        works = [dist.irecv(torch.ones(1), group=group) for group in groups]
        time.sleep(1.5)
        assert not any(work.is_completed() for work in works)
        future = works[0].get_future()
        with pytest.raises(dist.DistBackendError, match="waited"):
            works[1].wait()
        with pytest.raises(RuntimeError, match="timeout"):
            future.wait()

    passes_on_ranks(1, body)


def test_threads_do_not_grow_with_groups_timeouts_and_peers():
    def threads_with(count, rank):
        works = []
        for group in [dist.new_group(timeout=datetime.timedelta(seconds=60 + extra)) for extra in range(count)]:
            works.append(dist.barrier(group, async_op=True))
            for peer in {0, 1, 2} - {rank}:
                works += [dist.irecv(torch.zeros(1), peer, group), dist.isend(torch.ones(1), peer, group)]
        torch.futures.wait_all([work.get_future() for work in works])
        return open_resources()[1]

    # Callbacks that wait for a core or the GIL at the same time may each have a thread.
    assert max(on_ranks(3, lambda rank: -threads_with(1, rank) + threads_with(24, rank))) < 8


def test_destroying_a_group_completes_collectives_and_ends_unanswered_receives():
    def body(rank):
        first, second = dist.new_group(), dist.new_group()
        dist.all_reduce(total := torch.ones(100_000), group=first, async_op=True)
        dist.destroy_process_group(first)
        assert total.eq(2).all()
        with pytest.raises(ValueError, match="was destroyed"):
            first.allreduce([total])
        work = dist.irecv(total, 1 - rank, second)
        dist.destroy_process_group(second)
        with pytest.raises(dist.DistBackendError, match="destroyed"):
            work.wait()

    passes_on_ranks(2, body)


def test_destroying_a_group_ends_another_threads_call():
    def body(rank):
        group = dist.new_group()
        if rank == 0:
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                blocking = dist.AllreduceOptions()
                blocking.asyncOp = False
                call = pool.submit(group.allreduce, [torch.ones(1)], blocking)
                while group._get_backend(torch.device("cpu"))._get_sequence_number_for_group() == 0:
                    time.sleep(0.01)
                dist.destroy_process_group(group)
                assert "destroyed" in str(call.exception())
        assert sum_of_ranks() == 1

    passes_on_ranks(2, body)


@pytest.mark.slow
def test_an_uncaught_exception_reaches_the_other_rank_and_both_exit(tmp_path):
    source = f"""
        import os, torch, torch.distributed as dist, tutti.torch
        dist.init_process_group("tutti", "file://{tmp_path}/store", rank=int(os.environ["RANK"]), world_size=2)
        group = dist.new_group()
        dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda done: done.value()).wait()
        if dist.get_rank() == 1:
            dist.irecv(torch.ones(1), 0)
            raise KeyError("out of data")
        try:
            dist.barrier(group)
        except dist.DistBackendError as error:
            print(error)
    """
    waiting, failing = jobs.as_processes(2, source)
    assert (waiting.returncode, failing.returncode) == (0, 1), waiting.stderr + failing.stderr
    assert "KeyError: 'out of data'" in waiting.stdout


@pytest.mark.parametrize("shared_memory", ["1", "0"])
def test_a_message_outlives_its_senders_group(shared_memory):
    def body(rank):
        if rank == 0:
            return dist.send(torch.ones(3), 1)
        time.sleep(0.3)
        dist.recv(received := torch.zeros(3), 0)
        return received.tolist()

    assert on_ranks(2, body, TUTTI_SHM=shared_memory) == [None, [1, 1, 1]]


def test_one_rank_alone_with_an_endless_timeout():
    assert on_ranks(1, lambda rank: sum_of_ranks(), seconds=100 * 365 * 86_400) == [0]


def test_a_tracker_that_cannot_start_fails_every_rank():
    def body(rank, store):
        with pytest.raises(dist.DistBackendError, match="TUTTI_PORT_RANGE"):
            join("tutti", store, rank, 2)

    passes_on_ranks(2, body, backend=None, TUTTI_PORT_RANGE="many")


@pytest.mark.parametrize(
    ("version", "words"),
    [("2.8.0+cpu", r"needs PyTorch 2\.9 or newer"), ("2.99.1", r"built for PyTorch 2\.\d.*pip install")],
)
def test_a_pytorch_without_a_backend_gets_the_remedy(version, words, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(ImportError, match=words):
        _native.load()


@pytest.mark.slow
def test_torch_compile_gives_whole_graphs_whose_refusals_count():
    passes_on_ranks(torch_collectives.SIZE, torch_order.compile_calls)
