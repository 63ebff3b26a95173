"""AutoGen's import path for these names."""

from convo.agents._chat import ChatResult
from convo.agents._conversable import ConversableAgent, register_function
from convo.agents._protocols import Agent

__all__ = ["Agent", "ChatResult", "ConversableAgent", "register_function"]
