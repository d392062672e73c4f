"""Tensor and data parallelism together, on a mesh of sub-groups.

The ranks of a row each hold a slice of a network's hidden layer, and add up their outputs. The ranks of a column hold
the same slice, see different data, and average their gradients.

torchrun --standalone --nproc-per-node 4 examples/python/tensor_parallel.py
"""

import argparse

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tutti.torch  # noqa: F401  Registers the backend.

FEATURES, HIDDEN, BATCH = 16, 96, 120
LEARNING_RATE = 0.1


def whole_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, FEATURES))


def whole_batch(step: int) -> tuple[Tensor, Tensor]:
    inputs = torch.randn(BATCH, FEATURES, generator=torch.Generator().manual_seed(step))
    return inputs, torch.sin(inputs + inputs.roll(1, dims=1) / 2)


def train(tensor_ranks: int, steps: int) -> list[float]:
    """Gives each step's loss, which is that of one process with the whole model and the whole batch."""
    data_ranks, rest = divmod(dist.get_world_size(), tensor_ranks)
    if rest or HIDDEN % tensor_ranks or BATCH % data_ranks:
        raise SystemExit(f"The ranks must form rows of {tensor_ranks} that share {HIDDEN} units and {BATCH} samples.")
    mesh = init_device_mesh("cpu", (data_ranks, tensor_ranks), mesh_dim_names=("data", "tensor"))
    model = parallelize_module(whole_model(), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fully_shard(model, mesh=mesh["data"])
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE, momentum=0.9)

    losses = []
    for step in range(steps):
        inputs, targets = (whole.chunk(data_ranks)[mesh.get_local_rank("data")] for whole in whole_batch(step))
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total, group=mesh.get_group("data"))
        losses.append(total.item() / data_ranks)
        if dist.get_rank() == 0 and step % 10 == 0:
            print(f"step {step}: loss {losses[-1]:.4f}")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="tutti")
    parser.add_argument("--tensor-ranks", type=int, default=2, help="the ranks in a row")
    parser.add_argument("--steps", type=int, default=51)
    arguments = parser.parse_args()
    dist.init_process_group(arguments.backend)
    train(arguments.tensor_ranks, arguments.steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
