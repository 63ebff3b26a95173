"""AG2's import path for these names."""

from convo.groupchat._conditions import AvailableCondition, ExpressionAvailableCondition, StringAvailableCondition

__all__ = ["AvailableCondition", "ExpressionAvailableCondition", "StringAvailableCondition"]
