"""What Gloo and NCCL offer in torch.distributed beyond moving data."""

import datetime
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace, _dump_fr_trace_json
from torch.distributed import monitored_barrier
from torch.distributed.device_mesh import init_device_mesh

from torch_collectives import SIZE, check_uneven_blocks, same, values
from torch_jobs import DIED, ENVIRONMENT, join, on_ranks, passes_on_ranks, sum_of_ranks

SHORT = datetime.timedelta(milliseconds=300)


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.slow)


@pytest.mark.parametrize("survivors", [[0], [1], slow([0, 1]), slow([1, 2])])
def test_a_store_is_reused_after_an_attempt_that_some_ranks_never_began(survivors, tmp_path):
    def attempt(rank, is_first):
        if is_first and rank not in survivors:
            return None
        store = dist.FileStore(f"{tmp_path}/store", -1)
        if is_first:
            keys = store.num_keys()
            threading.Thread(target=join, args=("tutti", store, rank, 3)).start()
            while store.num_keys() == keys:
                time.sleep(0.01)
            time.sleep(0.2)
            os._exit(9)
        time.sleep(0.1 * (rank in survivors))
        join("tutti", store, rank, 3)
        total = sum_of_ranks()
        dist.destroy_process_group()
        return total

    on_ranks(3, lambda rank, _: attempt(rank, True), backend=None)
    for _ in range(2):
        assert on_ranks(3, lambda rank, _: attempt(rank, False), backend=None) == [3, 3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("dying", [0, 1])
def test_torchrun_restarts_a_job_whose_worker_died_before_init(dying, tmp_path):
    (tmp_path / "worker.py").write_text(
        f"""
import os, time, torch, torch.distributed as dist
if (os.environ["TORCHELASTIC_RESTART_COUNT"], os.environ["RANK"]) == ("0", "{dying}"):
    time.sleep(3)
    os._exit(9)
dist.init_process_group("tutti")
dist.all_reduce(total := torch.ones(1))
os.write(1, f"sum {{total.item()}}\\n".encode())
"""
    )
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, tmp_path / "worker.py"]
    job = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=200)
    assert (job.returncode, job.stdout) == (0, "sum 2.0\n" * 2), job.stderr


def test_a_group_beside_the_default_one_leaves_its_ranks_alone():
    def body(rank):
        store = dist.PrefixStore("beside", dist.group.WORLD.get_group_store())
        make = dist.distributed_c10d._new_process_group_helper
        beside, _ = make(2, 1 - rank, [], "tutti", store, "beside", timeout=datetime.timedelta(seconds=60))
        groups = [dist.new_group([0, 1]), *(beside.split_group([0, 1], group_name="twice") for _ in range(2))]
        for group, expected in zip(groups, ([0, 1], [1, 0], [1, 0]), strict=True):
            group.allgather([blocks := [torch.tensor(9), torch.tensor(9)]], [torch.tensor(rank)]).wait()
            assert blocks == expected
            if group is groups[1]:
                group.shutdown()

    passes_on_ranks(2, body)


def test_a_group_that_a_member_does_not_make_names_it():
    def body(rank):
        if rank == 0:
            with pytest.raises(dist.DistBackendError, match=r"rank 1, 2 did not come within 0\.3 s"):
                dist.new_group(timeout=SHORT)
        assert sum_of_ranks() == 3

    passes_on_ranks(3, body)


@pytest.mark.parametrize(("wait_all_ranks", "names"), [slow(False, "Rank 1"), (True, "Ranks 1, 3")])
def test_a_monitored_barrier_names_who_is_missing_to_all(wait_all_ranks, names):
    def body(rank):
        group = dist.new_group()
        monitored_barrier()
        dist.monitored_barrier(group, datetime.timedelta(seconds=60))
        while rank == 0 and not dist.group.WORLD.get_group_store().check(["rank 2 is there"]):
            time.sleep(0.01)
        if rank == 2:
            threading.Timer(0.1, dist.group.WORLD.get_group_store().set, ("rank 2 is there", "1")).start()
        if rank in (0, 2):
            with pytest.raises(RuntimeError, match=f"{names} failed to pass monitoredBarrier in 1000 ms"):
                monitored_barrier(group, datetime.timedelta(seconds=1), wait_all_ranks)
        assert sum_of_ranks() == 6

    passes_on_ranks(4, body)


