"""What passes between agents, actions and their callers."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import pydantic

from convo.layers._data_text import data_text, has_earlier_text
from convo.runtime._chat import StopReason
from convo.tools._results import error_text, result_text

__all__ = [
    "ActionReturn",
    "ActionStatusCode",
    "ActionValidCode",
    "AgentMessage",
    "AgentReturn",
    "AgentStatusCode",
    "FunctionCall",
    "ModelStatusCode",
    "ToolStatusCode",
]


class AgentStatusCode(IntEnum):
    """Whether a streamed message is still growing (STREAM_ING) or complete (END). The rest are for programs to set."""

    END = 0
    STREAM_ING = 1
    SESSION_READY = 2
    PLUGIN_START = 3
    PLUGIN_END = 4
    PLUGIN_RETURN = 5
    CODING = 6
    CODE_END = 7
    CODE_RETURN = 8
    SERVER_ERR = -1
    SESSION_CLOSED = -2
    SESSION_OUT_OF_LIMIT = -3
    SESSION_INVALID_ARG = -4


ModelStatusCode = AgentStatusCode


class ActionStatusCode(IntEnum):
    """How an action ended: ARGS_ERROR is a bad call, API_ERROR a failure, and the others are for actions to set."""

    ING = 1
    SUCCESS = 0
    HTTP_ERROR = -1000
    ARGS_ERROR = -1001
    API_ERROR = -1002


class ActionValidCode(IntEnum):
    """Whether a call named an action that exists (OPEN) or not (INVALID). The rest are for programs to set."""

    FINISH = 1
    OPEN = 0
    CLOSED = -1
    INVALID = -2
    ABSENT = -3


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
class FunctionCall:
    """A call of the action `name` with `parameters`, which are a dict or JSON text."""

    name: str
    parameters: Any


class _Data(list[Any]):
    """A result that only looks like a list of parts, and is shown to the model as JSON."""


def _are_parts(result: Any) -> bool:
    """Whether a result is in Lagent's form, a list such as [{"type": "text", "content": "42"}]."""
    parts = result if type(result) is list else []
    return bool(parts) and all(isinstance(each, dict) and each.keys() == {"type", "content"} for each in parts)


@dataclass
class ActionReturn:
    """How an action ended. It failed if it has an `errmsg`, or any `state` but SUCCESS.

    Attributes:
        args: The arguments that it was called with.
        url: Accepted for compatibility with Lagent, and not used.
        type: The action's name.
        result: What it returned: any value, or a list of parts, each a dict with a "type" and a "content".
        errmsg: What went wrong.
        state: An `ActionStatusCode`, or a code of the action's own.
        thought: For your own use.
        valid: INVALID if no action has the name that was called.
    """

    args: Any = None
    url: str | None = None
    type: str | None = None
    result: Any = None
    errmsg: str | None = None
    state: ActionStatusCode | int = ActionStatusCode.SUCCESS
    thought: str | None = None
    valid: ActionValidCode | None = ActionValidCode.OPEN

    def format_result(self) -> str:
        """Return the result or the error, as the text that the model is sent."""
        if self._problem:
            return error_text(self._problem, keeps_addresses=has_earlier_text())
        if not _are_parts(self.result) or has_earlier_text():
            return data_text(self.result)
        parts = [(each["type"], result_text(each["content"])) for each in self.result]
        return "\n".join(text if kind == "text" else f"[{kind}]({text})" for kind, text in parts)

    @property
    def _problem(self) -> str | None:
        if self.errmsg or self.state == ActionStatusCode.SUCCESS:
            return self.errmsg
        return f"The action failed ({self.state!r})." if self.result is None else data_text(self.result)


@dataclass
class AgentReturn:
    """What the `chat` method of `ReAct` and `FuncCall` returns.

    Attributes:
        response: The answer, or a sentence that says why there is none.
        inner_steps: A dict for each step, with a `type` and a `content`. A "model" step is a thought or an answer, with
            the whole text in `raw`. A "tool" step has `name`, `args`, `result`, `errmsg` and `state`. An "error" step
            says why a reply did not parse. If a budget runs out, these are the steps so far.
        stop_reason: "terminated" if the model answered, and otherwise "max_turns" or "budget".
        cost: The tokens and the cost, in the form of `ChatResult.cost`.
    """

    response: Any
    inner_steps: list[dict[str, Any]] = field(default_factory=list)
    stop_reason: StopReason = "terminated"
    cost: dict[str, Any] = field(default_factory=dict)
