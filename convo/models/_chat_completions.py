"""Builds requests for the Chat Completions API, and reads its replies. It does no I/O."""

import json
from itertools import compress, pairwise
from typing import Any

from convo.models import _reasoning as reasoning
from convo.models._dialects import Dialect
from convo.models._faults import BadReply, error_in_reply
from convo.models._provider import ApiRequest, TextSink
from convo.models._replies import json_or_none
from convo.models._wire import concatenated
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict

_REPEATED_IN_EVERY_CHUNK = ("role", "id", "type", "name", "channel")


def build_request(
    dialect: Dialect, options: dict[str, Any], messages: list[MessageDict], sink: TextSink | None
) -> ApiRequest:
    """Build a Chat Completions request.

    Args:
        dialect: What the server demands.
        options: The model and the other fields of the body.
        messages: The result of `to_wire`.
        sink: Where streamed text goes, or None not to stream.

    Returns:
        The request, for `post`.
    """
    body = dict(options)
    if "tools" not in body:
        body.pop("tool_choice", None)
        body.pop("parallel_tool_calls", None)
    body |= body.pop("extra_body", {})
    stand_ins = dialect.calling_message_needs or dialect.first_call_needs
    body["messages"] = [
        _with_reasoning(each, dialect) if PROVIDER_FIELDS in each or (stand_ins and "tool_calls" in each) else each
        for each in messages
    ]
    stream_options = body.pop("stream_options", {})
    if sink is not None:
        body["stream"] = True
        if dialect.stream_options:
            body["stream_options"] = {"include_usage": True, **stream_options}
    return ApiRequest("/chat/completions", body, _Reader(sink))


def _with_reasoning(message: MessageDict, dialect: Dialect) -> MessageDict:
    """The message with what this model added to it, or with the stand-ins that the server wants for another's."""
    message = dict(message)
    added, wanted = message.pop(PROVIDER_FIELDS, {}), dialect.returned_fields
    if "opening" in added:
        message["content"] = concatenated(added["opening"], message["content"])
    fields = {name: value for name, value in added.get("message", {}).items() if wanted is None or name in wanted}
    if calls := message.get("tool_calls"):
        fields = {**dialect.calling_message_needs, **fields}
        message["tool_calls"] = [{**dialect.first_call_needs, **calls[0]}, *calls[1:]]
    return fields | message


class _Reader:
    has_ended = False  # only [DONE] ends this stream, since usage comes after the finish reason

    def __init__(self, sink: TextSink | None) -> None:
        self._sink = sink
        self._response: dict[str, Any] = {}
        self._choices: dict[int, _StreamedChoice] = {}

    def read_whole(self, body: dict[str, Any]) -> dict[str, Any]:
        if not body.get("choices"):
            raise BadReply("the reply is not a completion: it has no choices")
        return body

    def read_event(self, event: dict[str, Any]) -> bool:
        choices, has_news = event.pop("choices", None), False
        # Usage is a running total where it comes more than once, so the last value stands.
        self._response.update(compress(event.items(), event.values()))
        for choice in choices or ():
            if choice.get("error"):
                raise error_in_reply(choice["error"])
            index, delta = choice.get("index") or 0, choice.get("delta") or {}
            has_news |= bool(choice.get("finish_reason")) or any(map(delta.get, delta.keys() - {"role"}))
            if index not in self._choices:
                self._choices[index] = _StreamedChoice(self._sink if index == 0 else None)
            self._choices[index].add(delta, choice.get("finish_reason"))
        return has_news

    def finish_stream(self, *, was_closed: bool) -> dict[str, Any]:
        if not self._choices or not (was_closed or all(choice.finish_reason for choice in self._choices.values())):
            raise BadReply("the stream ended before the reply did")
        choices = [{"index": index, **choice.whole()} for index, choice in sorted(self._choices.items())]
        return {**self._response, "object": "chat.completion", "choices": choices}


class _TextPieces(list[str]):
    """The pieces of a string that is still arriving."""


