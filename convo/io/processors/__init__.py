"""What `process()` does with a run's events."""

from typing import Any, Protocol

from convo.io.processors.console_event_processor import AsyncConsoleEventProcessor, ConsoleEventProcessor

__all__ = [
    "AsyncConsoleEventProcessor",
    "AsyncEventProcessorProtocol",
    "ConsoleEventProcessor",
    "EventProcessorProtocol",
]


class EventProcessorProtocol(Protocol):
    """What `RunResponse.process` can be given."""

    def process(self, response: Any) -> None:
        """Read the events of `response`, and answer its questions."""


class AsyncEventProcessorProtocol(Protocol):
    """What `AsyncRunResponse.process` can be given."""

    async def process(self, response: Any) -> None:
        """Read the events of `response`, and answer its questions."""
