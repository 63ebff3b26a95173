"""Normalises replies, since servers depart from OpenAI's format in many small ways."""

import hashlib
import json
import re
from collections.abc import Collection
from typing import Any

from convo.models._faults import BadReply
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict, content_text

CHARACTERS_PER_TOKEN = 4

# OpenAI's own fields. Any others in a reply are kept, to be sent back to the provider that added them.
_STANDARD_MESSAGE_KEYS = frozenset(
    {"role", "content", "name", "tool_calls", "function_call", "refusal", "annotations", "audio"}
)
_STANDARD_CALL_KEYS = frozenset({"id", "type", "function", "custom", "index"})
_NAMESPACE = re.compile(r"^(?:functions?|tools?|default_api)[.:]|<\|.*")
_OPEN_TAG, _CLOSE_TAG = "<tool_call>", "</tool_call>"


def normalise_response(
    response: dict[str, Any],
    model: str,
    request_messages: list[MessageDict],
    offered: Collection[str],
    provider: str = "",
) -> dict[str, Any]:
    """Return a response with text content, well-formed tool calls that have unique ids, and token counts.

    Args:
        response: The reply, in roughly the shape of a Chat Completions response.
        model: The model to name if the reply names none.
        request_messages: What was sent, to estimate usage if the reply has none.
        offered: The names of the tools that were offered.
        provider: Who replied. If given, the fields that it added are kept under `provider_fields`.

    Raises:
        BadReply: If the response does not have the shape of a completion.
    """
    try:
        choices = [
            {**choice, "index": index, "message": _normalise_message(choice, offered, provider, len(request_messages))}
            for index, choice in enumerate(response["choices"])
        ]
        usage = _normalise_usage(response.get("usage") or _estimated_usage(request_messages, choices))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise BadReply(f"the reply does not have the shape of a completion ({error!r})") from None
    return {**response, "model": str(response.get("model") or model), "choices": choices, "usage": usage}


def offered_tool_names(options: dict[str, Any]) -> set[str]:
    """The names in the `tools` and `functions` of a request's `options`."""
    functions = [*(tool.get("function", {}) for tool in options.get("tools", ())), *options.get("functions", ())]
    return {function["name"] for function in functions if "name" in function}


def _normalise_message(choice: dict[str, Any], offered: Collection[str], provider: str, turn: int) -> MessageDict:
    raw = choice["message"]
    content = raw.get("content") or raw.get("refusal") or raw.get("content")
    if isinstance(content, list):  # Mistral's reasoning models reply in parts
        content = "".join(part.get("text", "") for part in content)
    message: MessageDict = {"role": "assistant", "content": None if content is None else content_text(content)}
    cut_off = choice.get("finish_reason") == "length"
    calls = raw.get("tool_calls") or []
    if not calls and offered and content and (calls := _calls_in_text(message["content"], offered)):
        message["content"] = None
    added: dict[str, Any] = {
        "message": {key: value for key, value in raw.items() if value and key not in _STANDARD_MESSAGE_KEYS}
    }
    if calls:
        message["tool_calls"], added["tool_calls"] = _normalise_tool_calls(calls, offered, cut_off, turn)
    elif raw.get("function_call"):
        message["function_call"] = _normalise_function(raw["function_call"], offered, cut_off)
    if provider and (added := {key: value for key, value in added.items() if value}):
        message[PROVIDER_FIELDS] = {"provider": provider, **added}
    return message


def _normalise_tool_calls(
    calls: list[dict[str, Any]], offered: Collection[str], cut_off: bool, turn: int
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    by_id: dict[str, dict[str, Any]] = {}
    added = {}
    for number, call in enumerate(calls):
        function = _normalise_function(
            call.get("function") or call.get("custom") or {}, offered, cut_off and call is calls[-1]
        )
        call_id = str(call.get("id") or "")
        if not call_id or call_id in by_id:  # made from the call itself, so that a rerun gives the same id
            call_id = f"call_{hashlib.sha256(ascii((turn, number, function)).encode()).hexdigest()[:20]}"
        by_id[call_id] = {"id": call_id, "type": "function", "function": function}
        if extra := {key: value for key, value in call.items() if value and key not in _STANDARD_CALL_KEYS}:
            added[call_id] = extra
    return list(by_id.values()), added


def _normalise_function(function: dict[str, Any], offered: Collection[str], cut_off: bool) -> dict[str, str]:
    name = str(function.get("name") or "").strip()
    if name not in offered:
        name = _NAMESPACE.sub("", name)
    return {"name": name, "arguments": _normalise_arguments(function.get("arguments", function.get("input")), cut_off)}


def _normalise_arguments(arguments: Any, cut_off: bool) -> str:
    """The arguments as a JSON object in a string. Text that does not parse is left for the tool runner to refuse."""
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        return "" if cut_off else "{}"
    if not isinstance(arguments, str):
        return json.dumps(arguments, ensure_ascii=False)
    if isinstance(_json_or_none(arguments, strict=True), dict):
        return arguments
    value = _json_or_none(arguments.strip().removeprefix("```json").strip("`"))
    if isinstance(value, str):  # encoded twice
        value = _json_or_none(value)
    if arguments.strip() == "null":
        value = {}
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else arguments


def _json_or_none(text: str, *, strict: bool = False) -> Any:
    try:
        return json.loads(text, strict=strict)
    except (ValueError, RecursionError):
        return None


def _calls_in_text(text: str, offered: Collection[str]) -> list[dict[str, Any]]:
    """Calls that the server left unparsed. They count only if the text is nothing but calls to offered tools."""
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2]
    text = text.strip()
    if text.startswith(_OPEN_TAG) and text.endswith(_CLOSE_TAG):
        inner = text.removeprefix(_OPEN_TAG).removesuffix(_CLOSE_TAG)
        found = [_json_or_none(piece) for piece in re.split(rf"{_CLOSE_TAG}\s*{_OPEN_TAG}", inner)]
    elif text.startswith(marks := ("[TOOL_CALLS]", "<|python_tag|>")):
        value = _json_or_none(text.removeprefix(marks[0]).removeprefix(marks[1]))
        found = value if isinstance(value, list) else [value]
    else:
        return []
    if not all(isinstance(call, dict) and str(call.get("name")) in offered for call in found):
        return []
    return [{"function": {"arguments": call.get("parameters"), **call}} for call in found]


def _normalise_usage(usage: dict[str, Any]) -> dict[str, Any]:
    prompt, completion = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    total = max(int(usage.get("total_tokens") or 0), prompt + completion)
    return {**usage, "prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}


def _estimated_usage(request_messages: list[MessageDict], choices: list[dict[str, Any]]) -> dict[str, int]:
    """Estimate token counts from the length of the text, for a server that reports none."""
    prompt_length = sum(len(content_text(message.get("content"))) for message in request_messages)
    reply_length = sum(
        len(each["message"]["content"] or str(each["message"].get("tool_calls", ""))) for each in choices
    )
    return {
        "prompt_tokens": prompt_length // CHARACTERS_PER_TOKEN,
        "completion_tokens": reply_length // CHARACTERS_PER_TOKEN,
    }
