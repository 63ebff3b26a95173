"""AutoGen's import path for these names."""

from convo.agents._conversable import ConversableAgent
from convo.agents._user_proxy import UserProxyAgent

__all__ = ["ConversableAgent", "UserProxyAgent"]
