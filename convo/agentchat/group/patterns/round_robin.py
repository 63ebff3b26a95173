"""AG2's import path for these names."""

from convo.groupchat._patterns import RoundRobinPattern

__all__ = ["RoundRobinPattern"]
