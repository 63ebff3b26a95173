"""The connections of async chats, which belong to their event loop and close with it."""

import asyncio
import os
from collections.abc import AsyncGenerator

import httpx2

from convo.models._connections import pool_settings

_CONNECT_SECONDS = 30  # time that a busy loop spends on other chats counts against this

_idle_by_loop: dict[asyncio.AbstractEventLoop, tuple[list[httpx2.AsyncClient], AsyncGenerator[None, None]]] = {}


class BorrowedPool:
    """A pool for one request alone, since a pool scans all of its connections for each request."""

    __slots__ = ("_idle", "_pool")

    async def __aenter__(self) -> httpx2.AsyncClient:
        self._idle = await _idle_pools()
        self._pool = self._idle.pop() if self._idle else _new_pool()
        return self._pool

    async def __aexit__(self, *_: object) -> None:
        self._idle.append(self._pool)


def _new_pool() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(**pool_settings(connect_seconds=_CONNECT_SECONDS))


async def _idle_pools() -> list[httpx2.AsyncClient]:
    loop = asyncio.get_running_loop()
    if loop not in _idle_by_loop:
        for closed in [each for each in tuple(_idle_by_loop) if each.is_closed()]:
            _idle_by_loop.pop(closed, None)
        closer = _close_with_loop(loop)
        _idle_by_loop[loop] = ([], closer)
        await anext(closer)
    return _idle_by_loop[loop][0]


async def _close_with_loop(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
    """A loop offers no hook for its end, but `asyncio.run` does finish the async generators that are parked on it."""
    try:
        yield
    finally:
        pools, _ = _idle_by_loop.pop(loop, ((), None))
        for pool in pools:
            await pool.aclose()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_by_loop.clear)
