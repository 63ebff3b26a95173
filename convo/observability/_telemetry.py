"""Events as OpenTelemetry spans and metrics, named by the GenAI conventions. Other names start with `convo.`.

A chat or a step begins and ends in one context, which its tasks and threads inherit. Making its span the current one
therefore gives the right parent to every span inside, including those of users' own tools.
"""

import secrets
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from convo.observability._observer import Observer, parse_if_json, to_json
from convo.runtime import _events as events
from convo.runtime._chat import Group
from convo.runtime._imports import require
from convo.runtime._messages import MessageDict, content_text
from convo.runtime._secrets import redact
from convo.version import __version__

if TYPE_CHECKING:
    from opentelemetry.metrics import Meter, MeterProvider
    from opentelemetry.trace import Span, TracerProvider


Attributes = dict[str, Any]

_CHAT = "chat"
_AGENT = "invoke_agent"
_WORKFLOW = "invoke_workflow"
_TOOL = "execute_tool"
_CODE = "execute_code"
_QUESTION = "ask_person"

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_SAMPLING = ("temperature", "top_p", "max_tokens", "seed", "frequency_penalty", "presence_penalty")

# The conventions' buckets; those for seconds go on further, since a chat may take an hour.
_DURATION_BUCKETS = [0.01 * 2**power for power in range(20)]
_TOKEN_BUCKETS = [4**power for power in range(14)]

_DURATIONS = {
    _CHAT: ("gen_ai.client.operation.duration", "model calls"),
    _AGENT: ("gen_ai.invoke_agent.duration", "chats between two agents"),
    _WORKFLOW: ("gen_ai.workflow.duration", "group chats"),
    _TOOL: ("gen_ai.execute_tool.duration", "tool calls"),
    _CODE: ("convo.execute_code.duration", "code runs"),
}


def instrument_opentelemetry(
    *,
    tracer_provider: "TracerProvider | None" = None,
    meter_provider: "MeterProvider | None" = None,
    include_text: bool = False,
) -> Observer:
    """Report chats, model calls, tools and code as OpenTelemetry spans and metrics. It needs the `otel` extra.

    Calling this again replaces the earlier call, so that nothing is counted twice.

    | Span | For | Histogram of its seconds |
    |---|---|---|
    | `invoke_agent {recipient}` | A chat | `gen_ai.invoke_agent.duration` |
    | `invoke_workflow {manager}` | A group chat | `gen_ai.workflow.duration` |
    | `chat {model}` | A model call | `gen_ai.client.operation.duration` |
    | `execute_tool {name}` | A tool call | `gen_ai.execute_tool.duration` |
    | `execute_code` | A run of code | `convo.execute_code.duration` |
    | `ask_person` | A question | |

    A model call's retries and fallbacks are events of its span. The spans and chats that a tool starts are children of
    that tool's span. Each chat has its own `gen_ai.conversation.id`. A resumed run gets new spans, for only the chats
    that were unfinished and the steps that are new.

    - Tokens are in the histogram `gen_ai.client.token.usage`, by `gen_ai.token.type`. Spans have them as
        `gen_ai.usage.*`, with `cache_read`, `cache_creation` and `reasoning` counts.
    - Cost, in US dollars, is in the counter `convo.cost` and the span attribute of that name. A reply from the cache
        has `convo.cached`, and counts no tokens or cost.
    - Calls of each tool are the count of `gen_ai.execute_tool.duration`, by `gen_ai.tool.name`.
    - Failures have an `error.type`: an exception's name, `tool_error` or `nonzero_exit`. Chats also have
        `convo.stop_reason`.
    - `include_text` adds `gen_ai.input.messages`, `gen_ai.output.messages`, `gen_ai.tool.call.arguments` and `.result`,
        `convo.code.source` and `.output`, `convo.question.prompt` and `.answer`, and `convo.summary`.

    Args:
        tracer_provider: Receives the spans. The default is the global provider.
        meter_provider: Receives the metrics. The default is the global provider.
        include_text: Whether to include messages, code, arguments and output.

    Returns:
        The running observer. End it with `stop()`, or use it in a `with` statement.

    Example:
        ```python
        with instrument_opentelemetry():
            user.initiate_chat(assistant, message="Hello")
        ```
    """
    require("opentelemetry.trace", extra="otel", purpose="OpenTelemetry")
    earlier, _Telemetry.latest = _Telemetry.latest, _Telemetry(tracer_provider, meter_provider, include_text)
    if earlier is not None:
        earlier.stop()
    return _Telemetry.latest


