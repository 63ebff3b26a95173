"""AutoGen's import path for these names."""

from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from convo.agents._protocols import LLMAgent
    from convo.agents._system_message import UpdateSystemMessage
    from convo.groupchat._pattern_chats import (
        a_initiate_group_chat,
        a_run_group_chat,
        a_run_group_chat_iter,
        initiate_group_chat,
        run_group_chat,
        run_group_chat_iter,
    )
    from convo.groupchat._targets import ReplyResult
    from convo.runtime._context import ContextVariables

__all__ = [
    "Agent",
    "AssistantAgent",
    "ChatResult",
    "ContextVariables",
    "ConversableAgent",
    "GroupChat",
    "GroupChatManager",
    "LLMAgent",
    "ReplyResult",
    "UpdateSystemMessage",
    "UserProxyAgent",
    "a_initiate_chats",
    "a_initiate_group_chat",
    "a_run_group_chat",
    "a_run_group_chat_iter",
    "gather_usage_summary",
    "initiate_chats",
    "initiate_group_chat",
    "register_function",
    "run_group_chat",
    "run_group_chat_iter",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "UpdateSystemMessage": "convo.agents._system_message",
        "ContextVariables": "convo.runtime._context",
        "LLMAgent": "convo.agents._protocols",
        "ReplyResult": "convo.groupchat._targets",
        "initiate_group_chat": "convo.groupchat._pattern_chats",
        "a_initiate_group_chat": "convo.groupchat._pattern_chats",
        "run_group_chat": "convo.groupchat._pattern_chats",
        "a_run_group_chat": "convo.groupchat._pattern_chats",
        "run_group_chat_iter": "convo.groupchat._pattern_chats",
        "a_run_group_chat_iter": "convo.groupchat._pattern_chats",
    },
)
