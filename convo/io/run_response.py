"""What `run` and its kin give back at once, while the chat goes on."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from convo.events.agent_events import InputRequestEvent, RunCompletionEvent
from convo.events.base_event import BaseEvent
from convo.io._feed import Feed, Outcome
from convo.io.processors import (
    AsyncConsoleEventProcessor,
    AsyncEventProcessorProtocol,
    ConsoleEventProcessor,
    EventProcessorProtocol,
)
from convo.runtime._chat import StopReason
from convo.runtime._context import ContextVariables
from convo.runtime._drive import run_async, run_sync
from convo.runtime._messages import MessageDict

if TYPE_CHECKING:
    from uuid import UUID

__all__ = [
    "AsyncRunIterResponse",
    "AsyncRunResponse",
    "AsyncRunResponseProtocol",
    "Cost",
    "CostBreakdown",
    "RunIterResponse",
    "RunResponse",
    "RunResponseProtocol",
    "Usage",
]

T = TypeVar("T", covariant=True)
V = TypeVar("V")


@dataclass(frozen=True)
class Usage:
    """One model's `cost` in dollars, and its `prompt_tokens`, `completion_tokens` and `total_tokens`."""

    cost: float
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


@dataclass(frozen=True)
class CostBreakdown:
    """The `total_cost` in dollars, and the `Usage` of each of the `models`."""

    total_cost: float
    models: dict[str, Usage]


@dataclass(frozen=True)
class Cost:
    """A run's model calls: `usage_including_cached_inference`, and `usage_excluding_cached_inference`."""

    usage_including_cached_inference: CostBreakdown
    usage_excluding_cached_inference: CostBreakdown

    def model_dump(self) -> dict[str, Any]:
        """The same, as plain data."""
        return asdict(self)


class _Response:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __del__(self) -> None:
        self._feed.abandon()

    def _kept_by(self, event: BaseEvent) -> BaseEvent:
        """A program may keep only the function that answers a question, and the run must then go on waiting."""
        if isinstance(event, InputRequestEvent):
            for function in filter(callable, event._fields.values()):
                vars(function)["_response"] = self
        return event

    @cached_property
    def uuid(self) -> "UUID":
        """An id for this run."""
        from uuid import uuid4

        return uuid4()

    def cancel(self) -> None:
        """Stop the run before its next model call, tool or code. Its fields then raise."""
        self._feed.cancel()


class _Fields(_Response, Generic[T]):
    """Reading a field waits for the run, and raises whatever ended it."""

    def _outcome(self) -> Outcome:
        return run_sync(self._feed.outcome())

    def _ask_at_console(self) -> None:
        run_sync(self._feed.ask_at_console())

    @property
    def output(self) -> T:
        """The answer: a checked `output_type`, or else text. Raises `ModelError` if the run gave none."""
        output: T = self._outcome().output()
        return output

    @property
    def messages(self) -> list[MessageDict]:
        """The conversation, as in `ChatResult.chat_history`."""
        messages: list[MessageDict] = self._outcome().result.chat_history
        return messages

    chat_history = messages  # its name in AG2 0.8, whose `run` gave a ChatResult

    @property
    def summary(self) -> Any:
        """What `summary_method` made of the chat."""
        return self._outcome().result.summary

    @property
    def stop_reason(self) -> StopReason:
        """Why the chat ended, as in `ChatResult`."""
        reason: StopReason = self._outcome().result.stop_reason
        return reason

    @property
    def last_speaker(self) -> str:
        """The name of whoever spoke last."""
        return self._outcome().last_speaker

    @property
    def context_variables(self) -> ContextVariables:
        """The live context of the group, or of the agent."""
        return self._outcome().context_variables

    @property
    def cost(self) -> Cost:
        """The tokens and cost of every model call in the run."""
        return _cost_of(self._outcome())


class _AsyncFields(_Response, Generic[T]):
    """Awaiting a field waits for the run, and raises whatever ended it."""

    async def _field(self, read: Callable[[Outcome], V]) -> V:
        return read(await run_async(self._feed.outcome()))

    async def _ask_at_console(self) -> None:
        await run_async(self._feed.ask_at_console())

    @property
    def output(self) -> Awaitable[T]:
        """The answer: a checked `output_type`, or else text. Raises `ModelError` if the run gave none."""
        return self._field(lambda outcome: outcome.output())

    @property
    def messages(self) -> Awaitable[list[MessageDict]]:
        """The conversation, as in `ChatResult.chat_history`."""
        return self._field(lambda outcome: outcome.result.chat_history)

    @property
    def summary(self) -> Awaitable[Any]:
        """What `summary_method` made of the chat."""
        return self._field(lambda outcome: outcome.result.summary)

    @property
    def stop_reason(self) -> Awaitable[StopReason]:
        """Why the chat ended, as in `ChatResult`."""
        return self._field(lambda outcome: outcome.result.stop_reason)

    @property
    def last_speaker(self) -> Awaitable[str]:
        """The name of whoever spoke last."""
        return self._field(lambda outcome: outcome.last_speaker)

    @property
    def context_variables(self) -> Awaitable[ContextVariables]:
        """The live context of the group, or of the agent."""
        return self._field(lambda outcome: outcome.context_variables)

    @property
    def cost(self) -> Awaitable[Cost]:
        """The tokens and cost of every model call in the run."""
        return self._field(_cost_of)


