"""AutoGen's import path for these names."""

from convo.agents._chat_lists import a_initiate_chats, initiate_chats
from convo.agents._result import ChatResult

__all__ = ["ChatResult", "a_initiate_chats", "initiate_chats"]
