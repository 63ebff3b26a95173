"""What passes between agents, actions and their callers."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import pydantic

from convo.runtime._chat import StopReason
from convo.tools._results import error_text, result_text

__all__ = ["ActionReturn", "ActionStatusCode", "AgentMessage", "AgentReturn", "AgentStatusCode", "ToolStatusCode"]


class AgentStatusCode(IntEnum):
    """Whether a streamed message is still growing (STREAM_ING) or complete (END)."""

    END = 0
    STREAM_ING = 1


class ActionStatusCode(IntEnum):
    """How an action ended: ARGS_ERROR is a bad call, API_ERROR a failure, and HTTP_ERROR is for actions to set."""

    SUCCESS = 0
    HTTP_ERROR = -1000
    ARGS_ERROR = -1001
    API_ERROR = -1002


class ToolStatusCode(IntEnum):
    """What `ToolParser` found in a reply: no action, a valid one, or one that is cut off or invalid."""

    NO_TOOL = 0
    VALID_TOOL = 1
    PARSING_ERROR = -1


class AgentMessage(pydantic.BaseModel):
    """A message to or from an agent.

    Attributes:
        content: What was said: text, or any other value.
        sender: The name of whoever said it.
        formatted: What the agent's parser made of the content.
        extra_info: Anything else, such as a tool loop's `inner_steps` or a `parse_error`.
        type: "action", "observation" or "summary" on messages that agents store for themselves.
        receiver: For your own use. convo does not route by it.
        stream_state: Whether the message is still growing.
    """

    content: Any
    sender: str = "user"
    formatted: Any = None
    extra_info: Any = None
    type: str | None = None
    receiver: str | None = None
    stream_state: AgentStatusCode = AgentStatusCode.END


@dataclass
class ActionReturn:
    """How an action ended. It failed if it has an `errmsg`, or any `state` but SUCCESS.

    Attributes:
        args: The arguments that it was called with.
        url: Accepted for compatibility with Lagent, and not used.
        type: The action's name.
        result: What it returned.
        errmsg: What went wrong.
        state: An `ActionStatusCode`, or a code of the action's own.
    """

    args: Any = None
    url: str | None = None
    type: str | None = None
    result: Any = None
    errmsg: str | None = None
    state: ActionStatusCode | int = ActionStatusCode.SUCCESS

    def format_result(self) -> str:
        """Return the result or the error, as the text that the model is sent."""
        return error_text(self._problem) if self._problem else result_text(self.result)

    @property
    def _problem(self) -> str | None:
        if self.errmsg or self.state == ActionStatusCode.SUCCESS:
            return self.errmsg
        return f"The action failed ({self.state!r})." if self.result is None else result_text(self.result)


@dataclass
class AgentReturn:
    """What the `chat` method of `ReAct` and `FuncCall` returns.

    Attributes:
        response: The answer.
        inner_steps: A dict for each step, with a `type` ("model", "tool" or "error") and a `content`.
        stop_reason: "terminated" if the model answered, and otherwise "max_turns" or "budget".
        cost: The tokens and the cost, in the form of `ChatResult.cost`.
    """

    response: Any
    inner_steps: list[dict[str, Any]] = field(default_factory=list)
    stop_reason: StopReason = "terminated"
    cost: dict[str, Any] = field(default_factory=dict)
