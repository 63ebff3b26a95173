"""Limits on what a block of code may spend."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple, dataclass, replace
from functools import reduce

from convo.runtime._chat import Usage, current_chat
from convo.runtime._effects import ModelCall, recorder
from convo.runtime._errors import BudgetExceeded, ConfigError, Halt
from convo.runtime._forecast import Forecast
from convo.runtime._forecast import Spending as Spending
from convo.runtime._job_starts import follow_job_starts
from convo.runtime._jobs import Ambient

_active: Ambient[tuple["Budget", ...]] = Ambient("convo_budgets")
_around_call: Ambient[tuple["Budget", ...]] = Ambient("convo_budgets_around_call")
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # a thread that held the lock does not exist in the child
    os.register_at_fork(after_in_child=_renew_lock)


def accounts_locked() -> AbstractContextManager[object]:
    """One lock for all budgets, since a call takes room in several at once."""
    return _lock


class ForkedBudgetError(Halt, RuntimeError):
    """A forked process called a model under its parent's budget, which could not have counted the call."""


@dataclass(frozen=True, slots=True, eq=False)
class Hold:
    """The room that an attempt in flight takes up in one budget. Unless it `is_bounded`, later attempts wait for it."""

    most: Spending
    if_lost: Spending
    is_bounded: bool


class Budget:
    """What `convo.budget` gives. `spent` has `usd`, `tokens`, `calls` and `seconds`."""

    def __init__(self, **limits: float | None) -> None:
        self._limits = {name: limit for name, limit in limits.items() if limit is not None}
        if not self._limits:
            raise ConfigError("A budget needs at least one of usd, tokens, calls and seconds.")
        for name, limit in self._limits.items():
            if isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0:
                raise ConfigError(f"A budget's {name} must be a number, 0 or more, not {limit!r}.")
        # How a journal knows this budget again: by where it was opened.
        self._tag = journal.budget_tag() if (journal := recorder.get()) else f"outside:{len(active_budgets())}"
        self._outer_chat = current_chat()
        self._began = time.monotonic()
        self._ended: float | None = None
        self._settled = Spending()
        self._in_flight: set[Hold] = set()
        self._process = os.getpid()
        self._counted = {name: limit for name, limit in self._limits.items() if name != "seconds"}
        needs_forecast = "tokens" in self._limits or "usd" in self._limits
        self._forecast = Forecast(limits_usd="usd" in self._limits) if needs_forecast else None

    @property
    def spent(self) -> Spending:
        return replace(self._settled, seconds=(self._ended or time.monotonic()) - self._began)

    def _at_risk(self) -> Spending:
        """What is spent, and what the attempts in flight would be charged if the process died now."""
        with _lock:
            return reduce(Spending._plus, (each.if_lost for each in self._in_flight), self.spent)

    def _charge(self, usage: Usage) -> None:
        with _lock:
            self._settled = self._settled._plus(Spending._of(usage))

    def _restore(self, earlier: Sequence[float]) -> None:
        """Count what this budget had reached in an earlier run of the program."""
        with _lock:
            self._settled = Spending(*map(max, astuple(self._settled)[:3], earlier[:3]))
            self._began = min(self._began, time.monotonic() - earlier[3])

    def _refusal(self, name: str) -> BudgetExceeded:
        spent = getattr(self.spent, name)
        error = BudgetExceeded(f"The budget of {self._limits[name]:g} {name} allows no more: {spent:g} are spent.")
        error.budget = self
        return error

    def _check_time(self, ahead: float) -> None:
        if "seconds" in self._limits and self.spent.seconds + ahead >= self._limits["seconds"]:
            raise self._refusal("seconds")

    def _check_process(self) -> None:
        if self._counted and self._process != os.getpid():
            raise ForkedBudgetError(
                "This process was forked inside a convo.budget block, and that budget cannot count its model calls. "
                "Use threads or asyncio, which share a budget; or start the processes outside the block, "
                "and open a budget in each."
            )

    def _learn(self, call: ModelCall, usage: Usage) -> None:
        if self._forecast:
            size = call.size()
            with _lock:
                self._forecast.learn(call.model, size, call.quote, usage)

    def _has_room(self, wanted: Spending, *, can_wait: bool) -> bool:
        """False if that depends on attempts which are still in flight. Raises if there is none to wait for."""
        alone = self._settled._plus(wanted)
        fits = not can_wait or all(each.is_bounded for each in self._in_flight)
        for name, limit in self._counted.items():
            needed = getattr(alone, name)
            is_over = needed + sum(getattr(each.most, name) for each in self._in_flight) > limit
            if needed > limit or (is_over and not can_wait):
                raise self._refusal(name)
            fits = fits and not is_over
        return fits


@contextmanager
def budget(
    *, usd: float | None = None, tokens: int | None = None, calls: int | None = None, seconds: float | None = None
) -> Iterator[Budget]:
    """Limit everything inside a `with` block. A chat that runs out ends with `stop_reason == "budget"`.

    A model call is refused if it is likely to pass a limit. With `max_tokens` set, spending passes `tokens` or `usd` by
    at most one call. Replies from a cache count for nothing.

    Args:
        usd: The most that model calls may cost, in dollars.
        tokens: The most tokens, in and out together.
        calls: The most model calls.
        seconds: How long after the block began a new step may still start.

    Yields:
        The budget, which shows what has been spent.

    Example:
        ```python
        with convo.budget(usd=0.50, seconds=120):
            result = user.initiate_chat(assistant, message=task)
        ```
    """
    made = Budget(usd=usd, tokens=tokens, calls=calls, seconds=seconds)
    follow_job_starts()
    with _active.using((*active_budgets(), made), reach_threads=True, inherited=True):
        try:
            yield made
        finally:
            made._ended = time.monotonic()


def active_budgets() -> tuple[Budget, ...]:
    return _active.get() or ()


@contextmanager
def inside_call() -> Iterator[None]:
    """A model call is paid for as a whole, though a custom client may call models itself. Only time still counts."""
    with _around_call.using(active_budgets()), _active.using(()):
        yield


def check_time(budgets: Sequence[Budget], ahead: float = 0) -> None:
    for each in budgets:
        each._check_time(ahead)


def check_time_to_retry(wait: float) -> None:
    check_time(_around_call.get() or (), wait)


def ends_this_chat(error: BudgetExceeded) -> bool:
    """A budget ends the outermost chat inside it. The chats nested in that one give no half-made answer."""
    chat = current_chat()
    return chat is not None and (chat.parent is None or chat.parent is getattr(error.budget, "_outer_chat", None))
