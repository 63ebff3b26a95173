"""AG2's import path for these names."""

from convo.groupchat._expressions import ContextExpression

__all__ = ["ContextExpression"]
