"""convo's events, in the form that `run` yields."""

from collections.abc import Callable, Generator
from typing import Any

from convo.events import agent_events as ag2
from convo.events.base_event import BaseEvent, Payload
from convo.events.client_events import StreamEvent
from convo.runtime import _events as events
from convo.runtime._messages import arguments_as_dict

# The others have no counterpart.
TRANSLATED = (
    events.MessageSent,
    events.SpeakerChosen,
    events.TokenDelta,
    events.ToolCallStarted,
    events.ToolCallFinished,
    events.CodeRunStarted,
    events.QuestionAsked,
    events.QuestionAnswered,
)


class Translator:
    """One run's. It remembers each call until its end, whose event repeats the start's fields."""

    def __init__(self) -> None:
        self._calls: dict[int, dict[str, Any]] = {}

    def __call__(self, event: events.Event) -> list[BaseEvent]:
        agent = getattr(event.agent, "name", None)
        match event:
            case events.MessageSent():
                return [_of_message(event.message, agent, event.recipient)]
            case events.SpeakerChosen():
                return [ag2.GroupChatRunChatEvent(speaker=event.speaker)]
            case events.TokenDelta():
                return [StreamEvent(content=event.text, sender=agent)]
            case events.ToolCallStarted():
                call = {
                    "func_name": event.tool,
                    "call_id": event.call_id,
                    "arguments": arguments_as_dict(event.arguments),
                }
                self._calls[event.step_id] = call = call | {"recipient": agent}
                return [ag2.ExecuteFunctionEvent(**call)]
            case events.ToolCallFinished():
                result = {"content": event.output, "is_exec_success": event.succeeded}
                return [ag2.ExecutedFunctionEvent(**self._calls.pop(event.step_id, {}), **result)]
            case events.CodeRunStarted():
                return [
                    ag2.ExecuteCodeBlockEvent(code=code, language=language, code_block_count=number, recipient=agent)
                    for number, (language, code) in enumerate(zip(event.languages, event.code, strict=True))
                ]
            case events.QuestionAsked(awaits_response=True):
                return [_of_question(event)]
            case events.QuestionAnswered(answer=""):
                return [ag2.UsingAutoReplyEvent(recipient=agent)]
        return []


def _of_message(message: dict[str, Any], sender: str | None, recipient: str) -> BaseEvent:
    fields = {"content": message.get("content"), "sender": sender, "recipient": recipient}
    role = message.get("role")
    event: ag2._MessageEvent
    if calls := message.get("tool_calls"):
        tool_calls = [Payload(**call | {"function": Payload(**call.get("function") or {})}) for call in calls]
        event = ag2.ToolCallEvent(**fields, role=role, tool_calls=tool_calls)
    elif function := message.get("function_call"):
        event = ag2.FunctionCallEvent(**fields, function_call=Payload(**function))
    elif role == "tool":
        responses = [Payload(**each) for each in message.get("tool_responses") or ()]
        event = ag2.ToolResponseEvent(**fields, role=role, tool_responses=responses)
    elif role == "function":
        event = ag2.FunctionResponseEvent(**fields, role=role, name=message.get("name"))
    else:
        event = ag2.TextEvent(**fields)
    event._message = message
    return event


def _of_question(question: events.QuestionAsked) -> BaseEvent:
    about = {name: getattr(question, name) for name in ("prompt", "is_approval", "tool_calls", "code_blocks")}
    answers = {name: _may_be_awaited(getattr(question, name)) for name in ("respond", "approve", "refuse")}
    return ag2.InputRequestEvent(**about, **answers, password=False)


def _may_be_awaited(function: Callable[..., None]) -> Callable[..., "_Done"]:
    """It acts at once, so an answer is not lost if an async program forgets the `await`."""

    def call(*args: Any, **kwargs: Any) -> _Done:
        function(*args, **kwargs)
        return _Done()

    return call


class _Done:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()
