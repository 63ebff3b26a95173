"""Events as OpenTelemetry spans and metrics.

A chat or a step begins and ends in one context, and what it starts inherits that context. So making its span the
current one is all it takes to get the tree right, across tasks and threads, and for the spans of users' own tools.
"""

import secrets
import time
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from convo.observability import _conventions as conventions
from convo.observability._conventions import Attributes, Facts
from convo.observability._metrics import Metrics
from convo.observability._observer import Observer
from convo.runtime._events import ChatFinished, ContextShortened, Event, ModelAttemptFailed, StepFinished
from convo.runtime._imports import require
from convo.runtime._secrets import redact
from convo.version import __version__

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider


def instrument_opentelemetry(
    *,
    tracer_provider: "TracerProvider | None" = None,
    meter_provider: "MeterProvider | None" = None,
    include_text: bool = False,
) -> Observer:
    """Report chats, model calls, tools and code to these providers, or else to the global ones.

    Messages, code, arguments and output are left out unless `include_text` is true. End it with `stop()`, or `with`.
    Calling this again replaces the earlier call, so that nothing is counted twice.
    """
    require("opentelemetry.trace", extra="otel", purpose="OpenTelemetry")
    earlier, _Telemetry.latest = _Telemetry.latest, _Telemetry(tracer_provider, meter_provider, include_text)
    if earlier is not None:
        earlier.stop()
    return _Telemetry.latest


class _Underway(NamedTuple):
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
        self._metrics = Metrics(metrics.get_meter("convo", __version__, meters))
        self._include_text = include_text
        self._id_prefix = secrets.token_hex(8)  # chats are numbered afresh in each process
        self._underway: dict[tuple[int | None, int | None], _Underway] = {}
        self._stopped = False
        super().__init__()

    def stop(self) -> None:
        """Spans that have begun are still seen to their end, since only their own context can let go of them."""
        self._stopped = True
        if not self._underway:
            super().stop()

    def _observe(self, event: Event) -> None:
        from opentelemetry import trace

        key = event.chat_id, getattr(event, "step_id", None)
        if isinstance(event, ChatFinished | StepFinished):
            if underway := self._underway.pop(key, None):
                self._end(underway, event)
            if self._stopped:
                self.stop()
        elif self._stopped:
            return
        elif isinstance(event, ModelAttemptFailed | ContextShortened):
            # A server's complaint may quote the request.
            left_out = {"time", "chat_id"} if self._include_text else {"time", "chat_id", "cause"}
            details = {name: value for name, value in event.details().items() if name not in left_out}
            trace.get_current_span().add_event(f"convo.{event.name}", _clean(details))
        elif beginning := conventions.beginning(event):
            self._underway[key] = self._begin(event, *beginning)

    def _begin(self, event: Event, operation: str, subject: str, facts: Facts) -> _Underway:
        from opentelemetry import context, trace

        attributes = self._attributes(event, facts)
        if event.chat_id is not None:
            attributes["gen_ai.conversation.id"] = f"{self._id_prefix}-{event.chat_id}"
        kind = trace.SpanKind.CLIENT if operation == conventions.CHAT else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(redact(f"{operation} {subject}".strip()), kind=kind, attributes=attributes)
        token = context.attach(trace.set_span_in_context(span))
        return _Underway(operation, span, facts.labels, time.perf_counter(), token)

    def _end(self, underway: _Underway, event: ChatFinished | StepFinished) -> None:
        from opentelemetry import context, trace

        try:
            facts = conventions.ending(event)
            seconds = time.perf_counter() - underway.began
            self._metrics.record(underway.operation, seconds, _clean(underway.labels | facts.labels), event)
            underway.span.set_attributes(self._attributes(event, facts))
            if facts.labels.get("error.type"):
                underway.span.set_status(trace.StatusCode.ERROR)
        finally:
            context.detach(underway.context_token)
            underway.span.end()

    def _attributes(self, event: Event, facts: Facts) -> Attributes:
        text = facts.text | conventions.conversation(event) if self._include_text else {}
        return _clean(facts.labels | facts.details | text)


def _clean(attributes: Attributes) -> Attributes:
    known = {name: value for name, value in attributes.items() if value is not None}
    return {name: redact(value) if isinstance(value, str) else value for name, value in known.items()}
