"""AG2's import path for these names."""

from convo.groupchat._conditions import ContextStrLLMCondition, LLMCondition, StringLLMCondition

__all__ = ["ContextStrLLMCondition", "LLMCondition", "StringLLMCondition"]
