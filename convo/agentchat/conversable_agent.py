"""AutoGen's import path for these names."""

from convo.agents._chat import ChatResult
from convo.agents._conversable import ConversableAgent, register_function
from convo.agents._protocols import Agent
from convo.runtime._imports import lazy_exports

__all__ = ["Agent", "ChatResult", "ConversableAgent", "register_function"]

# AutoGen's module imports these, so programs take them from it too.
__getattr__ = lazy_exports(
    __name__,
    {
        "IOStream": "convo.io",
        "LLMAgent": "convo.agentchat.agent",
        "OpenAIWrapper": "convo",
        "UpdateSystemMessage": "convo",
        "colored": "convo.formatting_utils",
    },
)
