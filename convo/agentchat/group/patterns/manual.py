"""AG2's import path for these names."""

from convo.groupchat._patterns import ManualPattern

__all__ = ["ManualPattern"]
