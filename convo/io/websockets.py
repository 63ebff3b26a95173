"""A stream over a WebSocket, and a server that gives each client one."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from convo.io.base import IOStream
from convo.runtime._imports import require
from convo.runtime._text import encodable

if TYPE_CHECKING:
    from ssl import SSLContext

    from websockets.sync.server import ServerConnection

__all__ = ["IOWebsockets"]

_LOOPBACK = r"localhost|127\.\d+\.\d+\.\d+|\[::1\]"
# A browser lets any site open a WebSocket to this machine, where it could give an agent code to run.
_LOCAL_ORIGINS = (None, re.compile(rf"https?://(?:{_LOOPBACK})(?::\d+)?"))


class IOWebsockets(IOStream):
    """Prints a chat to a WebSocket, and reads a person's answers from it.

    Once the client has gone, `print` and `input` raise `websockets.ConnectionClosed`, which ends the chat.

    Args:
        websocket: An open connection from `websockets.sync`, or any object with its `send` and `recv`.

    Example:
        ```python
        def on_connect(stream):
            user.initiate_chat(assistant, message=stream.input())

        with IOWebsockets.run_server_in_thread(on_connect=on_connect) as uri:
            input(f"Serving at {uri}. Press Enter to stop.")
        ```
    """

    def __init__(self, websocket: "ServerConnection") -> None:
        self._websocket = websocket

    @property
    def websocket(self) -> "ServerConnection":
        """The connection to the client."""
        return self._websocket

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        """Send `objects` as one text message, joined by `sep` and followed by `end`. `flush` has no effect."""
        self._websocket.send(encodable(sep.join(map(str, objects)) + end, "utf-8"))

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        """Send `prompt`, unless it is empty, and return the client's next message. `password` has no effect."""
        if prompt:
            self.print(prompt, end="")
        answer = self._websocket.recv()
        return answer if isinstance(answer, str) else answer.decode(errors="replace")

    @staticmethod
    @contextmanager
    def run_server_in_thread(
        *,
        host: str = "127.0.0.1",
        port: int = 8765,
        on_connect: Callable[["IOWebsockets"], None],
        ssl_context: "SSLContext | None" = None,
        **kwargs: Any,
    ) -> Iterator[str]:
        """Serve clients for the length of a `with` block. This needs the `websockets` extra.

        Args:
            host: The address to listen on. The server asks for no password. On a loopback address, it answers 403 to
                web pages from other hosts unless you pass `origins`.
            port: The port, or 0 for any that is free.
            on_connect: Called for each client in a thread of its own, with that client's stream, which is also the
                default stream there. When it returns the connection closes. If it raises, the error is logged,
                and the connection closes with code 1011.
            ssl_context: Serves over TLS, at an address that starts with "wss".
            **kwargs: For `websockets.sync.server.serve`, such as `origins`, a list of those to accept or None for all.

        Yields:
            The server's address, such as "ws://127.0.0.1:8765".

        Raises:
            OSError: The port is in use.
        """
        library = require("websockets.sync.server", extra="websockets", purpose="IOWebsockets")
        url_host = f"[{host}]" if ":" in host else host
        if re.fullmatch(_LOOPBACK, url_host):
            kwargs.setdefault("origins", _LOCAL_ORIGINS)
        kwargs.setdefault("ssl", ssl_context)
        server = library.serve(partial(_serve_client, on_connect), host, port, **kwargs)
        thread = threading.Thread(target=server.serve_forever, name="convo-websockets", daemon=True)
        thread.start()
        try:
            yield f"{'wss' if kwargs['ssl'] else 'ws'}://{url_host}:{server.socket.getsockname()[1]}"
        finally:
            server.shutdown()
            thread.join()


def _serve_client(on_connect: Callable[[IOWebsockets], None], websocket: "ServerConnection") -> None:
    from websockets import CloseCode, ConnectionClosed

    stream = IOWebsockets(websocket)
    try:
        with IOStream.set_default(stream):
            on_connect(stream)
    except ConnectionClosed:  # a client may leave whenever it likes
        pass
    except Exception:
        logging.getLogger("convo").exception("on_connect failed, so its WebSocket was closed.")
        websocket.close(CloseCode.INTERNAL_ERROR)
