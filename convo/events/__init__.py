"""The events that `chat_events` yields. A callback gets the `name` and the `details()` of each.

The submodules have AG2's form of these events, which `run` yields.
"""

from convo.runtime._events import (
    ChatFinished,
    ChatStarted,
    CodeOutputDelta,
    CodeRunFinished,
    CodeRunStarted,
    ContextShortened,
    Event,
    MessageSent,
    ModelAttemptFailed,
    ModelCallFinished,
    ModelCallStarted,
    QuestionAnswered,
    QuestionAsked,
    ReasoningDelta,
    SpeakerChosen,
    StepFinished,
    StepStarted,
    TokenDelta,
    ToolCallFinished,
    ToolCallStarted,
)
from convo.runtime._imports import lazy_exports

__all__ = [
    "ChatFinished",
    "ChatStarted",
    "CodeOutputDelta",
    "CodeRunFinished",
    "CodeRunStarted",
    "ContextShortened",
    "Event",
    "MessageSent",
    "ModelAttemptFailed",
    "ModelCallFinished",
    "ModelCallStarted",
    "QuestionAnswered",
    "QuestionAsked",
    "ReasoningDelta",
    "SpeakerChosen",
    "StepFinished",
    "StepStarted",
    "TokenDelta",
    "ToolCallFinished",
    "ToolCallStarted",
]

__getattr__ = lazy_exports(__name__, dict.fromkeys(("BaseEvent", "wrap_event"), "convo.events.base_event"))
