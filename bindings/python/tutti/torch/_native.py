"""Loads the backend that was built for the installed PyTorch, whose C++ interface changes with each minor version."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, cast

import torch

OLDEST_TORCH = (2, 9)

# Not resolved: in a build tree this file is a link to its source.
_FOLDER = Path(__file__).absolute().parent


class Native(Protocol):
    """bindings/torch/module.cpp. A group is the handle of a Tutti group, and a backend a capsule."""

    def make_backend(self, group: int, number: int, timeout_ms: int, member: object, /) -> object: ...

    def attach(self, backend: object, group_name: str, /) -> None:
        """Makes it the CPU's backend of a registered process group."""

    def tell_group(self, group: int, reason: str, must_fail: bool, /) -> None:
        """For a call that raised before it reached the backend."""

    def watch(self, function: Any, on_failure: Callable[..., None], name: str, doc: str, /) -> Any: ...

    def pass_views_through(self) -> None: ...

    def records(self) -> list[tuple[Any, ...]]: ...


def torch_version() -> tuple[int, ...]:
    return tuple(map(int, torch.__version__.split(".")[:2]))


def module_path() -> Path:
    return _FOLDER / "backend-{}.{}.so".format(*torch_version())


def load() -> Native:
    path = module_path()
    if torch_version() < OLDEST_TORCH:
        raise ImportError("Tutti needs PyTorch {}.{} or newer, not {}.".format(*OLDEST_TORCH, torch.__version__))
    if not torch.distributed.is_available():
        raise ImportError("Tutti needs a PyTorch that was built with torch.distributed.")
    if not path.exists():
        versions = [file.stem.removeprefix("backend-") for file in _FOLDER.glob("backend-*.so")]
        versions.sort(key=lambda version: (len(version), version))
        raise ImportError(
            f"This Tutti was built for {'PyTorch ' + ', '.join(versions) if versions else 'no PyTorch'}, and not for "
            f"{torch.__version__}. Install a newer wheel, or run `pip install --force-reinstall --no-cache-dir` on "
            "Tutti's source, which builds for the PyTorch that is installed."
        )
    spec = importlib.util.spec_from_file_location("tutti.torch._backend", path)
    assert spec is not None
    try:
        return cast(Native, importlib.util.module_from_spec(spec))
    except ImportError as error:
        raise ImportError(
            f"Tutti's backend does not fit this build of PyTorch {torch.__version__}: {error}. Run `pip install "
            "--force-reinstall --no-cache-dir` on Tutti's source, which builds for the PyTorch that is installed."
        ) from error
