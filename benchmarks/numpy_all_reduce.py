"""Times a NumPy all-reduce in Tutti and in mpi4py, in turns within one job.

mpirun -n 2 python benchmarks/numpy_all_reduce.py
"""

import statistics
import time
from collections.abc import Callable

import mpi4py
import numpy as np

import tutti

# MPI's fastest setting. Tutti calls MPI only during init.
mpi4py.rc.thread_level = "single"
from mpi4py import MPI  # noqa: E402

ROUNDS = 21
SECONDS_FOR_A_TURN = 0.005


def seconds_per_call(loop: Callable[[range], None], calls: int) -> float:
    """That of the slowest rank."""
    MPI.COMM_WORLD.Barrier()
    start = time.perf_counter()
    loop(range(calls))
    return float(MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX)) / calls


def time_size(world: tutti.Group, byte_count: int, in_place: bool) -> list[float]:
    """The medians of Tutti and of mpi4py."""
    communicator = MPI.COMM_WORLD
    # Zeros stay finite however often they are added in place.
    array = np.zeros(byte_count // 4, np.float32)
    array[:] = 0 if in_place else world.rank + 1
    result = np.ones_like(array)
    source, target = (MPI.IN_PLACE, array) if in_place else (array, result)

    def by_tutti(calls: range) -> None:
        if in_place:
            for _ in calls:
                world.all_reduce(array)
        else:
            for _ in calls:
                world.all_reduce(array, out=result)

    def by_mpi(calls: range) -> None:
        for _ in calls:
            communicator.Allreduce(source, target)

    loops = [by_tutti, by_mpi]
    for loop in loops:
        result[:] = -1
        loop(range(3))
        if not in_place and (result != world.size * (world.size + 1) // 2).any():
            raise RuntimeError(f"{loop.__name__} gave a wrong sum at {byte_count} bytes")
    calls = max(2, int(SECONDS_FOR_A_TURN / seconds_per_call(by_mpi, 5)))
    rounds = [[seconds_per_call(loop, calls) for loop in loops] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    with tutti.session() as world:
        if world.rank == 0:
            print(f"{'bytes':>10} {'placement':>10} {'Tutti, us':>10} {'mpi4py, us':>11} {'ratio':>6}")
        for byte_count in (8 * 8**power for power in range(8)):
            for in_place in (True, False):
                ours, theirs = time_size(world, byte_count, in_place)
                placement = "in place" if in_place else "out"
                if world.rank == 0:
                    print(
                        f"{byte_count:10} {placement:>10} {ours * 1e6:10.2f} {theirs * 1e6:11.2f} {theirs / ours:6.2f}"
                    )


if __name__ == "__main__":
    main()
