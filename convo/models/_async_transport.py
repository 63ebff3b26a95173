"""An `httpx2` transport on `aiohttp`, which only moves the bytes: it follows no redirect, and decodes nothing."""

import asyncio
import weakref
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any

import aiohttp
import httpx2
import yarl
from aiohttp.connector import Connection

from convo.models._transport import BAD_HEADER, KEEP_ALIVE_SECONDS, check_scheme, tls_context, was_closed_by_server

_MAX_HEADER_BYTES = 2**16
# The first that fits. A budget goes by these names to tell whether the server may have worked on the request.
_HTTPX_ERRORS: tuple[tuple[type[Exception], type[httpx2.RequestError]], ...] = (
    (aiohttp.ConnectionTimeoutError, httpx2.ConnectTimeout),
    (TimeoutError, httpx2.ReadTimeout),
    (aiohttp.ClientHttpProxyError, httpx2.ProxyError),
    (aiohttp.ClientConnectorError, httpx2.ConnectError),
    (aiohttp.InvalidURL, httpx2.ConnectError),
    (OSError, httpx2.ReadError),
)
_AIOHTTP_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class AsyncTransport(httpx2.AsyncBaseTransport):
    """Sends the requests of the running event loop, through `proxy` if there is one."""

    def __init__(self, proxy: httpx2.Proxy | None) -> None:
        self._proxy = proxy and yarl.URL(str(proxy.url))
        if proxy and self._proxy and proxy.auth:
            self._proxy = self._proxy.with_user(proxy.auth[0]).with_password(proxy.auth[1])
        self._session = aiohttp.ClientSession(
            connector=_Connector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_field_size=_MAX_HEADER_BYTES,
        )
        weakref.finalize(self, self._session.detach)  # or it would complain of a loop that the program left open

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, timeouts = _yarl_url(request.url), request.extensions["timeout"]
        connect, write, read = timeouts["connect"], timeouts["write"], timeouts["read"]
        is_secure = url.scheme == "https" or (self._proxy and self._proxy.scheme == "https")
        try:
            async with asyncio.timeout(connect and write and read and connect + write + read):  # it has none to write
                reply = await self._session.request(
                    request.method,
                    url,
                    headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
                    data=await request.aread(),
                    allow_redirects=False,
                    proxy=self._proxy,
                    ssl=tls_context() if is_secure else True,
                    timeout=_client_timeout(connect, read),
                )
        except _AIOHTTP_ERRORS as error:
            raise _as_httpx_error(error) from None  # aiohttp's errors hold the request's headers
        except ValueError:
            raise httpx2.LocalProtocolError(BAD_HEADER) from None
        return httpx2.Response(reply.status, headers=reply.raw_headers, stream=_Body(reply))

    async def aclose(self) -> None:
        await self._session.close()


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        """Pass over connections that the server closed while the loop was blocked, or was not running."""
        while True:
            connection = await super().connect(*args, **kwargs)
            if connection.protocol not in self._used:
                self._used.add(connection.protocol)
                return connection
            if connection.transport and not was_closed_by_server(connection.transport.get_extra_info("socket")):
                return connection
            connection.close()

    def __del__(self, *_: Any) -> None:
        """Leave the sockets to close themselves. Their loop may be closed, or after a fork, be the parent's."""


class _Body(httpx2.AsyncByteStream):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while piece := await self._reply.content.readany():
                yield piece
        except _AIOHTTP_ERRORS as error:
            raise _as_httpx_error(error) from None

    async def aclose(self) -> None:
        self._reply.close()  # a reply that came whole has given its connection back already


@lru_cache(maxsize=256)
def _yarl_url(url: httpx2.URL) -> yarl.URL:
    check_scheme(url)
    return yarl.URL(f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode()}", encoded=True)


@lru_cache(maxsize=64)
def _client_timeout(connect: float | None, read: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect, sock_read=read)


def _as_httpx_error(error: Exception) -> httpx2.RequestError:
    kind = next((ours for theirs, ours in _HTTPX_ERRORS if isinstance(error, theirs)), httpx2.RemoteProtocolError)
    if isinstance(error, aiohttp.ClientResponseError):  # its text has an address, perhaps with a proxy's password
        return kind(f"{error.status} {error.message}" if kind is httpx2.ProxyError else error.message)
    if isinstance(error, aiohttp.ConnectionTimeoutError):  # likewise, perhaps with a key in its query
        return kind("timed out")
    return kind(str(getattr(error, "os_error", error)))
