"""Times all-reduce and a DDP step with Tutti and with Gloo, in turns within one job of two ranks on this host.

python benchmarks/torch_beside_gloo.py [all_reduce] [ddp]
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import tutti.torch  # noqa: F401  Registers the backend.

SIZES = (8, 1 << 10, 8 << 10, 32 << 10, 1 << 20, 16 << 20)
TURN_SECONDS = 0.02

Step = Callable[[], object]


def gloo_group(threads: int) -> Any:
    """new_group does not pass options on to Gloo, so its backend is replaced."""
    group: Any = dist.new_group(backend="gloo")
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._devices, options._threads = [gloo.create_device(interface="lo")], threads
    store = dist.PrefixStore("threads", group.get_group_store())
    own: Any = dist.ProcessGroup(store, group.rank(), group.size())
    own._set_default_backend(own.BackendType.GLOO)
    own._register_backend(torch.device("cpu"), own.BackendType.GLOO, gloo(store, group.rank(), group.size(), options))
    return own


def seconds_per_call(step: Step, calls: int) -> float:
    """The slower rank's."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    seconds = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def compare(title: str, steps: list[Step], turns: int) -> None:
    """The first step is Tutti's. Of the others the fastest counts, each by the median of its turns."""
    for step in steps:
        seconds_per_call(step, 3)
    counts = [max(1, round(TURN_SECONDS / seconds_per_call(step, 3))) for step in steps]
    samples = [list(map(seconds_per_call, steps, counts)) for _ in range(turns)]
    ours, *gloos = map(statistics.median, zip(*samples, strict=True))
    gloos_best_turn = min(min(sample[1:]) for sample in samples)
    if dist.get_rank() == 0:
        times = "".join(f"{seconds * 1e6:14.1f}" for seconds in (ours, min(gloos), gloos_best_turn))
        print(f"{title:34}{times}{min(gloos) / ours:8.2f}", flush=True)


def ddp_step(group: Any) -> Step:
    """Six layers of 2048 by 2048 are 25.2 million parameters."""
    layers = nn.Sequential(*(nn.Sequential(nn.Linear(2048, 2048), nn.ReLU()) for _ in range(6)))
    model = DistributedDataParallel(layers, process_group=group, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(8, 2048)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def rank_main(rank: int, folder: str, arguments: argparse.Namespace) -> None:
    if arguments.pin:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[rank::2])
    torch.set_num_threads(1)
    dist.init_process_group("tutti", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    groups = [dist.group.WORLD, gloo_group(threads=1), gloo_group(threads=2)]
    if rank == 0:
        print(f"{'Microseconds':34}{'Tutti':>14}{'Gloo':>14}{'its best turn':>14}{'ratio':>8}")
    if "all_reduce" in arguments.work:
        for dtype in (torch.float32, torch.bfloat16):
            for size in SIZES:
                tensor = torch.zeros(size // dtype.itemsize, dtype=dtype)
                steps: list[Step] = [functools.partial(dist.all_reduce, tensor, group=group) for group in groups]
                compare(f"all_reduce {dtype} {size} B".replace("torch.", ""), steps, arguments.turns)
    if "ddp" in arguments.work:
        compare("DDP step", [ddp_step(group) for group in groups], arguments.turns)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=["all_reduce", "ddp"], help="all_reduce, ddp, or both")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--pin", action="store_true", help="give each rank half of the cores")
    arguments = parser.parse_args()
    if not set(arguments.work) <= {"all_reduce", "ddp"}:
        parser.error("the work is all_reduce, ddp, or both")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TUTTI_SOCKET_IFNAME="lo")
    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=rank_main, args=(rank, folder, arguments)) for rank in range(2)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    raise SystemExit(any(process.exitcode for process in ranks))


if __name__ == "__main__":
    main()
