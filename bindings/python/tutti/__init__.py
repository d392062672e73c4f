"""Collective communication over NumPy, PyTorch and CuPy arrays."""

from ._context import Context, create_group, finalize, find_group, init, is_initialized, join, session, world
from ._core import Compressed, Handle, PremulSum, Request
from ._core import version as _version
from ._counters import CallCounters, Counters, InterfaceCounters
from ._errors import (
    AbortedError,
    ArgumentError,
    CommunicationError,
    DeadlockError,
    DeviceError,
    Error,
    MismatchError,
    NetworkError,
    NotFoundError,
    NotInitializedError,
    PeerError,
    ResourceError,
    SettingError,
    StaleHandleError,
    TimedOutError,
    UsageError,
)
from ._group import ANY_RANK, ANY_TAG, Group
from ._memory import Registration, Stream, empty
from ._operator import Operator
from ._tracker import Tracker

__version__ = _version()

__all__ = [
    "ANY_RANK",
    "ANY_TAG",
    "AbortedError",
    "ArgumentError",
    "CallCounters",
    "CommunicationError",
    "Compressed",
    "Context",
    "Counters",
    "DeadlockError",
    "DeviceError",
    "Error",
    "Group",
    "Handle",
    "InterfaceCounters",
    "MismatchError",
    "NetworkError",
    "NotFoundError",
    "NotInitializedError",
    "Operator",
    "PeerError",
    "PremulSum",
    "Registration",
    "Request",
    "ResourceError",
    "SettingError",
    "StaleHandleError",
    "Stream",
    "TimedOutError",
    "Tracker",
    "UsageError",
    "create_group",
    "empty",
    "finalize",
    "find_group",
    "init",
    "is_initialized",
    "join",
    "session",
    "world",
]
