"""The default stream: standard output and standard input."""

import sys
from typing import Any

from convo.runtime._text import encodable

__all__ = ["IOConsole"]


class IOConsole:
    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        # A legacy console must not end the chat. What stands in for stdout, such as a mock, may name no encoding.
        encoding = name if isinstance(name := getattr(sys.stdout, "encoding", None), str) else "utf-8"
        print(*(encodable(str(each), encoding) for each in objects), sep=sep, end=end, flush=flush)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        try:
            if password:
                import getpass

                return getpass.getpass(prompt or "Password: ")
            return input(prompt)
        except (OSError, RuntimeError, ValueError) as error:  # stdin is closed, captured, or a kernel has none
            raise EOFError(str(error)) from error
