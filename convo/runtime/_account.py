"""One budget's books: what is spent, what is held for attempts in flight, and whether another attempt fits."""

import itertools
import math
import os
import threading
import time
from bisect import insort
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from convo.runtime._chat import Usage
from convo.runtime._errors import BudgetExceeded, Halt
from convo.runtime._forecast import Attempt, Forecast, Spending

if TYPE_CHECKING:
    from concurrent.futures import Future

_lock = threading.RLock()
_arrivals = itertools.count()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # a thread that held the lock does not exist in the child
    os.register_at_fork(after_in_child=_renew_lock)


def accounts_locked() -> AbstractContextManager[object]:
    """One lock for all accounts, since a call takes room in several at once."""
    return _lock


class ForkedBudgetError(Halt, RuntimeError):
    """A forked process called a model under its parent's budget, which could not have counted the call."""


@dataclass(slots=True, eq=False)
class Claim:
    """One model call's request for room, which is the same in every account.

    Attributes:
        candidates: The attempt that it would make at each entry of its config list.
        attempt: The one that it is making, or will make first.
        calls: 1, or 0 once the call has been counted.
    """

    candidates: Sequence[Attempt]
    attempt: Attempt
    calls: int = 1


class _Hold(NamedTuple):
    """The upper bounds of an attempt in flight."""

    usd: float
    tokens: float
    calls: float
    goes_alone: bool


class WaitingLine:
    """The calls that wait for room in one account, in the order in which they first had to wait for any.

    Each attempt that ends wakes the first. One that still finds no room here goes back to its place, and an attempt is
    then in flight whose end will wake it again. One that leaves, for whatever reason, wakes the next.
    """

    def __init__(self) -> None:
        self.waiters: list[Waiter] = []

    def wake_first(self) -> None:
        with _lock:
            if self.waiters:
                self.waiters.pop(0).signal.set_result(None)


class Waiter:
    """One call's place in a `WaitingLine`. `signal` is set when it should look for room again."""

    signal: "Future[None]"

    def __init__(self) -> None:
        self._arrival = next(_arrivals)
        self._line: WaitingLine | None = None

    def join(self, line: WaitingLine) -> None:
        """Call it under the lock that found no room, or an attempt might end in between and wake nobody."""
        from concurrent.futures import Future

        if line is not self._line:
            self.leave()
        self._line, self.signal = line, Future()
        if self not in line.waiters:
            insort(line.waiters, self, key=attrgetter("_arrival"))

    def leave(self) -> None:
        if (line := self._line) is not None:
            with _lock:
                if self in line.waiters:
                    line.waiters.remove(self)
                self._line = None
                line.wake_first()


