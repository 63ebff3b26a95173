"""What the other side of a chat adds to an agent's replies, for that chat only.

`run` and pattern groups work through this, so they change nothing in the agents that they are given.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from convo.agents._toolbox import needs_approval_elsewhere
from convo.runtime._messages import MessageDict
from convo.tools._tool import Tool, as_tool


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
        """Who answers for a call, and with which tool. If it needs approval under any registration, it does here."""
        extra = next((tool for tool in self.extra_tools(caller) if tool.name == name), None)
        offered = caller._toolbox.for_own_model.get(name)
        runners = (agent for agent in (caller, *others) if name in getattr(agent, "function_map", ()))
        registered = [(agent, agent._toolbox.tool(name)) for agent in runners]
        own = extra or (offered if name in caller._toolbox.own_functions else None)
        # `register_for_llm` may describe a tool that another agent implements. A function of its own is not replaced.
        fitting = (each for each in registered if own is None or each[1].function == own.function)
        runner, tool = (caller, extra) if extra else next(fitting, (caller, offered))
        if tool is None or tool.requires_approval:
            return runner, tool
        namesakes = [offered, *(each for _, each in registered)]
        is_guarded = any(each and each.requires_approval and each.function == tool.function for each in namesakes)
        is_guarded = is_guarded or (own is None and offered and offered.requires_approval)
        return runner, as_tool(tool, requires_approval=True) if is_guarded or needs_approval_elsewhere(tool) else tool


def terms_of(agent: object) -> Terms | None:
    terms = getattr(agent, "_chat_terms", None)
    return terms if isinstance(terms, Terms) else None
