"""Tries the entries of a config list in turn, with retries, rate limits and a circuit breaker for each endpoint."""

import random
import threading
import time
from collections.abc import Awaitable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from convo.io._transcript import notice
from convo.models._endpoint import secrets_of
from convo.models._faults import Failure, FailureKind, may_be_billed, no_answer_error
from convo.models._fitting import shortened
from convo.models._prices import own_price
from convo.models._provider import Answer, Provider, TextSink
from convo.models._reasoning import TagSplitter
from convo.models._sizes import call_size
from convo.models._vision import may_be_due_to_images, note_refusal, place_of_charts, takes_images, with_charts
from convo.runtime._budget import check_time_to_retry
from convo.runtime._copying import SharedByCopies
from convo.runtime._drive import sleep
from convo.runtime._errors import ConfigError, Halt
from convo.runtime._events import ContextShortened, ModelAttemptFailed, anyone_wants_tokens, emit
from convo.runtime._forecast import Attempt, CallSize
from convo.runtime._messages import MessageDict, size_of
from convo.runtime._reservation import budgeted_attempt

DEFAULT_RETRIES = 2
FIRST_WAIT_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 8.0
LONGEST_RETRY_AFTER_SECONDS = 120.0
FAILURES_TO_OPEN = 4
REST_SECONDS = 30.0

_SHRINK_FACTOR = 0.6
_jitter = random.Random()  # not the shared generator, which a user's program may have seeded


class Health(SharedByCopies):
    """An endpoint's circuit breaker and rate limiter. After repeated failures, it is tried last for a while."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures = 0
        self._resting_until = 0.0
        self._next_slot = 0.0

    def allows_call(self) -> bool:
        """False while the breaker is open. After `REST_SECONDS`, one caller is let through to test the endpoint."""
        if self._failures < FAILURES_TO_OPEN:
            return True
        with self._lock:
            if time.monotonic() < self._resting_until:
                return False
            self._resting_until = time.monotonic() + REST_SECONDS
            return True

    def record_success(self) -> None:
        """Close the breaker."""
        self._failures = 0

    def record_failure(self) -> None:
        """Count a failure. `FAILURES_TO_OPEN` in a row open the breaker."""
        with self._lock:
            self._failures += 1
            self._resting_until = time.monotonic() + REST_SECONDS

    def reserve_slot(self, calls_per_second: float) -> float:
        """Reserve the next call at this rate, and return the seconds to wait for it."""
        with self._lock:
            now = time.monotonic()
            due = max(now, self._next_slot)
            self._next_slot = due + 1 / calls_per_second
            return due - now


@lru_cache(maxsize=1024)
def health_of(endpoint: Hashable) -> Health:
    """The `Health` for a provider's `identity`. It is shared, since a service makes new agents for each request."""
    return Health()


@dataclass(slots=True)
class Route:
    """One entry of a config list, ready to be called.

    Attributes:
        index: The entry's position in the list.
        provider: What answers for it.
        smallest_overflow: The size in characters of the smallest request known to be too long for it.
    """

    index: int
    provider: Provider
    smallest_overflow: int | None = None
    _health: Health | None = field(default=None, repr=False)

    @property
    def health(self) -> Health:
        """The circuit breaker and rate limiter of this entry's endpoint."""
        self._health = self._health or health_of(self.provider.identity)
        return self._health

    def quote(self, prompt_tokens: int, completion_tokens: int) -> float:
        """What a call of this size would cost here, for a budget. Raises `ConfigError` if that is not known."""
        provider = self.provider
        if (price := provider.entry.price) is not None:
            return own_price(price, {"prompt_tokens": prompt_tokens, "total_tokens": prompt_tokens + completion_tokens})
        if (cost := provider.list_price(prompt_tokens, completion_tokens)) is None:
            raise ConfigError(
                f"A budget in usd cannot be kept, as no price is known for {provider.label}. Add "
                '"price": [input, output], per 1,000 tokens, to its entry ([0, 0] if it is free), or limit tokens.'
            )
        return cost


@dataclass(frozen=True, slots=True)
class Request:
    """The messages to send, the agent that events name, and where streamed text goes."""

    messages: list[MessageDict]
    agent: Any
    sink: TextSink | None
    has_reply: bool = True  # False for embeddings
    shows_charts: bool = True
    _attempts: dict[int, Attempt] = field(default_factory=dict, init=False, repr=False, compare=False)

    def with_charts_for(self, route: Route) -> list[MessageDict] | None:
        """The messages with their charts as images, or None if `route` gets the text alone."""
        has_charts = self.shows_charts and place_of_charts(self.messages) is not None
        return with_charts(self.messages) if has_charts and takes_images(route.provider) else None

    def attempts_at(self, routes: Sequence[Route]) -> list[Attempt]:
        return list(map(self.attempt_at, routes))

    def attempt_at(self, route: Route) -> Attempt:
        """This request as a budget sees it at `route`. It is always the same object, and so is measured once."""
        entry, has_reply = route.provider.entry, self.has_reply

        def measure() -> CallSize:
            messages = self.with_charts_for(route) or self.messages
            # A limit of 0 would mean no limit.
            return call_size(messages, entry.request_options() if has_reply else {"max_tokens": 1}, entry.model)

        return self._attempts.setdefault(route.index, Attempt(entry.model, route.quote, measure))


