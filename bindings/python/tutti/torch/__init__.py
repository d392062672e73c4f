"""Registers the `torch.distributed` backend "tutti", for CPU, CUDA and ROCm tensors.

The first import under each PyTorch version compiles a part of it. `python -m tutti.torch` does that ahead of time.
"""

import functools

import torch.distributed as dist

from ._build import BuildError, load
from ._groups import create_backend

__all__ = ["BuildError"]

if not dist.is_available():
    raise BuildError("tutti.torch needs a PyTorch that was built with torch.distributed.")

dist.Backend.register_backend(
    "tutti", functools.partial(create_backend, load().make_backend), extended_api=True, devices=["cpu", "cuda"]
)
