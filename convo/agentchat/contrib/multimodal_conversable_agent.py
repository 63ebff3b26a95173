"""AutoGen's import path for these names."""

from convo.agents._multimodal import MultimodalConversableAgent

__all__ = ["MultimodalConversableAgent"]
