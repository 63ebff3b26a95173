"""Connection pools for model servers, shared by every agent.

Sync calls use one pool for the process. Async calls borrow pools that belong to their event loop and close with it.
All pools share one TLS context, which is slow to make.
"""

import atexit
import os
import ssl
from collections.abc import AsyncGenerator
from functools import cache
from typing import TYPE_CHECKING, Any

import httpx2

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

DEFAULT_TIMEOUT_SECONDS = 600

_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
_ASYNC_CONNECT_SECONDS = 30  # generous, since time that a busy loop spends on other chats counts against it

_idle_by_loop: "dict[AbstractEventLoop, tuple[list[httpx2.AsyncClient], AsyncGenerator[None, None]]]" = {}


@cache
def sync_pool() -> httpx2.Client:
    """The HTTP client that all sync calls share."""
    pool = httpx2.Client(**pool_settings(connect_seconds=5))
    atexit.register(pool.close)
    return pool


def pool_settings(*, connect_seconds: float) -> dict[str, Any]:
    """The arguments for a sync or async HTTP client that may take `connect_seconds` to connect."""
    timeout = httpx2.Timeout(DEFAULT_TIMEOUT_SECONDS, connect=connect_seconds)
    return {"verify": _tls(), "limits": _LIMITS, "timeout": timeout, "follow_redirects": True}


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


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
    return httpx2.AsyncClient(**pool_settings(connect_seconds=_ASYNC_CONNECT_SECONDS))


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
