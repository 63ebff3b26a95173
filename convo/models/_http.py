"""One POST to a model server: choose a sender, send, and read the reply within limits of size and time.

The usual request is sent directly, because importing the `openai` SDK takes longer than everything else before a first
reply. The SDKs send requests with settings or credentials that only they support. Programs catch the `openai` SDK's
errors, so a failed request raises those, whichever sender or vendor was used.
"""

import json
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import httpx2
import pydantic_core

from convo.models._config_text import require_variables
from convo.models._connections import (
    DEFAULT_TIMEOUT_SECONDS,
    AsyncPool,
    WatchedBody,
    async_pool,
    limit_error_body,
    sync_http_client,
)
from convo.models._endpoint import Endpoint
from convo.models._entry import Entry
from convo.models._faults import BadReply, error_in_reply
from convo.models._provider import ApiRequest, ReplyReader
from convo.models._replies import json_or_none
from convo.runtime._drive import await_if_needed, is_sync, run_blocking
from convo.runtime._imports import import_large
from convo.runtime._limits import limits, past_limit
from convo.runtime._secrets import redact, remember_secret
from convo.version import __version__

if TYPE_CHECKING:
    from convo.models._async_transport import Reply

_SDK_ONLY_VARIABLES = ("OPENAI_CUSTOM_HEADERS", "OPENAI_LOG")
_ANTHROPIC_VERSION = "2023-06-01"
_SECONDS_TO_CLOSE = 0.25
_ERROR_BY_STATUS = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    409: "ConflictError",
    422: "UnprocessableEntityError",
    429: "RateLimitError",
}


class _Sender(Protocol):
    """Sends one request. It returns the response with its body unread, or raises an SDK or HTTP error."""

    def send(self) -> httpx2.Response: ...

    async def a_send(self, pool: AsyncPool) -> "httpx2.Response | Reply": ...


async def post(endpoint: Endpoint, entry: Entry, request: ApiRequest) -> dict[str, Any]:
    """Send one request and read its reply, with no retries.

    Args:
        endpoint: The server's address and credentials.
        entry: Supplies the headers, query and timeout.
        request: The path, the body, and the reader of the reply.

    Returns:
        The reply, in the shape of a Chat Completions response.

    Raises:
        openai.APIError: If the request fails, or the reply is not a completion.
    """
    if callable(endpoint.api_key) and endpoint.speaks_messages:  # elsewhere the SDK asks for the key
        endpoint = replace(endpoint, api_key=await await_if_needed(endpoint.api_key()))
        remember_secret(endpoint.api_key)
    sender = _choose_sender(endpoint, entry, request)
    seconds = getattr(entry.timeout, "read", entry.timeout) or DEFAULT_TIMEOUT_SECONDS
    download = _Download(request.reader, seconds)
    if is_sync() or (endpoint.http_client is not None and not endpoint.has_async_client):
        return await run_blocking(partial(_send_and_read, sender, download))
    return await download.a_read(await _a_send(sender, await async_pool()))


def _send_and_read(sender: _Sender, download: "_Download") -> dict[str, Any]:
    """Not a closure in `post`, whose cells every waiting async call would hold for the garbage collector to search."""
    return download.read(_send(sender))


def _send(sender: _Sender) -> httpx2.Response:
    try:
        response = sender.send()
        if response.is_success:
            return response
        with closing(response):
            response.read()
    except httpx2.RequestError as error:
        raise _sending_error(error) from error
    raise _status_error(response)


async def _a_send(sender: _Sender, pool: AsyncPool) -> "httpx2.Response | Reply":
    try:
        response = await sender.a_send(pool)
        if response.is_success:
            return response
        if not isinstance(response, httpx2.Response):
            limit_error_body(response := response.as_response())
        async with aclosing(response):
            await response.aread()
    except httpx2.RequestError as error:
        raise _sending_error(error) from error
    raise _status_error(response)


def _choose_sender(endpoint: Endpoint, entry: Entry, request: ApiRequest) -> _Sender:
    if endpoint.cloud:
        from convo.models._clouds import CloudSender

        return CloudSender(endpoint, entry, request.body)
    content = _encode_body(request.body)
    if endpoint.speaks_messages or _can_send_directly(endpoint, entry):
        return _DirectSender(endpoint, entry, request.path, content)
    import_large("convo.models._sdk")
    from convo.models._sdk import SdkSender

    return SdkSender(endpoint, entry, request.path, request.body["model"], content)


def _can_send_directly(endpoint: Endpoint, entry: Entry) -> bool:
    """Whether the request needs only an address, a key, headers and a time limit."""
    return _is_plain_endpoint(endpoint) and not entry.query and isinstance(entry.timeout, float | None)


@lru_cache(maxsize=256)
def _is_plain_endpoint(endpoint: Endpoint) -> bool:
    return (
        isinstance(endpoint.api_key, str)
        and endpoint.http_client is None
        and endpoint.api_version is None
        and not {"?", "#"} & set(endpoint.base_url)
        and not any(map(os.environ.get, _SDK_ONLY_VARIABLES))
    )


