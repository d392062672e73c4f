"""Checks that no call passes for another, which each rank of a job runs. Every step's data names it."""

import concurrent.futures
import contextlib
import random

import pytest
import torch
import torch._dynamo  # Functional collectives import it, and this is once for all ranks.
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

from torch_collectives import SIZE, all_gather_single

STEPS = range(1, 5)
CPU = torch.device("cpu")
OPERATORS = torch.ops._c10d_functional


class Unpicklable:
    def __init__(self, kind):
        self.kind = kind

    def fail(self, *args, **kwargs):
        raise self.kind("on purpose")

    __reduce__ = fail


def named(step, count=2):
    return torch.full((count,), 100.0 * step)


def summed(group, step):
    dist.all_reduce(data := named(step), group=group)
    return data.equal(named(SIZE * step))


def summed_later(group, step):
    dist.all_reduce(data := named(step), group=group, async_op=True).wait()
    return data.equal(named(SIZE * step))


def summed_functionally(group, step):
    return functional.wait_tensor(functional.all_reduce(named(step), "sum", group)).equal(named(SIZE * step))


def gathered(group, step):
    all_gather_single(whole := named(0, 2 * SIZE), named(step), group)
    return whole.equal(named(step, 2 * SIZE))


def gathered_objects(group, step):
    dist.all_gather_object(objects := [None] * SIZE, step, group)
    return objects == [step] * SIZE


def summed_sparse(group, step):
    dist.all_reduce(data := named(step).to_sparse(), group=group)
    return data.to_dense().equal(named(SIZE * step))


def summed_together(group, step, second=None, error=None, device=None):
    tensors = [named(step), named(step) if second is None else second]
    with dist._coalescing_manager(group, device):
        for tensor in tensors:
            dist.all_reduce(tensor, group=group)
        if error:
            raise error
    return all(tensor.equal(named(SIZE * step)) for tensor in tensors)


def mixed_block(group):
    with dist._coalescing_manager(group):
        dist.all_reduce(named(1), group=group)
        all_gather_single(named(0, 2 * SIZE), named(1), group)


def passed_on(group, step):
    rank = dist.get_rank()
    sent = dist.isend(named(step), (rank + 1) % SIZE, group)
    dist.recv(got := named(0), (rank - 1) % SIZE, group)
    sent.wait()
    return got.equal(named(step))


# No machine has the memory for a contiguous copy of it.
ENDLESS = torch.ones(1).expand(2**58)

# A call, and a mistake that takes its place in the given step.
MISTAKES = [
    (summed, lambda group, step: dist.all_reduce(named(step), dist.ReduceOp.BXOR, group)),
    (summed, lambda group, step: dist.all_reduce(None, group=group)),
    (summed, lambda group, step: dist.all_reduce(named(step), "sum", group)),
    (summed, lambda group, step: dist.all_reduce(named(step), group=group, operator=None)),
    (summed, lambda group, step: group.allreduce([named(step), named(step)])),
    (summed, lambda group, step: dist.broadcast(ENDLESS, dist.get_rank(), group)),
    (summed, lambda group, step: group.allreduce([named(step)], "sum")),
    (summed, lambda group, step: group.allreduce(None)),
    (summed_functionally, lambda group, step: functional.all_reduce(named(step), "bogus", group)),
    (summed_functionally, lambda group, step: functional.all_reduce(named(step), None, group.group_name)),
    (summed_functionally, lambda group, step: functional.reduce_scatter_tensor(named(step), "sum", 0, group)),
    (summed_functionally, lambda group, step: OPERATORS.all_reduce(named(step), "bogus", group.group_name)),
    (summed_functionally, lambda group, step: OPERATORS.all_reduce_.default(named(step), "bogus", group.group_name)),
    (summed_later, lambda group, step: dist.all_reduce(torch.ones(1).expand(2), group=group, async_op=True)),
    (summed_later, lambda group, step: dist.broadcast(ENDLESS, dist.get_rank(), group, async_op=True)),
    (gathered, lambda group, step: all_gather_single(named(0, 5), named(step), group)),
    (gathered, lambda group, step: dist.all_gather([named(0).double()] * SIZE, named(step), group)),
    (gathered_objects, lambda group, step: dist.all_gather_object([None] * SIZE, Unpicklable(TypeError), group)),
    (gathered_objects, lambda group, step: dist.all_gather_object([], Unpicklable(KeyboardInterrupt), group)),
    (summed_sparse, lambda group, step: dist.all_reduce(named(step).to_sparse(), dist.ReduceOp.MAX, group)),
    (summed_together, lambda group, step: summed_together(group, step, second=torch.ones(1).expand(2))),
    (summed_together, lambda group, step: summed_together(group, step, error=MemoryError())),
    (summed_together, lambda group, step: summed_together(group, step, error=KeyError(), device=CPU)),
    (summed_together, lambda group, step: mixed_block(group)),
]


