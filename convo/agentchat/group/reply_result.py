"""AG2's import path for these names."""

from convo.groupchat._targets import ReplyResult

__all__ = ["ReplyResult"]
