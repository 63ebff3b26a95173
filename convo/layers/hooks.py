"""Code that runs around each call of an agent."""

from typing import TYPE_CHECKING, Any

from convo.layers.schema import AgentMessage

if TYPE_CHECKING:
    from convo.layers.agents import Agent

__all__ = ["Hook"]


class Hook:
    """Override either method; it may be async. Returning None leaves the messages as they are."""

    def before_agent(self, agent: "Agent", message: list[AgentMessage], session_id: Any) -> Any:
        """Runs before the incoming messages are remembered, and may return others in their place."""

    def after_agent(self, agent: "Agent", message: AgentMessage, session_id: Any) -> Any:
        """Runs after the reply is remembered, and may return another for the caller."""
