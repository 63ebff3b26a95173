"""AutoGen's import path for these names."""

from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.agents._result import ChatResult
from convo.agents._tool_user import register_function

__all__ = ["Agent", "ChatResult", "ConversableAgent", "register_function"]