class _StreamedChoice:
    def __init__(self, sink: TextSink | None) -> None:
        self.finish_reason: str | None = None
        self._sink = sink
        self._message: dict[str, Any] = {}
        self._thinking_parts: list[str] = []
        self._calls: list[dict[str, Any]] = []
        self._call_at: dict[int | None, dict[str, Any]] = {}

    def add(self, delta: dict[str, Any], finish_reason: str | None) -> None:
        self.finish_reason = finish_reason or self.finish_reason
        thought = ""
        if isinstance(delta.get("content"), list):
            thought, delta["content"] = reasoning.split_parts(delta["content"])
            self._thinking_parts.append(thought)
        if self._sink and (thought := thought or reasoning.in_fields(delta)):
            self._sink.write_reasoning(thought)
        if self._sink and (text := delta.get("content") or delta.get("refusal")):
            self._sink.write(text)
        for piece in delta.pop("tool_calls", None) or ():
            _merge(self._call_for(piece), piece)
        _merge(self._message, delta)

    def whole(self) -> dict[str, Any]:
        message = _joined(self._message)
        if self._calls:
            later = (call for before, call in pairwise(self._calls) if not _only_repeats_name(call, before))
            message["tool_calls"] = list(map(_joined, [self._calls[0], *later]))
        if thought := "".join(self._thinking_parts):
            message["content"] = concatenated([{"type": "thinking", "thinking": thought}], message.get("content"))
        if "reasoning_details" in message:
            message["reasoning_details"] = _whole_details(message["reasoning_details"])
        return {"message": message, "finish_reason": self.finish_reason or ("tool_calls" if self._calls else "stop")}

    def _call_for(self, piece: dict[str, Any]) -> dict[str, Any]:
        index = piece.pop("index", None)
        call = self._call_at.get(index)
        if call and index is not None and (name := _longer_name(piece, call)):
            piece["function"]["name"] = name
        elif call is None or _begins_another(piece, call, has_index=index is not None):
            call = self._call_at[index] = {}
            self._calls.append(call)
        return call


def _longer_name(piece: dict[str, Any], call: dict[str, Any]) -> str | None:
    """The call's name so far, if `piece` goes on with it. A name may come in pieces, or again as it grows."""
    new, so_far = (piece.get("function") or {}).get("name"), call.get("function", {})
    if not new or "arguments" in so_far or "id" not in call or (piece.get("id") or call["id"]) != call["id"]:
        return None
    earlier = so_far.get("name", "")
    return str(new if new.startswith(earlier) else earlier + new)


def _begins_another(piece: dict[str, Any], call: dict[str, Any], *, has_index: bool) -> bool:
    """Some servers leave out the index or the id, give every call the same ones, or repeat the name in each piece."""
    new, so_far = piece.get("function") or {}, call.get("function", {})
    if not new.get("name") or "name" not in so_far:
        return False
    if new["name"] != so_far["name"] or (piece.get("id") and piece["id"] != call.get("id", piece["id"])):
        return True
    if not (piece.get("id") or has_index):
        return True
    more, pieces = _as_text(new.get("arguments") or ""), so_far.get("arguments")
    # Arguments are read whole only where one object may end and another begin, rather than for every piece.
    if not pieces or pieces[-1].rstrip()[-1:] not in "}" or more.lstrip()[:1] not in "{":
        return False
    earlier = "".join(pieces)
    is_same_call = piece.get("id") and (earlier == "{}" or more in ("", "{}", earlier))
    return not is_same_call and isinstance(json_or_none(earlier), dict)


def _only_repeats_name(call: dict[str, Any], before: dict[str, Any]) -> bool:
    name = before.get("function", {}).get("name")
    return "id" not in call and call.get("function") == {"name": name} and "arguments" in before["function"]


def _merge(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, value in delta.items():
        if value is None or value == "":
            continue
        if key in _REPEATED_IN_EVERY_CHUNK:
            whole[key] = value
        elif isinstance(value, str) or key == "arguments":
            whole.setdefault(key, _TextPieces()).append(_as_text(value))
        elif isinstance(value, dict):
            _merge(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            whole.setdefault(key, []).extend(value)
        else:
            whole[key] = value


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _joined_arguments(item) if key == "arguments" else _joined(item) for key, item in value.items()}
    return "".join(value) if isinstance(value, _TextPieces) else value


def _joined_arguments(pieces: list[str]) -> str:
    """Some servers put an empty object before or after the arguments, or end by sending them again whole."""
    whole, last = "".join(pieces), pieces[-1]
    readings = (whole, whole.removeprefix("{}"), whole.removesuffix("{}"), last if last.startswith(pieces[0]) else "")
    return next((each for each in readings if isinstance(json_or_none(each), dict)), whole)


def _whole_details(fragments: list[Any]) -> list[Any]:
    """Join OpenRouter's `reasoning_details`. A signature is valid only for the whole text of its block."""
    details: list[Any] = []
    for fragment in fragments:
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(fragment.get("type"))
        last = details[-1] if details else {}
        is_same_block = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
        if field and is_same_block and not (last.get("signature") and fragment.get(field)):
            pieces = text if isinstance(text := last.get(field), _TextPieces) else _TextPieces([text or ""])
            pieces.append(fragment.get(field) or "")
            last |= {key: value for key, value in fragment.items() if value} | {field: pieces}
        else:
            details.append(fragment)
    return [
        {key: "".join(value) if isinstance(value, _TextPieces) else value for key, value in each.items()}
        for each in details
    ]
