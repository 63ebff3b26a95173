"""A session that the program owns. It belongs to one event loop, and a chat may be running on another."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from convo.runtime._copying import SharedByCopies
from convo.runtime._drive import wait_for_signal
from convo.runtime._errors import MisuseError
from convo.tools._mcp_tool import all_pages

_BLOCKED_SECONDS = 10.0
_METHOD_NOT_FOUND = -32601


class Connection(SharedByCopies):
    def __init__(self, session: Any) -> None:
        self._session = getattr(session, "session", session)  # an mcp.Client holds one
        if not hasattr(self._session, "call_tool"):
            raise TypeError(
                f"create_toolkit takes an open mcp.ClientSession, not {type(session).__name__}. "
                "To have convo start or reach a server itself, use convo.tools.MCPServer."
            )
        if self._session.server_capabilities is None:
            raise ValueError("This MCP session has not begun. First call: await session.initialize()")
        self._loop = asyncio.get_running_loop()

    async def listed(self, field: str) -> list[Any]:
        """The server's "tools", "resources" or "resource_templates". Many servers have only some of these."""
        from mcp.shared.exceptions import MCPError

        try:
            return await all_pages(getattr(self._session, f"list_{field}"), field)
        except MCPError as error:
            ability = getattr(self._session.server_capabilities, "tools" if field == "tools" else "resources")
            if ability is None or error.code == _METHOD_NOT_FOUND:
                return []
            raise

    async def request(self, method: str, *arguments: Any) -> Any:
        """Call one of the session's methods, on the session's own loop."""
        send = getattr(self._session, method)
        if asyncio.get_running_loop() is self._loop:
            return await send(*arguments)
        if self._loop.is_closed():
            raise MisuseError("The MCP session has ended. Use its tools inside its `async with` block.")
        # A sync chat that was started from that loop keeps it from running, and the call would wait for ever.
        running: Future[None] = Future()
        with suppress(RuntimeError):  # it has closed since
            self._loop.call_soon_threadsafe(running.set_result, None)
        if not await wait_for_signal(running, _BLOCKED_SECONDS):
            raise MisuseError(
                "The event loop of the MCP session is blocked. Start the chat with `await` and the a_ form of the "
                "call, or use convo.tools.MCPServer, which works in sync chats too."
            )
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(send(*arguments), self._loop))
