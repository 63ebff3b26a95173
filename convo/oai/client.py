"""AutoGen's import path for these names."""

from convo.models._custom import ModelClient
from convo.models._wrapper import OpenAIWrapper
from convo.oai._entries import (
    AzureOpenAILLMConfigEntry,
    DeepSeekLLMConfigEntry,
    OpenAILLMConfigEntry,
    OpenAIResponsesLLMConfigEntry,
)
from convo.runtime._imports import lazy_exports

__all__ = [
    "ERROR",
    "LEGACY_CACHE_DIR",
    "LEGACY_DEFAULT_CACHE_SEED",
    "OPEN_API_BASE_URL_PREFIX",
    "TOOL_ENABLED",
    "AzureOpenAILLMConfigEntry",
    "DeepSeekLLMConfigEntry",
    "ModelClient",
    "OpenAILLMConfigEntry",
    "OpenAIResponsesLLMConfigEntry",
    "OpenAIWrapper",
]

ERROR = None  # the error from importing `openai`, which convo always installs
LEGACY_CACHE_DIR = ".cache"
LEGACY_DEFAULT_CACHE_SEED = 41  # AutoGen's default. convo caches only when it is given a seed or a cache.
OPEN_API_BASE_URL_PREFIX = "https://api.openai.com"
TOOL_ENABLED = True

# Custom clients take these from here. They wait for first use, since importing `openai` is slow.
__getattr__ = lazy_exports(
    __name__,
    {
        "AzureOpenAI": "openai",
        "ChatCompletion": "openai.types.chat",
        "ChatCompletionMessage": "openai.types.chat",
        "Choice": "openai.types.chat.chat_completion",
        "CompletionUsage": "openai.types",
        "OpenAI": "openai",
    },
)
