"""Context variables, handoffs, conditions, targets and guardrails, under AG2's names."""

from convo.agents._guardrails import Guardrail, GuardrailResult, LLMGuardrail, RegexGuardrail
from convo.groupchat._conditions import (
    AvailableCondition,
    ContextCondition,
    ContextStr,
    ContextStrLLMCondition,
    ExpressionAvailableCondition,
    ExpressionContextCondition,
    LLMCondition,
    StringAvailableCondition,
    StringContextCondition,
    StringLLMCondition,
)
from convo.groupchat._expressions import ContextExpression
from convo.groupchat._handoffs import Handoffs, OnCondition, OnContextCondition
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
    ReplyResult,
    RevertToUserTarget,
    StayTarget,
    TerminateTarget,
    TransitionTarget,
)
from convo.runtime._context import ContextVariables
from convo.runtime._imports import lazy_exports

__all__ = [
    "AgentNameTarget",
    "AgentTarget",
    "AskUserTarget",
    "AvailableCondition",
    "ContextCondition",
    "ContextExpression",
    "ContextStr",
    "ContextStrLLMCondition",
    "ContextVariables",
    "ExpressionAvailableCondition",
    "ExpressionContextCondition",
    "FunctionTarget",
    "FunctionTargetMessage",
    "FunctionTargetResult",
    "GroupChatConfig",
    "GroupChatTarget",
    "GroupManagerSelectionMessageContextStr",
    "GroupManagerSelectionMessageString",
    "GroupManagerTarget",
    "Guardrail",
    "GuardrailResult",
    "Handoffs",
    "LLMCondition",
    "LLMGuardrail",
    "NestedChatTarget",
    "OnCondition",
    "OnContextCondition",
    "RandomAgentTarget",
    "RegexGuardrail",
    "ReplyResult",
    "RevertToUserTarget",
    "StayTarget",
    "StringAvailableCondition",
    "StringContextCondition",
    "StringLLMCondition",
    "TerminateTarget",
    "TransitionTarget",
]

__getattr__ = lazy_exports(__name__, {})  # submodules are attributes
