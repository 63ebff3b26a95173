"""An `httpx2` transport on the standard library's `http.client`, and the rules that it shares with the async one."""

import http.client
import select
import socket
import ssl
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import httpx2

KEEP_ALIVE_SECONDS = 4.0  # many servers close an idle connection after 5, perhaps just as a request sets out
BAD_HEADER = "A header has a line break or another character that HTTP forbids."  # its value may be a key

_PIECE_BYTES = 2**16

_Idle = deque[tuple[float, http.client.HTTPConnection]]  # each with its expiry, the oldest first


@cache
def tls_context() -> ssl.SSLContext:
    """The context for every https connection. It is slow to make, and a local server needs none."""
    return httpx2.create_ssl_context()


def was_closed_by_server(idle: Any) -> bool:
    """Whether an idle socket has something to read, which can only be its end."""
    if sys.platform == "win32":
        return bool(select.select([idle], [], [], 0)[0])
    poller = select.poll()  # `select` takes no descriptor above 1023
    poller.register(idle, select.POLLIN)
    return bool(poller.poll(0))


def check_scheme(scheme: str) -> None:
    """Refuse an address, such as one that a redirect gave, that is not for HTTP."""
    if scheme not in ("http", "https"):
        raise httpx2.UnsupportedProtocol(f"The address must start with http:// or https://, not {scheme!r}.")


class SyncTransport(httpx2.BaseTransport):
    """Sends requests from any thread, over connections that it keeps for the next."""

    def __init__(self) -> None:
        self._idle: defaultdict[tuple[str, bytes], _Idle] = defaultdict(deque)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        url, timeouts = request.url, request.extensions["timeout"]
        idle = self._idle[url.scheme, url.netloc]
        connection = _take_open(idle) or _connect(url, timeouts["connect"])
        sock = connection.sock  # the connection forgets it if the server says that it will close
        try:
            sock.settimeout(timeouts["write"])
            _write(connection, request)
            sock.settimeout(timeouts["read"])
            reply = connection.getresponse()
        except BaseException as error:
            connection.close()
            raise _as_read_error(error) from None
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.headers.raw_items()]
        body = _Body(reply, sock, partial(_release, connection, idle))
        return httpx2.Response(reply.status, headers=headers, stream=body)

    def close(self) -> None:
        for idle in list(self._idle.values()):
            while connection := _take_open(idle):
                connection.close()


class _Reply(http.client.HTTPResponse):
    def _read_status(self) -> tuple[str, int, str]:
        """`http.client` skips only status 100, whereas a gateway may send 102 or 103 before the reply."""
        version, status, reason = super()._read_status()  # type: ignore[misc]
        return version, http.client.CONTINUE if status in (102, 103) else status, reason


class _Body(httpx2.SyncByteStream):
    """A reply's bytes as they come. When it is closed, `release` is told whether all were read."""

    def __init__(self, reply: http.client.HTTPResponse, sock: socket.socket, release: Callable[[bool], None]) -> None:
        self._reply = reply
        self._socket = sock
        self._release = release
        self._is_whole = False

    def __iter__(self) -> Iterator[bytes]:
        try:
            while piece := self._reply.read1(_PIECE_BYTES):
                yield piece
        except (OSError, http.client.HTTPException) as error:
            raise _as_read_error(error) from None
        if self._reply.length:
            raise httpx2.RemoteProtocolError(f"The server closed the connection {self._reply.length} bytes early.")
        self._is_whole = True

    def close(self) -> None:
        if not self._is_whole:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # or closing would wait for any thread that is still reading
        self._reply.close()
        self._release(self._is_whole)


def _take_open(idle: _Idle) -> http.client.HTTPConnection | None:
    with suppress(IndexError):  # none is left
        while True:
            expiry, connection = idle.popleft()
            if time.monotonic() < expiry and not was_closed_by_server(connection.sock):
                return connection
            connection.close()
    return None


def _release(connection: http.client.HTTPConnection, idle: _Idle, is_reusable: bool) -> None:
    if is_reusable and connection.sock is not None:
        idle.append((time.monotonic() + KEEP_ALIVE_SECONDS, connection))
    else:
        connection.close()


def _connect(url: httpx2.URL, seconds: float | None) -> http.client.HTTPConnection:
    check_scheme(url.scheme)
    host = url.raw_host.decode()
    connection = (
        http.client.HTTPSConnection(host, url.port or 443, timeout=seconds, context=tls_context())
        if url.scheme == "https"
        else http.client.HTTPConnection(host, url.port or 80, timeout=seconds)
    )
    connection.response_class = _Reply
    try:
        connection.connect()
    except (OSError, UnicodeError) as error:
        connection.close()
        raise (httpx2.ConnectTimeout if isinstance(error, TimeoutError) else httpx2.ConnectError)(str(error)) from error
    return connection


def _write(connection: http.client.HTTPConnection, request: httpx2.Request) -> None:
    connection.putrequest(request.method, request.url.raw_path.decode(), skip_host=True, skip_accept_encoding=True)
    try:
        for name, value in request.headers.raw:
            connection.putheader(name, value)
    except ValueError:
        raise httpx2.LocalProtocolError(BAD_HEADER) from None
    try:
        connection.endheaders(request.read(), encode_chunked="Transfer-Encoding" in request.headers)
    except TimeoutError as error:
        raise httpx2.WriteTimeout(str(error)) from None
    except OSError:  # a server may refuse a large request, and close, before it has read it all
        pass


def _as_read_error(error: BaseException) -> BaseException:
    if isinstance(error, http.client.HTTPException):
        return httpx2.RemoteProtocolError(str(error))
    if isinstance(error, OSError):
        return (httpx2.ReadTimeout if isinstance(error, TimeoutError) else httpx2.ReadError)(str(error))
    return error
