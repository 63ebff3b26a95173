"""The places that a chat can be handed to."""

from convo.groupchat._targets import (
    AgentNameTarget,
    AgentTarget,
    AskUserTarget,
    FunctionTarget,
    FunctionTargetMessage,
    FunctionTargetResult,
    GroupChatConfig,
    GroupChatTarget,
    GroupManagerSelectionMessageContextStr,
    GroupManagerSelectionMessageString,
    GroupManagerTarget,
    NestedChatTarget,
    RandomAgentTarget,
    RevertToUserTarget,
    StayTarget,
    TerminateTarget,
    TransitionTarget,
)
from convo.runtime._imports import lazy_exports

__all__ = [
    "AgentNameTarget",
    "AgentTarget",
    "AskUserTarget",
    "FunctionTarget",
    "FunctionTargetMessage",
    "FunctionTargetResult",
    "GroupChatConfig",
    "GroupChatTarget",
    "GroupManagerSelectionMessageContextStr",
    "GroupManagerSelectionMessageString",
    "GroupManagerTarget",
    "NestedChatTarget",
    "RandomAgentTarget",
    "RevertToUserTarget",
    "StayTarget",
    "TerminateTarget",
    "TransitionTarget",
]

__getattr__ = lazy_exports(__name__, {})  # submodules are attributes
