"""AG2's import path for these names."""

from convo.runtime._context import ContextVariables

__all__ = ["ContextVariables"]
