"""AG2's import path for these names."""

from convo.groupchat._targets import GroupChatConfig, GroupChatTarget

__all__ = ["GroupChatConfig", "GroupChatTarget"]
