"""What each vendor documents that it refuses, written apart from convo's dialects so that it can check them.

A rule takes a request's body, and returns what is wrong with it or None.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from pydantic import ConfigDict, TypeAdapter

from model_server import protocol_error


def _roles(body):
    return [message["role"] for message in body["messages"]]


def _calls(body):
    return [message["tool_calls"] for message in body["messages"] if message.get("tool_calls")]


def paired(body):
    return protocol_error(body["messages"])


def system_only_first(body):
    return "a late system message" if "system" in _roles(body)[1:] else None


def starts_with_user(body):
    return "opens with the model's turn" if next(each for each in _roles(body) if each != "system") != "user" else None


def ends_with_user(body):
    return None if _roles(body)[-1] in ("user", "tool") else "ends with the model's turn"


def no_two_own_turns(body):
    return "two turns of the model's" if ("assistant", "assistant") in pairwise(_roles(body)) else None


def no_user_after_result(body):
    return "user after tool" if ("tool", "user") in pairwise(_roles(body)) else None


def no_names(body):
    return "a name" if any("name" in message for message in body["messages"]) else None


def no_blank_text(body):
    said = (message for message in body["messages"] if not message.get("tool_calls"))
    return "a blank message" if any(not str(message["content"] or "").strip() for message in said) else None


def ids_match(pattern):
    def rule(body):
        ids = [call["id"] for calls in _calls(body) for call in calls]
        return None if len(set(ids)) == len(ids) and all(re.fullmatch(pattern, each) for each in ids) else "a call id"

    return rule


def signed_calls(body):
    signed = (calls[0].get("extra_content", {}).get("google", {}).get("thought_signature") for calls in _calls(body))
    return None if all(signed) else "an unsigned call"


def reasoning_with_calls(body):
    calling = (message for message in body["messages"] if message.get("tool_calls"))
    return None if all("reasoning_content" in message for message in calling) else "no reasoning_content"


def only_fields(*extra):
    known = {"role", "content", "name", "tool_calls", "tool_call_id", *extra}
    return lambda body: next((key for message in body["messages"] for key in message if key not in known), None)


def no_empty_required(body):
    schemas = (tool["function"].get("parameters", {}) for tool in body.get("tools", ()))
    return "required alone" if any("required" in each and not each.get("properties") for each in schemas) else None


def responses_items(body):
    items = body["input"]
    called, answered = ([each["call_id"] for each in items if each.get("type") == kind] for kind in _CALL_ITEMS)
    if sorted(called) != sorted(answered) or any(len(each) > 64 for each in called):
        return "calls and outputs differ"
    return "a name" if any("name" in each and "role" in each for each in items) else None


_CALL_ITEMS = ("function_call", "function_call_output")


def messages_turns(body):
    turns = body["messages"]
    if _roles(body) != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
        return "roles do not alternate from user to user"
    blocks = [block for each in (body.get("system", ()), *(turn["content"] for turn in turns)) for block in each]
    if not all(turn["content"] for turn in turns) or any(not each.get("text", "x").strip() for each in blocks):
        return "blank text"
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    if len(set(ids)) < len(ids) or not all(re.fullmatch(r"[\w-]{1,64}", each, re.ASCII) for each in ids):
        return "a call id"
    if ids and not body.get("tools"):
        return "calls with no tools"
    for before, turn in pairwise([{"content": []}, *turns]):
        called = sorted(block["id"] for block in before["content"] if block["type"] == "tool_use")
        results = [block.get("tool_use_id") for block in turn["content"]]
        if sorted(filter(None, results)) != called or not all(results[: len(called)]):
            return "results do not come first in the next turn"
    return None


def anthropic_sdk_types(body):
    """The SDK's types have no sampling settings any more, though the API takes them for most models."""
    if "model" not in body:  # a cloud has it in the path
        body = body | {"model": "claude"}
    own = {key: value for key, value in body.items() if key not in ("temperature", "anthropic_version")}
    checker = _sdk_request(bool(body.get("stream")))
    return None if _read_through(checker.validate_python(own)) == own else "the SDK's types drop part of it"


