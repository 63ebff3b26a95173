"""Prints a run's events as a transcript, and asks its questions."""

from typing import Any

from convo.events.agent_events import ErrorEvent, InputRequestEvent, TextEvent
from convo.events.base_event import BaseEvent
from convo.events.client_events import StreamEvent
from convo.io._transcript import LiveReply

__all__ = ["AsyncConsoleEventProcessor", "ConsoleEventProcessor"]


class _Transcript:
    """Prints events in turn. A reply that was streamed is not printed again."""

    def __init__(self) -> None:
        self._live: LiveReply | None = None
        self._streamed = ""
        self._last_sender: str | None = None

    def show(self, event: BaseEvent) -> None:
        if isinstance(event, StreamEvent):
            self._live = self._live or LiveReply(event.content.sender, self._last_sender)
            self._live.write(event.content.content)
            self._streamed += event.content.content
            return
        is_shown = isinstance(event, TextEvent) and self._live and event.content.content == self._streamed
        if self._live:
            self._live.finish()
        self._live, self._streamed = None, ""
        self._last_sender = event._fields.get("sender", self._last_sender)
        if not is_shown and not isinstance(event, ErrorEvent):  # which is about to be raised
            event.print()


class ConsoleEventProcessor:
    """Prints a run on the current `IOStream`, and asks its questions there."""

    def process(self, response: Any) -> None:
        """Read `response` to its end."""
        self._response, self._transcript = response, _Transcript()
        for event in response.events:
            self.process_event(event)

    def process_event(self, event: BaseEvent) -> None:
        """Print one `event`, or ask its question."""
        self._transcript.show(event)
        if isinstance(event, InputRequestEvent):
            self._response._ask_at_console()


class AsyncConsoleEventProcessor:
    """The async form of `ConsoleEventProcessor`."""

    async def process(self, response: Any) -> None:
        """Read `response` to its end."""
        self._response, self._transcript = response, _Transcript()
        async for event in response.events:
            await self.process_event(event)

    async def process_event(self, event: BaseEvent) -> None:
        """Print one `event`, or ask its question."""
        self._transcript.show(event)
        if isinstance(event, InputRequestEvent):
            await self._response._ask_at_console()
