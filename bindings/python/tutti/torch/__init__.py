"""Registers the `torch.distributed` backend "tutti", for CPU, CUDA and ROCm tensors.

The first import under each PyTorch version compiles a part of it. `python -m tutti.torch` does that ahead of time.
"""

from typing import Any

import torch.distributed as dist

import _tutti_autoload

from . import _groups, _guard
from ._build import BuildError, load

__all__ = ["BuildError", "create_backend"]

if not dist.is_available():
    raise BuildError("tutti.torch needs a PyTorch that was built with torch.distributed.")

_native = load()


def create_backend(options: Any, backend_options: object) -> Any:
    # Not at import, so that a program which only uses other backends is left as it is.
    _guard.install(_native)
    return _groups.create_backend(_native.make_backend, options, backend_options)


_tutti_autoload.register()
