"""AG2's import path for these names."""

from convo.groupchat._conditions import ContextCondition, ExpressionContextCondition, StringContextCondition

__all__ = ["ContextCondition", "ExpressionContextCondition", "StringContextCondition"]
