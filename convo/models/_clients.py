"""The SDK clients, shared by every agent that uses the same endpoint, since each one costs a TLS context."""

import asyncio
import atexit
import inspect
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar

import httpx2
import openai

from convo.models._endpoint import Endpoint
from convo.runtime._drive import settle
from convo.runtime._errors import ConfigError

C = TypeVar("C")

# The async pool scans all of its connections for each request, so many small pools beat one large one.
_REQUESTS_PER_POOL = 8
_MOST_ENDPOINTS = 256
# Time that a busy loop spends on other chats counts against the SDK's five seconds to connect.
_ASYNC_TIMEOUT = httpx2.Timeout(600, connect=30)


def is_async_client(http_client: Any) -> bool:
    return inspect.iscoroutinefunction(http_client.send)


@lru_cache(maxsize=_MOST_ENDPOINTS)
def sync_client(endpoint: Endpoint) -> openai.OpenAI:
    if endpoint.http_client is not None and is_async_client(endpoint.http_client):
        raise ConfigError("http_client is async, and this call is not; use a_initiate_chat, or a sync http_client")
    kind = openai.AzureOpenAI if endpoint.api_version else openai.OpenAI
    return _untracked(kind(**_arguments(endpoint), http_client=endpoint.http_client or _sync_pool()))


@asynccontextmanager
async def async_client(endpoint: Endpoint) -> AsyncIterator[openai.AsyncOpenAI]:
    pool = await _pool_with_room()
    if (client := pool.clients.get(endpoint)) is None:
        kind = openai.AsyncAzureOpenAI if endpoint.api_version else openai.AsyncOpenAI
        arguments = _arguments(endpoint)
        if endpoint.http_client is None:
            arguments["timeout"] = _ASYNC_TIMEOUT
        if callable(key := arguments["api_key"]):
            arguments["api_key"] = lambda: settle(key())
        if len(pool.clients) >= _MOST_ENDPOINTS:
            pool.clients.clear()
        client = _untracked(kind(**arguments, http_client=endpoint.http_client or pool.connections))
        pool.clients[endpoint] = client
    pool.busy += 1
    try:
        yield client
    finally:
        pool.busy -= 1


def _untracked(client: C) -> C:
    """Without the six headers that describe this machine, which take a tenth of a call to check and send."""
    vars(client)["platform_headers"] = dict
    return client


def _arguments(endpoint: Endpoint) -> dict[str, Any]:
    # Retries are ours, so that they can give way to the next entry.
    common = {"api_key": endpoint.api_key, "max_retries": 0}
    if not endpoint.api_version:
        account = {"organization": endpoint.organization, "project": endpoint.project}
        return common | account | {"base_url": endpoint.base_url}
    address = "base_url" if "/openai" in httpx2.URL(endpoint.base_url).path else "azure_endpoint"
    token = "azure_ad_token_provider" if callable(endpoint.azure_token) else "azure_ad_token"
    return common | {address: endpoint.base_url, "api_version": endpoint.api_version, token: endpoint.azure_token}


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


@cache
def _sync_pool() -> httpx2.Client:
    pool = openai.DefaultHttpxClient(verify=_tls())
    atexit.register(pool.close)
    return pool


@dataclass(slots=True)
class _AsyncPool:
    connections: httpx2.AsyncClient
    clients: dict[Endpoint, openai.AsyncOpenAI]
    busy: int = 0


_pools_by_loop: dict[asyncio.AbstractEventLoop, tuple[list[_AsyncPool], AsyncGenerator[None, None]]] = {}


async def _pool_with_room() -> _AsyncPool:
    loop = asyncio.get_running_loop()
    if loop not in _pools_by_loop:
        for closed in [each for each in tuple(_pools_by_loop) if each.is_closed()]:
            _pools_by_loop.pop(closed, None)
        closer = _close_with_loop(loop)
        _pools_by_loop[loop] = ([], closer)
        await anext(closer)
    pools = _pools_by_loop[loop][0]
    for pool in pools:
        if pool.busy < _REQUESTS_PER_POOL:
            return pool
    pools.append(_AsyncPool(openai.DefaultAsyncHttpxClient(verify=_tls()), {}))
    return pools[-1]


async def _close_with_loop(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
    """A loop offers no hook for its end, but `asyncio.run` does finish the async generators that are parked on it."""
    try:
        yield
    finally:
        pools, _ = _pools_by_loop.pop(loop, ((), None))
        for pool in pools:
            await pool.connections.aclose()


def _forget_connections() -> None:
    sync_client.cache_clear()
    _sync_pool.cache_clear()
    _pools_by_loop.clear()


if hasattr(os, "register_at_fork"):  # parent and child would read each other's replies
    os.register_at_fork(after_in_child=_forget_connections)
