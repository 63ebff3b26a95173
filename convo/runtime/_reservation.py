"""Keeps one model call, with its retries and fallbacks, within the budgets around it.

An attempt is admitted only if what is spent, the upper bounds of the attempts in flight, and its own likely size all
fit. So when the last one was admitted, everything else was sure to fit: spending passes a cap by that one at most.
An attempt that may have been billed, but brought no usage, is charged an estimate, and the next is admitted afresh.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar, copy_context

from convo.runtime._account import Account, Claim, Waiter, accounts_locked
from convo.runtime._budget import inside_call
from convo.runtime._drive import blocks_a_loop, cancelled, seconds_between_looks, wait_for_signal
from convo.runtime._effects import Completion, ModelCall, prompt_is_estimated
from convo.runtime._errors import Cancelled
from convo.runtime._forecast import Attempt

# A waiter also looks for room unasked: those before it may be too large to fit, or on an event loop that is held up.
# Each waits this long for every call in its line, so a long line costs no more each second than a short one.
_SECONDS_PER_WAITER = 0.02
_SHORTEST_WAIT = 0.02

_current: ContextVar["Reservation | None"] = ContextVar("convo_reservation", default=None)


class Reservation:
    """Room for one model call in each of several accounts. `on_risk` is called whenever more may be at risk."""

    def __init__(self, accounts: Sequence[Account], call: ModelCall, on_risk: Callable[[], None]) -> None:
        self._accounts = accounts
        candidates = call.attempts()
        self._claim = Claim(candidates, candidates[0])
        # A retry is admitted inside the call, where the budgets are hidden.
        context = copy_context()
        self._on_risk: Callable[[], None] = lambda: context.run(on_risk)
        self._is_held = False
        self._failures = 0
        self._was_answered = False
        self._is_over = False
        self.completion: Completion | None = None

    @asynccontextmanager
    async def during_call(self) -> AsyncIterator[None]:
        """Around the call. Takes room first, and at the end charges for `completion`, if that has been set."""
        for each in self._accounts:
            each.check_process()
        token = _current.set(self)
        try:
            await self._take(self._claim.attempt)
            with inside_call():
                yield
        finally:
            self._settle()
            _current.reset(token)

    @asynccontextmanager
    async def during_attempt(
        self, attempt: Attempt, may_be_billed: Callable[[BaseException], bool]
    ) -> AsyncIterator[None]:
        await self._take(attempt)
        failures = self._failures
        try:
            try:
                yield
            finally:
                self._claim.attempt = attempt  # a custom client may have made attempts of its own meanwhile
        except BaseException as error:
            # If one of those failed, it has been accounted for already.
            if self._failures == failures and may_be_billed(error):
                self._charge_lost()
            self._failures += 1
            raise
        self._was_answered = True

    async def _take(self, attempt: Attempt) -> None:
        """Wait for room for `attempt`, unless it is held already. Raises `BudgetExceeded` if there can be none."""
        if self._is_over or (self._is_held and attempt is self._claim.attempt):
            return
        self._claim.attempt = attempt
        can_wait, waiter = not blocks_a_loop(), Waiter()
        try:
            while not self._is_held and (full := self._take_or_join_line(waiter, can_wait)):
                await self._wait(waiter, _SECONDS_PER_WAITER * len(full.line.waiters))
        finally:
            waiter.leave()
        self._on_risk()

    async def _wait(self, waiter: Waiter, seconds: float) -> None:
        """Wait until `waiter` is woken, `seconds` have passed, or a budget's time is up."""
        seconds = max(min(seconds, *(each.seconds_left for each in self._accounts)), _SHORTEST_WAIT)
        while seconds > 0:
            look = min(seconds, seconds_between_looks())
            seconds = 0 if await wait_for_signal(waiter.signal, look) else seconds - look
            if cancelled():
                raise Cancelled("This chat was cancelled.")

    def _take_or_join_line(self, waiter: Waiter, can_wait: bool) -> Account | None:
        """Take room in every account; or else return one that is full, with `waiter` in its line."""
        for each in self._accounts:
            each.check_time()
        wanted = {each: each.likely(self._claim) for each in self._accounts}
        with accounts_locked():
            if self._is_over:  # it was given up on while a thread of its own waited here
                return None
            for each, likely in wanted.items():
                if not each.has_room(likely, can_wait=can_wait):
                    waiter.join(each.line)
                    return each
            for each in self._accounts:
                each.hold(self._claim)
            self._is_held = True
        return None

    def _charge_lost(self) -> None:
        with accounts_locked():
            if self._is_held:
                for each in self._accounts:
                    each.release_lost(self._claim)
                self._is_held, self._claim.calls = False, 0

    def _settle(self) -> None:
        with accounts_locked():
            self._is_over = True
            if (completion := self.completion) is None and self._was_answered:
                self._charge_lost()  # it was interrupted, as while the cache was written
            for each in self._accounts:
                if completion is None:
                    each.release(self._claim)
                else:
                    is_estimated = prompt_is_estimated(completion)
                    each.release_answered(self._claim, completion["usage"], prompt_is_estimated=is_estimated)
            self._is_held = False


def budgeted_attempt(
    attempt: Callable[[], Attempt], may_be_billed: Callable[[BaseException], bool]
) -> AbstractAsyncContextManager[None]:
    """Around each request that a model call sends.

    Args:
        attempt: Gives the request, at the entry that is asked. Only a budget calls it.
        may_be_billed: Whether an attempt that ended in this error may have cost something.
    """
    reservation = _current.get()
    return nullcontext() if reservation is None else reservation.during_attempt(attempt(), may_be_billed)
