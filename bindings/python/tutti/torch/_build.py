"""Compiles the backend for the installed PyTorch, once, and loads it.

PyTorch's C++ interface changes with each version, so no one binary could serve them all.
"""

import fcntl
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import torch

from .. import _paths

OLDEST_TORCH = (2, 13)
SOURCES = Path(__file__).absolute().parent / "backend"

_MODULE = "_tutti_backend"
_TORCH = Path(torch.__file__).parent
_PYTHON_HEADERS = Path(sysconfig.get_path("include"))
_FLAGS = ("-std=c++20", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-DNDEBUG", "-s")


class BuildError(ImportError):
    """The backend could not be compiled."""


def cache_folder() -> Path:
    """The one that PyTorch's own extensions use."""
    if chosen := os.environ.get("TORCH_EXTENSIONS_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "torch_extensions"


def module_path() -> Path:
    """Its name covers all that the binary depends on."""
    digest = hashlib.sha256()
    facts = (torch.version.git_version, torch.compiled_with_cxx11_abi(), platform.libc_ver(), _FLAGS)
    digest.update(repr(facts).encode())
    for source in (*sorted(SOURCES.glob("*.h")), SOURCES / "module.cpp", _paths.INCLUDE_FOLDER / "tutti/tutti.h"):
        digest.update(source.read_bytes())
    name = f"torch-{torch.__version__}-{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"
    return cache_folder() / "tutti" / name


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(command[0]) is None:
        raise BuildError(
            f"tutti.torch is compiled once for each PyTorch version, but the compiler {command[0]!r} is missing. "
            "Install g++, or name a C++20 compiler in CXX."
        )
    if not (_PYTHON_HEADERS / "Python.h").exists():
        raise BuildError(
            f"tutti.torch is compiled once for each PyTorch version, but {_PYTHON_HEADERS} has no Python.h. "
            "On Debian or Ubuntu, install python3-dev."
        )
    return command


def _compile(output: Path) -> None:
    command = [*_compiler(), *_FLAGS, f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    for folder in (_TORCH / "include", _PYTHON_HEADERS, _paths.INCLUDE_FOLDER):
        command += ["-isystem", str(folder)]
    # All three are loaded before the module is, so it needs no search path and can be copied elsewhere.
    libraries = (_paths.LIBRARY, _TORCH / "lib/libtorch_cpu.so", _TORCH / "lib/libc10.so")
    command += [str(SOURCES / "module.cpp"), *map(str, libraries), "-o", str(output)]
    print(f"tutti.torch: compiling for PyTorch {torch.__version__}, which takes about a minute.", file=sys.stderr)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise BuildError(
            f"tutti.torch does not compile for PyTorch {torch.__version__}. Name another C++20 compiler in CXX, or "
            f"use a PyTorch version that docs/pytorch.md lists.\n{shlex.join(command)}\n{done.stderr[:8000]}"
        )


def build() -> Path:
    """Gives the module's file. Of the processes that find none, one compiles and the others wait for it."""
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_TORCH:
        raise BuildError(f"tutti.torch needs PyTorch {'.'.join(map(str, OLDEST_TORCH))}, not {torch.__version__}.")
    path = module_path()
    if os.path.exists(path):
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The kernel frees the lock when its holder dies. That one's compiler may live on, so each has its own output.
        with open(f"{path}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                for abandoned in path.parent.glob(f"{path.name}.*.partial"):
                    abandoned.unlink(missing_ok=True)
                partial = Path(f"{path}.{os.urandom(8).hex()}.partial")
                _compile(partial)
                partial.replace(path)
    except OSError as error:
        raise BuildError(
            f"tutti.torch cannot keep its compiled part in {path.parent}: {error}. "
            "Set TORCH_EXTENSIONS_DIR to a folder in which you can write and lock files."
        ) from error
    return path


def load() -> ModuleType:
    path = build()
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec is not None and spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise BuildError(f"tutti.torch cannot load its compiled part: {error}. Delete {path} to rebuild it.") from error
    return module
