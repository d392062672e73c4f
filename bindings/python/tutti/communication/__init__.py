"""The interface of `mindspore.communication`, all of which is in `management`."""

from .management import *  # noqa: F403
from .management import __all__ as __all__
