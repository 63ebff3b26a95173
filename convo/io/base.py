"""The stream protocols, and the choice of stream for the current context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, runtime_checkable

from convo.io.console import IOConsole

__all__ = ["IOStream", "InputStream", "OutputStream"]


@runtime_checkable
class OutputStream(Protocol):
    """The protocol for where a chat is printed."""

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        """Write `objects`, with `sep`, `end` and `flush` as for the built-in `print`."""


@runtime_checkable
class InputStream(Protocol):
    """The protocol for where a person's answers come from."""

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        """Show `prompt` and return the answer. With `password`, hide what is typed.

        Raises:
            EOFError: If there is nobody to ask.
        """


class _Stream(InputStream, OutputStream, Protocol):
    """Both methods, without the static ones of `IOStream`, which a user's stream need not have."""


@runtime_checkable
class IOStream(_Stream, Protocol):
    """The protocol for a chat's input and output. Any object with `print` and `input` can be a stream.

    Example:
        ```python
        class Quiet:
            def print(self, *objects, sep=" ", end="\\n", flush=False):
                pass

            def input(self, prompt="", *, password=False):
                return "exit"

        with IOStream.set_default(Quiet()):
            user.initiate_chat(assistant, message="Hello")
        ```
    """

    @staticmethod
    def get_default() -> _Stream:
        """Return the stream that `set_default` chose for this context, or else the global one."""
        stream = _in_context.get()
        return _global if stream is None else stream

    @staticmethod
    @contextmanager
    def set_default(stream: _Stream | None) -> Iterator[None]:
        """Use `stream` inside the `with` block, and in the tasks and tools that it starts. None is the global one."""
        token = _in_context.set(stream)
        try:
            yield
        finally:
            _in_context.reset(token)

    @staticmethod
    def get_global_default() -> _Stream:
        """Return the stream that is used outside any `set_default` block. At first it is an `IOConsole`."""
        return _global

    @staticmethod
    def set_global_default(stream: _Stream) -> None:
        """Use `stream` in every thread, wherever `set_default` has not chosen another."""
        global _global
        _global = stream


_global: _Stream = IOConsole()
_in_context: ContextVar[_Stream | None] = ContextVar("convo_iostream", default=None)
