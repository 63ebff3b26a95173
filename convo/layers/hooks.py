"""Code that runs around each call of an agent."""

from typing import TYPE_CHECKING, Any

from convo.layers.schema import AgentMessage

if TYPE_CHECKING:
    from convo.layers.agents import Agent

__all__ = ["Hook"]


class Hook:
    """Code to run before and after each call of an agent. Override either method, which may be async.

    Example:
        class Shout(Hook):
            def after_agent(self, agent, message, session_id):
                return message.content.upper()

        agent = Agent(llm_config, hooks=[Shout()])
    """

    def before_agent(self, agent: "Agent", message: list[AgentMessage], session_id: Any) -> Any:
        """Called before the incoming messages are stored.

        Args:
            agent: The agent that is being called.
            message: The list of incoming messages.
            session_id: The session of the call.

        Returns:
            A message or a list of them to use instead, or None to keep these.
        """

    def after_agent(self, agent: "Agent", message: AgentMessage, session_id: Any) -> Any:
        """Called after the reply is stored.

        Args:
            agent: The agent that was called.
            message: Its reply.
            session_id: The session of the call.

        Returns:
            A message or its content for the caller to get instead, or None. The memory keeps the original.
        """
