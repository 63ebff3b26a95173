"""One call of a layers agent, as the engine sees it: who is acting, the chat that records it, and its stream."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, aclosing, closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from convo.agents._chat import announce_end
from convo.agents._conversable import ConversableAgent
from convo.layers._messages import text_of
from convo.layers.schema import AgentMessage, AgentStatusCode
from convo.runtime._chat import open_chat
from convo.runtime._drive import await_if_needed, run_blocking
from convo.runtime._events import (
    ChatStarted,
    Event,
    ModelAttemptFailed,
    ModelCallStarted,
    TokenDelta,
    anyone_listening,
    emit,
    is_withheld,
)
from convo.runtime._gate import announce, chat_scope, current_recorder
from convo.runtime._jobs import Ambient
from convo.runtime._messages import Message

if TYPE_CHECKING:
    from convo.agents._event_stream import ChatEvents


# The agent whose `forward` is running. The model and action calls inside it are reported as that agent's.
acting_agent: Ambient[Any] = Ambient("convo_acting_agent")

Job = Callable[[], Coroutine[Any, Any, AgentMessage]]


class Session(NamedTuple):
    id: Any  # which may be None


# The session of the agent or the executor that is being called.
current_session: Ambient[Session] = Ambient("convo_session")


@dataclass(eq=False)
class _Caller:
    name: str


def in_session(session_id: Any) -> AbstractContextManager[None]:
    return current_session.using(Session(session_id))


async def call_override(call: Callable[[], Any]) -> Any:
    """Call a subclass's method, sync or async, without blocking an event loop."""
    return await await_if_needed(call() if inspect.iscoroutinefunction(call) else await run_blocking(call))


async def run_as_chat(
    agent: ConversableAgent,
    incoming: list[AgentMessage],
    session_id: Any,
    answer: Callable[[], Awaitable[AgentMessage]],
) -> AgentMessage:
    """Run `answer` as a short chat, so that the call has a cost, events, and a place of its own in a journal."""
    caller: Any = acting_agent.get() or _Caller(incoming[-1].sender if incoming else "user")
    texts = [text_of(each) for each in incoming]
    with open_chat(silent=True, cache=None) as chat, acting_agent.using(agent), in_session(session_id):
        async with chat_scope(caller, agent, (session_id, texts)) as replayed:
            if anyone_listening():
                parties = {"agent": caller, "recipient": agent.name, "_recipient": agent}
                emit(ChatStarted(**parties, parent_id=chat.parent.id if chat.parent else None, replayed=replayed))
            for text in texts:
                _announce(caller, agent, text)
            try:
                reply = await answer()
            except BaseException as error:
                announce_end(caller, chat, stop_reason=None, error=type(error).__name__, replayed=replayed)
                raise
            summary, stop_reason = text_of(reply), chat.stop_reason or "terminated"
            if stop_reason != "budget":  # a resumed run may yet give the real answer in its place
                _announce(agent, caller, summary)
            shown = "" if _is_draft() else summary
            announce_end(caller, chat, stop_reason=stop_reason, summary=shown, error=None, replayed=replayed)
            return reply


def _is_draft() -> bool:
    """Whether this call is making a reply that a guardrail or a send hook may yet replace."""
    return is_withheld()


def _announce(sender: Any, recipient: Any, text: str) -> None:
    record = partial(Message, text, sender.name)
    if not _is_draft():
        announce(sender, recipient, record)
    elif (journal := current_recorder()) is not None:  # which keeps drafts
        journal.message(sender.name, recipient.name, record().view(own=False))


def stream_replies(job: Job, *, anonymous: bool = False) -> Iterator[AgentMessage]:
    """Run `job`, yielding the text so far of each model reply inside it, and then its result.

    With `anonymous`, model calls that belong to no agent are included.
    """
    events, texts = _events_of(job), _PartialReplies(anonymous)
    with closing(events.__iter__()) as each_event:
        yield from filter(None, map(texts.update, each_event))
    yield events.result


async def a_stream_replies(job: Job, *, anonymous: bool = False) -> AsyncIterator[AgentMessage]:
    events, texts = _events_of(job), _PartialReplies(anonymous)
    async with aclosing(events.__aiter__()) as each_event:
        async for event in each_event:
            if message := texts.update(event):
                yield message
    yield events.result


def _events_of(job: Job) -> "ChatEvents[AgentMessage]":
    from convo.agents._event_stream import ChatEvents  # it imports asyncio, which actions alone do not need

    return ChatEvents(job)


class _PartialReplies:
    """Adds up token events into the text so far of each reply. A new attempt starts its text again."""

    def __init__(self, anonymous: bool) -> None:
        self._anonymous = anonymous
        self._by_chat: dict[tuple[int | None, Any], str] = {}

    def update(self, event: Event) -> AgentMessage | None:
        key = event.chat_id, event.agent
        if isinstance(event, ModelCallStarted | ModelAttemptFailed):
            self._by_chat.pop(key, None)
        if not isinstance(event, TokenDelta) or (event.agent is None and not self._anonymous):
            return None
        text = self._by_chat[key] = self._by_chat.get(key, "") + event.text
        sender = getattr(event.agent, "name", "")
        return AgentMessage(sender=sender, content=text, stream_state=AgentStatusCode.STREAM_ING)
