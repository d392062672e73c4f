"""Checks of the collectives, which each rank of a job runs. Every rank can compute every other's input."""

import functools
import itertools

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

SIZE = 3

# Their names before PyTorch 2.13.
all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
ARITHMETIC = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {ReduceOp.BAND: torch.bitwise_and, ReduceOp.BOR: torch.bitwise_or, ReduceOp.BXOR: torch.bitwise_xor}


def values(seed, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums and products are exact in every type."""
    if dtype.is_complex:
        return torch.complex(values(seed, *shape), values(seed + 1000, *shape)).to(dtype)
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(2 if dtype == torch.bool else 6, shape, generator=generator, dtype=torch.uint8).to(dtype)


def everyones(*shape, dtype=torch.float32):
    return [values(rank, *shape, dtype=dtype) for rank in range(SIZE)]


def strided(tensor):
    """The same values, with gaps between them and the dimensions' order reversed."""
    backwards = tuple(reversed(range(tensor.dim())))
    return torch.zeros(*reversed(tensor.shape), 2, dtype=tensor.dtype)[..., 0].permute(backwards).copy_(tensor)


def same(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            same(*pair)
    elif expected is not None:
        assert actual.dtype == expected.dtype and torch.equal(actual, expected), f"{actual} is not {expected}"


def blocking(function, *arguments, **options):
    assert function(*arguments, **options) is None


def waited(function, *arguments, **options):
    work = function(*arguments, **options, async_op=True)
    assert work.wait() and work.is_completed()


def by_future(function, *arguments, **options):
    function(*arguments, **options, async_op=True).get_future().wait()


def in_every_form(check):
    @functools.wraps(check)
    def each(rank):
        for call, lay in itertools.product([blocking, waited, by_future], [torch.clone, strided]):
            for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.complex64):
                check(rank, call, lay, dtype)

    return each


def check_every_operator_on_every_type(rank):
    for dtype in [*INTEGERS, *FLOATS, torch.bool]:
        inputs = everyones(67, dtype=dtype)
        for op, combine in (ARITHMETIC if dtype.is_floating_point else ARITHMETIC | BITWISE).items():
            mine = inputs[rank].clone()
            dist.all_reduce(mine, op)
            same(mine.view(torch.uint8), functools.reduce(combine, inputs).view(torch.uint8))


def check_averages_and_premultiplied_sums(rank):
    for dtype, call in itertools.product(FLOATS, [blocking, waited]):
        inputs = everyones(67, dtype=dtype)
        mine = inputs[rank].clone()
        call(dist.all_reduce, mine, ReduceOp.AVG)
        assert torch.allclose(mine, sum(inputs) / SIZE, rtol=2 * torch.finfo(dtype).eps)
        for factor in (rank + 0.5, torch.tensor([rank + 0.5])):
            mine = inputs[rank].clone()
            call(dist.all_reduce, mine, dist._make_nccl_premul_sum(factor))
            same(mine, sum(each * (other + 0.5) for other, each in enumerate(inputs)))


def check_rare_types_and_shapes(rank):
    for dtype in (torch.float8_e4m3fn, torch.uint32):
        inputs = everyones(9)
        mine = inputs[rank].to(dtype)
        dist.all_reduce(mine)
        same(mine.float(), sum(inputs).to(dtype).float())
    mine = values(rank, 9).to(torch.float8_e5m2fnuz)
    dist.broadcast(mine, 2)
    same(mine.float(), values(2, 9))
    for shape in [(), (0,), (3, 0), (300_001,)]:
        mine = values(rank, *shape)
        dist.all_reduce(mine)
        same(mine, sum(everyones(*shape)))


def check_parameters_and_inference_tensors(rank):
    parameter = torch.nn.Parameter(strided(values(rank, 4, 5)))
    with torch.inference_mode():
        frozen = strided(values(rank, 4, 5))
    for tensor in (parameter, frozen):
        waited(dist.all_reduce, tensor)
        same(tensor.detach(), sum(everyones(4, 5)))


@in_every_form
def check_reductions_and_broadcast(rank, call, lay, dtype):
    inputs = everyones(5, 7, dtype=dtype)
    call(dist.all_reduce, mine := lay(inputs[rank]))
    same(mine, sum(inputs))
    call(dist.reduce, mine := lay(inputs[rank]), 1)
    same(mine, sum(inputs) if rank == 1 else inputs[rank])
    call(dist.broadcast, mine := lay(inputs[rank]), 2)
    same(mine, inputs[2])
    call(dist.barrier)


@in_every_form
def check_gathers_and_scatters(rank, call, lay, dtype):
    inputs = everyones(2, 5, dtype=dtype)

    def blanks():
        return [lay(torch.zeros_like(each)) for each in inputs]

    call(dist.all_gather, outputs := blanks(), lay(inputs[rank]))
    same(outputs, inputs)
    call(all_gather_single, whole := lay(torch.cat(blanks())), lay(inputs[rank]))
    same(whole, torch.cat(inputs))
    call(dist.gather, lay(inputs[rank]), outputs := blanks() if rank == 1 else None, 1)
    same(outputs, inputs if rank == 1 else None)
    call(dist.scatter, mine := blanks()[0], [*map(lay, inputs)] if rank == 2 else None, 2)
    same(mine, inputs[rank])
    if hasattr(dist, "gather_single"):
        call(dist.gather_single, lay(inputs[rank]), whole := lay(torch.cat(blanks())) if rank == 1 else None, 1)
        same(whole, torch.cat(inputs) if rank == 1 else None)


@in_every_form
def check_reduce_scatters_and_all_to_alls(rank, call, lay, dtype):
    inputs = everyones(2 * SIZE, 5, dtype=dtype)
    blocks = [lay(block) for block in inputs[rank].chunk(SIZE)]
    for function, given in [(dist.reduce_scatter, blocks), (reduce_scatter_single, lay(inputs[rank]))]:
        call(function, mine := lay(torch.zeros(2, 5, dtype=dtype)), given)
        same(mine, sum(inputs).chunk(SIZE)[rank])
    call(dist.all_to_all_single, whole := lay(torch.zeros_like(inputs[0])), lay(inputs[rank]))
    same(whole, torch.cat([each.chunk(SIZE)[rank] for each in inputs]))


@in_every_form
def check_uneven_blocks(rank, call, lay, dtype):
    def block(sender, receiver):
        return values(10 * sender + receiver, (sender + 2 * receiver) % 4, 3, dtype=dtype)

    sent = [lay(block(rank, other)) for other in range(SIZE)]
    expected = [block(other, rank) for other in range(SIZE)]
    call(dist.all_to_all, outputs := [lay(each * 0) for each in expected], sent)
    same(outputs, expected)
    whole = lay(torch.cat(expected) * 0)
    call(dist.all_to_all_single, whole, lay(torch.cat(sent)), [*map(len, expected)], [*map(len, sent)])
    same(whole, torch.cat(expected))

    blocks = [block(other, 0) for other in range(SIZE)]
    call(dist.all_gather, outputs := [lay(each * 0) for each in blocks], lay(blocks[rank]))
    same(outputs, blocks)
    call(dist.reduce_scatter, mine := lay(blocks[rank] * 0), [lay(each * (rank + 1)) for each in blocks])
    same(mine, blocks[rank] * 6)


def check_blocks_in_place(rank):
    whole = values(rank, SIZE, 4)
    reduce_scatter_single(whole[rank : rank + 1], whole)
    all_gather_single(whole, whole[rank : rank + 1])
    same(whole, sum(everyones(SIZE, 4)))


def check_coalesced_calls(rank):
    lengths = (2, 7)
    sums = [sum(everyones(SIZE * length)) for length in lengths]
    for device, is_async in itertools.product([None, torch.device("cpu")], [False, True]):

        def coalesced(function, *lists, device=device, is_async=is_async):
            with dist._coalescing_manager(device=device, async_ops=is_async) as manager:
                for arguments in zip(*lists, strict=True):
                    function(*arguments)
            manager.wait()

        coalesced(dist.all_reduce, wholes := [values(rank, SIZE * length) for length in lengths])
        same(wholes, sums)
        blocks = [torch.zeros(length) for length in lengths]
        coalesced(reduce_scatter_single, blocks, [values(rank, SIZE * length) for length in lengths])
        coalesced(all_gather_single, wholes := [each * 0 for each in sums], blocks)
        same(wholes, sums)

    dist.all_reduce_coalesced(wholes := [values(rank, SIZE * length) for length in lengths], async_op=True).wait()
    same(wholes, sums)
    outputs = [[torch.zeros(length) for length in lengths] for _ in range(SIZE)]
    dist.all_gather_coalesced(outputs, [values(rank, length) for length in lengths])
    same(outputs, [[values(other, length) for length in lengths] for other in range(SIZE)])

    dist.group.WORLD._start_coalescing(torch.device("cpu"))
    for length in lengths:
        dist.all_reduce(values(rank, SIZE * length), async_op=True)
    same(dist.group.WORLD._end_coalescing(torch.device("cpu")).get_future().wait(), sums)


def check_sparse_sums(rank):
    inputs = [values(other, 9, 4) * (values(other + 5, 9, 1) < 2 * other) for other in range(SIZE)]
    for sparse_dimensions in (1, 2):
        mine = inputs[rank].to_sparse(sparse_dimensions)
        dist.all_reduce(mine)
        same(mine.to_dense(), sum(inputs))


def check_sparse_sums_add_a_ranks_own_duplicates(rank):
    for dtype in (torch.float64, torch.bfloat16, torch.complex64, torch.int32):
        indices = torch.tensor([[2, 0, 2, 0], [rank, 1, rank, 0]])
        mine = torch.sparse_coo_tensor(
            indices, torch.arange(8).view(4, 2).to(dtype), (3, SIZE, 2), check_invariants=True
        )
        dist.all_reduce(dense := mine.to_dense())
        dist.all_reduce(mine)
        assert mine.is_coalesced() and mine.indices().t().tolist() == [[0, 0], [0, 1]] + [[2, r] for r in range(SIZE)]
        same(mine.to_dense(), dense)


def check_one_ranks_floating_point_mode_changes_nothing(rank):
    def subnormals(*bits):
        return torch.tensor(bits, dtype=torch.int32).view(torch.float32)

    sparse = torch.sparse_coo_tensor([[0, 0]], subnormals(3, 4), (2,), check_invariants=True)
    scaled, op = torch.ones(1), dist._make_nccl_premul_sum(5 * 2.0**-149)
    assert torch.set_flush_denormal(rank == 1)
    dist.all_reduce(sparse)
    dist.all_reduce(scaled, op)
    assert (subnormals(1) * 2).view(torch.int32).item() == (0 if rank == 1 else 2)
    torch.set_flush_denormal(False)
    assert sparse.values().view(torch.int32).tolist() == [7 * SIZE]
    assert scaled.view(torch.int32).tolist() == [5 * SIZE]


def check_objects(rank):
    dist.all_gather_object(gathered := [None] * SIZE, {"rank": "x" * rank})
    assert gathered == [{"rank": "x" * other} for other in range(SIZE)]
    dist.broadcast_object_list(objects := [rank, None], 1)
    assert objects == [1, None]


def check_calls_keep_their_order_and_their_tensors(rank):
    works = [dist.all_reduce(values(rank, 20_000 + step), async_op=True) for step in range(20)]
    dist.all_reduce(last := values(rank, 3))
    same(last, sum(everyones(3)))
    for step, work in enumerate(works):
        future = work.get_future()
        work.wait()
        same(future.value(), [sum(everyones(20_000 + step))])


def check_a_callback_may_wait_for_a_further_call(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    for _ in range(20):
        future = dist.all_reduce(values(rank, 5), async_op=True).get_future()
        same(future.then(again).wait(), sum(everyones(5)) * SIZE)


def check_refusals_name_their_cause_and_leave_the_group_usable(rank):
    floats, world = torch.ones(6), dist.group.WORLD
    refusals = {
        "take integers and bool, not Float": (dist.all_reduce, floats, ReduceOp.BXOR),
        "bool tensors have no AVG": (dist.all_reduce, floats.bool(), ReduceOp.AVG),
        "PREMUL_SUM takes floating-point": (dist.all_reduce, floats.int(), dist._make_nccl_premul_sum(2.0)),
        "Float8_e5m2fnuz can be moved but not reduced": (dist.all_reduce, floats.to(torch.float8_e5m2fnuz)),
        "elements share memory": (dist.all_reduce, torch.ones(1).expand(4)),
        "sparse tensors take only SUM": (dist.all_reduce, floats.to_sparse(), ReduceOp.MAX),
        "has 6 elements, but needs 6 for each": (all_gather_single, floats, floats.clone()),
        "type Double and Float": (reduce_scatter_single, torch.ones(6), torch.ones(18).double()),
        "list has 2 tensors": (dist.all_gather, [floats, floats], floats),
        "cannot share the output's 4 rows": (dist.all_to_all_single, torch.ones(4), torch.ones(4)),
        r"split sizes \[7, -1, 0\]": (dist.all_to_all_single, floats, floats.clone(), [7, -1, 0], [2, 2, 2]),
        "the root is 3": (dist.broadcast, floats, 3),
    }
    for (words, (function, *arguments)), is_async in itertools.product(refusals.items(), [False, True]):
        with pytest.raises(ValueError, match=f'on group "world", rank {rank}: .*{words}'):
            function(*arguments, async_op=is_async)
    with pytest.raises(ValueError, match="one tensor, not 2"):
        world.allreduce([floats, floats])
    with pytest.raises(ValueError, match="complex tensors take SUM"):
        world.allreduce([floats.cfloat()], ReduceOp.MAX)
    dist.all_reduce(floats)
    same(floats, torch.full((6,), 3.0))
