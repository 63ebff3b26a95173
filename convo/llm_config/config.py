"""AG2's import path for this name."""

from convo.models._llm_config import LLMConfig

__all__ = ["LLMConfig"]
