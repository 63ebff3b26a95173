"""AutoGen's import path for these names."""

from convo.agents._multimodal import DEFAULT_LMM_SYS_MSG, MultimodalConversableAgent

__all__ = ["DEFAULT_LMM_SYS_MSG", "MultimodalConversableAgent"]
