"""Builds requests for the Chat Completions API, and reads its replies. It does no I/O."""

import re
from typing import Any

from convo.models import _vendors as vendors
from convo.models._endpoint import Endpoint
from convo.models._faults import BadReply
from convo.models._provider import ApiRequest, TextSink
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict

_REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")
_FIRST_AZURE_STREAM_OPTIONS = "2024-09"


def build_request(
    endpoint: Endpoint, options: dict[str, Any], messages: list[MessageDict], sink: TextSink | None
) -> ApiRequest:
    """Build a Chat Completions request.

    Args:
        endpoint: The server, whose vendor decides how some options are spelt.
        options: The model and the other fields of the body.
        messages: The result of `to_wire`.
        sink: Where streamed text goes, or None not to stream.

    Returns:
        The request, for `post`.
    """
    body = _adapt_to_vendor(options, endpoint)
    body["messages"] = [_with_provider_fields(each) if PROVIDER_FIELDS in each else each for each in messages]
    if sink is None:
        body.pop("stream_options", None)
    else:
        body["stream"] = True
        if endpoint.vendor.takes_stream_options and (endpoint.api_version or "9") >= _FIRST_AZURE_STREAM_OPTIONS:
            body["stream_options"] = {"include_usage": True, **body.get("stream_options", {})}
    return ApiRequest("/chat/completions", body, _Reader(sink))


def _adapt_to_vendor(options: dict[str, Any], endpoint: Endpoint) -> dict[str, Any]:
    body, vendor = dict(options), endpoint.vendor
    if body.get("n") == 1:  # newer models refuse `n`, even at its default
        del body["n"]
    if vendor is vendors.OLLAMA and "num_predict" in body and (limit := body.pop("num_predict")) > 0:
        body.setdefault("max_tokens", limit)
    if vendor.takes_only_max_tokens and "max_completion_tokens" in body:
        body["max_tokens"] = body.pop("max_completion_tokens")
    elif vendor in (vendors.OPENAI, vendors.AZURE) and "max_tokens" in body and _REASONING_MODEL.match(body["model"]):
        body.setdefault("max_completion_tokens", body.pop("max_tokens"))
    if "tools" not in body:
        body.pop("tool_choice", None)
        body.pop("parallel_tool_calls", None)
    extra_body: dict[str, Any] = body.pop("extra_body", {})
    return body | extra_body


def _with_provider_fields(message: MessageDict) -> MessageDict:
    restored = dict(message)
    added = restored.pop(PROVIDER_FIELDS)
    if by_call := added.get("tool_calls"):
        restored["tool_calls"] = [call | by_call.get(call["id"], {}) for call in restored.get("tool_calls", ())]
    return {**added.get("message", {}), **restored}


class _Reader:
    def __init__(self, sink: TextSink | None) -> None:
        self._sink = sink
        self._response: dict[str, Any] = {}
        self._choices: dict[int, _StreamedChoice] = {}

    def read_whole(self, body: dict[str, Any]) -> dict[str, Any]:
        if not body.get("choices"):
            raise BadReply("the reply is not a completion: it has no choices")
        return body

    def read_event(self, event: dict[str, Any]) -> None:
        # Usage is a running total where it comes more than once, so the last value stands.
        self._response.update((key, value) for key, value in event.items() if value and key != "choices")
        for choice in event.get("choices") or ():
            index, delta = choice.get("index") or 0, choice.get("delta") or {}
            self._choices.setdefault(index, _StreamedChoice()).add(delta, choice.get("finish_reason"))
            if self._sink and index == 0 and delta.get("content") and isinstance(delta["content"], str):
                self._sink.write(delta["content"])

    def finish_stream(self) -> dict[str, Any]:
        if not self._choices or not all(choice.finish_reason for choice in self._choices.values()):
            raise BadReply("the stream ended before the reply did")
        choices = [{"index": index, **choice.whole()} for index, choice in sorted(self._choices.items())]
        return {**self._response, "object": "chat.completion", "choices": choices}


class _TextPieces(list[str]):
    """The pieces of a string that is still arriving."""


class _StreamedChoice:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._message: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        self._call_at: dict[int | None, dict[str, Any]] = {}

    def add(self, delta: dict[str, Any], finish_reason: str | None) -> None:
        self.finish_reason = finish_reason or self.finish_reason
        for piece in delta.pop("tool_calls", None) or ():
            _merge(self._call_for(piece), piece)
        _merge(self._message, delta)

    def whole(self) -> dict[str, Any]:
        calls = {"tool_calls": [_joined(call) for call in self._calls]} if self._calls else {}
        return {"message": _joined(self._message) | calls, "finish_reason": self.finish_reason}

    def _call_for(self, piece: dict[str, Any]) -> dict[str, Any]:
        """Some servers leave out the index, or give every call the same one."""
        index = piece.pop("index", None)
        call = self._call_at.get(index)
        named = bool((piece.get("function") or {}).get("name"))
        if call is None or (named and (piece.get("id") != call.get("id") if piece.get("id") else index is None)):
            call = self._call_at[index] = {}
            self._calls.append(call)
        return call


def _merge(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, value in delta.items():
        if value is None or value == "":
            continue
        if key in ("role", "id", "type", "name"):  # some servers repeat these in every chunk
            whole[key] = value
        elif isinstance(value, str):
            whole.setdefault(key, _TextPieces()).append(value)
        elif isinstance(value, dict) and key != "arguments":
            _merge(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            whole.setdefault(key, []).extend(value)
        else:
            whole[key] = value


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return "".join(value) if isinstance(value, _TextPieces) else value
