"""Makes "tutti" a known backend of torch.distributed. Every `import torch` runs this, through an entry point.

It is outside the package `tutti`, so that no native code is loaded before a group needs it, and a broken library or
an unsupported PyTorch cannot fail the import. PyTorch is imported only inside the functions: its import calls
`autoload`, which must be defined by then.
"""

import functools
import os
from typing import Any

DEVICES = ("cpu", "cuda")


class _Plugins(dict[str, Any]):
    """Up to 2.13, PyTorch leaves a group such as "cpu:gloo" without a default backend if `keys()` shows any plugin."""

    def keys(self) -> Any:
        return {name: None for name in self if name != "TUTTI"}.keys()


def _create_backend(options: Any, backend_options: object) -> Any:
    import torch.distributed as dist

    try:
        from tutti.torch import create_backend
    except Exception as error:
        members = options.global_ranks_in_group
        rank = members[options.group_rank] if members else options.group_rank
        remedy = ", or unset TUTTI_TORCH to run without Tutti" if _setting() else ""
        raise dist.DistBackendError(
            f"Rank {rank} cannot load Tutti's backend ({type(error).__name__}: {error}). "
            f"Mend the installation of tutti-ccl{remedy}."
        ) from error
    return create_backend(options, backend_options)


def _setting() -> str:
    """TUTTI_TORCH, or nothing where it is off."""
    value = os.environ.get("TUTTI_TORCH", "").strip()
    return "" if value.lower() in ("0", "false", "no", "off") else value


@functools.cache
def _register_name() -> None:
    import torch.distributed as dist

    dist.Backend._plugins = _Plugins(dist.Backend._plugins)
    dist.Backend.register_backend("tutti", _create_backend, extended_api=True, devices=list(DEVICES))


def register() -> None:
    """May be called again. It does nothing in a PyTorch without torch.distributed, which makes no groups."""
    import torch.distributed as dist

    if dist.is_available():
        _register_name()
        if value := _setting():
            from ._redirect import install

            install(value)


def autoload() -> None:
    """An exception fails `import torch`. That is right only where the program would else run on Gloo unnoticed."""
    try:
        register()
    except Exception:
        if _setting():
            raise
