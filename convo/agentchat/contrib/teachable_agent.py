"""AutoGen's import path for these names."""

from convo.knowledge._teach import TeachableAgent

__all__ = ["TeachableAgent"]
