"""DDP, FSDP2 and DeviceMesh on the backend "tutti", the examples that use it, and PyTorch's own tests."""

import re
import runpy
import socket
import sys

import jobs
import pytest
import torch
import torch._dynamo  # Optimizers import it, which would take each rank seconds.
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch_jobs import ENVIRONMENT, join, on_ranks

DDP_EXAMPLE = jobs.ROOT / "examples/python/ddp_fashion_mnist.py"
MESH_EXAMPLE = jobs.ROOT / "examples/python/tensor_parallel.py"


def beside_gloo(size, body):
    """Gives each rank's results with Tutti and with Gloo."""

    def both(rank, store):
        results = []
        for backend in ("tutti", "gloo"):
            join(backend, dist.PrefixStore(backend, store), rank, size, seconds=1800)
            results.append(body(rank))
            dist.barrier()
            dist.destroy_process_group()
        return results

    return on_ranks(size, both, backend=None)


def losses_of(wrap, rank, sparse=False):
    torch.manual_seed(1)
    model = wrap(nn.Sequential(nn.Embedding(20, 9, sparse=sparse), nn.Linear(9, 31), nn.Tanh(), nn.Linear(31, 20)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    tokens = torch.randint(20, (16,), generator=torch.manual_seed(rank))
    losses = []
    for _ in range(6):
        loss = nn.functional.cross_entropy(model(tokens), tokens)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    return losses


def with_hook(state, hook):
    def wrap(model):
        wrapped = DistributedDataParallel(model)
        wrapped.register_comm_hook(state, hook)
        return wrapped

    return wrap


def sharded(model):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    fully_shard(model[1], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def test_ddp_and_fsdp2_give_gloos_losses():
    def body(rank):
        low_rank = powerSGD_hook.PowerSGDState(None, 2, start_powerSGD_iter=2, min_compression_rate=1)
        return [
            *losses_of(lambda model: DistributedDataParallel(model, bucket_cap_mb=0.001), rank),
            *losses_of(lambda model: DistributedDataParallel(model, find_unused_parameters=True), rank),
            *losses_of(DistributedDataParallel, rank, sparse=True),
            *losses_of(with_hook(None, default_hooks.allreduce_hook), rank),
            *losses_of(with_hook(low_rank, powerSGD_hook.powerSGD_hook), rank),
            *losses_of(sharded, rank),
        ]

    for ours, gloos in beside_gloo(3, body):
        assert ours == pytest.approx(gloos, rel=1e-4)


def test_the_ddp_example_learns_as_with_gloo():
    example = runpy.run_path(DDP_EXAMPLE)
    for ours, gloos in beside_gloo(2, lambda rank: example["train"](example["DATA"], epochs=2, limit=4000)):
        torch.testing.assert_close(ours, gloos, rtol=1e-4, atol=0)
        assert ours[-1][1] > 0.7


def test_the_mesh_example_gives_the_losses_of_one_process():
    example = runpy.run_path(MESH_EXAMPLE)

    # In a child too: ranks cannot be forked from a process that has run autograd.
    def alone(rank, store):
        model = example["whole_model"]()
        optimizer = torch.optim.SGD(model.parameters(), lr=example["LEARNING_RATE"], momentum=0.9)
        losses = []
        for inputs, targets in map(example["whole_batch"], range(6)):
            loss = nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    [expected] = on_ranks(1, alone, backend=None)
    for losses in on_ranks(4, lambda rank: example["train"](tensor_ranks=2, steps=6), seconds=1800):
        assert losses == pytest.approx(expected, rel=1e-5)


def torchrun(size, script, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [f"--nproc-per-node={size}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return jobs.run([sys.executable, "-m", "torch.distributed.run", *options, script, *arguments], **ENVIRONMENT).stdout


@pytest.mark.slow
def test_the_examples_under_torchrun():
    assert float(re.findall(r"accuracy (.*)%", torchrun(2, DDP_EXAMPLE))[-1]) > 83
    losses = [float(loss) for loss in re.findall(r"loss (.*)", torchrun(4, MESH_EXAMPLE))]
    assert losses[-1] < losses[0] / 2


@pytest.mark.slow
def test_pytorchs_own_tests():
    pytest.importorskip("expecttest", reason="PyTorch's tests need the package expecttest")
    jobs.run([sys.executable, jobs.ROOT / "tests/python/torch_upstream.py"], **ENVIRONMENT)
