"""Async requests on `aiohttp`: the usual one directly, and any other as the transport of an `httpx2` client.

Either way, callers see `httpx2`'s responses and errors.
"""

import asyncio
import math
import weakref
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Self

import aiohttp
import httpx2
import yarl
from aiohttp.connector import Connection

from convo.models._transport import BAD_HEADER, KEEP_ALIVE_SECONDS, check_scheme, tls_context, was_closed_by_server

_MAX_HEADER_BYTES = 2**16
_MAX_HEADERS = 1000  # a gateway may pass on all of its upstream's
# The first that fits. A budget goes by these names to tell whether the server may have worked on the request.
_HTTPX_ERRORS: tuple[tuple[type[Exception], type[httpx2.RequestError]], ...] = (
    (aiohttp.ConnectionTimeoutError, httpx2.ConnectTimeout),
    (TimeoutError, httpx2.ReadTimeout),
    (aiohttp.ClientHttpProxyError, httpx2.ProxyError),
    (aiohttp.ClientConnectorError, httpx2.ConnectError),
    (OSError, httpx2.ReadError),
)
_AIOHTTP_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_UNDESCRIBED = httpx2.Request("POST", "/")


class AsyncTransport(httpx2.AsyncBaseTransport):
    """Sends the requests of the running event loop, through `proxy` if there is one."""

    def __init__(self, proxy: httpx2.Proxy | None) -> None:
        self._proxy = None if proxy is None else _proxy_address(proxy)
        self._session = aiohttp.ClientSession(
            connector=_Connector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),  # "unsafe" lets an IP address set one
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=_MAX_HEADERS,
        )
        weakref.finalize(self, self._session.detach)  # or it would complain of a loop that the program left open

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """The client decodes the body."""
        headers = [(name.decode(), value.decode()) for name, value in request.headers.raw]
        timeout, content = httpx2.Timeout(**request.extensions["timeout"]), await request.aread()
        reply = await self.send(request.method, request.url, headers, content, timeout, lambda: request, decode=False)
        return httpx2.Response(reply.status, headers=reply.raw_headers, stream=reply)

    async def send(
        self,
        method: str,
        url: httpx2.URL,
        headers: Iterable[tuple[str, str]],
        content: bytes,
        timeout: httpx2.Timeout,
        describe: Callable[[], httpx2.Request],
        *,
        decode: bool = True,
    ) -> "Reply":
        """Send a request, and follow no redirect. `describe` gives the same request for an error to hold."""
        address = _address(url.scheme, url.raw_host, url.port, url.raw_path)
        is_secure = address.scheme == "https" or (self._proxy is not None and self._proxy.scheme == "https")
        try:
            async with asyncio.timeout(timeout.read):  # aiohttp's own would not cover a server that never reads
                response = await self._session.request(
                    method,
                    address,
                    headers=headers,
                    data=content,
                    proxy=self._proxy,
                    ssl=tls_context() if is_secure else True,
                    timeout=_connect_timeout(timeout.connect, timeout.read),
                    allow_redirects=False,
                    auto_decompress=decode,
                )
        except _AIOHTTP_ERRORS as error:
            raise _as_httpx_error(error, describe()) from None  # aiohttp's errors hold the request's headers
        except ValueError:
            raise httpx2.LocalProtocolError(BAD_HEADER, request=describe()) from None
        return Reply(response, timeout.read, describe)

    async def aclose(self) -> None:
        await self._session.close()


class Reply(httpx2.AsyncByteStream):
    """A response whose body is still to be read, each piece within `seconds`.

    It has the few members of `httpx2.Response` that reading a successful reply needs, and costs far less to make.
    """

    def __init__(
        self, response: aiohttp.ClientResponse, seconds: float | None, describe: Callable[[], httpx2.Request]
    ) -> None:
        self.status, self.headers, self.raw_headers = response.status, response.headers, response.raw_headers
        self.is_success = 200 <= response.status < 300
        self._response = response
        self._seconds = seconds
        self._describe = describe

    @property
    def request(self) -> httpx2.Request:
        return self._describe()

    def as_response(self) -> httpx2.Response:
        """For a reply whose body aiohttp decodes. Only a failure has the real request, which is slow to describe."""
        request = _UNDESCRIBED if self.is_success else self.request
        headers = [header for header in self.raw_headers if header[0].lower() != b"content-encoding"]
        return httpx2.Response(self.status, headers=headers, stream=self, request=request)

    def aiter_bytes(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        content = self._response.content
        try:
            if not (piece := content.read_nowait()) and not content.at_eof():
                async with asyncio.timeout(self._seconds):
                    piece = await content.readany()
        except _AIOHTTP_ERRORS as error:
            raise _as_httpx_error(error, self.request) from None
        if not piece:
            raise StopAsyncIteration
        return piece

    async def aclose(self) -> None:
        self._response.close()  # a reply that came whole has given its connection back already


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


def _proxy_address(proxy: httpx2.Proxy) -> yarl.URL:
    address = yarl.URL(str(proxy.url))
    return address.with_user(proxy.auth[0]).with_password(proxy.auth[1]) if proxy.auth else address


@lru_cache(maxsize=256)
def _address(scheme: str, host: bytes, port: int | None, target: bytes) -> yarl.URL:
    """It takes the parts of a URL, which is slow to hash whole."""
    check_scheme(scheme)
    return yarl.URL(str(httpx2.URL(scheme=scheme, host=host.decode(), port=port, raw_path=target)), encoded=True)


@lru_cache(maxsize=64)
def _connect_timeout(connect: float | None, read: float | None) -> aiohttp.ClientTimeout:
    """It ends before the time for the reply does, so that a server that was never reached is known as such."""
    seconds = min(connect or math.inf, 0.9 * read) if read else connect
    return aiohttp.ClientTimeout(connect=seconds, ceil_threshold=math.inf)


def _as_httpx_error(error: Exception, request: httpx2.Request) -> httpx2.RequestError:
    kind = next((ours for theirs, ours in _HTTPX_ERRORS if isinstance(error, theirs)), httpx2.RemoteProtocolError)
    return kind(_without_address(error), request=request)


def _without_address(error: Exception) -> str:
    """aiohttp's own text may quote an address, with a proxy's password or a key in its query."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"{error.status} {error.message}"
    if isinstance(error, aiohttp.ClientResponseError):
        return error.message
    return "timed out" if isinstance(error, TimeoutError) else str(getattr(error, "os_error", error))
