"""AG2's import path for these names."""

from convo.groupchat._targets import (
    GroupManagerSelectionMessageContextStr,
    GroupManagerSelectionMessageString,
    GroupManagerTarget,
)

__all__ = ["GroupManagerSelectionMessageContextStr", "GroupManagerSelectionMessageString", "GroupManagerTarget"]
