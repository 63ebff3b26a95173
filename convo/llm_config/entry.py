"""AG2's import path for this name."""

from convo.models._llm_config import LLMConfigEntry

__all__ = ["LLMConfigEntry"]
