"""AutoGen's import path for these names."""

from convo.agents._protocols import Agent, LLMAgent

__all__ = ["Agent", "LLMAgent"]
