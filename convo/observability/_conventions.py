"""What each event comes to under OpenTelemetry's GenAI conventions. Names that they lack start with `convo.`."""

from dataclasses import dataclass
from typing import Any

from convo.observability._observer import parsed, to_json
from convo.runtime import _events as events
from convo.runtime._messages import MessageDict, content_text

Attributes = dict[str, Any]

CHAT = "chat"
AGENT = "invoke_agent"
WORKFLOW = "invoke_workflow"
TOOL = "execute_tool"
CODE = "execute_code"
QUESTION = "ask_person"

_PROVIDERS = {"azure": "azure.ai.openai", "bedrock": "aws.bedrock", "google": "gcp.gemini", "mistral": "mistral_ai"}
_SAMPLING = ("temperature", "top_p", "max_tokens", "seed", "frequency_penalty", "presence_penalty")


@dataclass(frozen=True, slots=True)
class Facts:
    """`labels` have few values, and so go on metrics too. `text` is what people and models wrote."""

    labels: Attributes
    details: Attributes
    text: Attributes


def beginning(event: events.Event) -> tuple[str, str, Facts] | None:
    """The operation that this event begins, what it acts on, and what is known of it so far."""
    by: Attributes = {"gen_ai.agent.name": getattr(event.agent, "name", None)}
    match event:
        case events.ChatStarted():
            is_group = hasattr(event._recipient, "_members")
            operation, label = (WORKFLOW, "gen_ai.workflow.name") if is_group else (AGENT, "gen_ai.agent.name")
            labels = {"gen_ai.operation.name": operation, label: event.recipient}
            return operation, event.recipient, Facts(labels, {"convo.sender": event.agent.name}, {})
        case events.ModelCallStarted():
            labels = {"gen_ai.operation.name": CHAT, "gen_ai.request.model": event.model, **_provider(event), **by}
            sampling = {f"gen_ai.request.{name}": event.options.get(name) for name in _SAMPLING}
            return CHAT, event.model, Facts(labels, sampling, {})
        case events.ToolCallStarted():
            labels = {"gen_ai.operation.name": TOOL, "gen_ai.tool.name": event.tool, **by}
            text = {"gen_ai.tool.call.arguments": to_json(parsed(event.arguments))}
            return TOOL, event.tool, Facts(labels, {"gen_ai.tool.type": "function"}, text)
        case events.CodeRunStarted():
            details = {"convo.code.languages": ", ".join(event.languages)}
            return CODE, "", Facts(by, details, {"convo.code.source": "\n\n".join(event.code)})
        case events.QuestionAsked():
            return QUESTION, "", Facts(by, {}, {"convo.question.prompt": event.prompt})
    return None


def ending(event: events.ChatFinished | events.StepFinished) -> Facts:
    if event.error:
        return Facts({"error.type": event.error}, {}, {})
    match event:
        case events.ChatFinished():
            return Facts({"convo.stop_reason": event.stop_reason}, {}, {"convo.summary": content_text(event.summary)})
        case events.ModelCallFinished():
            return _model_ending(event)
        case events.ToolCallFinished():
            labels = {"error.type": None if event.succeeded else "tool_error"}
            return Facts(labels, {}, {"gen_ai.tool.call.result": event.output})
        case events.CodeRunFinished():
            labels = {"error.type": "nonzero_exit" if event.exit_code else None}
            return Facts(labels, {"process.exit.code": event.exit_code}, {"convo.code.output": event.output})
    return Facts({}, {}, {"convo.question.answer": getattr(event, "answer", None)})


def conversation(event: events.Event) -> Attributes:
    """A model call's messages. They are apart from its other facts because converting them takes time."""
    if isinstance(event, events.ModelCallStarted):
        return {"gen_ai.input.messages": to_json([_message(each) for each in event.messages])}
    if isinstance(event, events.ModelCallFinished) and event.response:
        choices = event.response["choices"]
        replies = [_message(each["message"]) | {"finish_reason": each.get("finish_reason")} for each in choices]
        return {"gen_ai.output.messages": to_json(replies)}
    return {}


def _model_ending(event: events.ModelCallFinished) -> Facts:
    response = event.response or {}
    labels = {"gen_ai.response.model": event.model, "convo.cached": event.cached, **_provider(event)}
    details = {
        "gen_ai.response.id": response.get("id"),
        "gen_ai.response.finish_reasons": [str(each.get("finish_reason")) for each in response.get("choices", ())],
    }
    if not event.cached:  # or a backend that adds up spans would count tokens that nobody paid for
        breakdown = response.get("usage", {}).get("prompt_tokens_details") or {}
        details |= {
            "gen_ai.usage.input_tokens": event.prompt_tokens,
            "gen_ai.usage.output_tokens": event.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": breakdown.get("cached_tokens"),
            "convo.cost": float(event.cost),
        }
    return Facts(labels, details, {})


def _provider(event: events.ModelCallStarted | events.ModelCallFinished) -> Attributes:
    return {"gen_ai.provider.name": _PROVIDERS.get(event.provider, event.provider)}


def _message(message: MessageDict) -> dict[str, Any]:
    role, text = message.get("role", "assistant"), content_text(message.get("content"))
    parts: list[dict[str, Any]] = [{"type": "text", "content": text}] if text else []
    if role in ("tool", "function"):
        responses = message.get("tool_responses") or [message]
        parts = [
            {"type": "tool_call_response", "id": each.get("tool_call_id"), "response": each.get("content")}
            for each in responses
        ]
    old_style = [{"function": message["function_call"]}] if message.get("function_call") else []
    for call in message.get("tool_calls") or old_style:
        name, arguments = (call.get("function", {}).get(field) for field in ("name", "arguments"))
        parts.append({"type": "tool_call", "id": call.get("id"), "name": name, "arguments": parsed(arguments)})
    return {"role": role, "parts": parts}
