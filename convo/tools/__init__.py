"""Functions that a model can call."""

from convo.tools._tool import Tool

__all__ = ["Tool"]
