"""AutoGen's import path for these names."""

from convo.agents._assistant import AssistantAgent
from convo.agents._chat import ChatResult
from convo.agents._chat_lists import a_initiate_chats, initiate_chats
from convo.agents._conversable import ConversableAgent, register_function
from convo.agents._model import gather_usage_summary
from convo.agents._protocols import Agent
from convo.agents._user_proxy import UserProxyAgent
from convo.groupchat._group import GroupChat
from convo.groupchat._manager import GroupChatManager
from convo.runtime._imports import lazy_exports

__all__ = [
    "Agent",
    "AssistantAgent",
    "ChatResult",
    "ConversableAgent",
    "GroupChat",
    "GroupChatManager",
    "UserProxyAgent",
    "a_initiate_chats",
    "gather_usage_summary",
    "initiate_chats",
    "register_function",
]

__getattr__ = lazy_exports(__name__, {})  # submodules are attributes, as in AutoGen
