"""Every collective and transfer on NumPy arrays, against NumPy's own arithmetic."""

import functools
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import tutti
from jobs import as_threads

SIZE = 3
COUNTS = [2, 0, 5]


def block(sender, receiver=0, count=4):
    return np.arange(count, dtype=np.int32) + 100 * sender + 10 * receiver


def joined(parts):
    return np.concatenate(list(parts))


def sent_by(sender, counts=(4,) * SIZE):
    return joined(block(sender, receiver, count) for receiver, count in enumerate(counts))


def expect(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("is_async", [False, True])
def test_even_collectives_with_out(is_async):
    def body(world):
        rank, ranks = world.rank, range(SIZE)

        def result(call, array, count, *arguments):
            out, before = np.full(count, -1, np.int32), array.copy()
            array.flags.writeable = False
            handle = call(array, *arguments, out=out, async_op=is_async)
            assert handle.wait() if is_async else handle is None
            expect(array, before)
            return out

        untouched = np.full(4, -1, np.int32)
        total = sum(block(sender) for sender in ranks)
        expect(result(world.all_reduce, block(rank), 4), total)
        expect(result(world.reduce, block(rank), 4, 1, "max"), block(2) if rank == 1 else untouched)
        expect(result(world.broadcast, block(rank), 4, 2), block(2))
        expect(result(world.all_gather, block(rank), 12), joined(map(block, ranks)))
        expect(result(world.reduce_scatter, sent_by(rank), 4), sum(block(sender, rank) for sender in ranks))
        expect(result(world.all_to_all, sent_by(rank), 12), joined(block(sender, rank) for sender in ranks))
        expect(
            result(world.gather, block(rank), 12 if rank == 1 else 4, 1),
            joined(map(block, ranks)) if rank == 1 else untouched,
        )
        expect(result(world.scatter, sent_by(rank), 4, 2), block(2, rank))

    as_threads(SIZE, body)


def test_even_collectives_in_place():
    def body(world):
        rank, ranks = world.rank, range(SIZE)
        own = slice(4 * rank, 4 * rank + 4)

        def result(call, array, *arguments):
            call(array, *arguments)
            return array

        expect(result(world.all_reduce, block(rank).reshape(2, 2), "min"), block(0).reshape(2, 2))
        expect(result(world.reduce, block(rank), 1), sum(map(block, ranks)) if rank == 1 else block(rank))
        expect(result(world.broadcast, block(rank), 2), block(2))
        diagonal = joined(block(sender, sender) for sender in ranks)
        expect(result(world.all_gather, sent_by(rank)), diagonal)
        expect(result(world.reduce_scatter, sent_by(rank))[own], sum(block(sender, rank) for sender in ranks))
        expect(result(world.all_to_all, sent_by(rank)), joined(block(sender, rank) for sender in ranks))
        mine = block(rank, rank)
        expect(result(world.gather, sent_by(0) if rank == 0 else mine.copy()), diagonal if rank == 0 else mine)
        expect(result(world.scatter, sent_by(0) if rank == 0 else mine), sent_by(0) if rank == 0 else block(0, rank))

    as_threads(SIZE, body)


def test_uneven_collectives():
    def body(world):
        rank, ranks = world.rank, range(SIZE)
        mine, count = block(rank, 0, COUNTS[rank]), COUNTS[rank]
        everyone = joined(block(sender, 0, COUNTS[sender]) for sender in ranks)
        out = np.zeros(7, np.int32)
        world.all_gather_v(mine, np.array(COUNTS), out=out)
        expect(out, everyone)

        offsets, spread = [6, 0, 0], np.zeros(8, np.int32)
        spread[offsets[rank] : offsets[rank] + count] = mine
        world.all_gather_v(spread, COUNTS, offsets=offsets)
        expect(spread, joined([block(2, 0, 5), np.zeros(1, np.int32), block(0, 0, 2)]))

        out = np.zeros(7, np.int32)
        world.gather_v(mine, COUNTS if rank == 1 else None, 1, out=out)
        expect(out, everyone * (rank == 1))

        out = np.zeros(count, np.int32)
        world.reduce_scatter_v(sent_by(rank, COUNTS), COUNTS, out=out)
        expect(out, sum(block(sender, rank, count) for sender in ranks))
        world.scatter_v(sent_by(2, COUNTS) if rank == 2 else None, COUNTS, 2, out=out)
        expect(out, block(2, rank, count))

        out = np.zeros(SIZE * count, np.int32)
        world.all_to_all_v(sent_by(rank, COUNTS), COUNTS, out=out, out_counts=[count] * SIZE)
        expect(out, joined(block(sender, rank, count) for sender in ranks))

    as_threads(SIZE, body)


INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [
    np.float16,
    np.float32,
    np.float64,
    np.longdouble,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
]
ORDERED = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
TYPED = [(dtype, ORDERED | BITWISE) for dtype in INTEGERS] + [(dtype, ORDERED) for dtype in FLOATS]
TYPED += [(np.complex64, {"sum": np.add}), (np.clongdouble, {"sum": np.add})]
TYPED += [(np.bool_, BITWISE | {"min": np.minimum, "max": np.maximum})]


def test_every_type_and_operator():
    def values(rank, dtype):
        # The sign tells signed from unsigned, and every result is exact.
        numbers = np.array([[1, -2, 0, 2], [2, 1, 0, -1]][rank])
        return (numbers * (1 + 2j) if np.dtype(dtype).kind == "c" else numbers).astype(dtype)

    def body(world):
        for dtype, operators in TYPED:
            for name, function in operators.items():
                array = values(world.rank, dtype)
                world.all_reduce(array, op=name)
                expect(array, functools.reduce(function, [values(rank, dtype) for rank in range(2)]))
        array = np.array([1.0 + world.rank], ml_dtypes.bfloat16)
        world.all_reduce(array, "avg")
        assert array[0] == 1.5
        world.all_reduce(array, tutti.PremulSum(np.array(2 + 4 * world.rank, ml_dtypes.bfloat16)))
        assert array[0] == 12

    as_threads(2, body)


def test_sends_that_cross_progress_together():
    def body(world):
        peer, count = 1 - world.rank, 1 << 20
        sent, received = np.full(count, world.rank), np.zeros(count, int)
        handles = [world.send(sent, peer, async_op=True), world.recv(received, peer, async_op=True)]
        assert all(handle.wait() for handle in handles)
        expect(received, np.full(count, peer))
        text = bytearray(2)
        world.batch([(sent + 2, peer), (b"hi", peer)], [(received, peer), (text, peer)])
        assert (received[-1], text) == (peer + 2, b"hi")

    as_threads(2, body)


def test_a_dropped_handle_keeps_its_arrays_until_the_call_has_ended():
    def body(world):
        side = world.split(0)
        array, out = np.ones(100_000), np.zeros(100_000)
        alive = weakref.ref(array)
        if world.rank == 0:
            handle = world.all_reduce(array, out=out, async_op=True)
            assert not handle.test() and not handle.wait(0.01)
            del array, handle
            gc.collect()
            assert alive() is not None
        side.barrier()
        if world.rank == 1:
            world.all_reduce(array, out=out)
        world.barrier()
        expect(out, np.full(100_000, 2.0))
        return alive

    assert as_threads(2, body)[0]() is None


def test_objects():
    def body(world):
        rank = world.rank
        assert world.broadcast_object({"from": rank}, 1) == {"from": 1}
        assert world.all_gather_object("x" * rank) == ["", "x", "xx"]
        assert world.gather_object(rank or None, 2) == ([None, 1, 2] if rank == 2 else None)
        assert world.scatter_object(["a", None, 3] if rank == 0 else None) == ["a", None, 3][rank]
        bad = (lambda: 0) if rank == 0 else 5
        for call in (
            world.broadcast_object,
            world.all_gather_object,
            world.gather_object,
            lambda value: world.scatter_object([1, value, 2]),
        ):
            with pytest.raises(tutti.ArgumentError, match=r"Rank 0 .* cannot pickle"):
                call(bad)
        with pytest.raises(tutti.ArgumentError, match="3 objects"):
            world.scatter_object([1])
        assert world.all_gather_object(rank) == [0, 1, 2]

    as_threads(SIZE, body)


@pytest.mark.slow
def test_objects_past_2_gibibytes():
    length = 2**31 + 5

    def body(world):
        received = world.broadcast_object(bytes(length) + b"end" if world.rank == 0 else None)
        assert (len(received), received[-4:]) == (length + 3, b"\0end")
        gathered = world.gather_object(received if world.rank == 1 else b"")
        assert world.rank == 1 or (len(gathered[1]), gathered[1][-3:]) == (length + 3, b"end")

    as_threads(2, body)


def test_groups():
    def body(world):
        assert (world.name, world.size, world.local_size, world.local_rank) == ("world", 3, 3, world.rank)
        pair = tutti.create_group("pair", [2, 0])
        assert tutti.find_group("pair") is pair and tutti.world() is world
        assert (pair.to_world_rank(0), pair.from_world_rank(0), pair.from_world_rank(1)) == (2, 1, None)
        if pair.is_member:
            assert pair.all_gather_object(world.rank) == [2, 0]
        else:
            with pytest.raises(tutti.ArgumentError, match="not a member"):
                pair.all_gather(np.zeros(2))
        pair.destroy()
        with pytest.raises(tutti.StaleHandleError):
            pair.barrier()
        with pytest.raises(tutti.NotFoundError):
            tutti.find_group("pair")

        rest = world.split(None if world.rank == 0 else 7, -world.rank)
        assert rest is None if world.rank == 0 else rest.rank == 2 - world.rank
        if rest is not None:
            rest.barrier()
        world.barrier()
        if rest is not None:
            survivors = rest.shrink()
            assert (survivors.size, survivors.shrink_point, rest.completed) == (2, 1, 1)
            with pytest.raises(tutti.CommunicationError):
                rest.check()

    as_threads(SIZE, body)
