"""The exceptions. Each has Tutti's sentence: the call, the ranks, the cause and the remedy."""


class Error(Exception):
    """The root of all of Tutti's exceptions."""


class UsageError(Error):
    """The call was refused, and nothing was sent."""


class ArgumentError(UsageError, ValueError):
    """A bad argument. The group stays usable if every rank made the mistake."""


class NotInitializedError(UsageError):
    """`tutti.init()` is missing."""


class StaleHandleError(UsageError):
    """The group was destroyed or finalized, or this is a forked child."""


class NotFoundError(UsageError, LookupError):
    """No group has the name, or the rank is no member."""


class SettingError(UsageError):
    """A `TUTTI_*` value is bad, or differs between ranks."""


class CommunicationError(Error):
    """The group has failed, and stays failed. Its survivors can `shrink` it."""


class MismatchError(CommunicationError):
    """Ranks made different calls."""


class PeerError(CommunicationError):
    """A rank died, left or cannot be reached."""


class TimedOutError(CommunicationError, TimeoutError):
    """Nothing moved for `TUTTI_TIMEOUT` seconds."""


class AbortedError(CommunicationError):
    """A rank aborted the group, was interrupted, or had an uncaught exception. Or a receive was cancelled."""


class DeadlockError(CommunicationError):
    """Ranks wait for each other, under `TUTTI_SINGLE_THREADED=1`."""


class NetworkError(CommunicationError):
    """The network plugin failed."""


class DeviceError(Error):
    """The GPU failed, or there is none."""


class ResourceError(Error):
    """The operating system refused a resource."""


# By tutti_result_t.
_CLASSES: dict[int, type[Error]] = {
    1: ArgumentError,
    2: NotInitializedError,
    3: StaleHandleError,
    4: NotFoundError,
    5: SettingError,
    6: MismatchError,
    7: PeerError,
    8: TimedOutError,
    9: AbortedError,
    10: NetworkError,
    11: DeviceError,
    12: ResourceError,
    13: DeadlockError,
}


def class_of(code: int) -> type[Error]:
    return _CLASSES.get(code, Error)
