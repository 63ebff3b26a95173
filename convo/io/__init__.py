"""Where a conversation is printed, and where a person's answers come from."""

from typing import TYPE_CHECKING

from convo.io.base import InputStream, IOStream, OutputStream
from convo.io.console import IOConsole
from convo.runtime._imports import lazy_exports

if TYPE_CHECKING:
    from convo.io.websockets import IOWebsockets

__all__ = ["IOConsole", "IOStream", "IOWebsockets", "InputStream", "OutputStream"]

__getattr__ = lazy_exports(__name__, {"IOWebsockets": "convo.io.websockets"})
