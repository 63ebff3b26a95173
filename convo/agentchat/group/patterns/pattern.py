"""AG2's import path for these names."""

from convo.groupchat._patterns import DefaultPattern, Pattern

__all__ = ["DefaultPattern", "Pattern"]
