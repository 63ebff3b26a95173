"""AutoGen's import path for these names."""

from convo.knowledge._retrieve_assistant import RetrieveAssistantAgent

__all__ = ["RetrieveAssistantAgent"]
