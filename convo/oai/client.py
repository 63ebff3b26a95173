"""AutoGen's import path for these names."""

from convo.models._custom import ModelClient
from convo.models._wrapper import OpenAIWrapper

__all__ = ["ModelClient", "OpenAIWrapper"]
