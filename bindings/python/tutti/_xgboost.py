"""Makes the real XGBoost call a check before each round of training, without importing it for a program that does not.

Every way to train ends in `Booster.update` or `Booster.boost`: `train`, `cv` and the estimators. Methods are looked up
at each call, so replacing them also reaches names and boosters that the program already has.
"""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_CORE = "xgboost.core"
_lock = threading.Lock()


def own_world_size() -> int:
    """The workers of XGBoost's own communicator on this thread."""
    return int(importlib.import_module("xgboost.collective").get_world_size())


def check_before_training(check: Callable[[], None]) -> None:
    """From now on, whether XGBoost is imported already or later. Any thread may call it again, with the same check."""
    with _lock:
        if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
            sys.meta_path.insert(0, _Finder(check))
    if sys.modules.get("xgboost") is not None:
        # This waits for a thread that is in the midst of the import. A script named xgboost.py has no core.
        with contextlib.suppress(ImportError):
            importlib.import_module("xgboost")
            _add_check(importlib.import_module(_CORE), check)


def _add_check(core: ModuleType, check: Callable[[], None]) -> None:
    def checked(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            check()
            return method(*arguments, **keywords)

        return call

    with _lock:
        if not hasattr(core.Booster, "_has_tutti_check"):
            core.Booster.update = checked(core.Booster.update)
            core.Booster.boost = checked(core.Booster.boost)
            core.Booster._has_tutti_check = True


class _Finder(MetaPathFinder):
    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _CORE:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec.loader, self._check)
                return spec
        return None


class _Loader(Loader):
    def __init__(self, loader: Loader, check: Callable[[], None]) -> None:
        self._loader = loader
        self._check = check

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        # Tracebacks and `inspect` ask the module's loader for its source.
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _add_check(module, self._check)