@contextlib.contextmanager
def new_group():
    group = dist.new_group()
    dist.barrier()
    yield group
    dist.destroy_process_group(group)


def make(mistake, *arguments):
    with pytest.raises((Exception, KeyboardInterrupt)):
        mistake(*arguments)


def check_no_rank_gets_another_steps_data_after_one_refuses(rank):
    seeded = random.Random(5)
    trials = [(dist.new_group(), *pair, (seeded.randrange(SIZE), seeded.choice([1, 2]))) for pair in MISTAKES]
    dist.barrier()

    def run(group, call, mistake, bad):
        for step in STEPS:
            if (rank, step) == bad:
                make(mistake, group, step)
                continue
            with contextlib.suppress(dist.DistBackendError):
                assert call(group, step), (MISTAKES.index((call, mistake)), bad, step)

    # All at once, since a mismatch takes most of a second to be diagnosed.
    with concurrent.futures.ThreadPoolExecutor(len(trials)) as pool:
        list(pool.map(run, *zip(*trials, strict=True)))


def check_a_group_stays_usable_after_all_refuse(rank):
    for step, (call, mistake) in enumerate(MISTAKES, 1):
        make(mistake, dist.group.WORLD, step)
        assert call(dist.group.WORLD, step), step


def check_a_refusal_counts_once_wherever_it_is_made(rank):
    by_torch, by_backend, by_nested_call = (
        lambda: dist.all_reduce(None),
        lambda: dist.all_reduce(named(1), dist.ReduceOp.BXOR),
        lambda: dist.all_gather_into_tensor(None, named(1)),
    )
    make([by_torch, by_backend, by_nested_call][rank])
    assert summed(None, 1)
    by_function, by_operator, by_method = (
        lambda: functional.all_reduce(named(1), None, dist.group.WORLD),
        lambda: functional.all_reduce(named(1), "bogus", dist.group.WORLD),
        lambda: dist.group.WORLD.allreduce(None),
    )
    make([by_function, by_operator, by_method][rank])
    assert summed(None, 2)


def check_a_refusal_counts_behind_the_debug_wrapper(rank):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    with new_group() as group:
        dist.set_debug_level(dist.DebugLevel.OFF)
        assert hasattr(group._get_backend(CPU), "wrapped_pg")
        if rank == 1:
            make(dist.all_reduce, None, dist.ReduceOp.SUM, group)
        with pytest.raises(dist.DistBackendError):
            summed(group, 2 if rank == 1 else 1)
        dist.barrier()


def check_a_call_for_another_backend_does_not_count(rank):
    group = dist.new_group(backend="cpu:gloo,cuda:tutti")
    if rank == 1:
        make(dist.all_reduce, named(1), "sum", group)
        make(dist.all_gather_object, [None] * SIZE, Unpicklable(TypeError), group)
        make(functional.all_reduce, named(1), "bogus", group)
        make(dist.send, named(1), None, group)
        make(group.allreduce, [named(1)], "sum")
    group._get_backend(torch.device("cuda")).allreduce([data := named(1)]).wait()
    assert data.equal(named(SIZE))
    dist.barrier()
    dist.destroy_process_group(group)


