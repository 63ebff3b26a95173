"""What the other side of a chat adds to an agent's replies, for that chat only.

`run` and pattern groups work through this, so they change nothing in the agents that they are given.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from convo.runtime._messages import MessageDict
from convo.tools._tool import Tool


class Terms:
    """An agent that has these also runs the tools that the caller's model was offered."""

    def __init__(self, tools: Sequence[Tool] = (), response_format: Any = None) -> None:
        self._tools = tools
        self.response_format = response_format

    def extra_tools(self, agent: Any) -> Sequence[Tool]:
        """What the model of `agent` is offered besides its own tools."""
        return self._tools

    def diversion(self, agent: Any, messages: list[MessageDict]) -> Any:
        """The target that takes the turn of `agent` before it replies, if any."""
        return None

    def without_handoffs(self, messages: list[MessageDict]) -> list[MessageDict]:
        """What was said, less the messages that only pass the chat on, which are no answer."""
        return messages

    def runner_of(self, name: str, caller: Any, others: Iterable[Any]) -> tuple[Any, Tool | None]:
        """Who answers for a call, and with which tool. One that was registered for execution keeps its options."""
        if extra := next((tool for tool in self.extra_tools(caller) if tool.name == name), None):
            return caller, extra
        for agent in (*others, caller) if name not in caller.function_map else (caller,):
            if name in getattr(agent, "function_map", ()):
                return agent, agent._toolbox.tool(name)
        return caller, caller._toolbox.lent(name)


def terms_of(agent: object) -> Terms | None:
    terms = getattr(agent, "_chat_terms", None)
    return terms if isinstance(terms, Terms) else None