def _encode_body(body: dict[str, Any]) -> bytes:
    try:
        return pydantic_core.to_json(body)
    except pydantic_core.PydanticSerializationError:  # half a surrogate pair, which no server would take either
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


class _DirectSender(NamedTuple):
    endpoint: Endpoint
    entry: Entry
    path: str
    content: bytes

    def send(self) -> httpx2.Response:
        client = sync_http_client(self.endpoint)
        return client.send(self._build_request(client), stream=True, follow_redirects=self._may_redirect)

    async def a_send(self, pool: AsyncPool) -> "httpx2.Response | Reply":
        url, headers = self._url_and_headers()
        if pool.direct is None or self.endpoint.http_client is not None or url.userinfo:
            client: httpx2.AsyncClient = self.endpoint.http_client or pool
            return await client.send(self._build_request(client), stream=True, follow_redirects=self._may_redirect)
        describe, timeout = partial(self._build_request, pool), self._timeout(pool)
        reply = await pool.direct.send("POST", url, headers.items(), self.content, timeout, describe)
        if not reply.is_success and self._may_redirect and (response := reply.as_response()).has_redirect_location:
            return await pool.follow(response)
        return reply

    @property
    def _may_redirect(self) -> bool:
        """On a redirect to another host, the client withholds `Authorization`, but would pass on `X-Api-Key`."""
        return not self.endpoint.speaks_messages

    def _url_and_headers(self) -> tuple[httpx2.URL, dict[str, str]]:
        url, headers = _usual_url_and_headers(self.endpoint, self.path)
        if entry_headers := self.entry.headers:
            headers = _overridden(headers, require_variables(entry_headers))
        if query := self.entry.query:
            url = url.copy_merge_params(require_variables(query))
        return url, headers

    def _timeout(self, client: httpx2.Client | httpx2.AsyncClient) -> httpx2.Timeout:
        return client.timeout if self.entry.timeout is None else httpx2.Timeout(self.entry.timeout)

    def _build_request(self, client: httpx2.Client | httpx2.AsyncClient) -> httpx2.Request:
        (url, headers), timeout = self._url_and_headers(), self._timeout(client)
        if self.endpoint.http_client is not None:  # it may have headers of its own, and has a short default timeout
            timeout = httpx2.Timeout(DEFAULT_TIMEOUT_SECONDS) if timeout == httpx2.Timeout(5) else timeout
            return client.build_request("POST", url, headers=headers, content=self.content, timeout=timeout)
        # Given `content`, a request would work out all of its headers afresh, which is slow.
        request = httpx2.Request(
            "POST",
            url,
            headers=_overridden({"Host": url.netloc.decode(), "Content-Length": str(len(self.content))}, headers),
            cookies=client.cookies,
            stream=httpx2.ByteStream(self.content),
            extensions={"timeout": timeout.as_dict()},
        )
        request.read()
        return request


def _overridden(headers: dict[str, str], by: dict[str, str]) -> dict[str, str]:
    """Of headers whose names differ only in case, the last holds."""
    return dict({header[0].lower(): header for header in (*headers.items(), *by.items())}.values())


@lru_cache(maxsize=256)
def _usual_url_and_headers(endpoint: Endpoint, path: str) -> tuple[httpx2.URL, dict[str, str]]:
    headers = {
        "Accept": "application/json",
        "Accept-Encoding": "gzip, deflate",
        "Content-Type": "application/json",
        "User-Agent": f"convo/{__version__}",
    }
    if endpoint.speaks_messages:
        account = {"X-Api-Key": endpoint.api_key, "Anthropic-Version": _ANTHROPIC_VERSION}
    else:
        account = {
            "Authorization": f"Bearer {endpoint.api_key}",
            "OpenAI-Organization": endpoint.organization or os.environ.get("OPENAI_ORG_ID"),
            "OpenAI-Project": endpoint.project or os.environ.get("OPENAI_PROJECT_ID"),
        }
    address, mark, query = endpoint.base_url.partition("?")
    url = httpx2.URL(address.removesuffix("/") + path + mark + query)
    return url, {name: value for name, value in (headers | account).items() if value}