@pytest.mark.slow
def test_a_monitored_barrier_without_a_timeout_does_not_blame_a_late_rank_0():
    def body(rank):
        group = dist.new_group(timeout=datetime.timedelta(seconds=2))
        time.sleep(0.3 * (rank == 0))
        if rank != 2:
            with pytest.raises(RuntimeError, match="Rank 2 failed to pass"):
                group.monitored_barrier()
        assert sum_of_ranks() == 3

    passes_on_ranks(3, body)


def test_sequence_numbers_count_collectives():
    def body(rank):
        group = dist.new_group()
        for count in range(3):
            assert group._get_sequence_number_for_group() == count
            dist.all_reduce(torch.ones(1), group=group)

    passes_on_ranks(2, body)


@pytest.mark.slow
def test_a_timeout_can_be_changed():
    def body(rank):
        shortened, lengthened = dist.new_group(), dist.new_group(timeout=datetime.timedelta(seconds=2))
        dist.distributed_c10d._set_pg_timeout(SHORT, shortened)
        lengthened.set_timeout(datetime.timedelta(seconds=60))
        if rank == 0:
            with pytest.raises(dist.DistBackendError, match=r"limit is (0\.3 s|300 ms)"):
                dist.barrier(shortened)
        time.sleep(2.8 * rank)
        assert sum_of_ranks(lengthened) == 1

    passes_on_ranks(2, body)


@pytest.mark.slow
def test_a_suspended_job_does_not_time_out():
    def body(rank):
        limit = datetime.timedelta(seconds=2)
        group = dist.new_group(timeout=limit)
        future = dist.irecv(torch.zeros(1), 0, group, tag=1).get_future()
        receive = dist.irecv(torch.zeros(1), 0, group, tag=2)
        resume = f"sleep 0.1; kill -STOP {os.getpid()}; sleep 2.5; kill -CONT {os.getpid()}"
        with subprocess.Popen(["sh", "-c", resume]) as stopper:
            sender = threading.Thread(
                target=lambda: [stopper.wait(), *(group.send([torch.ones(1)], 0, tag).wait() for tag in (1, 2))]
            )
            sender.start()
            receive.wait(limit)
            future.wait()
            sender.join()

    passes_on_ranks(1, body)


