"""One connection to an MCP server, from its start to its end, over stdio or HTTP.

The SDK is async only, and one task must both open and close a client. So each session has its own thread and event
loop, which sync chats, async chats and notebook cells all call into.
"""

import asyncio
import atexit
import logging
import math
import os
import secrets
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TextIO, TypeVar
from urllib.parse import urlsplit

import anyio
import httpx2
import psutil
from mcp import Client, types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from convo.runtime._drive import start_thread
from convo.runtime._errors import ConvoError
from convo.runtime._secrets import redact
from convo.tools._mcp_tool import all_pages

T = TypeVar("T")

_KEPT_LINES = 8
_LONGEST_LINE = 2000
_LAST_OUTPUT_SECONDS = 1.0
_CONNECT_SECONDS = 30.0
_HTTP_ADVICE = {401: "Check the headers.", 403: "Check the headers.", 404: "Check the path, which is often /mcp."}

_EXIT_SECONDS = 10.0

_open_sessions: set["Session"] = set()


class MCPConnectionError(ConvoError, ConnectionError):
    """An MCP server did not start, or went away."""


class Session:
    def __init__(self, transport: "Transport", start_timeout: float) -> None:
        self.owner = os.getpid()
        self.is_over = False
        self.listing: Future[None] = Future()  # done once the tools have first been listed
        self.listing.set_running_or_notify_cancel()  # shared, so no one caller may cancel it
        self.last_listed: list[types.Tool] = []
        self._list_may_change = False
        self._transport = transport
        self._start_timeout = start_timeout
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()  # nothing is handed to the loop once `is_over` is set
        self._scope: anyio.CancelScope | None = None
        _open_sessions.add(self)
        self.ended = start_thread(self._run)

    def tools(self) -> list[types.Tool]:
        """The server's tools. One whose list may change is asked again, since its notice could still be on the way."""
        self.listing.result()
        if self._list_may_change:
            with suppress(Exception):  # the last list stands, and a call will say what is wrong with the server
                self._submit(lambda: asyncio.wait_for(self._list_tools(), self._start_timeout)).result()
        return self.last_listed

    async def call(self, name: str, arguments: dict[str, object]) -> types.CallToolResult:
        """Call a tool, from any loop but the session's own."""
        if not self.listing.done() or self.listing.exception():
            await asyncio.wrap_future(self.listing)
        try:
            return await asyncio.wrap_future(self._submit(lambda: self._client.call_tool(name, arguments)))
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

    def _submit(self, request: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        with self._lock:
            if self.is_over:
                raise MCPConnectionError
            return asyncio.run_coroutine_threadsafe(request(), self._loop)

    def _run(self) -> None:
        reason = "it was closed."
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._connect_and_wait())
        except Exception as error:
            reason = self._explain(error)
        finally:
            _open_sessions.discard(self)
            if not self.listing.done():
                self.listing.set_exception(self._error(f"did not start: {reason}"))

    async def _connect_and_wait(self) -> None:
        try:
            with anyio.fail_after(self._start_timeout) as self._scope:
                if self.is_over:
                    return
                async with Client(self._transport.open(), message_handler=self._note_change) as self._client:
                    await self._list_tools()
                    abilities = self._client.server_capabilities.tools
                    self._list_may_change |= bool(abilities and abilities.list_changed)
                    self._scope.deadline = math.inf
                    self.listing.set_result(None)
                    await anyio.sleep_forever()
        finally:
            with self._lock:
                self.is_over = True

    async def _list_tools(self) -> None:
        self.last_listed = await all_pages(self._client.session.list_tools, "tools")

    async def _note_change(self, message: object) -> None:
        self._list_may_change |= isinstance(message, types.ToolListChangedNotification)

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it gave no answer in {self._start_timeout:g} s. If it is only slow, raise start_timeout."
        if isinstance(error, FileNotFoundError):
            return f"{error.filename} was not found. The command is the program alone; the rest goes in args."
        return f"{str(error).rstrip('.') or type(error).__name__}."

    def _error(self, what: str) -> MCPConnectionError:
        text = f"The MCP server {self._transport.label} {what} {self._transport.failure_details()}"
        return MCPConnectionError(redact(text.strip()))


@atexit.register
def _stop_all() -> None:
    ours = [
        session for session in list(_open_sessions) if session.owner == os.getpid()
    ]  # a forked child inherits the set
    for session in ours:
        session.stop()
    wait([session.ended for session in ours], _EXIT_SECONDS)


class Transport(Protocol):
    """A way to reach a server. Each instance serves one connection, and collects what may explain its failure."""

    @property
    def label(self) -> str:
        """What to call the server. Arguments, paths and queries are left out, since they may hold keys."""

    def open(self) -> AbstractAsyncContextManager[Any]: ...

    def failure_details(self) -> str:
        """What the server last said that might explain a failure."""


class StdioTransport:
    def __init__(self, command: str, args: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        # Descendants inherit this variable, which identifies them after they lose their parent.
        self._marker_variable = f"CONVO_MCP_{secrets.token_hex(8).upper()}"
        self._parameters = StdioServerParameters(
            command=command, args=list(args), env={**env, self._marker_variable: "1"}, cwd=cwd
        )
        self._last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self.label = Path(command).name

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        with self._stderr() as stderr:
            try:
                async with stdio_client(self._parameters, stderr) as streams:
                    yield streams
            finally:
                self._kill_orphans()

    def failure_details(self) -> str:
        text = "".join(self._last_lines).strip()
        return f"Its last output:\n{text}" if text else ""

    @contextmanager
    def _stderr(self) -> Iterator[TextIO]:
        """Give the server a pipe for stderr: its log would garble the chat, and a notebook's stderr is not a file."""
        read_end, write_end = os.pipe()
        reader = start_thread(partial(self._read_log, read_end))
        try:
            with os.fdopen(write_end, "w") as pipe:
                yield pipe
        finally:
            wait([reader], _LAST_OUTPUT_SECONDS)

    def _read_log(self, descriptor: int) -> None:
        with os.fdopen(descriptor, encoding="utf-8", errors="replace") as pipe:
            for line in iter(partial(pipe.readline, _LONGEST_LINE), ""):
                self._last_lines.append(line)
                logging.getLogger("convo.mcp").debug("%s: %s", self.label, redact(line.rstrip()))

    def _kill_orphans(self) -> None:
        """Kill the processes that the server left behind. The SDK does so only if the server itself fails to exit."""
        our_start = psutil.Process().create_time()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.create_time() >= our_start and self._marker_variable in process.environ():
                    process.kill()


class HttpTransport:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._url = url
        self._headers = headers
        self._status = 200
        self.label = urlsplit(url).netloc.rpartition("@")[2]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        timeout = httpx2.Timeout(_CONNECT_SECONDS, read=None)  # each tool has a timeout of its own
        hooks = {"response": [self._note_status]}
        async with (
            httpx2.AsyncClient(headers=self._headers, timeout=timeout, event_hooks=hooks) as client,
            streamable_http_client(self._url, http_client=client) as streams,
        ):
            yield streams

    def failure_details(self) -> str:
        if self._status < 400:
            return ""
        return f"It answered HTTP {self._status}. {_HTTP_ADVICE.get(self._status, '')}".strip()

    async def _note_status(self, response: httpx2.Response) -> None:
        """Keep the HTTP status, which the SDK's errors leave out."""
        if response.request.method == "POST":
            self._status = response.status_code
