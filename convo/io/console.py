"""The default stream: standard output and standard input."""

import sys
from typing import Any

__all__ = ["IOConsole"]


class IOConsole:
    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        try:
            print(*objects, sep=sep, end=end, flush=flush)
        except UnicodeEncodeError as error:  # a legacy console must not end the chat
            text = sep.join(map(str, objects)).encode(sys.stdout.encoding or error.encoding, "replace")
            print(text.decode(sys.stdout.encoding or error.encoding), end=end, flush=flush)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        try:
            if password:
                import getpass

                return getpass.getpass(prompt or "Password: ")
            return input(prompt)
        except (OSError, RuntimeError, ValueError) as error:  # stdin is closed, captured, or a kernel has none
            raise EOFError(str(error)) from error
