"""Keeps one model call, with its retries and fallbacks, within the budgets around it.

An attempt is admitted only if what is spent, the upper bounds of the attempts in flight, and its own likely size all
fit. So when the last one was admitted, everything else was sure to fit: spending passes a cap by that one at most.
An attempt that may have been billed, but brought no usage, is charged an estimate, and the next is admitted afresh.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar, copy_context
from dataclasses import replace
from functools import cached_property, partial

from convo.runtime._budget import Budget, Hold, accounts_locked, check_time, inside_call
from convo.runtime._chat import Usage
from convo.runtime._drive import blocks_a_loop, cancelled, sleep
from convo.runtime._effects import ModelCall
from convo.runtime._errors import Cancelled
from convo.runtime._forecast import CallSize, Quote, Spending

_WAIT_SECONDS = 0.02

_current: ContextVar["Reservation | None"] = ContextVar("convo_reservation", default=None)


class Reservation:
    """Room for one model call in each of several budgets. `on_admitted` is called each time that room is taken."""

    def __init__(self, budgets: Sequence[Budget], call: ModelCall, on_admitted: Callable[[], None]) -> None:
        self._budgets = budgets
        self._call = call
        # A retry is admitted inside the call, where the budgets are hidden.
        context = copy_context()
        self._on_admitted: Callable[[], None] = lambda: context.run(on_admitted)
        self._held: dict[Budget, Hold] = {}
        self._calls = 1  # 0 once the call has been counted
        self._failures = 0
        self._was_answered = False
        self._is_over = False
        self.usage: Usage | None = None

    @asynccontextmanager
    async def during_call(self) -> AsyncIterator[None]:
        """Around the call. Takes room first, and at the end charges `usage`, if that has been set."""
        for each in self._budgets:
            each._check_process()
        token = _current.set(self)
        try:
            await self._take()
            with inside_call():
                yield
        finally:
            self._settle()
            _current.reset(token)

    async def _take(self) -> None:
        """Wait for room for an attempt, unless it is held already. Raises `BudgetExceeded` if there can be none."""
        can_wait = not blocks_a_loop()
        while not (self._held or self._is_over):
            check_time(self._budgets)
            if self._try_to_take(can_wait):
                self._on_admitted()
                return
            await sleep(_WAIT_SECONDS)
            if cancelled():
                raise Cancelled("This chat was cancelled.")

    @cached_property
    def _size(self) -> CallSize:
        return self._call.size()

    def _try_to_take(self, can_wait: bool) -> bool:
        # Outside the lock, since the first use of a size or a price is slow.
        wanted = {each: self._likely(each) for each in self._budgets}
        with accounts_locked():
            if not all(each._has_room(likely, can_wait=can_wait) for each, likely in wanted.items()):
                return False
            self._held = self._held or {each: self._hold(each) for each in self._budgets}
            for each, hold in self._held.items():
                each._in_flight.add(hold)
        return True

    def _likely(self, budget: Budget) -> Spending:
        amount = budget._forecast.likely(self._size, self._call.quote) if budget._forecast else Spending()
        return replace(amount, calls=self._calls)

    def _hold(self, budget: Budget) -> Hold:
        if_lost = self._if_lost(budget, self._call.quote)
        if budget._forecast is None:
            return Hold(if_lost, if_lost, is_bounded=True)
        call = self._call.model, self._size, self._call.quote
        most = replace(budget._forecast.most(*call), calls=self._calls)
        return Hold(most, if_lost, is_bounded=budget._forecast.can_bound(*call))

    def _if_lost(self, budget: Budget, quote: Quote) -> Spending:
        amount = budget._forecast.if_lost(self._call.model, self._size, quote) if budget._forecast else Spending()
        return replace(amount, calls=self._calls)

    def _charge_lost(self, quote: Quote) -> None:
        with accounts_locked():
            if self._held:
                self._release(partial(self._if_lost, quote=quote))
                self._calls = 0

    def _settle(self) -> None:
        with accounts_locked():
            self._is_over = True
            if (usage := self.usage) is not None:
                for each in self._budgets:
                    if each._forecast:
                        each._forecast.learn(self._call.model, self._size, self._call.quote, usage)
                self._release(lambda _: Spending._of(usage, self._calls))
            elif self._was_answered:  # and then interrupted, as while the cache was written
                self._charge_lost(self._call.quote)
            else:
                self._release(lambda _: Spending())

    def _release(self, amount: Callable[[Budget], Spending]) -> None:
        for each in self._budgets:
            if each in self._held:
                each._in_flight.remove(self._held.pop(each))
            each._settled = each._settled._plus(amount(each))


@asynccontextmanager
async def budgeted_attempt(quote: Quote, may_be_billed: Callable[[BaseException], bool]) -> AsyncIterator[None]:
    """Around each request that a model call sends.

    Args:
        quote: The price at the entry that is asked.
        may_be_billed: Whether an attempt that ended in this error may have cost something.
    """
    if (reservation := _current.get()) is None:
        yield
        return
    await reservation._take()
    failures = reservation._failures
    try:
        yield
    except BaseException as error:
        # If a custom client's own model call failed, that attempt has been accounted for already.
        if reservation._failures == failures and may_be_billed(error):
            reservation._charge_lost(quote)
        reservation._failures += 1
        raise
    reservation._was_answered = True
