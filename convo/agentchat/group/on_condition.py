"""AG2's import path for these names."""

from convo.groupchat._handoffs import OnCondition

__all__ = ["OnCondition"]
