"""The events of a run's agents, under AG2's names. The fields that each docstring lists are in its `content`."""

from typing import Any

from convo.events.base_event import BaseEvent, Payload
from convo.io._transcript import notice, say, show_message, show_next_speaker
from convo.runtime._messages import MessageDict

__all__ = [
    "AsyncInputRequestEvent",
    "BaseEvent",
    "ErrorEvent",
    "ExecuteCodeBlockEvent",
    "ExecuteFunctionEvent",
    "ExecutedFunctionEvent",
    "FunctionCallEvent",
    "FunctionResponseEvent",
    "GroupChatRunChatEvent",
    "InputRequestEvent",
    "RunCompletionEvent",
    "TerminationEvent",
    "TextEvent",
    "ToolCallEvent",
    "ToolResponseEvent",
    "UsingAutoReplyEvent",
]


class _MessageEvent(BaseEvent):
    _message: MessageDict | None = None

    def _show(self) -> None:
        show_message(self._message or self._fields, self._fields["sender"], self._fields["recipient"])


class TextEvent(_MessageEvent):
    """`sender` has said `content` to `recipient`."""

    type = "text"


class ToolCallEvent(_MessageEvent):
    """`sender` asks `recipient` for `tool_calls`, each with an `id`, `function.name` and `function.arguments`."""

    type = "tool_call"


class ToolResponseEvent(_MessageEvent):
    """`sender` gives `recipient` the `tool_responses`, whose text together is `content`."""

    type = "tool_response"


class FunctionCallEvent(_MessageEvent):
    """`sender` asks `recipient` for a `function_call`, which is OpenAI's older form."""

    type = "function_call"


class FunctionResponseEvent(_MessageEvent):
    """`sender` gives `recipient` the result of the function `name`, as `content`."""

    type = "function_response"


class ExecuteFunctionEvent(BaseEvent):
    """`recipient` is about to call `func_name` with the dict `arguments`, for the call `call_id`."""

    type = "execute_function"

    def _show(self) -> None:
        notice(f"EXECUTING FUNCTION {self._fields['func_name']}...", color="magenta")


class ExecutedFunctionEvent(BaseEvent):
    """The call of an `ExecuteFunctionEvent` is over. It has the same fields, and `content` and `is_exec_success`."""

    type = "executed_function"


class ExecuteCodeBlockEvent(BaseEvent):
    """`recipient` is about to run `code` in `language`, which is block number `code_block_count` of its message."""

    type = "execute_code_block"

    def _show(self) -> None:
        notice("EXECUTING CODE BLOCK {code_block_count} ({language})...".format_map(self._fields))


class GroupChatRunChatEvent(BaseEvent):
    """The member named `speaker` has the next turn in a group."""

    type = "group_chat_run_chat"

    def _show(self) -> None:
        show_next_speaker(self._fields["speaker"])


class UsingAutoReplyEvent(BaseEvent):
    """A person has left the reply to the agent `recipient`."""

    type = "using_auto_reply"

    def _show(self) -> None:
        notice("USING AUTO REPLY...")


class InputRequestEvent(BaseEvent):
    """A person is asked `prompt`, and the run waits for `respond(text)`.

    If `is_approval`, the answer decides whether `tool_calls` or `code_blocks` run, and `approve()` or `refuse(reason)`
    gives it. In an async run, the three functions may be awaited.
    """

    type = "input_request"


AsyncInputRequestEvent = InputRequestEvent


class TerminationEvent(BaseEvent):
    """The chat is over. `termination_reason` is its `stop_reason`."""

    type = "termination"

    def _show(self) -> None:
        notice(f"THE RUN HAS ENDED: {self._fields['termination_reason']}")


class ErrorEvent(BaseEvent):
    """The run has failed with `error`, which is raised after this event."""

    type = "error"

    def model_dump(self, **_: Any) -> dict[str, Any]:
        error = self._fields["error"]
        fields = Payload(uuid=self.content.uuid, error=str(error), error_type=type(error).__name__)
        return {"type": self.type, "content": fields.model_dump()}

    def _show(self) -> None:
        say(f"\nThe run has failed: {type(self._fields['error']).__name__}", "red")


class RunCompletionEvent(BaseEvent):
    """The last event of a run, with its `summary`, `history`, `cost`, `last_speaker` and `context_variables`."""

    type = "run_completion"
