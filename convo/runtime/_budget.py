"""Limits on what a block of code may spend."""

import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace

from convo.runtime._chat import Usage, current_chat
from convo.runtime._drive import Ambient, blocks_a_loop, sleep
from convo.runtime._effects import ModelCall
from convo.runtime._errors import BudgetExceeded, ConfigError
from convo.runtime._messages import size_of

# Until a model has counted some, few enough that a first call which could fit is not refused.
_FIRST_TOKENS_PER_CHARACTER = 1 / 6
_WAIT_SECONDS = 0.02
_REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

_active: Ambient[tuple["Budget", ...]] = Ambient("convo_budgets")
_around_call: Ambient[tuple["Budget", ...]] = Ambient("convo_budgets_around_call")
_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Spending:
    usd: float = 0
    tokens: float = 0
    calls: float = 0
    seconds: float = 0

    def _plus(self, other: "Spending") -> "Spending":
        return Spending(self.usd + other.usd, self.tokens + other.tokens, self.calls + other.calls, self.seconds)


class Budget:
    """What `convo.budget` gives. `spent` has `usd`, `tokens`, `calls` and `seconds`."""

    def __init__(self, **limits: float | None) -> None:
        self._limits = {name: limit for name, limit in limits.items() if limit is not None}
        if not self._limits:
            raise ConfigError("A budget needs at least one of usd, tokens, calls and seconds.")
        for name, limit in self._limits.items():
            if isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0:
                raise ConfigError(f"A budget's {name} must be a number, 0 or more, not {limit!r}.")
        self._tag = secrets.token_hex(4)  # how a journal knows this budget again
        self._outer_chat = current_chat()
        self._began = time.monotonic()
        self._ended: float | None = None
        self._settled = Spending()
        self._in_flight: list[Spending] = []
        self._last_call: tuple[int, Usage] | None = None
        self._longest_reply = 0
        self._needs_estimates = "tokens" in self._limits or "usd" in self._limits

    @property
    def spent(self) -> Spending:
        return replace(self._settled, seconds=(self._ended or time.monotonic()) - self._began)

    def _charge(self, usage: Usage) -> None:
        if not usage["cached"]:
            with _lock:
                self._settled = self._settled._plus(Spending(usage["cost"], usage["total_tokens"], 1))

    def _restore(self, tag: str, earlier: Sequence[float]) -> None:
        """Count what this budget had reached in an earlier run of the program."""
        with _lock:
            self._tag = tag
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

    def _learn(self, call: ModelCall, usage: Usage) -> None:
        if self._needs_estimates:
            self._last_call = size_of(call.messages), usage
            self._longest_reply = max(self._longest_reply, usage["total_tokens"] - usage["prompt_tokens"])

    def _estimates(self, call: ModelCall) -> tuple[Spending, Spending]:
        """What the call is likely to take, going by the last one; and the most that it is likely to."""
        if not self._needs_estimates:
            return Spending(calls=1), Spending(calls=1)
        size, options = size_of(call.messages), call.options()
        prompt, reply, last_cost = size * _FIRST_TOKENS_PER_CHARACTER, 0, 0.0
        if self._last_call:
            last_size, last = self._last_call
            # What is added to a prompt is counted at a usual rate: the last rate includes fixed overheads.
            prompt = max(prompt, last["prompt_tokens"] + (size - last_size) * _FIRST_TOKENS_PER_CHARACTER)
            reply, last_cost = last["total_tokens"] - last["prompt_tokens"], last["cost"]
        longest = next(filter(None, map(options.get, _REPLY_LIMITS)), self._longest_reply)

        def with_reply(tokens: int) -> Spending:
            usd = (call.quote(int(prompt), tokens) or last_cost) if "usd" in self._limits else 0
            return Spending(usd, prompt + tokens, 1)

        return with_reply(min(reply, longest)), with_reply(longest)

    def _has_room(self, wanted: Spending, *, can_wait: bool) -> bool:
        """False if that depends on calls which are still in flight. Raises if there is none to wait for."""
        reserved = alone = self._settled._plus(wanted)
        for each in self._in_flight:
            reserved = reserved._plus(each)
        counted = {name: limit for name, limit in self._limits.items() if name != "seconds"}
        for name, limit in counted.items():
            if getattr(alone if can_wait else reserved, name) > limit:
                raise self._refusal(name)
        if can_wait and self._in_flight and self._last_call is None and self._needs_estimates:
            return False  # nothing to base a reservation on yet
        return all(getattr(reserved, name) <= limit for name, limit in counted.items())


class Reservation:
    """Room for one model call in each of several budgets."""

    def __init__(self, budgets: Sequence[Budget], call: ModelCall) -> None:
        self._budgets = budgets
        self._call = call
        self._held: dict[Budget, Spending] = {}

    async def take(self) -> None:
        can_wait = not blocks_a_loop()
        while True:
            check_time(self._budgets)
            estimates = {each: each._estimates(self._call) for each in self._budgets}
            with _lock:
                if all(each._has_room(likely, can_wait=can_wait) for each, (likely, _) in estimates.items()):
                    for each, (_, most) in estimates.items():
                        each._in_flight.append(most)
                        self._held[each] = most
                    return
            await sleep(_WAIT_SECONDS)

    def settle(self, usage: Usage | None) -> None:
        for each, amount in self._held.items():
            if usage is not None:
                each._charge(usage)
                each._learn(self._call, usage)
            with _lock:
                each._in_flight.remove(amount)


@contextmanager
def budget(
    *, usd: float | None = None, tokens: int | None = None, calls: int | None = None, seconds: float | None = None
) -> Iterator[Budget]:
    """Limit everything inside a `with` block. A chat that runs out ends with `stop_reason == "budget"`.

    A model call is refused if it is likely to pass a limit. Replies from a cache count for nothing.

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
    with _active.using((*active_budgets(), made), reach_threads=True):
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
