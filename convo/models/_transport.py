"""One POST through the `openai` SDK. The reply is read here, in pieces, so that its size and time are bounded."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol
from urllib.parse import quote

import httpx2
import openai
import pydantic_core

from convo.models._clients import async_client, is_async_client, sync_client
from convo.models._config_text import require_variables
from convo.models._endpoint import Endpoint
from convo.models._entry import Entry
from convo.models._faults import BadReply, error_in_reply
from convo.runtime._drive import blocking, is_sync
from convo.runtime._limits import limits, past_limit

_DEFAULT_TIMEOUT_SECONDS = 600


class ReplyReader(Protocol):
    """Reads one of the two APIs' replies into a Chat Completions response."""

    def read_event(self, event: dict[str, Any]) -> None: ...

    def finish_stream(self) -> dict[str, Any]: ...

    def read_whole(self, body: dict[str, Any]) -> dict[str, Any]: ...


async def post(
    endpoint: Endpoint, entry: Entry, path: str, body: dict[str, Any], reader: ReplyReader
) -> dict[str, Any]:
    if endpoint.api_version and path == "/chat/completions" and "/deployments" not in endpoint.base_url:
        path = (
            f"/deployments/{quote(body['model'], safe='')}{path}"  # the SDK does this only for a body that it encodes
        )
    request: dict[str, Any] = {
        "content": _encoded(body),
        "cast_to": httpx2.Response,
        "stream": True,
        "options": _options(entry),
    }
    seconds = entry.timeout if isinstance(entry.timeout, float) else _DEFAULT_TIMEOUT_SECONDS
    download = _Download(reader, deadline=time.monotonic() + seconds)
    if is_sync() or (endpoint.http_client is not None and not is_async_client(endpoint.http_client)):
        return await blocking(lambda: download.read(sync_client(endpoint).post(path, **request)))
    async with async_client(endpoint) as client:
        return await download.a_read(await client.post(path, **request))


def _encoded(body: dict[str, Any]) -> bytes:
    try:
        return pydantic_core.to_json(body)
    except pydantic_core.PydanticSerializationError:  # half a surrogate pair, which no server would take either
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


def _options(entry: Entry) -> dict[str, Any]:
    options: dict[str, Any] = {"security": {"bearer_auth": True}}  # without this, an admin key could stand in
    if entry.timeout is not None:
        options["timeout"] = entry.timeout
    if headers := (entry.default_headers or {}) | (entry.extra_headers or {}):
        options["headers"] = require_variables(headers)
    if query := (entry.default_query or {}) | (entry.extra_query or {}):
        options["params"] = require_variables(query)
    return options


class _Download:
    def __init__(self, reader: ReplyReader, deadline: float) -> None:
        self._reader = reader
        self._deadline = deadline
        self._pieces: list[bytes] = []
        self._size = 0

    def read(self, response: httpx2.Response) -> dict[str, Any]:
        try:
            with _as_sdk_errors(response):
                if _is_event_stream(response):
                    for event in httpx2.EventSource(response, limits.reply_bytes):
                        self._take_event(event.data)
                else:
                    for piece in response.iter_bytes():
                        self._take_piece(piece)
                return self._result(response)
        finally:
            response.close()

    async def a_read(self, response: httpx2.Response) -> dict[str, Any]:
        try:
            with _as_sdk_errors(response):
                if _is_event_stream(response):
                    async for event in httpx2.EventSource(response, limits.reply_bytes):
                        self._take_event(event.data)
                else:
                    async for piece in response.aiter_bytes():
                        self._take_piece(piece)
                return self._result(response)
        finally:
            await response.aclose()

    def _take_event(self, data: str) -> None:
        self._count(len(data))
        if data and not data.startswith("[DONE]"):
            _read(self._reader.read_event, data)

    def _take_piece(self, piece: bytes) -> None:
        self._count(len(piece))
        if time.monotonic() > self._deadline:  # the client's own timeout starts afresh with every byte
            raise httpx2.ReadTimeout("The reply came too slowly.")
        self._pieces.append(piece)

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > limits.reply_bytes:
            raise past_limit("The model's reply", "reply_bytes")

    def _result(self, response: httpx2.Response) -> dict[str, Any]:
        if _is_event_stream(response):
            return self._reader.finish_stream()
        result: dict[str, Any] = _read(self._reader.read_whole, b"".join(self._pieces))
        return result


def _read(reader: Callable[[dict[str, Any]], Any], raw: str | bytes) -> Any:
    try:
        data = json.loads(raw)
    except (ValueError, RecursionError):
        data = None
    if isinstance(data, list) and data:  # Gemini wraps an error in a list
        data = data[0]
    if not isinstance(data, dict):
        start = raw[:200] if isinstance(raw, str) else raw[:200].decode(errors="replace")
        raise BadReply(f"the reply is not a completion (is base_url right?); it starts with {start!r}")
    if data.get("error"):
        raise error_in_reply(data["error"])
    try:
        return reader(data)
    except (AttributeError, LookupError, TypeError) as error:
        raise BadReply(f"the reply does not have the shape of a completion ({error!r})") from None


def _is_event_stream(response: httpx2.Response) -> bool:
    return bool(response.headers.get("content-type", "").lower().startswith("text/event-stream"))


@contextmanager
def _as_sdk_errors(response: httpx2.Response) -> Iterator[None]:
    """Raise what the SDK would have raised had it read the body itself."""
    try:
        yield
    except httpx2.TimeoutException:
        raise openai.APITimeoutError(response.request) from None
    except httpx2.SSEError:  # the content type is known to be right, so this is one overlong event
        raise past_limit("The model's reply", "reply_bytes") from None
    except httpx2.RequestError as error:
        raise openai.APIConnectionError(message=f"The reply broke off: {error}", request=response.request) from None
    except BadReply as bad:
        raise openai.APIError(str(bad), response.request, body=bad.body) from None
