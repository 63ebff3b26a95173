"""AutoGen's import path for these names."""

from convo.agents._protocols import Agent
from convo.groupchat._group import GroupChat
from convo.groupchat._manager import GroupChatManager
from convo.runtime._imports import lazy_exports

__all__ = ["Agent", "GroupChat", "GroupChatManager"]

# AutoGen's module imports these, so programs take them from it too.
__getattr__ = lazy_exports(
    __name__,
    dict.fromkeys(("AgentNameConflict", "ConversableAgent", "NoEligibleSpeaker", "UndefinedNextAgent"), "convo"),
)
