"""Where a conversation is printed, and where a person's answers come from."""

from convo.io.base import InputStream, IOStream, OutputStream
from convo.io.console import IOConsole

__all__ = ["IOConsole", "IOStream", "InputStream", "OutputStream"]
