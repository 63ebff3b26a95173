"""Any call, as the growing text of the model replies inside it, and then its result."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import aclosing, closing
from typing import Any

from convo.agents._event_stream import ChatEvents
from convo.layers.schema import AgentMessage, AgentStatusCode
from convo.runtime._events import Event, ModelAttemptFailed, ModelCallStarted, TokenDelta

Job = Callable[[], Coroutine[Any, Any, AgentMessage]]


def stream(job: Job, *, anonymous: bool = False) -> Iterator[AgentMessage]:
    """`anonymous` takes in the model calls that no agent makes."""
    events, texts = ChatEvents(job), _GrowingTexts(anonymous)
    with closing(events.__iter__()) as each_event:
        yield from filter(None, map(texts.after, each_event))
    yield events.result


async def astream(job: Job, *, anonymous: bool = False) -> AsyncIterator[AgentMessage]:
    events, texts = ChatEvents(job), _GrowingTexts(anonymous)
    async with aclosing(events.__aiter__()) as each_event:
        async for event in each_event:
            if message := texts.after(event):
                yield message
    yield events.result


class _GrowingTexts:
    def __init__(self, anonymous: bool) -> None:
        self._anonymous = anonymous
        self._by_chat: dict[tuple[int | None, Any], str] = {}

    def after(self, event: Event) -> AgentMessage | None:
        key = event.chat_id, event.agent
        if isinstance(event, ModelCallStarted | ModelAttemptFailed):
            self._by_chat.pop(key, None)
        if not isinstance(event, TokenDelta) or (event.agent is None and not self._anonymous):
            return None
        text = self._by_chat[key] = self._by_chat.get(key, "") + event.text
        sender = getattr(event.agent, "name", "")
        return AgentMessage(sender=sender, content=text, stream_state=AgentStatusCode.STREAM_ING)