@cache
def _sdk_request(streams):
    from anthropic.types import message_create_params as params

    kind = params.MessageCreateParamsStreaming if streams else params.MessageCreateParamsNonStreaming
    return TypeAdapter(kind | None, config=ConfigDict(arbitrary_types_allowed=True))


def _read_through(value):
    """pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: _read_through(item) for key, item in value.items()}
    return [_read_through(item) for item in value] if isinstance(value, list | Iterator) else value


_GPT = [paired, ids_match(".{1,40}")]
_TEMPLATE = [paired, system_only_first, no_two_own_turns]
_CLAUDE = [*_TEMPLATE, starts_with_user, ends_with_user, no_blank_text, ids_match(r"[A-Za-z0-9_-]+")]
_MISTRAL = [*_TEMPLATE, ends_with_user, no_user_after_result, no_names, no_blank_text, ids_match("[A-Za-z0-9]{9}")]
_MESSAGES = [messages_turns, anthropic_sdk_types]
_ELSEWHERE = "http://server.test/v1"

# For each way to reach a model: the entry, the rules, and what its server adds to a reply.
VENDORS = {
    "openai": ({}, _GPT, {}),
    "responses": ({"api_type": "responses"}, [responses_items], {}),
    "azure": ({"api_type": "azure", "base_url": "https://x.openai.azure.com"}, _GPT, {}),
    "anthropic": ({"api_type": "anthropic", "model": "claude-opus-5-5"}, _MESSAGES, {}),
    "anthropic-compatible": ({"api_type": "anthropic", "base_url": "https://api.anthropic.com/v1"}, _CLAUDE, {}),
    "messages": ({"api_type": "messages", "base_url": _ELSEWHERE}, _MESSAGES, {}),
    "bedrock": ({"api_type": "bedrock", "aws_region": "eu-west-1", "model": "anthropic.claude-5"}, _MESSAGES, {}),
    "vertex": (
        {"api_type": "vertex", "gcp_project_id": "p", "gcp_auth_token": "made-up-token", "model": "claude-5"},
        _MESSAGES,
        {},
    ),
    "google": ({"api_type": "google"}, [*_TEMPLATE, starts_with_user, ends_with_user, no_blank_text, signed_calls], {}),
    "mistral": ({"api_type": "mistral"}, [*_MISTRAL, only_fields()], {}),
    "deepseek": ({"api_type": "deepseek"}, [*_TEMPLATE, reasoning_with_calls], {"reasoning_content": "private"}),
    "groq": (
        {"api_type": "groq"},
        [*_TEMPLATE, no_names, no_empty_required, only_fields("reasoning")],
        {"reasoning": "private", "channel": "analysis"},
    ),
    "together": ({"api_type": "together"}, _TEMPLATE, {"reasoning": "private"}),
    "cohere": ({"api_type": "cohere"}, [*_TEMPLATE, no_blank_text], {}),
    "cerebras": ({"api_type": "cerebras"}, [*_TEMPLATE, no_names], {"reasoning": "private"}),
    "xai": ({"api_type": "xai"}, _TEMPLATE, {"reasoning_content": "private"}),
    "openrouter": ({"api_type": "openrouter", "model": "anthropic/claude-5"}, _CLAUDE, {"reasoning": "private"}),
    "ollama": ({"api_type": "ollama"}, _TEMPLATE, {"reasoning": "private"}),
    "qwen-on-vllm": ({"base_url": _ELSEWHERE, "model": "Qwen/Qwen3.6-27B"}, _TEMPLATE, {"reasoning": "private"}),
    "mistral-on-vllm": ({"base_url": _ELSEWHERE, "model": "mistralai/Devstral-Small"}, _MISTRAL, {}),
}


def problem_for(vendor, body):
    return next(filter(None, (rule(body) for rule in VENDORS[vendor][1])), None)
