"""One connection to an MCP server, from its start to its end.

The SDK is async only, and wants one task to both open and close a client. So a session has a thread and an event
loop of its own, which sync chats, async chats on any loop, and notebook cells can all call into.
"""

import asyncio
import atexit
import math
import os
import threading
from concurrent.futures import Future, wait

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from convo.runtime._drive import start_thread
from convo.runtime._errors import ConvoError
from convo.runtime._secrets import redact
from convo.tools._mcp_transports import Transport

_EXIT_SECONDS = 10.0

_open: set["Session"] = set()


class MCPConnectionError(ConvoError, ConnectionError):
    """An MCP server did not start, or went away."""


class Session:
    def __init__(self, transport: Transport, start_timeout: float) -> None:
        self.owner = os.getpid()
        self.is_over = False
        self.listing: Future[list[types.Tool]] = Future()
        self.listing.set_running_or_notify_cancel()  # shared, so no one caller may cancel it
        self._transport = transport
        self._start_timeout = start_timeout
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()  # nothing is handed to the loop once `is_over` is set
        self._scope: anyio.CancelScope | None = None
        _open.add(self)
        self.ended = start_thread(self._run)

    async def call(self, name: str, arguments: dict[str, object]) -> types.CallToolResult:
        """Call a tool, from any loop but the session's own."""
        if not self.listing.done() or self.listing.exception():
            await asyncio.wrap_future(self.listing)
        try:
            return await asyncio.wrap_future(self._submit(name, arguments))
        except (ConnectionClosedError, SessionNotFoundError, MCPConnectionError):
            pass
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # by our caller, rather than by the end of the session's loop
        self.stop()
        await asyncio.wrap_future(self.ended)
        raise self._error(f"was lost, so {name} may or may not have run. The next call connects again.")

    def stop(self) -> None:
        with self._lock:
            if not self.is_over:
                self.is_over = True
                self._loop.call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._scope is not None:
            self._scope.cancel()

    def _submit(self, name: str, arguments: dict[str, object]) -> Future[types.CallToolResult]:
        with self._lock:
            if self.is_over:
                raise MCPConnectionError
            return asyncio.run_coroutine_threadsafe(self._client.call_tool(name, arguments), self._loop)

    def _run(self) -> None:
        reason = "it was closed."
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._hold())
        except Exception as error:
            reason = self._explain(error)
        finally:
            _open.discard(self)
            if not self.listing.done():
                self.listing.set_exception(self._error(f"did not start: {reason}"))

    async def _hold(self) -> None:
        try:
            with anyio.fail_after(self._start_timeout) as self._scope:
                if self.is_over:
                    return
                async with Client(self._transport.open()) as self._client:
                    tools = await _all_tools(self._client)
                    self._scope.deadline = math.inf
                    self.listing.set_result(tools)
                    await anyio.sleep_forever()
        finally:
            with self._lock:
                self.is_over = True

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it gave no answer in {self._start_timeout:g} s. If it is only slow, raise start_timeout."
        if isinstance(error, FileNotFoundError):
            return f"{error.filename} was not found. The command is the program alone; the rest goes in args."
        return f"{str(error).rstrip('.') or type(error).__name__}."

    def _error(self, what: str) -> MCPConnectionError:
        text = f"The MCP server {self._transport.label} {what} {self._transport.evidence()}"
        return MCPConnectionError(redact(text.strip()))


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    seen: set[str | None] = set()
    cursor = None
    while cursor not in seen:  # the last page leads back to None, and a faulty server's to an earlier cursor
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor or None
    return list(tools.values())


@atexit.register
def _stop_all() -> None:
    ours = [session for session in list(_open) if session.owner == os.getpid()]  # a forked child inherits the set
    for session in ours:
        session.stop()
    wait([session.ended for session in ours], _EXIT_SECONDS)
