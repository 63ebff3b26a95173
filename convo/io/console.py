"""The default stream: standard output and standard input."""

import sys
from typing import Any

from convo.runtime._text import encodable

__all__ = ["IOConsole"]


class IOConsole:
    """The default stream, which uses standard output and standard input."""

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        """Print `objects`, with `sep`, `end` and `flush` as usual. What the console cannot encode causes no error."""
        # An encoding error must not end the chat. A replaced stdout, such as a mock, may have no encoding.
        encoding = name if isinstance(name := getattr(sys.stdout, "encoding", None), str) else "utf-8"
        print(*(encodable(str(each), encoding) for each in objects), sep=sep, end=end, flush=flush)

    def send(self, event: Any) -> None:
        """Print an `event` of the program's own. Inside a run, the stream adds it to the run's events instead."""
        event.print(self.print)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        """Show `prompt` and read a line. With `password`, what is typed is not shown.

        Raises:
            EOFError: If standard input has ended, is closed or cannot be read.
        """
        try:
            if password:
                import getpass

                return getpass.getpass(prompt or "Password: ")
            return input(prompt)
        except (OSError, RuntimeError, ValueError) as error:  # stdin is closed, captured, or a kernel has none
            raise EOFError(str(error)) from error
