"""Scans and the program's own operators, against NumPy's arithmetic on all ranks' inputs."""

import array as plain_arrays
import functools
import itertools

import ml_dtypes
import numpy as np
import pytest

import tutti
from jobs import as_threads
from test_calls import expect

MATRIX_PRODUCT = tutti.Operator(np.matmul, shape=(2, 2))


def matrices(rank, count):
    return np.random.default_rng(rank).integers(-3, 4, (count, 2, 2))


def run(call, *arguments, is_async, **options):
    handle = call(*arguments, **options, async_op=is_async)
    assert handle is None or handle.wait()


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("is_async", [False, True])
def test_scans(size, is_async):
    operators = [("sum", np.add), ("max", np.maximum), (MATRIX_PRODUCT, np.matmul)]

    def body(world):
        for (op, function), count in itertools.product(operators, [0, 3, 20_011]):
            mine, untouched = matrices(world.rank, count), np.full((count, 2, 2), 99)
            inputs = [matrices(rank, count) for rank in range(world.rank + 1)]
            prefixes = list(itertools.accumulate(inputs, function))
            for call, expected in [(world.scan, prefixes[-1:]), (world.exclusive_scan, prefixes[-2:-1])]:
                run(call, mine, op, out=(out := untouched.copy()), is_async=is_async)
                expect(out, expected[0] if expected else untouched)
                run(call, (both := mine.copy()), op, is_async=is_async)
                expect(both, expected[0] if expected else mine)

    as_threads(size, body)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_operator_that_does_not_commute_is_applied_in_rank_order(is_async):
    def body(world):
        for count in (1, 20_011):
            product = functools.reduce(np.matmul, [matrices(rank, 3 * count) for rank in range(3)])
            mine = matrices(world.rank, 3 * count)
            run(world.all_reduce, mine, MATRIX_PRODUCT, out=(out := 0 * mine), is_async=is_async)
            expect(out, product)
            run(world.reduce, mine, 1, MATRIX_PRODUCT, out=(out := 0 * mine), is_async=is_async)
            expect(out, product * (world.rank == 1))
            run(world.reduce_scatter, mine, MATRIX_PRODUCT, out=(out := 0 * mine[:count]), is_async=is_async)
            expect(out, np.split(product, 3)[world.rank])

    as_threads(3, body)


def test_an_operator_gets_the_arrays_own_type():
    located = np.dtype([("value", np.float64), ("rank", np.int8)])
    least = tutti.Operator(lambda left, right: np.where(right["value"] < left["value"], right, left))
    values = np.random.default_rng(0).integers(0, 4, (3, 5001))

    def body(world):
        records = np.zeros(5001, located)
        records["value"], records["rank"] = values[world.rank], world.rank
        world.all_reduce(records, least)
        assert records.tolist() == list(zip(values.min(0), values.argmin(0), strict=True))

        product = tutti.Operator(np.multiply, commutative=True)
        for dtype, factor in [(np.complex64, 1j), (ml_dtypes.bfloat16, 0.5)]:
            world.all_reduce(array := np.full(3, factor * (world.rank + 1), dtype), product)
            expect(array, np.full(3, 6 * factor**3, dtype))
        world.all_reduce(shorts := plain_arrays.array("h", [-100 - world.rank]), tutti.Operator(np.minimum))
        assert shorts.tolist() == [-102]

    as_threads(3, body)


def test_an_operator_may_keep_and_change_its_operands():
    kept = []

    def add(left, right):
        kept.append((right, right.copy()))
        left += right
        return left

    def body(world):
        world.all_reduce(mine := np.full(100_000, world.rank + 1), tutti.Operator(add), out=(out := 0 * mine))
        assert (set(mine), set(out)) == ({world.rank + 1}, {3})

    as_threads(2, body)
    assert kept and all((operand == copy).all() for operand, copy in kept)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda world, left: {}["no key"], KeyError, "no key"),
        (lambda world, left: left.sum(), tutti.ArgumentError, r"gave the shape \(\)"),
        (lambda world, left: left / 2, TypeError, "Cannot cast"),
        (lambda world, left: world.barrier(), tutti.ArgumentError, "operator cannot call Tutti"),
    ],
)
def test_an_operator_that_raises_fails_the_group_and_gives_no_rank_a_wrong_result(function, kind, words, is_async):
    def body(world):
        def add(left, right):
            return function(world, left) if world.rank == 1 else left + right

        array = np.ones(300_000, int)
        try:
            run(world.all_reduce, array, tutti.Operator(add, commutative=True), is_async=is_async)
            expect(array, np.full(300_000, 3))
            world.barrier()
        except (kind, tutti.AbortedError) as error:
            return error

    for rank, error in enumerate(as_threads(3, body)):
        with pytest.raises(kind if rank == 1 else tutti.AbortedError, match=words):
            raise error


def test_refusals_name_their_cause_and_leave_the_group_usable():
    for words, options in {"function of two": {"function": "max"}, "shape": {"function": max, "shape": (2, 0)}}.items():
        with pytest.raises(tutti.ArgumentError, match=words):
            tutti.Operator(**options)

    def body(world):
        for words, mistake in {
            "item": lambda: world.all_reduce(np.zeros(6), MATRIX_PRODUCT),
            "no `stream`": lambda: world.all_reduce(np.zeros(4), MATRIX_PRODUCT, stream=0),
            "not an operator": lambda: world.scan(np.zeros(4), np.add),
            "av": lambda: world.exclusive_scan(np.zeros(4), "avg"),
        }.items():
            with pytest.raises(tutti.ArgumentError, match=words):
                mistake()
        world.scan(array := np.ones(1))
        assert array == world.rank + 1

    as_threads(2, body)


@pytest.mark.parametrize(("op", "wire_format"), [("sum", "int8"), ("avg", "bfloat16")])
def test_compressed_operators(op, wire_format):
    inputs = np.random.default_rng(21).uniform(-1, 1, (3, 50_001)).astype(np.float32)
    share = 3 if op == "avg" else 1

    def body(world):
        mine = inputs[world.rank].copy()
        with pytest.raises(tutti.ArgumentError, match='takes "sum" or "avg"'):
            world.all_reduce(mine, tutti.Compressed("max", wire_format))
        world.all_reduce(mine, tutti.Compressed(op, wire_format))
        return mine

    # Without shared memory, each rank counts as a host.
    for result in as_threads(3, body, TUTTI_SHM="0", TUTTI_NET_MBPS="1000"):
        assert 1e-4 < np.abs(result - inputs.sum(0, np.float64) / share).max() <= 3 / 125 / share