class RunResponse(_Fields[T]):
    """A run that goes on in a thread, which `feed` stands for. Reading a field waits for its end."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        feed.start_thread()

    @property
    def events(self) -> Iterator[BaseEvent]:
        """The events that have not been read yet, as they come. A failure is an `ErrorEvent`, and is then raised."""
        with self._feed.reading():
            while (event := run_sync(self._feed.next_event())) is not None:
                yield self._kept_by(event)

    def process(self, processor: EventProcessorProtocol | None = None) -> None:
        """Print the run as it goes, and ask its questions at the console; or have `processor` read it."""
        (processor or ConsoleEventProcessor()).process(self)


class AsyncRunResponse(_AsyncFields[T]):
    """A run that goes on in a task, which `feed` stands for. Its fields are awaited."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        feed.start_task()

    @property
    async def events(self) -> AsyncIterator[BaseEvent]:
        """The events that have not been read yet, as they come. A failure is an `ErrorEvent`, and is then raised."""
        with self._feed.reading():
            while (event := await run_async(self._feed.next_event())) is not None:
                yield self._kept_by(event)

    async def process(self, processor: AsyncEventProcessorProtocol | None = None) -> None:
        """Print the run as it goes, and ask its questions at the console; or have `processor` read it."""
        await (processor or AsyncConsoleEventProcessor()).process(self)


class RunIterResponse(_Fields[T]):
    """A run, which `feed` stands for, that goes as far as the next event of a class in `yield_on` at each step."""

    def __init__(self, feed: Feed, yield_on: Iterable[type[BaseEvent]] | None) -> None:
        super().__init__(feed)
        self._wanted = _wanted(yield_on)

    def __iter__(self) -> Iterator[BaseEvent]:
        try:
            with self._feed.reading():
                yield from iter(lambda: next(self, None), None)
        finally:
            self.cancel()

    def __next__(self) -> BaseEvent:
        if not self._feed.has_started:
            self._feed.start_thread(paced=True)
        if (event := run_sync(_next_wanted(self._feed, self._wanted))) is None:
            raise StopIteration
        return event

    def __del__(self) -> None:
        self.cancel()
        super().__del__()

    def _outcome(self) -> Outcome:
        if not self._feed.has_started:
            self._feed.start_thread()
        return super()._outcome()


class AsyncRunIterResponse(_AsyncFields[T]):
    """The form of `RunIterResponse` for `async for`, with the same `feed` and `yield_on`."""

    def __init__(self, feed: Feed, yield_on: Iterable[type[BaseEvent]] | None) -> None:
        super().__init__(feed)
        self._wanted = _wanted(yield_on)

    def __aiter__(self) -> "_AsyncLoop":
        return _AsyncLoop(self)

    async def __anext__(self) -> BaseEvent:
        if not self._feed.has_started:
            self._feed.start_task(paced=True)
        with self._feed.reading():
            if (event := await run_async(_next_wanted(self._feed, self._wanted))) is None:
                raise StopAsyncIteration
        return event

    def __del__(self) -> None:
        self.cancel()
        super().__del__()

    async def _field(self, read: Callable[[Outcome], V]) -> V:
        if not self._feed.has_started:
            self._feed.start_task()
        return await super()._field(read)


class _AsyncLoop:
    """Cancels the run as soon as its loop is left. An async generator would be closed only later."""

    def __init__(self, response: AsyncRunIterResponse[Any]) -> None:
        self._response = response

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> BaseEvent:
        return await anext(self._response)

    def __del__(self) -> None:
        self._response.cancel()


RunResponseProtocol = RunResponse
AsyncRunResponseProtocol = AsyncRunResponse


def _wanted(yield_on: Iterable[type[BaseEvent]] | None) -> tuple[type[BaseEvent], ...]:
    kinds = [BaseEvent] if yield_on is None else [yield_on] if isinstance(yield_on, type) else list(yield_on)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseEvent)):
            raise TypeError(f"yield_on takes classes from convo.events.agent_events, such as TextEvent; not {kind!r}.")
    return (*kinds, InputRequestEvent)


async def _next_wanted(feed: Feed, wanted: tuple[type[BaseEvent], ...]) -> BaseEvent | None:
    while (event := await feed.next_event()) is not None:
        if isinstance(event, wanted) and not isinstance(event, RunCompletionEvent):
            break
    return event


def _cost_of(outcome: Outcome) -> Cost:
    def breakdown(summary: Mapping[str, Any]) -> CostBreakdown:
        models = {model: Usage(**row) for model, row in summary.items() if model != "total_cost"}
        return CostBreakdown(summary["total_cost"], models)

    return Cost(**{name: breakdown(summary) for name, summary in outcome.result.cost.items()})
