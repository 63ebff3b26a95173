"""AG2's import path for these names."""

from convo.groupchat._handoffs import OnContextCondition

__all__ = ["OnContextCondition"]
