"""AutoGen's import path for these names."""

from convo.agents.capabilities._protocols import TextCompressor
from convo.runtime._imports import lazy_exports

__all__ = ["TextCompressor"]

__getattr__ = lazy_exports(__name__, {})  # explains what is left out
