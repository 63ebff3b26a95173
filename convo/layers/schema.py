"""What passes between agents, actions and their callers."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import pydantic

from convo.runtime._chat import StopReason
from convo.tools._results import error_text, result_text

__all__ = ["ActionReturn", "ActionStatusCode", "AgentMessage", "AgentReturn", "AgentStatusCode", "ToolStatusCode"]


class AgentStatusCode(IntEnum):
    END = 0
    STREAM_ING = 1


class ActionStatusCode(IntEnum):
    SUCCESS = 0
    HTTP_ERROR = -1000
    ARGS_ERROR = -1001
    API_ERROR = -1002


class ToolStatusCode(IntEnum):
    NO_TOOL = 0
    VALID_TOOL = 1
    PARSING_ERROR = -1


class AgentMessage(pydantic.BaseModel):
    """`content` is what was said, and `formatted` is what a parser made of it."""

    content: Any
    sender: str = "user"
    formatted: Any = None
    extra_info: Any = None
    type: str | None = None
    receiver: str | None = None
    stream_state: AgentStatusCode = AgentStatusCode.END


@dataclass
class ActionReturn:
    """How an action ended. It failed if it has an `errmsg`, or any `state` but success. `type` is its name."""

    args: Any = None
    url: str | None = None
    type: str | None = None
    result: Any = None
    errmsg: str | None = None
    state: ActionStatusCode | int = ActionStatusCode.SUCCESS

    def format_result(self) -> str:
        """The result or the error, as a model is told it."""
        return error_text(self._problem) if self._problem else result_text(self.result)

    @property
    def _problem(self) -> str | None:
        if self.errmsg or self.state == ActionStatusCode.SUCCESS:
            return self.errmsg
        return f"The action failed ({self.state!r})." if self.result is None else result_text(self.result)


@dataclass
class AgentReturn:
    """The outcome of `chat`. Each step is a dict with a `type`, "model", "tool" or "error", and a `content`."""

    response: Any
    inner_steps: list[dict[str, Any]] = field(default_factory=list)
    stop_reason: StopReason = "terminated"
    cost: dict[str, Any] = field(default_factory=dict)
