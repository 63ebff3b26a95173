"""The two ways to reach an MCP server. An object here serves one connection, and knows why it may have failed."""

import logging
import os
import secrets
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TextIO
from urllib.parse import urlsplit

import httpx2
import psutil
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from convo.runtime._drive import start_thread
from convo.runtime._secrets import redact

_KEPT_LINES = 8
_LONGEST_LINE = 2000
_LAST_OUTPUT_SECONDS = 1.0
_CONNECT_SECONDS = 30.0
_HTTP_ADVICE = {401: "Check the headers.", 403: "Check the headers.", 404: "Check the path, which is often /mcp."}


class Transport(Protocol):
    @property
    def label(self) -> str:
        """What to call the server. Arguments, paths and queries are left out, since they may hold keys."""

    def open(self) -> AbstractAsyncContextManager[Any]: ...

    def evidence(self) -> str:
        """What the server last said that might explain a failure."""


class Stdio:
    def __init__(self, command: str, args: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        # Descendants inherit this variable, which identifies them after they lose their parent.
        self._mark = f"CONVO_MCP_{secrets.token_hex(8).upper()}"
        self._parameters = StdioServerParameters(
            command=command, args=list(args), env={**env, self._mark: "1"}, cwd=cwd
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

    def evidence(self) -> str:
        text = "".join(self._last_lines).strip()
        return f"Its last output:\n{text}" if text else ""

    @contextmanager
    def _stderr(self) -> Iterator[TextIO]:
        """A pipe of our own: the server's log would garble the chat, and a notebook's stderr is not a file."""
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
        """The SDK kills the tree of a server that will not exit, but not what one that does exit leaves running."""
        our_start = psutil.Process().create_time()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.create_time() >= our_start and self._mark in process.environ():
                    process.kill()


class Http:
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

    def evidence(self) -> str:
        if self._status < 400:
            return ""
        return f"It answered HTTP {self._status}. {_HTTP_ADVICE.get(self._status, '')}".strip()

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out."""
        if response.request.method == "POST":
            self._status = response.status_code