@dataclass(frozen=True, slots=True)
class _SpanData:
    """A span's attributes. `labels` have few distinct values, so metrics get them too. `text` is sent only if asked."""

    labels: Attributes
    details: Attributes
    text: Attributes


class _OpenSpan(NamedTuple):
    operation: str
    span: "Span"
    labels: Attributes
    began: float
    context_token: Any


class _Telemetry(Observer):
    latest: "ClassVar[_Telemetry | None]" = None

    def __init__(self, tracers: "TracerProvider | None", meters: "MeterProvider | None", include_text: bool) -> None:
        from opentelemetry import metrics, trace

        self._tracer = trace.get_tracer("convo", __version__, tracers)
        self._metrics = _Metrics(metrics.get_meter("convo", __version__, meters))
        self._include_text = include_text
        self._id_prefix = secrets.token_hex(8)  # chats are numbered afresh in each process
        self._open_spans: dict[tuple[int | None, int | None], _OpenSpan] = {}
        self._stopped = False
        super().__init__()

    def stop(self) -> None:
        """Start no more spans, but listen until the open ones end: only their own context can detach them."""
        self._stopped = True
        if not self._open_spans:
            super().stop()

    def _observe(self, event: events.Event) -> None:
        from opentelemetry import trace

        key = event.chat_id, getattr(event, "step_id", None)
        if isinstance(event, events.ChatFinished | events.StepFinished):
            if opened := self._open_spans.pop(key, None):
                self._end(opened, event)
            if self._stopped:
                self.stop()
        elif self._stopped:
            return
        elif isinstance(event, events.ModelAttemptFailed | events.ContextShortened):
            # A server's complaint may quote the request.
            left_out = {"time", "chat_id"} if self._include_text else {"time", "chat_id", "cause"}
            details = {name: value for name, value in event.details().items() if name not in left_out}
            trace.get_current_span().add_event(f"convo.{event.name}", _redacted(details))
        elif started := _describe_start(event):
            self._open_spans[key] = self._begin(event, *started)

    def _begin(self, event: events.Event, operation: str, subject: str, data: _SpanData) -> _OpenSpan:
        from opentelemetry import context, trace

        attributes = self._attributes(event, data)
        if event.chat_id is not None:
            attributes["gen_ai.conversation.id"] = f"{self._id_prefix}-{event.chat_id}"
        kind = trace.SpanKind.CLIENT if operation == _CHAT else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(redact(f"{operation} {subject}".strip()), kind=kind, attributes=attributes)
        token = context.attach(trace.set_span_in_context(span))
        return _OpenSpan(operation, span, data.labels, time.perf_counter(), token)

    def _end(self, opened: _OpenSpan, event: events.ChatFinished | events.StepFinished) -> None:
        from opentelemetry import context, trace

        try:
            data = _describe_end(event)
            seconds = time.perf_counter() - opened.began
            self._metrics.record(opened.operation, seconds, _redacted(opened.labels | data.labels), event)
            opened.span.set_attributes(self._attributes(event, data))
            if data.labels.get("error.type"):
                opened.span.set_status(trace.StatusCode.ERROR)
        finally:
            context.detach(opened.context_token)
            opened.span.end()

    def _attributes(self, event: events.Event, data: _SpanData) -> Attributes:
        text = data.text | _message_attributes(event) if self._include_text else {}
        return _redacted(data.labels | data.details | text)


def _redacted(attributes: Attributes) -> Attributes:
    known = {name: value for name, value in attributes.items() if value is not None}
    return {name: redact(value) if isinstance(value, str) else value for name, value in known.items()}


class _Metrics:
    """The instruments. There are no call counters, because each duration histogram has a count and an `error.type`."""

    def __init__(self, meter: "Meter") -> None:
        self._durations = {
            operation: meter.create_histogram(
                name, "s", f"How long {what} take.", explicit_bucket_boundaries_advisory=_DURATION_BUCKETS
            )
            for operation, (name, what) in _DURATIONS.items()
        }
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens per call.",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )
        self._cost = meter.create_counter("convo.cost", "{USD}", "What model calls have cost.")

    def record(self, operation: str, seconds: float, labels: Attributes, ending: events.Event) -> None:
        if operation in self._durations:
            self._durations[operation].record(seconds, labels)
        # Never from a chat's totals, which include the calls of nested chats and those that a journal replayed.
        if isinstance(ending, events.ModelCallFinished) and not (ending.error or ending.cached):
            self._tokens.record(ending.prompt_tokens, labels | {"gen_ai.token.type": "input"})
            self._tokens.record(ending.completion_tokens, labels | {"gen_ai.token.type": "output"})
            self._cost.add(ending.cost, labels)


