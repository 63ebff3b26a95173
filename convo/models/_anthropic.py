"""Anthropic's Messages API, translated to and from the shapes of Chat Completions. It does no I/O."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from convo.models._dialects import Dialect
from convo.models._entry import pop_tools, stop_strings
from convo.models._faults import BadReply
from convo.models._prices import reported_cost
from convo.models._provider import ApiRequest, TextSink
from convo.models._replies import json_or_none
from convo.models._tariffs import HOUR_LONG_WRITES
from convo.models._wire import SYSTEM_ROLES
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict, content_text

Block = dict[str, Any]

# Anthropic's OpenAI-compatible layer ignores these too.
_NO_EQUIVALENT = (
    "seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "top_logprobs", "stream_options",
    "store", "modalities", "prediction", "verbosity", "prompt_cache_key",
)  # fmt: skip
# The API demands a limit. Each is one that every model of the pattern allows.
_DEFAULT_MAX_TOKENS = ((r"claude-3-(haiku|sonnet|opus)", 4096), (r"claude-(?!3-5)", 32_000), ("", 8192))
_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
_SMALLEST_BUDGET, _LARGEST_BUDGET = 1024, 16_384
_ROOM_TO_ANSWER = 4096
_CACHE_FOR_FIVE_MINUTES = {"type": "ephemeral"}
_ONLY_JSON = "Reply with only a JSON object."
_TOOL_CHOICES = {"required": "any"}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
}
_FIELD_OF_DELTA = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def build_request(
    dialect: Dialect, options: dict[str, Any], messages: list[MessageDict], sink: TextSink | None
) -> ApiRequest:
    """Build a Messages API request from the parts of a Chat Completions one.

    Args:
        dialect: What the server demands.
        options: The model and the other fields of the body. Those with no equivalent are dropped.
        messages: The result of `to_wire`.
        sink: Where streamed text goes, or None not to stream.

    Returns:
        The request, for `post`.
    """
    body = _translate_options(options, dialect)
    system = [messages[0]["content"]] if messages and messages[0]["role"] in SYSTEM_ROLES else []
    messages = messages[len(system) :]
    if options.get("response_format", {}).get("type") == "json_object":
        system.append(_ONLY_JSON)
    if system:
        body["system"] = [block for each in system for block in _content_blocks(each)]
    prefix = _Prefix(body)
    body["messages"] = _merged(_turn(message, prefix) for message in messages)
    _mark_for_caching(body, dialect)
    if sink is not None:
        body["stream"] = True
    reader = _Reader(sink, body, prefix)
    return ApiRequest("/messages", body, reader, reader.resumption)


def _translate_options(options: dict[str, Any], dialect: Dialect) -> dict[str, Any]:
    body = {key: value for key, value in options.items() if key not in _NO_EQUIVALENT}
    body |= body.pop("extra_body", {})
    if stops := list(filter(str.strip, stop_strings(body.pop("stop", None)))):  # it refuses a blank one
        body["stop_sequences"] = stops
    if user := body.pop("user", None):
        body["metadata"] = {"user_id": user}
    if body.get("temperature", 0) > 1:  # OpenAI's scale goes to 2
        body["temperature"] = 1
    if wanted := body.pop("response_format", {}).get("json_schema"):
        answer_format = {"type": "json_schema", "schema": wanted["schema"]}
        body["output_config"] = {"format": answer_format, **body.get("output_config", {})}
    _translate_tools(body)
    usual = next(limit for pattern, limit in _DEFAULT_MAX_TOKENS if re.search(pattern, body["model"]))
    if (effort := body.pop("reasoning_effort", "none")) != "none" and "thinking" not in body:
        _translate_effort(body, effort, body.get("max_tokens", usual), dialect)
    budget = body.get("thinking", {}).get("budget_tokens")
    body.setdefault("max_tokens", max(usual, budget + _ROOM_TO_ANSWER) if budget else usual)
    return body


def _translate_effort(body: dict[str, Any], effort: str, max_tokens: int, dialect: Dialect) -> None:
    if dialect.adaptive_thinking:
        body["thinking"] = {"type": "adaptive"}
        body["output_config"] = {"effort": "low" if effort == "minimal" else effort, **body.get("output_config", {})}
    elif (budget := min(_THINKING_BUDGETS.get(effort, _LARGEST_BUDGET), max_tokens // 2)) >= _SMALLEST_BUDGET:
        body["thinking"] = {"type": "enabled", "budget_tokens": budget}


def _translate_tools(body: dict[str, Any]) -> None:
    tools, choice, forced = pop_tools(body)
    one_at_a_time = body.pop("parallel_tool_calls", None) is False
    if not tools:
        return
    body["tools"] = [_tool(tool["function"]) if "function" in tool else tool for tool in tools]
    if forced:
        choice = {"type": "tool", "name": forced}
    elif isinstance(choice, str):
        choice = {"type": _TOOL_CHOICES.get(choice, choice)}
    if one_at_a_time and choice != {"type": "none"}:
        choice = (choice or {"type": "auto"}) | {"disable_parallel_tool_use": True}
    if choice:
        body["tool_choice"] = choice


def _tool(function: dict[str, Any]) -> dict[str, Any]:
    described = {key: function[key] for key in ("name", "description", "strict") if function.get(key)}
    return described | {"input_schema": {"type": "object", "properties": {}, **(function.get("parameters") or {})}}


class _Prefix:
    """A running digest of a request. A thinking block is valid only after exactly what came before it."""

    def __init__(self, body: dict[str, Any]) -> None:
        self._hash = hashlib.sha256()
        self._waiting: list[Any] = [body.get("system"), body.get("tools")]

    def add(self, turn: MessageDict) -> None:
        self._waiting.append(turn)  # hashed only on demand, since many chats have no thinking

    def digest(self) -> str:
        for each in self._waiting:
            self._hash.update(json.dumps(each, sort_keys=True, default=repr).encode())
        self._waiting.clear()
        return self._hash.hexdigest()[:16]


def _turn(message: MessageDict, prefix: _Prefix) -> MessageDict:
    if message["role"] == "tool":
        text = content_text(message["content"])
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
        turn = {"role": "user", "content": [result | {"is_error": True} if text.startswith("Error:") else result]}
    elif message["role"] == "assistant":
        turn = {"role": "assistant", "content": _own_blocks(message, prefix)}
    else:
        turn = {"role": "user", "content": _content_blocks(message["content"])}
    prefix.add(turn)
    return turn


def _own_blocks(message: MessageDict, prefix: _Prefix) -> list[Block]:
    """The blocks as this model gave them, if they still say what `message` does and follow what they followed."""
    text = content_text(message["content"])
    calls = [_tool_use(call["id"], **call["function"]) for call in message.get("tool_calls", ())]
    added = message.get(PROVIDER_FIELDS, {}).get("message", {})
    if (blocks := added.get("blocks")) and added.get("after") == prefix.digest():
        stored_calls = [{key: each[key] for key in ("type", "id", "name", "input")} for each in _of(blocks, "tool_use")]
        if (_text_of(blocks), stored_calls) == (text, calls):
            return [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    return [*_content_blocks(text), *calls]


def _tool_use(call_id: str, name: str, arguments: str) -> Block:
    return {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}


def _content_blocks(content: Any) -> list[Block]:
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    return [_block(part) for part in parts if part.get("type") != "text" or part["text"].strip()]


def _block(part: dict[str, Any]) -> Block:
    if part.get("type") == "image_url":
        return {"type": "image", "source": _source(part["image_url"]["url"])}
    if part.get("type") == "file" and "file_data" in part["file"]:
        return {"type": "document", "source": _source(part["file"]["file_data"])}
    return part


def _source(url: str) -> dict[str, str]:
    if inline := re.match(r"data:([^;,]+)[^,]*;base64,", url):
        return {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "url", "url": url}


def _merged(turns: Iterable[MessageDict]) -> list[MessageDict]:
    """Join neighbours of one role, which also puts all the results of one turn's calls in the next turn."""
    merged: list[MessageDict] = []
    for turn in turns:
        if merged and merged[-1]["role"] == turn["role"]:
            merged[-1]["content"] += turn["content"]
        else:
            merged.append({"role": turn["role"], "content": list(turn["content"])})
    return merged