async def complete_with_fallback(routes: Sequence[Route], request: Request) -> tuple[Route, Answer]:
    """Try each route until one answers.

    The request is shortened only after every route has failed, since a later one may have a larger context.

    Args:
        routes: The entries, in order of preference. Those whose breaker is open are tried last.
        request: What to send.

    Returns:
        The route that answered, and its answer.

    Raises:
        Exception: What `no_answer_error` builds, if all fail or a content filter refuses the request.
    """
    failures: dict[int, Failure] = {}
    too_small = []
    for route in _healthy_first(routes):
        if route.smallest_overflow is not None and size_of(request.messages) >= route.smallest_overflow:
            too_small.append(route)
            continue
        outcome = await complete_with_retries(route, request)
        if isinstance(outcome, Answer):
            return route, outcome
        if outcome.kind is FailureKind.FILTERED:  # another model is no way around a content filter
            raise no_answer_error(_numbered(failures | {route.index: outcome}, routes))
        if outcome.kind is FailureKind.OVERFLOW:
            too_small.append(route)
        failures[route.index] = outcome
    for route in too_small:
        outcome = await _complete_with_shortening(route, request, failures.get(route.index))
        if isinstance(outcome, Answer):
            return route, outcome
        failures[route.index] = outcome
    raise no_answer_error(_numbered(dict(sorted(failures.items())), routes))


def _numbered(failures: dict[int, Failure], routes: Sequence[Route]) -> list[Failure]:
    """The failures, with the entry's number where two entries have the same model and host."""
    labels = [route.provider.label for route in routes]
    return [
        replace(failure, label=f"entry {index + 1}, {failure.label}") if labels.count(failure.label) > 1 else failure
        for index, failure in failures.items()
    ]


def _healthy_first(routes: Sequence[Route]) -> Iterator[Route]:
    resting = []
    for route in routes:
        if route.health.allows_call():
            yield route
        else:
            resting.append(route)
    yield from resting


def complete_with_retries(route: Route, request: Request) -> Awaitable[Answer | Failure]:
    """Ask one route, and again after each failure that may pass. Gives its answer, or its last failure."""
    if (illustrated := request.with_charts_for(route)) is None:
        return _keep_trying(route, request, request.messages)
    return _try_with_charts_first(route, request, illustrated)


async def _try_with_charts_first(route: Route, request: Request, illustrated: list[MessageDict]) -> Answer | Failure:
    first = await _keep_trying(route, request, illustrated)
    if isinstance(first, Answer) or not may_be_due_to_images(first):
        return first
    second = await _keep_trying(route, replace(request, shows_charts=False), request.messages)
    if isinstance(second, Answer):
        note_refusal(route.provider, first)
    return second


async def _keep_trying(route: Route, request: Request, messages: list[MessageDict]) -> Answer | Failure:
    provider, entry = route.provider, route.provider.entry
    retries = DEFAULT_RETRIES if entry.max_retries is None else entry.max_retries
    sink = request.sink if entry.stream or (entry.stream is None and anyone_wants_tokens()) else None
    attempt = 0
    while True:
        check_time_to_retry(0)
        if entry.api_rate_limit:
            await sleep(route.health.reserve_slot(entry.api_rate_limit))
        try:
            async with budgeted_attempt(partial(request.attempt_at, route), may_be_billed):
                splitter = TagSplitter(sink) if sink and entry.split_reasoning else None
                answer = await provider.complete(messages, splitter or sink)
                if splitter:
                    splitter.flush()
        except (Halt, CancelledError):
            raise
        except Exception as error:
            failure = Failure(provider.label, error, secrets_of(entry))
        else:
            route.health.record_success()
            return answer
        if sink:
            sink.abandon()
        emit(ModelAttemptFailed(agent=request.agent, model=entry.model, cause=failure.cause))
        if failure.kind in (FailureKind.TRANSIENT, FailureKind.UNAVAILABLE):
            route.health.record_failure()
        wait = _backoff(attempt) if failure.retry_after is None else failure.retry_after
        if failure.kind is not FailureKind.TRANSIENT or attempt >= retries or wait > LONGEST_RETRY_AFTER_SECONDS:
            return failure
        check_time_to_retry(wait)
        await sleep(wait)
        attempt += 1


def _backoff(attempt: int) -> float:
    return min(FIRST_WAIT_SECONDS * 2.0**attempt, LONGEST_BACKOFF_SECONDS) * _jitter.uniform(0.75, 1)


async def _complete_with_shortening(route: Route, request: Request, failure: Failure | None) -> Answer | Failure:
    """Send ever shorter forms of the request until one fits.

    `failure` is the overflow of the full request, or None if that was not sent because a smaller one had overflowed.
    """
    original = request.messages
    refused_size = size_of(original)
    while True:
        messages = shortened(original, int(min(refused_size, route.smallest_overflow or refused_size) * _SHRINK_FACTOR))
        if size_of(messages) >= refused_size:
            return failure or await complete_with_retries(route, request)
        route.smallest_overflow = min(refused_size, route.smallest_overflow or refused_size)
        refused_size = size_of(messages)
        emit(ContextShortened(agent=request.agent, messages_before=len(original), messages_after=len(messages)))
        notice(
            f"TOO LONG FOR THE CONTEXT OF {route.provider.entry.model}. Sending a shortened request, "
            f"{len(messages)} of {len(original)} messages; the history stays whole.",
            request.agent,
            "yellow",
        )
        outcome = await complete_with_retries(route, replace(request, messages=messages))
        if isinstance(outcome, Answer) or outcome.kind is not FailureKind.OVERFLOW:
            return outcome
        failure = outcome
