"""The HTTP clients for model servers, shared by every agent.

Sync calls use one client for the process. Async calls use one for their event loop, which closes with it. The clients
are `httpx2`'s, which the SDKs accept, and which choose the proxy, follow redirects and keep cookies. Its own
transports cost more than all the rest of a call, so `_transport` and `_async_transport` take their place.
"""

import atexit
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import httpx2

from convo.models._endpoint import Endpoint
from convo.models._transport import SyncTransport, tls_context
from convo.runtime._errors import ConfigError
from convo.runtime._imports import import_large
from convo.runtime._limits import limits

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from convo.models._async_transport import AsyncTransport

DEFAULT_TIMEOUT_SECONDS = 600

_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
_MAX_ERROR_BYTES = 2**18
_ASYNC_CONNECT_SECONDS = 30  # generous, since time that a busy loop spends on other chats counts against it

_pool_by_loop: "dict[AbstractEventLoop, tuple[AsyncPool, AsyncGenerator[None, None]]]" = {}


# httpx2 ignores the environment's proxies if it is given a transport. So these override the methods that make its own.


class _SyncPool(httpx2.Client):
    def _init_transport(self, *_: Any, **__: Any) -> httpx2.BaseTransport:
        return SyncTransport()

    def _init_proxy_transport(self, proxy: httpx2.Proxy, *_: Any, **__: Any) -> httpx2.BaseTransport:
        return httpx2.HTTPTransport(proxy=proxy, verify=tls_context(), limits=_LIMITS)


class AsyncPool(httpx2.AsyncClient):
    """`direct` sends a request without this client's overhead. It is None if the client must choose a proxy."""

    direct: "AsyncTransport | None" = None

    async def follow(self, redirect: httpx2.Response) -> httpx2.Response:
        """Follow a redirect that `direct` got. aiohttp would drop the key on a move to https, and alter the address."""
        await redirect.aclose()
        request = self._build_redirect_request(redirect.request, redirect)
        return await self.send(request, stream=True, auth=httpx2.Auth())  # or a password in the address would be used

    def _init_transport(self, *_: Any, **__: Any) -> httpx2.AsyncBaseTransport:
        self.direct = _async_transport(None)
        return self.direct

    def _init_proxy_transport(self, proxy: httpx2.Proxy, *_: Any, **__: Any) -> httpx2.AsyncBaseTransport:
        self.direct = None
        if proxy.url.scheme.startswith("socks"):  # which aiohttp does not speak
            return httpx2.AsyncHTTPTransport(proxy=proxy, verify=tls_context(), limits=_LIMITS)
        return _async_transport(proxy)


def _async_transport(proxy: httpx2.Proxy | None) -> "AsyncTransport":
    import_large("convo.models._async_transport")
    from convo.models._async_transport import AsyncTransport

    return AsyncTransport(proxy)


@cache
def sync_pool() -> httpx2.Client:
    """The HTTP client that all sync calls share."""
    pool = _SyncPool(**pool_settings(connect_seconds=5), event_hooks={"response": [limit_error_body]})
    atexit.register(pool.close)
    return pool


async def async_pool() -> AsyncPool:
    """The HTTP client that all calls on the running event loop share."""
    import asyncio  # here, so that a sync program does not pay for it

    loop = asyncio.get_running_loop()
    if loop not in _pool_by_loop:
        for closed in [each for each in tuple(_pool_by_loop) if each.is_closed()]:
            _pool_by_loop.pop(closed, None)
        closer = _close_with_loop(loop)
        _pool_by_loop[loop] = (_new_async_pool(), closer)
        await anext(closer)
    return _pool_by_loop[loop][0]


def sync_http_client(endpoint: Endpoint) -> httpx2.Client:
    """The client for a sync call to `endpoint`. Raises `ConfigError` if its own `http_client` is async."""
    if endpoint.has_async_client:
        raise ConfigError("http_client is async, and this call is not; use a_initiate_chat, or a sync http_client")
    return endpoint.http_client or sync_pool()


def pool_settings(*, connect_seconds: float) -> dict[str, Any]:
    """The arguments for a sync or async HTTP client that may take `connect_seconds` to connect."""
    timeout = httpx2.Timeout(DEFAULT_TIMEOUT_SECONDS, connect=connect_seconds)
    return {"timeout": timeout, "follow_redirects": True}


def _new_async_pool() -> AsyncPool:
    hooks = {"response": [_a_limit_error_body]}
    return AsyncPool(**pool_settings(connect_seconds=_ASYNC_CONNECT_SECONDS), event_hooks=hooks)


async def _close_with_loop(loop: "AbstractEventLoop") -> AsyncGenerator[None, None]:
    """Close a loop's client when it ends. A loop has no such hook, but `asyncio.run` closes its async generators."""
    try:
        yield
    finally:
        if entry := _pool_by_loop.pop(loop, None):
            await entry[0].aclose()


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


def limit_error_body(response: httpx2.Response) -> None:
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
    limit_error_body(response)


if hasattr(os, "register_at_fork"):  # parent and child would read each other's replies
    os.register_at_fork(after_in_child=sync_pool.cache_clear)
    os.register_at_fork(after_in_child=_pool_by_loop.clear)