def _mark_for_caching(body: dict[str, Any], dialect: Dialect) -> None:
    """Ask the server to cache the request, so that the next turn reads it back at a tenth of the price."""
    wanted = body.pop("cache_control", True)
    if not wanted or dialect.cache_marker == "none":
        return
    marker = {"cache_control": _CACHE_FOR_FIVE_MINUTES if wanted is True else wanted}
    if dialect.cache_marker == "request":
        body |= marker
        return
    for holder, key in ((body, "system"), (body["messages"][-1], "content")):
        if blocks := holder.get(key):  # in a new list, since `_Prefix` has yet to read the old one
            holder[key] = [*blocks[:-1], blocks[-1] | marker]


class _Reader:
    """Reads a reply, whole or streamed. If the server pauses a turn, the same reader goes on with the rest of it."""

    def __init__(self, sink: TextSink | None, body: dict[str, Any], prefix: _Prefix) -> None:
        self.has_ended = False
        self._sink = sink
        self._body = body
        self._prefix = prefix
        self._blocks: list[Block] = []
        self._counts: Counter[str] = Counter()
        self._cost: float | None = None
        self._is_paused = False
        self._streamed: dict[str, Any] = {}
        self._arriving: dict[int, tuple[Block, dict[str, list[str]]]] = {}

    def resumption(self) -> ApiRequest | None:
        if not self._is_paused:
            return None
        self.has_ended, self._streamed, self._arriving = False, {}, {}
        turns = [*self._body["messages"], {"role": "assistant", "content": list(self._blocks)}]
        return ApiRequest("/messages", self._body | {"messages": turns}, self)

    def read_event(self, event: dict[str, Any]) -> bool:
        kind = event.get("type")
        if kind == "message_start":
            self._streamed = event["message"]
        elif kind == "content_block_start":
            self._arriving[event["index"]] = event["content_block"], {}
        elif kind == "content_block_delta":
            self._read_delta(event["index"], event["delta"])
        elif kind == "message_delta":  # its usage is a running total
            usage = {name: count for name, count in (event.get("usage") or {}).items() if count or name == "cost"}
            self._streamed |= event["delta"] | {"usage": (self._streamed.get("usage") or {}) | usage}
        self.has_ended = kind == "message_stop"
        return kind != "ping"

    def finish_stream(self, *, was_closed: bool) -> dict[str, Any]:
        if not self._streamed.get("stop_reason"):
            raise BadReply("the stream ended before the reply did")
        return self.read_whole(self._streamed | {"content": list(self._arrived_blocks())})

    def read_whole(self, body: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(body.get("content"), list) or not (reason := body.get("stop_reason")):
            raise BadReply("the reply is not a finished message (is base_url right?)")
        self._is_paused = reason == "pause_turn"
        self._blocks += body["content"]
        self._counts.update(_token_counts(usage := body.get("usage") or {}))
        if (cost := reported_cost(usage)) is not None:
            self._cost = (self._cost or 0) + cost
        message = self._message(cut_off=_FINISH_REASONS.get(reason) == "length")
        if reason == "refusal":
            explanation = (body.get("stop_details") or {}).get("explanation") or "The model declined to answer."
            message |= {"refusal": explanation, "tool_calls": None}
        thought = "\n\n".join(block["thinking"] for block in _of(self._blocks, "thinking"))
        choice = {"message": message, "finish_reason": _FINISH_REASONS.get(reason, reason)}
        return {
            "id": body.get("id"),
            "model": body.get("model"),
            "choices": [choice | {"reasoning": thought} if thought.strip() else choice],
            "usage": _usage(self._counts, self._cost) if self._counts.total() else None,
            "service_tier": usage.get("service_tier"),
        }

    def _read_delta(self, index: int, delta: dict[str, Any]) -> None:
        block, pieces = self._arriving[index]
        if delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif field := _FIELD_OF_DELTA.get(delta["type"]):
            pieces.setdefault(field, []).append(text := delta[field])
            if self._sink and text and field in ("text", "thinking"):
                (self._sink.write if field == "text" else self._sink.write_reasoning)(text)

    def _arrived_blocks(self) -> Iterator[Block]:
        for _, (block, pieces) in sorted(self._arriving.items()):
            if arguments := "".join(pieces.pop("partial_json", ())):
                parsed = json_or_none(arguments)
                block["input"] = parsed if isinstance(parsed, dict) else arguments
            yield block | {field: (block.get(field) or "") + "".join(texts) for field, texts in pieces.items()}

    def _message(self, *, cut_off: bool) -> MessageDict:
        calls = [
            {"id": block["id"], "function": {"name": block["name"], "arguments": block["input"]}}
            for block in _of(self._blocks, "tool_use")
        ]
        if cut_off and self._blocks and self._blocks[-1]["type"] == "tool_use":
            calls[-1]["function"]["arguments"] = None  # the server closes the JSON of a call that it cut short
        message = {"content": _text_of(self._blocks) or None, "tool_calls": calls}
        if all(block["type"] in ("text", "tool_use") for block in self._blocks):
            return message
        return message | {"blocks": list(self._blocks), "after": self._prefix.digest()}


def _of(blocks: list[Block], kind: str) -> list[Block]:
    return [block for block in blocks if block["type"] == kind]


def _text_of(blocks: list[Block]) -> str:
    return "".join(block["text"] for block in _of(blocks, "text"))


def _token_counts(usage: dict[str, Any]) -> dict[str, int]:
    counts = usage | (usage.get("output_tokens_details") or {}) | (usage.get("cache_creation") or {})
    return {name: count for name, count in counts.items() if isinstance(count, int)}


def _usage(counts: Counter[str], cost: float | None) -> dict[str, Any]:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it, and OpenAI's does not."""
    read, written = counts["cache_read_input_tokens"], counts["cache_creation_input_tokens"]
    lasting = {HOUR_LONG_WRITES: count} if (count := counts["ephemeral_1h_input_tokens"]) else {}
    return {
        **({} if cost is None else {"cost": cost}),
        "prompt_tokens": counts["input_tokens"] + read + written,
        "completion_tokens": counts["output_tokens"],
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written} | lasting,
        "completion_tokens_details": {"reasoning_tokens": counts["thinking_tokens"]},
    }
