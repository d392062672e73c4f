"""One rank of training.py."""

import datetime
import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist
from torch import nn
from training import RANKS

STEPS = 4


def decline(reason: str) -> NoReturn:
    print(f"Not run: {reason}")
    sys.exit(77)


def load_tutti_backend() -> None:
    package = importlib.util.find_spec("tutti")
    if package is None or package.origin is None:
        decline("the kit was built without Tutti's Python package")
    folder = Path(package.origin).parent
    if not (folder / f"_core{sysconfig.get_config_var('EXT_SUFFIX')}").exists():
        modules = ", ".join(module.name for module in folder.glob("_core*.so"))
        decline(f"the kit's Python package ({modules}) is not for Python {sysconfig.get_python_version()}")
    try:
        importlib.import_module("tutti.torch")
    except ImportError as error:
        # Any other is a failure.
        if str(error).startswith(("Tutti needs PyTorch", "This Tutti was built for")):
            decline(str(error))
        raise


def check_requirements(backend: str, device: str) -> None:
    if not dist.is_available() or importlib.util.find_spec("torch.distributed.fsdp._fully_shard") is None:
        decline(f"PyTorch {torch.__version__} has no FSDP2")
    if device == "cuda" and not torch.cuda.is_available():
        decline(f"PyTorch {torch.__version__} sees no GPU")
    if backend == "tutti":
        load_tutti_backend()
    elif device != "cuda" or not dist.is_nccl_available():
        decline("PyTorch calls NCCL only for tensors on a GPU")
    # PyTorch may load its own NCCL as well, but a preloaded library's functions come first.
    elif "/tutti-nccl/" not in Path("/proc/self/maps").read_text():
        sys.exit("FAILED: Tutti's NCCL library is not loaded. Name it in LD_PRELOAD.")


def train(device: str, wrap: Callable[[nn.Sequential], nn.Module], rows: slice) -> dict[str, torch.Tensor]:
    """Gives how far each weight moved. The wide layer needs the paths for long calls, and the odd sizes padding."""
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(33, 1021), nn.Tanh(), nn.Linear(1021, 1031), nn.Tanh(), nn.Linear(1031, 7))
    inputs, targets = torch.randn(STEPS, 8 * RANKS, 33).to(device), torch.randn(STEPS, 8 * RANKS, 7).to(device)
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    wrapped = wrap(model.to(device))
    optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.02)
    for step in range(STEPS):
        optimizer.zero_grad()
        nn.functional.mse_loss(wrapped(inputs[step, rows]), targets[step, rows]).backward()
        optimizer.step()
    return {name: gathered(weight.detach()).cpu() - before[name] for name, weight in model.named_parameters()}


def gathered(weight: torch.Tensor) -> torch.Tensor:
    return weight.full_tensor() if hasattr(weight, "full_tensor") else weight


def replicated(model: nn.Sequential) -> nn.Module:
    return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)


def sharded(model: nn.Sequential) -> nn.Module:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(next(model.parameters()).device.type, (RANKS,))
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    return model


def run_rank(backend: str, device: str, store_file: str, rank: int) -> None:
    check_requirements(backend, device)
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(0)
    expected = train(device, lambda model: model, slice(None))
    store, timeout = dist.FileStore(store_file, RANKS), datetime.timedelta(seconds=60)
    dist.init_process_group(backend, store=store, rank=rank, world_size=RANKS, timeout=timeout)
    for name, wrap in (("DDP", replicated), ("FSDP2", sharded)):
        moved = train(device, wrap, slice(rank, None, RANKS))
        errors = [(moved[key] - expected[key]).norm() / expected[key].norm() for key in expected]
        error = torch.stack(errors).max().item()
        # Rounding gives about 1e-5, and a gradient that lacks one rank's share about 0.7.
        if not error < 1e-3:
            sys.exit(f"FAILED: {name} on rank {rank}: a weight's change is {error:.1e} off that of one process")
        if rank == 0:
            print(
                f"{name} through {backend} on {device}, PyTorch {torch.__version__}: within {error:.0e} of one process"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    run_rank(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
