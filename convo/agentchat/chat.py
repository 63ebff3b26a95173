"""AutoGen's import path for these names."""

from convo.agents._chat import ChatResult, carryover_item_text
from convo.agents._chat_lists import a_initiate_chats, initiate_chats

__all__ = ["ChatResult", "a_initiate_chats", "initiate_chats"]

_post_process_carryover_item = carryover_item_text