def test_messages_name_a_group_by_its_description():
    def body(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        twins = [dist.new_group(group_desc="experts") for _ in range(2)]
        for group, name in [(mesh.get_group("dp"), "mesh_dp"), (twins[0], "experts"), (twins[1], "experts")]:
            with pytest.raises(dist.DistBackendError, match=f'group "{name} '):
                dist.all_reduce(torch.ones(1 + rank), group=group)

    passes_on_ranks(4, body)


def test_a_scripts_options_for_gloo_are_accepted():
    def body(rank):
        return sum_of_ranks(dist.new_group(pg_options=dist.ProcessGroupGloo._Options()))

    assert on_ranks(2, body) == [1, 1]


def test_split_groups_nest_and_leave_ranks_out():
    def body(rank):
        outer = dist.split_group(split_ranks=[[1, 2, 3]], group_desc="outer")
        sums = [sum_of_ranks(dist.split_group(split_ranks=[[0, 3], [1, 2]]))]
        if rank != 0:
            inner = dist.split_group(outer, [[0, 2], [1]])
            sums += [sum_of_ranks(outer), sum_of_ranks(inner), dist.get_process_group_ranks(inner)]
            dist.destroy_process_group(inner)
        return sums

    assert on_ranks(4, body) == [[3], [3, 6, 4, [1, 3]], [3, 6, 2, [2]], [3, 6, 4, [1, 3]]]


@pytest.mark.skipif(not hasattr(dist, "shrink_group"), reason="shrink_group came with PyTorch 2.10")
@pytest.mark.parametrize("dead", [0, slow(1)])
def test_the_survivors_of_a_death_shrink_a_group_and_then_the_world(dead):
    def body(rank):
        group = dist.new_group()
        if rank == dead:
            dist.barrier(group)
            os.kill(os.getpid(), signal.SIGKILL)
        # The death may reach a survivor that has not yet left the first barrier.
        with pytest.raises(dist.DistBackendError, match=f"rank {dead}"):
            for _ in range(3):
                dist.barrier(group)
        sums = [sum_of_ranks(shrunk := dist.shrink_group([dead], group))]
        assert {device.type for device in shrunk._device_types} == {"cpu", "cuda"}
        dist.shrink_group([dead], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
        return [*sums, dist.get_rank(), sum_of_ranks(), sum_of_ranks(dist.new_group([0, 1]))]

    outcomes = on_ranks(3, body)
    assert outcomes.pop(dead) == DIED
    assert outcomes == [[3 - dead, rank, 1, 1] for rank in range(2)]


def test_the_flight_recorder_has_gloos_entries_and_shows_what_is_open():
    def body(rank):
        group = dist.new_group(group_desc="watched")
        dist.all_reduce(torch.ones(2, 3), group=group)
        dist.broadcast(torch.ones(5, dtype=torch.int64), 0, group, async_op=True).wait()
        keys = ("collective_seq_id", "profiling_name", "input_sizes", "input_dtypes", "output_sizes", "is_p2p")
        trace = pickle.loads(_dump_fr_trace())
        if dist.get_backend() == "tutti":
            open_call = dist.irecv(torch.zeros(7), 1 - rank, group)
            [entry] = json.loads(_dump_fr_trace_json(onlyActive=True))["entries"]
            assert (entry["profiling_name"], entry["output_sizes"]) == (f"gloo:recv {rank}<-{1 - rank}", [[7]])
            assert entry["process_group"] == [group.group_name, "watched"]
            dist.barrier()
            dist.send(torch.ones(7), 1 - rank, group)
            open_call.wait()
            assert pickle.loads(_dump_fr_trace(onlyActive=True))["entries"] == []
        entries = [{key: entry[key] for key in keys} for entry in trace["entries"]]
        dist.barrier()
        return entries, trace["pg_config"].get(group.group_name, {}).get("ranks")

    (ours, ranks), (gloos, _) = (
        on_ranks(2, body, backend=backend, TORCH_FR_BUFFER_SIZE="100")[0] for backend in ("tutti", "gloo")
    )
    assert len(ours) == 2 and ranks == "[0, 1]"
    assert ours == gloos


@pytest.mark.slow
def test_pytorchs_analyser_finds_a_mismatch_in_the_dumps(tmp_path):
    def body(rank):
        dist.barrier()
        dist.all_gather_into_tensor(torch.zeros(4), torch.ones(2))
        with pytest.raises(dist.DistBackendError):
            dist.all_reduce(torch.ones(3 + rank))
        (tmp_path / f"trace_{rank}").write_bytes(_dump_fr_trace())

    passes_on_ranks(2, body)
    command = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace", tmp_path, "--prefix", "trace_"]
    analysis = subprocess.run(command, capture_output=True, text=True)
    assert "SIZE_OR_SYNTAX_MISMATCH" in analysis.stdout + analysis.stderr


@pytest.mark.parametrize(
    "types", ["float32 int32", slow("bfloat16 float16"), "uint8 bool", slow("float8_e4m3fnuz float8_e5m2fnuz")]
)
def test_ranks_with_different_types_of_one_width_get_an_error(types):
    def body(rank):
        tensor = torch.zeros(2, dtype=getattr(torch, types.split()[rank]))
        for call in (
            lambda group: group.broadcast(tensor, 0).wait(),
            lambda group: (dist.recv if rank else dist.send)(tensor, 1 - rank, group),
            lambda group: (dist.recv if rank else dist.send)(tensor, 1 - rank, group, tag=-3),
        ):
            group = dist.new_group()
            with pytest.raises(dist.DistBackendError, match="same type"):
                call(group)
                dist.barrier(group)

    passes_on_ranks(2, body)


@pytest.mark.parametrize("call", ["all_reduce", "isend", "irecv", "strided"])
def test_an_open_call_keeps_its_memory(call):
    def replace(tensor):
        tensor.data = torch.empty(1)

    def body(rank):
        for free in (replace, lambda tensor: tensor.untyped_storage().resize_(0)):
            tensor = torch.ones(10_000, 2)[:, 0] if call == "strided" else torch.ones(20_000)
            if rank == 0:
                transfer = getattr(dist, call) if call in ("isend", "irecv") else None
                work = transfer(tensor, 1) if transfer else dist.all_reduce(tensor, async_op=True)
                free(tensor)
                others = [torch.full((20_000,), 77.0) for _ in range(8)]
                dist.group.WORLD.get_group_store().set(free.__name__, "1")
                work.wait()
                assert all(other.eq(77).all() for other in others)
            else:
                dist.group.WORLD.get_group_store().wait([free.__name__])
                transfer = {"isend": dist.recv, "irecv": dist.send}.get(call)
                transfer(tensor, 0) if transfer else dist.all_reduce(tensor)
                assert tensor.eq(1 if transfer else 2).all()

    passes_on_ranks(2, body)


@pytest.mark.slow
def test_the_program_and_a_finished_call_may_let_go_of_a_tensor_at_once():
    def body(rank):
        for _ in range(100):
            check_uneven_blocks(rank)

    passes_on_ranks(SIZE, body)


@pytest.mark.parametrize("call", ["all_reduce", "irecv"])
def test_an_output_that_moves_while_its_call_is_open_is_an_error(call):
    def body(rank):
        tensor, store = torch.ones(20_000), dist.group.WORLD.get_group_store()
        if rank == 0:
            tensor.numpy()
            work = dist.irecv(tensor, 1) if call == "irecv" else dist.all_reduce(tensor, async_op=True)
            tensor.share_memory_()
            others = [torch.full((20_000,), 77.0) for _ in range(8)]
            store.set("moved", "1")
            with pytest.raises(dist.DistBackendError, match="lacks its result"):
                work.wait()
            assert all(other.eq(77).all() for other in others)
        else:
            store.wait(["moved"])
            dist.send(tensor, 0) if call == "irecv" else dist.all_reduce(tensor)
            assert tensor.eq(1 if call == "irecv" else 2).all()

    passes_on_ranks(2, body)


def negative_view(tensor):
    view = torch.complex(tensor, -tensor).conj().imag
    assert view.is_neg() and view.equal(tensor)
    return view


def test_negative_and_conjugate_views_are_read_and_written_as_their_values():
    def body(rank):
        own, both = values(rank, 6), [values(other, 6) for other in range(2)]
        for is_async in (False, True):
            work = dist.all_reduce(view := negative_view(own), dist.ReduceOp.MAX, async_op=is_async)
            assert not is_async or work.wait()
            same(view.resolve_neg(), torch.maximum(*both))
        dist.broadcast(view := negative_view(own), 1)
        same(view.resolve_neg(), both[1])
        dist.all_gather_into_tensor(view := negative_view(torch.zeros(12)), negative_view(own))
        same(view.resolve_neg(), torch.cat(both))
        dist.all_gather(views := [negative_view(torch.zeros(6)) for _ in range(2)], own)
        same(torch.stack(views), torch.stack(both))
        (dist.recv if rank else dist.send)(view := negative_view(own), 1 - rank)
        same(view.resolve_neg(), both[0])
        dist.group.WORLD.allreduce([view := torch.complex(own, own).conj()]).wait()
        same(view.resolve_conj(), torch.complex(sum(both), -sum(both)))

        # Other backends get PyTorch's copy, as they do without Tutti.
        gloo = dist.new_group(backend="gloo")
        dist.all_gather(blocks := [torch.zeros(6), torch.zeros(6)], negative_view(own), gloo)
        same(torch.stack(blocks), torch.stack(both))
        dist.barrier()

    passes_on_ranks(2, body)


def is_in_shared_memory(address):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "tutti-memory" in line]
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)


def test_buckets_are_in_shared_memory_which_is_reused_and_outlives_the_group():
    def body(rank, store):
        join("tutti", store, rank, 2)
        layer = torch.nn.Linear(300, 300, bias=False)
        model = torch.nn.parallel.DistributedDataParallel(layer, gradient_as_bucket_view=True)
        model(torch.full((1, 300), 2.0 * rank)).sum().backward()
        assert is_in_shared_memory(layer.weight.grad.data_ptr()) or torch.accelerator.device_count() > 0

        backend = dist.group.WORLD._get_backend(cpu := torch.device("cpu"))
        first, second = (backend.allocate_tensor(50_000, dtype=torch.float32, device=cpu) for _ in range(2))
        address = second.data_ptr()
        assert first.data_ptr() != address
        del second
        assert backend.allocate_tensor(49_000, dtype=torch.float32, device=cpu).data_ptr() == address
        asked_once = backend.allocate_tensor(70_000, dtype=torch.float32, device=cpu).data_ptr()
        assert not is_in_shared_memory(asked_once)
        dist.destroy_process_group()
        assert layer.weight.grad.eq(1).all()

    passes_on_ranks(2, body, backend=None)
