"""AutoGen's import path for these names."""

from convo.agents._math_proxy import PROMPTS, MathUserProxyAgent
from convo.runtime._imports import lazy_exports

__all__ = ["PROMPTS", "MathUserProxyAgent"]

__getattr__ = lazy_exports(__name__, {})  # explains what is left out
