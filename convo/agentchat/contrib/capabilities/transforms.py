"""AutoGen's import path for these names."""

from convo.agents.capabilities._protocols import MessageTransform, TextCompressor
from convo.agents.capabilities._transforms import (
    MessageHistoryLimiter,
    MessageTokenLimiter,
    TextMessageCompressor,
    TextMessageContentName,
)
from convo.runtime._imports import lazy_exports

__all__ = [
    "MessageHistoryLimiter",
    "MessageTokenLimiter",
    "MessageTransform",
    "TextCompressor",
    "TextMessageCompressor",
    "TextMessageContentName",
]

__getattr__ = lazy_exports(__name__, {})  # explains what is left out
