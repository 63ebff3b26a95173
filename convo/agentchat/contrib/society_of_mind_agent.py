"""AutoGen's import path for these names."""

from convo.agents._society import SocietyOfMindAgent

__all__ = ["SocietyOfMindAgent"]
