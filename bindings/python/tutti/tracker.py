"""The interface of `xgboost.tracker`: the server at which the workers of `tutti.collective` meet."""

import contextlib
import ipaddress
import math
import os
import secrets
import socket
import time
from collections.abc import Iterator

from ._errors import Error
from ._tracker import Tracker

__all__ = ["CollectiveError", "RabitTracker", "get_family"]

# Between two looks for a signal from a worker in this process.
_LONGEST_WAIT_SECONDS = 0.05


class CollectiveError(Error, ValueError):
    """Stands for `XGBoostError`, which is a ValueError too. Where Tutti failed, `__cause__` has its exception."""


@contextlib.contextmanager
def _as_collective_error() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise CollectiveError(str(error)) from error


def get_family(addr: str) -> int:
    """AF_INET or AF_INET6, for a host's name or address."""
    family, *_ = socket.getaddrinfo(addr, None)[0]
    return family


def _choose_secret(host: str | None, port: int) -> str:
    """Empty for a fixed port on loopback, whose workers may start before there are any `worker_args`."""
    if own := os.environ.get("TUTTI_SECRET", "").strip():
        return own
    if port != 0 and host is not None:
        addresses = (ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(host, None))
        if all(address.is_loopback for address in addresses):
            return ""
    # It travels in `worker_args`. The prefix tells TUTTI_ENCRYPT not to rely on it.
    return "exposed-" + secrets.token_hex(16)


class RabitTracker:
    """Gives `n_workers` workers their ranks, ordered by "host" or by "task". `timeout` limits the wait for them.

    Unlike XGBoost's, it serves before `start`, and its `timeout` runs from its creation. After a `signal_error`,
    `wait_for` raises with the reason once a worker finalizes. It has no `handle`, and takes `sortby` and `timeout` only
    by name.

    Its secret is `TUTTI_SECRET`, or random. On a fixed port of loopback it makes none, since workers may start first.
    """

    def __init__(
        self, n_workers: int, host_ip: str | None, port: int = 0, *, sortby: str = "host", timeout: int = 0
    ) -> None:
        if sortby not in ("host", "task"):
            raise CollectiveError(f'RabitTracker: sortby is "host" or "task", not {sortby!r}.')
        if n_workers < 1:
            raise CollectiveError(f"RabitTracker: n_workers is {n_workers}, but a job needs at least 1.")
        if host_ip is not None:
            get_family(host_ip)  # Callers expect socket.gaierror for a bad name.
        self._secret = _choose_secret(host_ip, port)
        with _as_collective_error():
            self._tracker = Tracker(
                n_workers,
                host=host_ip,
                port=port,
                order="task" if sortby == "task" else "host",
                secret=self._secret,
                timeout=max(timeout, 0),
            )
        self._address = self._tracker.address.split(",")[0]
        self._is_started = False

    def start(self) -> None:
        """From here on it lives until its work is done, as a thread does, and `wait_for` waits."""
        self._is_started = True
        for tracker in list(_running):
            if tracker._has_ended():
                _running.discard(tracker)
        _running.add(self)

    def worker_args(self) -> dict[str, str | int]:
        """The arguments for each worker's `init` or `CommunicatorContext`. They hold the secret: do not log them."""
        host, _, port = self._address.rpartition(":")
        args: dict[str, str | int] = {"dmlc_tracker_uri": host.strip("[]"), "dmlc_tracker_port": int(port)}
        if self._secret:
            args["tutti_secret"] = self._secret
        return args

    def wait_for(self, timeout: int | None = None) -> None:
        """Returns when all workers have finalized. Raises if one fails, or after `timeout` seconds (0: no limit)."""
        deadline = time.monotonic() + (timeout if timeout is not None and timeout > 0 else math.inf)
        is_done = not self._is_started
        while not is_done:
            if time.monotonic() >= deadline:
                raise CollectiveError(f"wait_for: not every worker has finalized within {timeout} s. The job goes on.")
            with _as_collective_error():
                is_done = self._tracker.wait(_LONGEST_WAIT_SECONDS)

    def free(self) -> None:
        """Closes the port, and fails the inits that wait at it."""
        _running.discard(self)
        self._tracker.close()

    def _has_ended(self) -> bool:
        try:
            return self._tracker.wait(0)
        except Error:  # It has failed, or this is a forked child.
            return True


# The started trackers. Each `start` drops those that have ended.
_running: set[RabitTracker] = set()
