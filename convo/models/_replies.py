"""Normalises replies, since servers depart from OpenAI's format in many small ways."""

import hashlib
import json
import re
from typing import Any

from convo.models import _reasoning as reasoning
from convo.models._entry import Entry
from convo.models._faults import BadReply, error_in_reply
from convo.models._sizes import as_count, estimate_prompt, estimate_reply
from convo.models._structured import schema_class
from convo.models._text_calls import Offered, calls_in_text
from convo.models._vendors import is_worded_as
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict, content_text

# OpenAI's own fields. Any others in a reply are kept, to be sent back to the model that added them.
_STANDARD_MESSAGE_KEYS = frozenset(
    {"role", "content", "name", "tool_calls", "function_call", "refusal", "annotations", "audio"}
)
_STANDARD_CALL_KEYS = frozenset({"id", "type", "function", "custom", "index"})
_USUAL_FINISH_REASONS = (None, "stop", "tool_calls", "length", "function_call")
_NAMESPACE = re.compile(r"^(?:functions?|tools?|default_api)[.:]|<\|.*")


def normalise_response(
    response: dict[str, Any], entry: Entry, model: str, request_messages: list[MessageDict], author: str = ""
) -> dict[str, Any]:
    """Return a response with only the answer as its text, well-formed tool calls with unique ids, and token counts.

    A choice has its model's reasoning, if there was any, under `reasoning`. If that was in tags, it has the text as it
    was written under `tagged_content`.

    Args:
        response: The reply, in roughly the shape of a Chat Completions response.
        entry: The entry that was asked.
        model: The model to name if the reply names none.
        request_messages: What was sent, to estimate usage if the reply has none.
        author: Who replied. If given, the fields that it added are kept under `provider_fields`.

    Raises:
        BadReply: If the response does not have the shape of a completion, or says that it failed part of the way.
    """
    try:
        choices = [
            _normalise_choice(choice, entry, author, len(request_messages)) | {"index": index}
            for index, choice in enumerate(response["choices"])
        ]
        usage = _normalise_usage(_with_counts(response.get("usage"), entry, request_messages, choices), bool(author))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise BadReply(f"the reply does not have the shape of a completion ({error!r})") from None
    return {**response, "model": str(response.get("model") or model), "choices": choices, "usage": usage}


def json_or_none(text: str | bytes, *, strict: bool = False) -> Any:
    """The value of the JSON in `text`, or None. Unless `strict`, strings may hold raw line breaks."""
    try:
        return json.loads(text) if strict else json.loads(text, strict=False)  # any option makes a new decoder
    except (ValueError, RecursionError):
        return None


def _normalise_choice(choice: dict[str, Any], entry: Entry, author: str, turn: int) -> dict[str, Any]:
    choice = _with_usual_finish_reason(choice)
    raw = choice.get("message") or {} if choice.get("finish_reason") == "content_filter" else choice["message"]
    in_parts, in_tags, answer = _split_content(raw.get("content"), entry.split_reasoning)
    message: MessageDict = {"role": "assistant", "content": answer}
    if refusal := raw.get("refusal"):
        message |= {"content": answer or content_text(refusal), "refusal": refusal}
    added: dict[str, Any] = {
        "message": {key: value for key, value in raw.items() if value and key not in _STANDARD_MESSAGE_KEYS},
        "tool_calls": _add_calls(message, raw, entry, choice.get("finish_reason") == "length", turn),
    }
    if in_parts:
        added["opening"] = [{"type": "thinking", "thinking": [{"type": "text", "text": in_parts}]}]
    elif in_tags and "tool_calls" in message:  # templates keep reasoning only while a tool loop lasts
        added["opening"] = f"<think>\n{in_tags}\n</think>\n\n"
    if author and (added := {key: value for key, value in added.items() if value}):
        message[PROVIDER_FIELDS] = {"provider": author, **added}
    thought = reasoning.joined(choice.get("reasoning") or "", reasoning.in_fields(raw), in_parts, in_tags)
    parted = {"reasoning": thought, reasoning.TAGGED_CONTENT: in_tags and content_text(raw["content"])}
    return choice | {"message": message} | {key: value for key, value in parted.items() if value}


def _with_usual_finish_reason(choice: dict[str, Any]) -> dict[str, Any]:
    if choice.get("error"):
        raise error_in_reply(choice["error"])
    if (reason := choice.get("finish_reason")) in _USUAL_FINISH_REASONS:
        return choice
    if is_worded_as("failed_finish", str(reason)):
        raise BadReply(f"the reply broke off, with the finish reason {reason!r}")
    if is_worded_as("filtered_finish", str(reason)):
        return {"native_finish_reason": reason, **choice, "finish_reason": "content_filter"}
    return choice | {"finish_reason": "length"} if is_worded_as("cut_finish", str(reason)) else choice


