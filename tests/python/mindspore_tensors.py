"""One of two ranks that pass MindSpore's tensors to Tutti. MindSpore's own operators read the results."""

import gc
import unittest

import mindspore as ms
import numpy as np

import tutti

world = tutti.init()
rank = world.rank


def values(tensor):
    return (tensor.astype(ms.float64) + 0).asnumpy().tolist()


def grid():
    return ms.Tensor(np.arange(6, dtype=np.float32).reshape(2, 3)) * (rank + 1)


def summed(tensor, op="sum"):
    world.all_reduce(tensor, op)
    return tensor


integers = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
for name in [*integers, "float16", "bfloat16", "float32", "float64"]:
    assert values(summed(ms.Tensor([1 + rank, 20], getattr(ms, name)))) == [3, 40], name
for dtype in (np.complex64, np.complex128):
    assert summed(ms.Tensor(np.array([rank + 1j], dtype))).asnumpy().tolist() == [1 + 2j]
assert values(summed(ms.Tensor([rank == 0, False]), "max")) == [1, 0]
assert values(summed(ms.Tensor(1.5))) == 3
assert summed(ms.ops.zeros((0, 3))).shape == (0, 3)
assert values(summed(ms.Tensor([3.0 + rank]), tutti.Operator(np.hypot))) == [5]

# Its data does not exist until it is first used.
weight = ms.Parameter(ms.common.initializer.initializer("ones", [3]), name="weight")
assert values(summed(weight)) == [2, 2, 2]

# `asnumpy` would give a copy of these.
whole = grid()
summed(whole[1])
assert values(whole) == [[0, rank + 1, 2 * rank + 2], [9, 12, 15]]
assert values(summed(grid().reshape(6))) == [0, 3, 6, 9, 12, 15]

# Operators that are still queued write the input, and must read it as it was.
large = ms.ops.ones(1 << 22)
for _ in range(5):
    large = large + 1
later = large * large * large
assert np.all(summed(large).asnumpy() == 12) and np.all(later.asnumpy() == 216)

# An open call keeps the memory of a tensor that the program has dropped.
if rank == 0:
    request = world.isend(ms.ops.ones(1 << 20) * 7, 1)
    gc.collect()
    assert values((ms.ops.ones(1 << 20) * 9)[0]) == 9
    world.barrier()
    request.wait()
else:
    world.barrier()
    received = ms.ops.zeros(1 << 20)
    world.recv(received, 0)
    assert np.all(received.asnumpy() == 7)

flags = ms.Tensor([[rank == 0], [rank == 1]])
refusals = {"strided": grid().T, "placeholder": ms.Tensor(shape=[None], dtype=ms.float32), "no view": flags[1]}
for cause, tensor in refusals.items():
    with unittest.TestCase().assertRaisesRegex(tutti.ArgumentError, cause):
        summed(tensor, "max")
assert values(summed(flags[1].copy(), "max")) == [1]
