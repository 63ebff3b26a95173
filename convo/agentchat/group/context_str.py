"""AG2's import path for these names."""

from convo.groupchat._conditions import ContextStr

__all__ = ["ContextStr"]
