"""AutoGen's import path for these names."""

from convo.agents.capabilities._limiters import MessageHistoryLimiter, MessageTokenLimiter
from convo.agents.capabilities._protocols import MessageTransform, TextCompressor
from convo.agents.capabilities._rewriters import TextMessageCompressor, TextMessageContentName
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