def _describe_start(event: events.Event) -> tuple[str, str, _SpanData] | None:
    """Return the operation that `event` starts, its subject and its attributes; or None if it starts none."""
    by: Attributes = {"gen_ai.agent.name": getattr(event.agent, "name", None)}
    match event:
        case events.ChatStarted():
            is_group = isinstance(event._recipient, Group)
            operation, label = (_WORKFLOW, "gen_ai.workflow.name") if is_group else (_AGENT, "gen_ai.agent.name")
            labels = {"gen_ai.operation.name": operation, label: event.recipient}
            return operation, event.recipient, _SpanData(labels, {"convo.sender": event.agent.name}, {})
        case events.ModelCallStarted():
            labels = {"gen_ai.operation.name": _CHAT, "gen_ai.request.model": event.model, **_provider(event), **by}
            sampling = {f"gen_ai.request.{name}": event.options.get(name) for name in _SAMPLING}
            return _CHAT, event.model, _SpanData(labels, sampling, {})
        case events.ToolCallStarted():
            labels = {"gen_ai.operation.name": _TOOL, "gen_ai.tool.name": event.tool, **by}
            text = {"gen_ai.tool.call.arguments": to_json(parse_if_json(event.arguments))}
            details: Attributes = {"gen_ai.tool.type": "function", "gen_ai.tool.call.id": event.call_id}
            return _TOOL, event.tool, _SpanData(labels, details, text)
        case events.CodeRunStarted():
            details = {"convo.code.languages": ", ".join(event.languages)}
            return _CODE, "", _SpanData(by, details, {"convo.code.source": "\n\n".join(event.code)})
        case events.QuestionAsked():
            return _QUESTION, "", _SpanData(by, {}, {"convo.question.prompt": event.prompt})
    return None


def _describe_end(event: events.ChatFinished | events.StepFinished) -> _SpanData:
    if event.error:
        return _SpanData({"error.type": event.error}, {}, {})
    match event:
        case events.ChatFinished():
            return _SpanData(
                {"convo.stop_reason": event.stop_reason}, {}, {"convo.summary": content_text(event.summary)}
            )
        case events.ModelCallFinished():
            return _describe_model_end(event)
        case events.ToolCallFinished():
            labels = {"error.type": None if event.succeeded else "tool_error"}
            return _SpanData(labels, {}, {"gen_ai.tool.call.result": event.output})
        case events.CodeRunFinished():
            labels = {"error.type": "nonzero_exit" if event.exit_code else None}
            return _SpanData(labels, {"process.exit.code": event.exit_code}, {"convo.code.output": event.output})
    return _SpanData({}, {}, {"convo.question.answer": getattr(event, "answer", None)})


def _message_attributes(event: events.Event) -> Attributes:
    """Return a model call's messages. Converting them is slow, so it is done only when text is included."""
    if isinstance(event, events.ModelCallStarted):
        return {"gen_ai.input.messages": to_json([_message(each) for each in event.messages])}
    if isinstance(event, events.ModelCallFinished) and event.response:
        choices = event.response["choices"]
        return {"gen_ai.output.messages": to_json(list(map(_reply, choices)))}
    return {}


def _reply(choice: dict[str, Any]) -> dict[str, Any]:
    message = _message(choice["message"])
    if choice.get("reasoning"):
        message["parts"].insert(0, {"type": "reasoning", "content": choice["reasoning"]})
    return message | {"finish_reason": choice.get("finish_reason")}


def _describe_model_end(event: events.ModelCallFinished) -> _SpanData:
    response = event.response or {}
    labels = {"gen_ai.response.model": event.model, "convo.cached": event.cached, **_provider(event)}
    details = {
        "gen_ai.response.id": response.get("id"),
        "gen_ai.response.finish_reasons": [str(each.get("finish_reason")) for each in response.get("choices", ())],
    }
    if not event.cached:  # or a backend that adds up spans would count tokens that nobody paid for
        details |= {
            "gen_ai.usage.input_tokens": event.prompt_tokens,
            "gen_ai.usage.output_tokens": event.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": event.cached_tokens or None,
            "gen_ai.usage.cache_creation.input_tokens": event.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": event.reasoning_tokens or None,
            "convo.cost": float(event.cost),
        }
    return _SpanData(labels, details, {})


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
        parts.append({"type": "tool_call", "id": call.get("id"), "name": name, "arguments": parse_if_json(arguments)})
    return {"role": role, "parts": parts}
