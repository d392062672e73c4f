"""Trains a classifier of Fashion-MNIST with DistributedDataParallel. Only the backend's name is Tutti's.

torchrun --standalone --nproc-per-node 2 examples/python/ddp_fashion_mnist.py
"""

import argparse
import gzip
import struct
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import tutti.torch  # noqa: F401  Registers the backend.

DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH_PER_RANK = 64


def read_idx(path: Path, limit: int) -> Tensor:
    """The first items of an IDX file, which holds a magic number, the size of each dimension, and bytes."""
    if not path.exists():
        raise SystemExit(f"{path} is missing. Install the package dataset-fashion-mnist, or pass --data.")
    with gzip.open(path) as file:
        dimensions = file.read(4)[3]
        count, *item = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        data = bytearray(file.read(min(count, limit) * torch.Size(item).numel()))
    return torch.frombuffer(data, dtype=torch.uint8).view(-1, *item)


def own_share(folder: Path, part: str, limit: int) -> tuple[Tensor, Tensor]:
    """All ranks get as many images, so that they take as many steps."""
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", limit)
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz", limit)
    size = dist.get_world_size()
    own = slice(dist.get_rank(), len(labels) // size * size, size)
    return images[own].flatten(1) / 127.5 - 1, labels[own].long()


def train(folder: Path, epochs: int, limit: int) -> list[tuple[float, float]]:
    """Gives each epoch's mean loss and test accuracy."""
    images, labels = own_share(folder, "train", limit)
    test_images, test_labels = own_share(folder, "t10k", limit)
    torch.manual_seed(dist.get_rank())  # DDP starts all ranks from rank 0's weights.
    model = DistributedDataParallel(nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    history = []
    for epoch in range(1, epochs + 1):
        losses = []
        for batch in torch.randperm(len(labels)).split(BATCH_PER_RANK):
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            losses.append(loss.detach())
        with torch.no_grad():
            is_right = model(test_images).argmax(1) == test_labels
        figures = torch.stack([torch.stack(losses).mean(), is_right.float().mean()])
        dist.all_reduce(figures)
        mean_loss, accuracy = (figures / dist.get_world_size()).tolist()
        history.append((mean_loss, accuracy))
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {mean_loss:.4f}, test accuracy {accuracy:.1%}")
    return history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="tutti")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--images", type=int, default=60_000, help="use at most this many")
    arguments = parser.parse_args()
    dist.init_process_group(arguments.backend)
    train(arguments.data, arguments.epochs, arguments.images)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
