"""Times all-reduce, a DDP step and an FSDP2 step with Tutti and with Gloo, in turns within one job of two ranks.

python benchmarks/torch_beside_gloo.py [all_reduce] [ddp] [fsdp]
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
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tutti.torch  # noqa: F401  Registers the backend.

SIZES = (8, 1 << 10, 8 << 10, 32 << 10, 1 << 20, 16 << 20)
WORK = ("all_reduce", "ddp", "fsdp")
TURN_SECONDS = 0.02

Step = Callable[[], object]


def gloo_group(threads: int) -> Any:
    """Made by hand, since new_group passes no options on to Gloo."""
    c10d: Any = dist
    options = c10d.ProcessGroupGloo._Options()
    options._devices, options._threads = [c10d.ProcessGroupGloo.create_device(interface="lo")], threads
    place = c10d.PrefixStore(f"gloo {threads}", c10d.group.WORLD.get_group_store()), dist.get_rank(), 2
    group = c10d.ProcessGroup(*place)
    group._set_default_backend(group.BackendType.GLOO)
    group._register_backend(torch.device("cpu"), group.BackendType.GLOO, c10d.ProcessGroupGloo(*place, options))
    group._set_group_name(name := f"gloo {threads}")
    c10d.distributed_c10d._register_process_group(name, group)
    c10d.distributed_c10d._world.pg_group_ranks[group] = {0: 0, 1: 1}
    return group


def seconds_per_call(step: Step, calls: int) -> float:
    """The slower rank's."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    seconds = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def compare(title: str, steps: list[Step], turns: int, floor: Step | None = None) -> None:
    """The first step is Tutti's. Of the others the fastest counts, each by the median of its turns."""
    rivals = len(steps) - 1
    steps = [*steps, floor] if floor else steps
    for step in steps:
        seconds_per_call(step, 3)
    counts = [max(1, round(TURN_SECONDS / seconds_per_call(step, 3))) for step in steps]
    samples = [list(map(seconds_per_call, steps, counts)) for _ in range(turns)]
    ours, *others = map(statistics.median, zip(*samples, strict=True))
    gloo = min(others[:rivals])
    if dist.get_rank() == 0:
        copy = f"{others[-1] * 1e6:14.1f}" if floor else ""
        print(f"{title:34}{ours * 1e6:14.1f}{gloo * 1e6:14.1f}{gloo / ours:8.2f}{copy}", flush=True)


def make_layers() -> nn.Sequential:
    """Six layers of 2048 by 2048 are 25.2 million parameters."""
    return nn.Sequential(*(nn.Sequential(nn.Linear(2048, 2048), nn.ReLU()) for _ in range(6)))


def ddp_step(group: Any) -> Step:
    return training_step(DistributedDataParallel(make_layers(), process_group=group, gradient_as_bucket_view=True))


def fsdp_step(group: Any) -> Step:
    """A backend that has no memory to offer gets PyTorch's."""
    mesh, model = DeviceMesh.from_group(group, "cpu"), make_layers()
    for module in (*model, model):
        fully_shard(module, mesh=mesh).set_allocate_memory_from_process_group_for_comm(True)
    return training_step(model)


def training_step(model: nn.Module) -> Step:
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
        print(f"{'Microseconds':34}{'Tutti':>14}{'Gloo':>14}{'ratio':>8}{'memcpy':>14}")
    if "all_reduce" in arguments.work:
        for dtype in (torch.float32, torch.bfloat16):
            for size in SIZES:
                tensor = torch.zeros(size // dtype.itemsize, dtype=dtype)
                steps: list[Step] = [functools.partial(dist.all_reduce, tensor, group=group) for group in groups]
                copy = functools.partial(torch.empty_like(tensor).copy_, tensor)
                compare(f"all_reduce {dtype} {size} B".replace("torch.", ""), steps, arguments.turns, copy)
    if "ddp" in arguments.work:
        compare("DDP step", [ddp_step(group) for group in groups], arguments.turns)
    if "fsdp" in arguments.work:
        compare("FSDP2 step", [fsdp_step(group) for group in groups], arguments.turns)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=WORK, help=", ".join(WORK))
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--pin", action="store_true", help="give each rank half of the cores")
    arguments = parser.parse_args()
    if not set(arguments.work) <= set(WORK):
        parser.error(f"the work is one or more of {', '.join(WORK)}")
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