class Account:
    """The only owner of a budget's state. `owner` is what its refusals name as their `budget`."""

    def __init__(self, limits: Mapping[str, float], owner: object) -> None:
        self._limits = limits
        self._owner = owner
        self._counted = {name: limit for name, limit in limits.items() if name != "seconds"}
        self._forecast = Forecast(limits_usd="usd" in limits) if limits.keys() & {"tokens", "usd"} else None
        self._process = os.getpid()
        self._began = time.monotonic()
        self._ended: float | None = None
        self._settled = Spending()
        self._lost = Spending()  # the part of `_settled` that is estimates for lost attempts
        self._in_flight: dict[Claim, _Hold] = {}
        self.line = WaitingLine()

    @property
    def spent(self) -> Spending:
        return replace(self._settled, seconds=(self._ended or time.monotonic()) - self._began)

    @property
    def seconds_left(self) -> float:
        return self._limits.get("seconds", math.inf) - self.spent.seconds

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked process's copy of its parent's account."""
        return self._process != os.getpid()

    def at_risk(self) -> Spending:
        """What is spent, and what the attempts in flight would be charged if the process died now."""
        with _lock:
            return self.spent._plus(self._if_all_lost())

    def stop_clock(self) -> None:
        self._ended = time.monotonic()

    def restore(self, earlier: Sequence[float]) -> None:
        """Count what this account had reached in an earlier run of the program."""
        with _lock:
            self._settled = Spending(*map(max, astuple(self._settled)[:3], earlier[:3]))
            self._began = min(self._began, time.monotonic() - earlier[3])

    def charge(self, amount: Spending) -> None:
        with _lock:
            self._settled = self._settled._plus(amount)

    def learn(self, attempt: Attempt, usage: Usage) -> None:
        if self._forecast:
            with _lock:
                self._forecast.learn(attempt, usage)

    def check_time(self, ahead: float = 0) -> None:
        if "seconds" in self._limits and self.spent.seconds + ahead >= self._limits["seconds"]:
            raise self._refusal("seconds")

    def check_process(self) -> None:
        if self._counted and self.is_inherited:
            raise ForkedBudgetError(
                "This process was forked inside a convo.budget block, and that budget cannot count its model calls. "
                "A process pool may fork at its first job, and its workers keep that budget after the block ends. "
                "Use threads or asyncio, which share a budget; or, with processes, open a budget in each."
            )

    def likely(self, claim: Claim) -> Spending:
        """What `claim` needs to be admitted. Call it outside the lock: the first use of a size or a price is slow."""
        return replace(self._forecast.likely(claim.candidates) if self._forecast else Spending(), calls=claim.calls)

    def has_room(self, wanted: Spending, *, can_wait: bool) -> bool:
        """False if that depends on attempts which are still in flight. Raises if there is none to wait for."""
        alone = self._settled._plus(wanted)
        if name := self._passed_by(alone):
            raise self._refusal(name)
        if can_wait:
            # Added up afresh, as a running total of dollars would drift; and by column, as hundreds may be in flight.
            own = _Hold(alone.usd, alone.tokens, alone.calls, goes_alone=False)
            usd, tokens, calls, going_alone = map(sum, zip(own, *self._in_flight.values(), strict=True))
            return not going_alone and not self._passed_by(Spending(usd, tokens, calls))
        # Upper bounds are far above most bills, which is a reason to wait but not to refuse.
        in_flight = self._if_all_lost()
        if name := self._passed_by(alone._plus(in_flight)):
            models = ", ".join(sorted({each.attempt.model for each in self._in_flight}))
            raise self._refusal(
                name,
                f" Calls in flight ({len(self._in_flight)}, to {models}) may take {getattr(in_flight, name):g} more, "
                "and a sync call on an event loop's thread cannot wait for them. Await the async form, such as "
                "a_generate_reply or a_initiate_chat, or move the call to asyncio.to_thread.",
            )
        return True

    def hold(self, claim: Claim) -> None:
        """Take room for the next attempt of `claim`, at whichever entry."""
        most, goes_alone = Spending(), False
        if self._forecast:
            most, goes_alone = self._forecast.most(claim.candidates), not self._forecast.can_bound(claim.candidates)
        with _lock:
            self._in_flight[claim] = _Hold(most.usd, most.tokens, claim.calls, goes_alone)

    def release(self, claim: Claim) -> None:
        """Give back the room of `claim`, if it has any, and charge nothing."""
        with _lock:
            if self._in_flight.pop(claim, None):
                self.line.wake_first()

    def release_lost(self, claim: Claim) -> None:
        """Charge an estimate for an attempt that may have been billed, although no usage came back."""
        with _lock:
            self.release(claim)
            self.charge(amount := self._if_lost(claim))
            self._lost = self._lost._plus(amount)

    def release_answered(self, claim: Claim, usage: Usage, *, prompt_is_estimated: bool) -> None:
        with _lock:
            self.release(claim)
            amount = Spending._of(usage, claim.calls)
            if self._forecast and not usage["cached"]:
                if prompt_is_estimated:
                    amount = replace(self._forecast.if_uncounted(claim.attempt, usage), calls=claim.calls)
                else:
                    self._forecast.learn_image_rate(claim.attempt, usage)
            self.learn(claim.attempt, usage)
            self.charge(amount)

    def _if_lost(self, claim: Claim) -> Spending:
        return replace(self._forecast.if_lost(claim.attempt) if self._forecast else Spending(), calls=claim.calls)

    def _if_all_lost(self) -> Spending:
        claims = self._in_flight
        losses = self._forecast.each_if_lost(map(attrgetter("attempt"), claims)) if self._forecast else []
        usd, tokens = (sum(map(attrgetter(name), losses)) for name in ("usd", "tokens"))
        return Spending(usd, tokens, sum(map(attrgetter("calls"), claims)))

    def _passed_by(self, amount: Spending) -> str | None:
        """The name of a limit that `amount` is over."""
        return next((name for name, limit in self._counted.items() if getattr(amount, name) > limit), None)

    def _refusal(self, name: str, detail: str = "") -> BudgetExceeded:
        spent = getattr(self.spent, name)
        message = f"The budget of {self._limits[name]:g} {name} allows no more: {spent:g} are spent."
        if name != "calls" and (lost := getattr(self._lost, name)):
            message += (
                f" Of those, {lost:g} are an estimate for attempts that were lost but may have been billed. "
                "Each counts its whole reply limit, so lower max_tokens or raise the budget."
            )
        error = BudgetExceeded(message + detail)
        error.budget = self._owner
        return error
