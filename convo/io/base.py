"""The stream protocols, and the choice of stream for the current context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, runtime_checkable

from convo.io.console import IOConsole

__all__ = ["IOStream", "InputStream", "OutputStream"]


@runtime_checkable
class OutputStream(Protocol):
    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None: ...


@runtime_checkable
class InputStream(Protocol):
    def input(self, prompt: str = "", *, password: bool = False) -> str:
        """Read a line. Raise `EOFError` if there is nobody to ask."""


class _Stream(InputStream, OutputStream, Protocol):
    """All that a stream needs."""


@runtime_checkable
class IOStream(_Stream, Protocol):
    @staticmethod
    def get_default() -> _Stream:
        stream = _in_context.get()
        return _global if stream is None else stream

    @staticmethod
    @contextmanager
    def set_default(stream: _Stream | None) -> Iterator[None]:
        """Use `stream` inside the `with` block, and in the tasks and tools that it starts."""
        token = _in_context.set(stream)
        try:
            yield
        finally:
            _in_context.reset(token)

    @staticmethod
    def get_global_default() -> _Stream:
        return _global

    @staticmethod
    def set_global_default(stream: _Stream) -> None:
        global _global
        _global = stream


_global: _Stream = IOConsole()
_in_context: ContextVar[_Stream | None] = ContextVar("convo_iostream", default=None)
