"""Connection pools for model servers, shared by every agent.

Sync calls use one pool for the process. Async calls borrow pools that belong to their event loop and close with it.
All pools share one TLS context, which is slow to make.
"""

import atexit
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import httpx2

from convo.models._endpoint import Endpoint
from convo.runtime._errors import ConfigError
from convo.runtime._limits import limits

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

DEFAULT_TIMEOUT_SECONDS = 600

_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
_MAX_ERROR_BYTES = 2**18
_ASYNC_CONNECT_SECONDS = 30  # generous, since time that a busy loop spends on other chats counts against it

_idle_by_loop: "dict[AbstractEventLoop, tuple[list[httpx2.AsyncClient], AsyncGenerator[None, None]]]" = {}


@cache
def sync_pool() -> httpx2.Client:
    """The HTTP client that all sync calls share."""
    pool = httpx2.Client(**pool_settings(connect_seconds=5), event_hooks={"response": [_limit_error_body]})
    atexit.register(pool.close)
    return pool


def sync_http_client(endpoint: Endpoint) -> httpx2.Client:
    """The client for a sync call to `endpoint`. Raises `ConfigError` if its own `http_client` is async."""
    if endpoint.has_async_client:
        raise ConfigError("http_client is async, and this call is not; use a_initiate_chat, or a sync http_client")
    return endpoint.http_client or sync_pool()


def pool_settings(*, connect_seconds: float) -> dict[str, Any]:
    """The arguments for a sync or async HTTP client that may take `connect_seconds` to connect."""
    timeout = httpx2.Timeout(DEFAULT_TIMEOUT_SECONDS, connect=connect_seconds)
    return {"verify": _tls(), "limits": _LIMITS, "timeout": timeout, "follow_redirects": True}


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


class WatchedBody(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A response's raw `body`, which ends as soon as `goes_on` returns False for a piece of it."""

    def __init__(self, body: Any, goes_on: Callable[[bytes], bool]) -> None:
        self._body = body
        self._goes_on = goes_on

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._body:
            yield piece
            if not self._goes_on(piece):
                return

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._body:
            yield piece
            if not self._goes_on(piece):
                return

    def close(self) -> None:
        self._body.close()

    async def aclose(self) -> None:
        await self._body.aclose()


def _limit_error_body(response: httpx2.Response) -> None:
    """Cut off an error that is endless or comes too slowly. As a hook of the pool, this also covers the SDKs."""
    if response.is_success:
        return
    room = min(_MAX_ERROR_BYTES, limits.reply_bytes)
    deadline = time.monotonic() + (response.request.extensions["timeout"]["read"] or DEFAULT_TIMEOUT_SECONDS)

    def goes_on(piece: bytes) -> bool:
        nonlocal room
        room -= len(piece)
        return room > 0 and time.monotonic() < deadline

    response.stream = WatchedBody(response.stream, goes_on)


async def _a_limit_error_body(response: httpx2.Response) -> None:
    _limit_error_body(response)


class BorrowedPool:
    """Lends an async HTTP client to one request at a time, as `async with BorrowedPool() as pool`.

    One shared client would be slower, since it scans all of its connections for each request.
    """

    __slots__ = ("_idle", "_pool")

    async def __aenter__(self) -> httpx2.AsyncClient:
        self._idle = await _idle_pools()
        self._pool = self._idle.pop() if self._idle else _new_pool()
        return self._pool

    async def __aexit__(self, *_: object) -> None:
        self._idle.append(self._pool)


def _new_pool() -> httpx2.AsyncClient:
    hooks = {"response": [_a_limit_error_body]}
    return httpx2.AsyncClient(**pool_settings(connect_seconds=_ASYNC_CONNECT_SECONDS), event_hooks=hooks)


async def _idle_pools() -> list[httpx2.AsyncClient]:
    import asyncio  # here, so that a sync program does not pay for it

    loop = asyncio.get_running_loop()
    if loop not in _idle_by_loop:
        for closed in [each for each in tuple(_idle_by_loop) if each.is_closed()]:
            _idle_by_loop.pop(closed, None)
        closer = _close_with_loop(loop)
        _idle_by_loop[loop] = ([], closer)
        await anext(closer)
    return _idle_by_loop[loop][0]


async def _close_with_loop(loop: "AbstractEventLoop") -> AsyncGenerator[None, None]:
    """Close a loop's pools when it ends. A loop has no hook for that, but `asyncio.run` closes its async generators."""
    try:
        yield
    finally:
        pools, _ = _idle_by_loop.pop(loop, ((), None))
        for pool in pools:
            await pool.aclose()


if hasattr(os, "register_at_fork"):  # parent and child would read each other's replies
    os.register_at_fork(after_in_child=sync_pool.cache_clear)
    os.register_at_fork(after_in_child=_idle_by_loop.clear)
