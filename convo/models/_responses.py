"""The Responses API, translated to and from the shapes of Chat Completions. Nothing is stored on the server."""

import logging
from collections.abc import Iterator
from typing import Any

from convo.models._faults import BadReply, error_in_reply
from convo.models._provider import ApiRequest, TextSink
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict, content_text

_NO_EQUIVALENT = ("n", "stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs")
_NESTED_OPTIONS = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}


def build_request(options: dict[str, Any], messages: list[MessageDict], sink: TextSink | None) -> ApiRequest:
    """Build a Responses API request from the parts of a Chat Completions one.

    Args:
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
    tools = [*body.pop("tools", ()), *({"function": function} for function in body.pop("functions", ()))]
    choice = body.pop("tool_choice", None) or body.pop("function_call", None)
    if tools:
        body["tools"] = [_flat_tool(tool) for tool in tools]
        if choice:
            forced = isinstance(choice, dict) and choice.get("function", choice).get("name")
            body["tool_choice"] = {"type": "function", "name": forced} if forced else choice
    extra_body: dict[str, Any] = body.pop("extra_body", {})
    return body | extra_body


def _flat_tool(tool: dict[str, Any]) -> dict[str, Any]:
    # This API makes tools strict by default, which would make every optional argument required.
    return {"type": "function", "strict": False, **tool["function"]} if "function" in tool else tool


def _input_items(messages: list[MessageDict]) -> Iterator[dict[str, Any]]:
    for position, message in enumerate(messages):
        role = message["role"]
        if role in ("tool", "function"):
            call_id = message["tool_call_id"] if role == "tool" else f"call_{position - 1}"
            yield {"type": "function_call_output", "call_id": call_id, "output": content_text(message["content"])}
            continue
        added = message.get(PROVIDER_FIELDS, {}).get("message", {})
        yield from added.get("reasoning_items", ())
        calls = [(call["id"], call["function"]) for call in message.get("tool_calls", ())]
        calls += [(f"call_{position}", message["function_call"])] if "function_call" in message else []
        if message["content"] or not calls:
            phase = {"phase": added["phase"]} if "phase" in added else {}
            yield {"role": role, "content": _input_content(message["content"], role), **phase}
        for call_id, function in calls:
            yield {"type": "function_call", "call_id": call_id, **function}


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

    def read_event(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta" and self._sink:
            self._sink.write(event["delta"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._final = self.read_whole(event["response"])
        elif kind == "error":
            raise error_in_reply(event)

    def finish_stream(self) -> dict[str, Any]:
        if self._final is None:
            raise BadReply("the stream ended before the reply did")
        return self._final

    def read_whole(self, body: dict[str, Any]) -> dict[str, Any]:
        if body.get("error"):
            raise error_in_reply(body["error"])
        if body.get("status") not in ("completed", "incomplete", None) or not isinstance(body.get("output"), list):
            raise BadReply(f"the reply is not a finished response (its status is {body.get('status')!r})")
        message = _message(body["output"])
        if body.get("status") == "incomplete":
            filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
            finish_reason = "content_filter" if filtered else "length"
        else:
            finish_reason = "tool_calls" if message["tool_calls"] else "stop"
        return {
            "id": body.get("id"),
            "created": int(body.get("created_at") or 0),
            "model": body.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": _usage(body["usage"]) if body.get("usage") else None,
        }


def _message(output: list[dict[str, Any]]) -> MessageDict:
    message_items = [item for item in output if item["type"] == "message"]
    texts = [
        "".join(part.get("text") or part.get("refusal") or "" for part in item["content"]) for item in message_items
    ]
    return {
        "content": "\n\n".join(texts) or None,
        "tool_calls": [
            {"id": item.get("call_id"), "function": {"name": item["name"], "arguments": item.get("arguments")}}
            for item in output
            if item["type"] == "function_call"
        ],
        "reasoning_items": [item for item in output if item["type"] == "reasoning" and item.get("encrypted_content")],
        "phase": message_items[-1].get("phase") if message_items else None,
    }


def _usage(usage: dict[str, Any]) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.get("input_tokens"),
        "completion_tokens": usage.get("output_tokens"),
        "total_tokens": usage.get("total_tokens"),
        "prompt_tokens_details": usage.get("input_tokens_details"),
        "completion_tokens_details": usage.get("output_tokens_details"),
    }
