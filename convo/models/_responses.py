"""The Responses API, translated to and from the shapes of Chat Completions. Nothing is stored on the server."""

import logging
from collections.abc import Iterator
from typing import Any

from convo.models import _reasoning as reasoning
from convo.models._dialects import Dialect
from convo.models._entry import pop_tools
from convo.models._faults import BadReply, error_in_reply
from convo.models._provider import ApiRequest, TextSink
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict, content_text

_NO_EQUIVALENT = ("n", "stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs")
_ANSWER_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_NESTED_OPTIONS = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}


def build_request(
    dialect: Dialect, options: dict[str, Any], messages: list[MessageDict], sink: TextSink | None
) -> ApiRequest:
    """Build a Responses API request from the parts of a Chat Completions one.

    Args:
        dialect: What the server demands. Every rule of it has been applied already.
        options: The model and the other fields of the body. Those with no equivalent are dropped.
        messages: The result of `to_wire`.
        sink: Where streamed text goes, or None not to stream.

    Returns:
        The request, for `post`.
    """
    body = {"store": False, **_translate_options(options), "input": list(_input_items(messages))}
    if not body["store"] and "gpt-4" not in body["model"]:  # else reasoning is lost between tool calls
        body.setdefault("include", ["reasoning.encrypted_content"])
    if sink is not None:
        body["stream"] = True
    return ApiRequest("/responses", body, _Reader(sink))


def _translate_options(options: dict[str, Any]) -> dict[str, Any]:
    body = {key: value for key, value in options.items() if key not in (*_NO_EQUIVALENT, "stream_options")}
    if dropped := [key for key in _NO_EQUIVALENT if key in options]:
        logging.getLogger("convo").debug("The Responses API has no %s.", ", ".join(dropped))
    for old in ("max_tokens", "max_completion_tokens"):
        if old in body:
            body["max_output_tokens"] = body.pop(old)
    if schema := body.get("response_format", {}).get("json_schema"):
        body["response_format"] = {"type": "json_schema", **schema}
    for old, (group, new) in _NESTED_OPTIONS.items():
        if old in body:
            body[group] = {**body.get(group, {}), new: body.pop(old)}
    tools, choice, forced = pop_tools(body)
    if tools:
        body["tools"] = [_flat_tool(tool) for tool in tools]
        if choice:
            body["tool_choice"] = {"type": "function", "name": forced} if forced else choice
    extra_body: dict[str, Any] = body.pop("extra_body", {})
    return body | extra_body


def _flat_tool(tool: dict[str, Any]) -> dict[str, Any]:
    # This API makes tools strict by default, which would make every optional argument required.
    return {"type": "function", "strict": False, **tool["function"]} if "function" in tool else tool


def _input_items(messages: list[MessageDict]) -> Iterator[dict[str, Any]]:
    for message in messages:
        role = message["role"]
        if role == "tool":
            output = content_text(message["content"])
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": output}
            continue
        added = message.get(PROVIDER_FIELDS, {}).get("message", {})
        yield from added.get("reasoning_items", ())
        if message["content"] or "tool_calls" not in message:
            phase = {"phase": added["phase"]} if "phase" in added else {}
            kind = {"type": "message"} if role == "assistant" else {}  # llama.cpp needs it here
            yield {**kind, "role": role, "content": _input_content(message["content"], role), **phase}
        for call in message.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _input_content(content: Any, role: str) -> Any:
    if not isinstance(content, list) or role == "assistant":
        return content_text(content)
    return [_input_part(part) for part in content]


def _input_part(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("type") == "text":
        return {"type": "input_text", "text": part["text"]}
    if part.get("type") == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return {"type": "input_file", **part["file"]} if part.get("type") == "file" else part


class _Reader:
    def __init__(self, sink: TextSink | None) -> None:
        self._sink = sink
        self._final: dict[str, Any] | None = None
        self._phase: str | None = None

    @property
    def has_ended(self) -> bool:
        return self._final is not None

    def read_event(self, event: dict[str, Any]) -> bool:
        kind = event.get("type")
        if kind == "response.output_item.added":
            self._phase = event["item"].get("phase")
        elif kind in _ANSWER_DELTAS + _REASONING_DELTAS and self._sink:
            is_answer = kind in _ANSWER_DELTAS and self._phase != "commentary"
            (self._sink.write if is_answer else self._sink.write_reasoning)(event["delta"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._final = self.read_whole(event["response"])
        return kind not in ("keepalive", "ping")

    def finish_stream(self, *, was_closed: bool) -> dict[str, Any]:
        if self._final is None:
            raise BadReply("the stream ended before the reply did")
        return self._final

    def read_whole(self, body: dict[str, Any]) -> dict[str, Any]:
        if body.get("error"):
            raise error_in_reply(body["error"])
        if body.get("status") not in ("completed", "incomplete", None) or not isinstance(body.get("output"), list):
            raise BadReply(f"the reply is not a finished response (its status is {body.get('status')!r})")
        thought, message = _reasoning_and_message(body["output"])
        if body.get("status") == "incomplete":
            filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
            finish_reason = "content_filter" if filtered else "length"
        else:
            finish_reason = "tool_calls" if message["tool_calls"] else "stop"
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return {
            "id": body.get("id"),
            "created": int(body.get("created_at") or 0),
            "model": body.get("model"),
            "choices": [choice | {"reasoning": thought} if thought else choice],
            "usage": _usage(body["usage"]) if body.get("usage") else None,
            "service_tier": body.get("service_tier"),
        }


def _reasoning_and_message(output: list[dict[str, Any]]) -> tuple[str, MessageDict]:
    """Commentary is what the model says on its way to an answer. Beside that answer, it counts as reasoning."""
    thoughts = [item for item in output if item["type"] == "reasoning"]
    said = [item for item in output if item["type"] == "message"]
    answers = [item for item in said if item.get("phase") != "commentary"] or said
    asides = [*thoughts, *(item for item in said if item not in answers)]
    message = {
        "content": "\n\n".join(filter(None, map(_text_in, answers))) or None,
        "refusal": "".join(_text_in(item, "refusal") for item in answers),
        "tool_calls": [
            {"id": item.get("call_id"), "function": {"name": item["name"], "arguments": item.get("arguments")}}
            for item in output
            if item["type"] == "function_call"
        ],
        "reasoning_items": [item for item in thoughts if item.get("encrypted_content")],
        "phase": answers[-1].get("phase") if answers else None,
    }
    return reasoning.joined(*map(_text_in, asides)), message


def _text_in(item: dict[str, Any], field: str = "text") -> str:
    if summary := item.get("summary"):
        return reasoning.joined(*(part.get(field) or "" for part in summary))
    return "".join(part.get(field) or "" for part in item.get("content") or ())


def _usage(usage: dict[str, Any]) -> dict[str, Any]:
    return {
        **{name: value for name, value in usage.items() if not name.startswith(("input_", "output_"))},
        "prompt_tokens": usage.get("input_tokens"),
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens_details": usage.get("input_tokens_details"),
        "completion_tokens_details": usage.get("output_tokens_details"),
    }