class _Download:
    """Feeds a response to its reader piece by piece, to enforce the limits on its size and time.

    A whole reply must come within `seconds`, and a stream must make progress that often. The client's own timeout is
    not enough, since it starts afresh with every byte of padding.
    """

    def __init__(self, reader: ReplyReader, seconds: float) -> None:
        self._reader = reader
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._pieces: list[bytes] = []
        self._size = 0
        self._was_closed = False

    def read(self, response: httpx2.Response) -> dict[str, Any]:
        try:
            if _is_event_stream(response):
                events = iter(self._events_of(response))
                if any(map(self._take_event, events)):
                    _read_to_end(events)
                return self._reader.finish_stream(was_closed=self._was_closed)
            for piece in response.iter_bytes():
                self._take_piece(piece)
            return self._read_whole()
        except (httpx2.RequestError, BadReply) as error:
            raise _reading_error(error, response.request) from None
        finally:
            response.close()

    async def a_read(self, response: "httpx2.Response | Reply") -> dict[str, Any]:
        try:
            if _is_event_stream(response):
                stream = response if isinstance(response, httpx2.Response) else response.as_response()
                async for event in (events := aiter(self._events_of(stream))):
                    if self._take_event(event):
                        await _a_read_to_end(events)
                        break
                return self._reader.finish_stream(was_closed=self._was_closed)
            async for piece in response.aiter_bytes():
                self._take_piece(piece)
            return self._read_whole()
        except (httpx2.RequestError, BadReply) as error:
            raise _reading_error(error, response.request) from None
        finally:
            await response.aclose()

    def _events_of(self, response: httpx2.Response) -> httpx2.EventSource:
        response.stream = WatchedBody(response.stream, lambda _: self._check_time())
        return httpx2.EventSource(response, limits.reply_bytes)

    def _take_event(self, event: httpx2.ServerSentEvent) -> bool:
        """Return whether this event ends the stream."""
        self._count(len(data := event.data))
        if event.event == "error":
            body = json_or_none(data) or data
            raise error_in_reply(body.get("error") or body if isinstance(body, dict) else body)
        self._was_closed = data.startswith("[DONE]")
        if data and not self._was_closed and _parse_and_read(self._reader.read_event, data):
            self._deadline = time.monotonic() + self._seconds
        return self._was_closed or self._reader.has_ended

    def _take_piece(self, piece: bytes) -> None:
        self._count(len(piece))
        self._check_time()
        self._pieces.append(piece)

    def _check_time(self) -> bool:
        if time.monotonic() > self._deadline:
            raise httpx2.ReadTimeout("The reply came too slowly.")
        return True

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > limits.reply_bytes:
            raise past_limit("The model's reply", "reply_bytes")

    def _read_whole(self) -> dict[str, Any]:
        result: dict[str, Any] = _parse_and_read(self._reader.read_whole, b"".join(self._pieces))
        return result


def _read_to_end(events: Iterator[object]) -> None:
    """Give the server a moment to end a finished stream, since only then can the connection be used again."""

    def read() -> None:
        with suppress(Exception):  # the reply is whole, whatever follows it
            for _ in events:
                pass

    thread = threading.Thread(target=read, name="convo-stream-end", daemon=True)  # a sync read cannot be cancelled
    thread.start()
    thread.join(_SECONDS_TO_CLOSE)


async def _a_read_to_end(events: AsyncIterator[object]) -> None:
    import asyncio

    with suppress(httpx2.RequestError, TimeoutError):
        async with asyncio.timeout(_SECONDS_TO_CLOSE):
            async for _ in events:
                pass


def _parse_and_read(reader: Callable[[dict[str, Any]], Any], raw: str | bytes) -> Any:
    data = json_or_none(raw, strict=True)
    if isinstance(data, list) and data:  # Gemini wraps an error in a list
        data = data[0]
    if not isinstance(data, dict):
        start = redact(raw if isinstance(raw, str) else raw.decode(errors="replace"))[:200]
        raise BadReply(f"the reply is not a completion (is base_url right?); it starts with {start!r}")
    if data.get("error") or "error" in (data.get("type"), data.get("object")):
        raise error_in_reply(data.get("error") or data)
    try:
        return reader(data)
    except (AttributeError, LookupError, TypeError) as error:
        raise BadReply(f"the reply does not have the shape of a completion ({error!r})") from None


def _is_event_stream(response: "httpx2.Response | Reply") -> bool:
    return bool(response.headers.get("content-type", "").lower().startswith("text/event-stream"))


def _status_error(response: httpx2.Response) -> Exception:
    """The SDK's error for an unsuccessful response, whose body must have been read."""
    import openai

    status = response.status_code
    body: Any = response.text.strip()
    with suppress(ValueError, RecursionError):
        body = json.loads(body)
    kind = getattr(openai, _ERROR_BY_STATUS.get(status, "InternalServerError" if status >= 500 else "APIStatusError"))
    detail = body.get("error", body) if isinstance(body, dict) else body
    message = detail.get("message") if isinstance(detail, dict) else None
    error: Exception = kind(
        f"Error code: {status}" + (f" - {message}" if message else ""), response=response, body=detail
    )
    return error


def _sending_error(error: httpx2.RequestError) -> Exception:
    import openai

    kind = openai.APITimeoutError if isinstance(error, httpx2.TimeoutException) else openai.APIConnectionError
    return kind(request=error.request)


def _reading_error(error: httpx2.RequestError | BadReply, request: httpx2.Request) -> Exception:
    import openai

    if isinstance(error, BadReply):
        return openai.APIError(str(error), request, body=error.body)
    if isinstance(error, httpx2.TimeoutException):
        return openai.APITimeoutError(request)
    if isinstance(error, httpx2.SSEError):  # the content type is known to be right, so this is one overlong event
        return past_limit("The model's reply", "reply_bytes")
    return openai.APIConnectionError(message=f"The reply broke off: {error}", request=request)
