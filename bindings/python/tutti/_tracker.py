"""The TCP server at which ranks meet without MPI."""

import contextlib
import math
import time
import weakref
from typing import Literal

from . import _core
from ._context import Settings, setting_texts
from ._errors import ArgumentError, StaleHandleError

# Between two looks at Python's signals.
_LONGEST_WAIT_SECONDS = 0.05


def _index_of(value: str, what: str, *choices: str) -> int:
    if value not in choices:
        raise ArgumentError(f"A tracker's `{what}` is one of {', '.join(choices)}, not {value!r}.")
    return choices.index(value)


def _destroy(handle: int) -> None:
    with contextlib.suppress(StaleHandleError):  # In a forked child.
        _core.tracker_destroy(handle)


class Tracker:
    """Listens at once, on a thread of its own. Workers give `address` as their `TUTTI_TRACKER`.

    They need its `secret` as their `TUTTI_SECRET`. Without one, beyond loopback, they need the same `~/.tutti/key`.
    """

    def __init__(
        self,
        size: int = 0,
        *,
        host: str | None = None,
        port: int = 0,
        order: Literal["host", "task"] = "host",
        until: Literal["finalize", "init", "closed"] = "finalize",
        secret: str | None = None,
        timeout: float = 0,
        settings: Settings | None = None,
    ) -> None:
        order_number = _index_of(order, "order", "host", "task")
        until_number = _index_of(until, "until", "finalize", "init", "closed")
        self._handle = _core.tracker_create(
            host, port, size, order_number, until_number, secret, timeout, setting_texts(settings)
        )
        self._end = weakref.finalize(self, _destroy, self._handle)
        self.address = _core.tracker_address(self._handle)

    def wait(self, timeout: float | None = None) -> bool:
        """Whether its work was done in time. Raises for a worker that failed, vanished or never came."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not _core.tracker_wait(self._handle, max(0, min(deadline - time.monotonic(), _LONGEST_WAIT_SECONDS))):
            if time.monotonic() >= deadline:
                return False
        return True

    def close(self) -> None:
        """Fails the inits that wait at it. Workers that are past init go on."""
        self._end()

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
