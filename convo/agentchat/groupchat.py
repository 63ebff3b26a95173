"""AutoGen's import path for these names."""

from convo.agents._protocols import Agent
from convo.groupchat._group import GroupChat
from convo.groupchat._manager import GroupChatManager

__all__ = ["Agent", "GroupChat", "GroupChatManager"]
