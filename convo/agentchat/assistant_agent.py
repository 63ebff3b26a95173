"""AutoGen's import path for these names."""

from convo.agents._assistant import AssistantAgent
from convo.agents._conversable import ConversableAgent

__all__ = ["AssistantAgent", "ConversableAgent"]
