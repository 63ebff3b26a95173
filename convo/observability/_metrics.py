"""The OpenTelemetry instruments."""

from typing import TYPE_CHECKING

from convo.observability._conventions import AGENT, CHAT, CODE, TOOL, WORKFLOW, Attributes
from convo.runtime._events import Event, ModelCallFinished

if TYPE_CHECKING:
    from opentelemetry.metrics import Meter

# The conventions' buckets; those for seconds go on further, since a chat may take an hour.
_SECONDS = [0.01 * 2**power for power in range(20)]
_TOKENS = [4**power for power in range(14)]

_DURATIONS = {
    CHAT: ("gen_ai.client.operation.duration", "model calls"),
    AGENT: ("gen_ai.invoke_agent.duration", "chats between two agents"),
    WORKFLOW: ("gen_ai.workflow.duration", "group chats"),
    TOOL: ("gen_ai.execute_tool.duration", "tool calls"),
    CODE: ("convo.execute_code.duration", "code runs"),
}


class Metrics:
    """A histogram also counts, so calls per tool and success rates come from the durations and their `error.type`."""

    def __init__(self, meter: "Meter") -> None:
        self._durations = {
            operation: meter.create_histogram(
                name, "s", f"How long {what} take.", explicit_bucket_boundaries_advisory=_SECONDS
            )
            for operation, (name, what) in _DURATIONS.items()
        }
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", "Tokens per call.", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self._cost = meter.create_counter("convo.cost", "{USD}", "What model calls have cost.")

    def record(self, operation: str, seconds: float, labels: Attributes, ending: Event) -> None:
        if operation in self._durations:
            self._durations[operation].record(seconds, labels)
        # Never from a chat's totals, which include the calls of nested chats and those that a journal replayed.
        if isinstance(ending, ModelCallFinished) and not (ending.error or ending.cached):
            self._tokens.record(ending.prompt_tokens, labels | {"gen_ai.token.type": "input"})
            self._tokens.record(ending.completion_tokens, labels | {"gen_ai.token.type": "output"})
            self._cost.add(ending.cost, labels)
