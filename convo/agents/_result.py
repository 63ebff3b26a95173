"""What a finished chat leaves behind."""

from dataclasses import dataclass, field
from typing import Any

from convo.runtime._chat import StopReason
from convo.runtime._messages import MessageDict


@dataclass
class ChatResult:
    """A snapshot, which later chats do not change."""

    chat_id: Any = None
    chat_history: list[MessageDict] = field(default_factory=list)
    summary: Any = None
    cost: dict[str, dict[str, Any]] = field(default_factory=dict)
    human_input: list[str] = field(default_factory=list)
    stop_reason: StopReason | None = None

    def _repr_html_(self) -> str:
        from convo.io._html import render_result

        return render_result(self.chat_history, self.stop_reason, self.cost)
