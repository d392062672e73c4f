"""The `torch.distributed` backend "tutti", for CPU, CUDA and ROCm tensors.

The backend is C++, built ahead for each minor version of PyTorch. PyTorch's Python interface would need no build, but
there a backend replaces the whole process group. It could not serve the CPU beside NCCL, offer DDP its memory, or
complete DDP's buckets without the GIL, and a minimal one was slower on short calls.
"""

import functools
import os
from typing import Any

import torch

import _tutti_autoload

from .._counters import Counters
from ._native import load

__all__ = ["counters", "create_backend"]

_backend = load()


@functools.cache
def _prepare() -> None:
    """Not at import, so that a program which only uses other backends is left as it is."""
    from . import _features, _guard, _recorder

    _features.install()
    _guard.install(_backend)
    _recorder.install(_backend)
    _backend.pass_views_through()
    # DDP asks a backend for its buckets only with this. With a GPU it would ask NCCL too.
    if torch.accelerator.device_count() == 0:
        os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")


def create_backend(options: Any, backend_options: object) -> Any:
    """`backend_options` are a script's options for Gloo or NCCL, of which none applies."""
    from . import _groups

    _prepare()
    return _groups.create_backend(_backend, options)


def counters(group: Any = None) -> Counters:
    """`tutti.Group.counters` of a process group, or else of the default one."""
    from . import _groups

    members = _groups.members_of(group)
    if not members:
        raise ValueError(
            "tutti.torch.counters: this rank is not in the process group, or the group does not run on Tutti. "
            'Make it with the backend "tutti", or set TUTTI_TORCH=1.'
        )
    return members[0].group.counters()


_tutti_autoload.register()
