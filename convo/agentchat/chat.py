"""AutoGen's import path for these names."""

from convo.agents._chat import ChatResult
from convo.agents._chat_lists import a_initiate_chats, initiate_chats

__all__ = ["ChatResult", "a_initiate_chats", "initiate_chats"]
