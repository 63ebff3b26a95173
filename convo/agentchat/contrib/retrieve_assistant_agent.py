"""AutoGen's import path for these names."""

from convo.knowledge._retrieve import RetrieveAssistantAgent

__all__ = ["RetrieveAssistantAgent"]
