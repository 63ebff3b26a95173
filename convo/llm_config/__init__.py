"""AG2's import path for these names."""

from convo.models._custom import ModelClient
from convo.models._llm_config import LLMConfig, LLMConfigEntry
from convo.runtime._imports import lazy_exports

__all__ = ["LLMConfig", "LLMConfigEntry", "ModelClient"]

__getattr__ = lazy_exports(__name__, {})  # submodules are attributes, as in AG2