def _split_content(content: Any, split_tags: bool) -> tuple[str, str, str | None]:
    """The reasoning that came as parts, the reasoning that came in tags, and the answer."""
    if content is None:
        return "", "", None
    in_parts, text = reasoning.split_parts(content) if isinstance(content, list) else ("", content_text(content))
    in_tags, answer = reasoning.split_tags(text) if split_tags else ("", text)
    return in_parts, in_tags, answer


def _add_calls(message: MessageDict, raw: MessageDict, entry: Entry, cut_off: bool, turn: int) -> dict[str, Any]:
    """Put the reply's calls in `message`. Return the fields that the server added to each, by the call's id."""
    offered, calls = _offered_tools(entry), raw.get("tool_calls")
    if not calls and raw.get("function_call"):
        message["function_call"] = _normalise_function(raw["function_call"], offered, cut_off)
        return {}
    if not calls and offered and message["content"] and _may_call_in_text(entry):
        calls = calls_in_text(message["content"], offered)
        message["content"] = None if calls else message["content"]
    if not calls:
        return {}
    message["tool_calls"], added = _normalise_tool_calls(calls, offered, cut_off, turn)
    return added


def _offered_tools(entry: Entry) -> Offered:
    functions = [*(tool.get("function", {}) for tool in entry.tools or ()), *(entry.functions or ())]
    return {each["name"]: each.get("parameters") or {} for each in functions if "name" in each}


def _may_call_in_text(entry: Entry) -> bool:
    """False if calls are forbidden, or if the structured answer that was asked for would itself look like a call."""
    extra, answer = entry.extras, schema_class(entry.response_format)
    forbidden = "none" in (extra.get("tool_choice"), extra.get("function_call"))
    return not forbidden and not (answer and answer.model_fields.keys() & {"arguments", "parameters"})


def _normalise_tool_calls(
    calls: list[dict[str, Any]], offered: Offered, cut_off: bool, turn: int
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


def _normalise_function(function: dict[str, Any], offered: Offered, cut_off: bool) -> dict[str, str]:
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
    if isinstance(json_or_none(arguments, strict=True), dict):
        return arguments
    value = json_or_none(arguments.strip().removeprefix("```json").strip("`"))
    if isinstance(value, str):  # encoded twice
        value = json_or_none(value)
    if arguments.strip() == "null":
        value = {}
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else arguments


def _normalise_usage(usage: dict[str, Any], from_server: bool) -> dict[str, Any]:
    prompt, completion = usage["prompt_tokens"], usage["completion_tokens"]
    total = max(as_count(usage.get("total_tokens")), prompt + completion)
    usage = {**usage, "total_tokens": total}
    if from_server and prompt and (unlisted := total - prompt - completion):  # Gemini and xAI leave reasoning out
        usage["completion_tokens"] += unlisted
        _add_detail(usage, "completion_tokens_details", "reasoning_tokens", unlisted)
    if cached := usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens"):  # DeepSeek, Together
        _add_detail(usage, "prompt_tokens_details", "cached_tokens", cached)
    return usage


def _add_detail(usage: dict[str, Any], group: str, name: str, count: int) -> None:
    details = usage.get(group) or {}
    usage[group] = details | {name: details.get(name) or count}


def _with_counts(
    reported: Any, entry: Entry, request_messages: list[MessageDict], choices: list[dict[str, Any]]
) -> dict[str, Any]:
    """The usage, with each count that is not a number above 0 worked out from the total, or else estimated.

    Where no total bears the estimates out, their names are listed under `estimated`.
    """
    usage = dict(reported) if isinstance(reported, dict) else {}
    prompt, completion, total = map(as_count, map(usage.get, ("prompt_tokens", "completion_tokens", "total_tokens")))
    if not (prompt and completion) and not getattr(entry.model_client, "_counts_exactly", False):
        if not (prompt or completion or total):  # a cost of 0 beside no counts is as empty as they are
            usage = {name: value for name, value in usage.items() if value}
        if total <= prompt + completion:
            usage["estimated"] = ["prompt_tokens"] * (not prompt) + ["completion_tokens"] * (not completion)
        if not prompt and completion and total > completion:
            prompt = total - completion
        elif not prompt:
            estimate = estimate_prompt(request_messages, entry.request_options())
            prompt = min(estimate, total) if total > completion else estimate
        completion = completion or max(0, total - prompt) or estimate_reply(choices)
    return usage | {"prompt_tokens": prompt, "completion_tokens": completion}