def check_a_call_on_fake_tensors_does_not_count(rank):
    if rank == 1:
        with torch._subclasses.FakeTensorMode():
            make(functional.reduce_scatter_tensor, named(1), "sum", 0, dist.group.WORLD)
    assert summed(None, 1)


def check_a_failure_after_the_last_step_is_the_ranks_own(rank):
    with pytest.raises(IndexError) if rank == 1 else contextlib.nullcontext():
        dist.all_gather_object([None] * (1 if rank == 1 else SIZE), rank)
    assert summed(None, 1)


def check_a_failure_between_steps_releases_the_other_ranks(rank):
    with new_group() as group:
        if rank == 1:
            with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError):
                patch.setattr(torch, "empty", Unpicklable(MemoryError).fail)
                gathered_objects(group, 1)
        else:
            with pytest.raises(dist.DistBackendError, match="MemoryError: on purpose"):
                gathered_objects(group, 1)
        dist.barrier()


def check_a_refused_transfer_fails_its_group(rank):
    for words, mistake in {
        "destination is 3": lambda group: group.send([named(1)], 3, 0),
        "share memory": lambda group: dist.irecv(torch.ones(1).expand(2), 0, group),
        "TypeError": lambda group: dist.send(None, 2, group),
        "NoneType": lambda group: dist.irecv(None, 0, group),
        "Invalid ``op``": lambda group: dist.P2POp(dist.send, named(1), 2, group),
        "Must specify": lambda group: dist.P2POp(dist.isend, named(1), group=group),
        "p2p_op_list": lambda group: dist.batch_isend_irecv([None, dist.P2POp(dist.isend, named(1), 2, group)]),
        "incompatible function arguments": lambda group: group.recv(None, 0, 0),
        "Cannot specify both": lambda group: functional.isend_inplace(named(1), 2, 0, group, 2),
        "on purpose": lambda group: dist.send_object_list([Unpicklable(ValueError)], 2, group),
    }.items():
        with new_group() as group:
            if rank == 1:
                make(mistake, group)
            with pytest.raises(dist.DistBackendError, match=words):
                for step in STEPS:
                    assert passed_on(group, step)
            dist.barrier()


def check_every_work_of_a_failed_group_says_so(rank):
    with new_group() as group:
        if rank == 0:
            group._start_coalescing(CPU)
            works = [dist.all_reduce(named(step), group=group, async_op=True) for step in STEPS]
            works.append(group._end_coalescing(CPU))
            make(dist.send, None, 1, group)
            for work in works:
                with pytest.raises(dist.DistBackendError, match="TypeError"):
                    work.wait()
                with pytest.raises(RuntimeError, match="TypeError"):
                    work.get_future().wait()
                assert not work.is_success()
        dist.barrier()


def compile_calls(rank):
    """Too slow to be one of the checks."""
    graphs = []

    def keep(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes if node.op == "call_function"])
        return graph

    @torch.compile(fullgraph=True, backend=keep)
    def total(data, operator):
        return functional.all_reduce(data, operator, dist.group.WORLD)

    def doubled_sum(data):
        dist.all_reduce(doubled := 2 * data)
        return doubled

    assert total(named(1), "sum").equal(named(SIZE))
    assert graphs == [["_c10d_functional.all_reduce", "_c10d_functional.wait_tensor"]]
    assert torch.compile(doubled_sum, backend="eager", fullgraph=True)(named(1)).equal(named(2 * SIZE))
    make((lambda: total(named(2), "bogus")) if rank == 1 else lambda: dist.all_reduce(None))
    assert total(named(3), "sum").equal(named(3 * SIZE))

    # Here PyTorch gives up compiling, and runs the call as it is.
    def mistake():
        dist.barrier(timeout="soon")

    with pytest.raises(TypeError):
        (torch.compile(mistake, backend="eager") if rank == 1 else mistake)()
    assert summed(None, 4)
