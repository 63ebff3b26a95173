"""One POST to a model server. The reply is read in pieces, so that its size and time are bounded."""

import json
import time
from collections.abc import Callable
from contextlib import aclosing, closing
from typing import Any, NamedTuple, Protocol, cast

import httpx2
import pydantic_core

from convo.models import _direct as direct
from convo.models._connections import DEFAULT_TIMEOUT_SECONDS, sync_pool
from convo.models._endpoint import Endpoint
from convo.models._entry import Entry
from convo.models._faults import BadReply, error_in_reply
from convo.models._sdk_errors import reading_error, sending_error, status_error
from convo.runtime._drive import blocking, is_sync
from convo.runtime._lazy import import_large
from convo.runtime._limits import limits, past_limit

_SDK = "convo.models._sdk"


class ReplyReader(Protocol):
    """Reads one of the two APIs' replies into a Chat Completions response."""

    def read_event(self, event: dict[str, Any]) -> None: ...

    def finish_stream(self) -> dict[str, Any]: ...

    def read_whole(self, body: dict[str, Any]) -> dict[str, Any]: ...


async def post(
    endpoint: Endpoint, entry: Entry, path: str, body: dict[str, Any], reader: ReplyReader
) -> dict[str, Any]:
    upload = _Upload(endpoint, entry, path, body["model"], _encoded(body))
    seconds = entry.timeout if isinstance(entry.timeout, float) else DEFAULT_TIMEOUT_SECONDS
    download = _Download(reader, deadline=time.monotonic() + seconds)
    if is_sync() or (endpoint.http_client is not None and not endpoint.has_async_client):
        return await blocking(lambda: download.read(upload.send()))
    from convo.models._async_pools import BorrowedPool

    async with BorrowedPool() as pool:
        return await download.a_read(await upload.a_send(pool))


def _encoded(body: dict[str, Any]) -> bytes:
    try:
        return pydantic_core.to_json(body)
    except pydantic_core.PydanticSerializationError:  # half a surrogate pair, which no server would take either
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


class _Upload(NamedTuple):
    endpoint: Endpoint
    entry: Entry
    path: str
    model: str
    content: bytes

    def send(self) -> httpx2.Response:
        if not direct.is_usual(self.endpoint, self.entry):
            return cast(httpx2.Response, import_large(_SDK).send(*self))
        request = direct.request_for(pool := sync_pool(), self.endpoint, self.entry, self.path, self.content)
        try:
            response = pool.send(request, stream=True)
            if response.is_success:
                return response
            with closing(response):
                response.read()
        except httpx2.RequestError as error:
            raise sending_error(error, request) from error
        raise status_error(response)

    async def a_send(self, pool: httpx2.AsyncClient) -> httpx2.Response:
        if not direct.is_usual(self.endpoint, self.entry):
            return cast(httpx2.Response, await import_large(_SDK).a_send(pool, *self))
        request = direct.request_for(pool, self.endpoint, self.entry, self.path, self.content)
        try:
            response = await pool.send(request, stream=True)
            if response.is_success:
                return response
            async with aclosing(response):
                await response.aread()
        except httpx2.RequestError as error:
            raise sending_error(error, request) from error
        raise status_error(response)


class _Download:
    def __init__(self, reader: ReplyReader, deadline: float) -> None:
        self._reader = reader
        self._deadline = deadline
        self._pieces: list[bytes] = []
        self._size = 0

    def read(self, response: httpx2.Response) -> dict[str, Any]:
        try:
            if _is_event_stream(response):
                for event in httpx2.EventSource(response, limits.reply_bytes):
                    self._take_event(event.data)
                return self._reader.finish_stream()
            for piece in response.iter_bytes():
                self._take_piece(piece)
            return self._whole()
        except (httpx2.RequestError, BadReply) as error:
            raise reading_error(error, response.request) from None
        finally:
            response.close()

    async def a_read(self, response: httpx2.Response) -> dict[str, Any]:
        try:
            if _is_event_stream(response):
                async for event in httpx2.EventSource(response, limits.reply_bytes):
                    self._take_event(event.data)
                return self._reader.finish_stream()
            async for piece in response.aiter_bytes():
                self._take_piece(piece)
            return self._whole()
        except (httpx2.RequestError, BadReply) as error:
            raise reading_error(error, response.request) from None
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

    def _whole(self) -> dict[str, Any]:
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
