"""Where a conversation is printed, and where a person's answers come from."""

from convo.io.base import InputStream, IOStream, OutputStream
from convo.io.console import IOConsole
from convo.runtime._lazy import lazy_exports

__all__ = ["IOConsole", "IOStream", "InputStream", "OutputStream"]

__getattr__ = lazy_exports(__name__, {})  # explains what is left out
