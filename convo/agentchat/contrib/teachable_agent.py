"""AutoGen's import path for these names."""

from convo.knowledge._teachable import TeachableAgent

__all__ = ["TeachableAgent"]
