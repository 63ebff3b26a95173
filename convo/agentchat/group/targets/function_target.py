"""AG2's import path for these names."""

from convo.groupchat._targets import FunctionTarget, FunctionTargetMessage, FunctionTargetResult

__all__ = ["FunctionTarget", "FunctionTargetMessage", "FunctionTargetResult"]
