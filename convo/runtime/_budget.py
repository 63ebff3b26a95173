"""Limits on what a block of code may spend."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from convo.runtime._account import Account
from convo.runtime._chat import Usage, current_chat
from convo.runtime._effects import ModelCall, recorder
from convo.runtime._errors import BudgetExceeded, ConfigError
from convo.runtime._forecast import Spending
from convo.runtime._job_starts import follow_job_starts
from convo.runtime._jobs import Ambient

_active: Ambient[tuple["Budget", ...]] = Ambient("convo_budgets")
_around_call: Ambient[tuple["Budget", ...]] = Ambient("convo_budgets_around_call")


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
        self._tag = journal.budget_tag() if (journal := recorder.get()) else f"outside:{len(_own_budgets())}"
        self._outer_chat = current_chat()
        self._account = Account(self._limits, self)

    @property
    def spent(self) -> Spending:
        return self._account.spent

    # The methods below are for a journal.

    def _at_risk(self) -> Spending:
        return self._account.at_risk()

    def _restore(self, earlier: Sequence[float]) -> None:
        self._account.restore(earlier)

    def _charge(self, usage: Usage) -> None:
        self._account.charge(Spending._of(usage))

    def _learn(self, call: ModelCall, usage: Usage) -> None:
        self._account.learn(call.attempts()[0], usage)


@contextmanager
def budget(
    *, usd: float | None = None, tokens: int | None = None, calls: int | None = None, seconds: float | None = None
) -> Iterator[Budget]:
    """Limit everything inside a `with` block. A chat that runs out ends with `stop_reason == "budget"`.

    A model call is refused if it is likely to pass a limit. With `max_tokens` set, spending passes `tokens` or `usd` by
    at most one call, except where a bill cannot be foreseen, as when a server reports no usage or runs tools of its
    own: see "Where the bound cannot hold" in docs/budgets.md. Replies from a cache count for nothing.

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
    with _active.using((*_own_budgets(), made), reach_threads=True, inherited=True):
        try:
            yield made
        finally:
            made._account.stop_clock()


def active_budgets() -> tuple[Budget, ...]:
    return _active.get() or ()


def _own_budgets() -> list[Budget]:
    """A budget that a forked process opens replaces its parent's, which may have ended long ago."""
    return [each for each in active_budgets() if not each._account.is_inherited]


def active_accounts() -> list[Account]:
    return [each._account for each in active_budgets()]


@contextmanager
def inside_call() -> Iterator[None]:
    """A model call is paid for as a whole, though a custom client may call models itself. Only time still counts."""
    with _around_call.using(active_budgets()), _active.using(()):
        yield


def check_time(budgets: Sequence[Budget], ahead: float = 0) -> None:
    for each in budgets:
        each._account.check_time(ahead)


def check_time_to_retry(wait: float) -> None:
    check_time(_around_call.get() or (), wait)


def ends_this_chat(error: BudgetExceeded) -> bool:
    """A budget ends the outermost chat inside it. The chats nested in that one give no half-made answer."""
    chat = current_chat()
    return chat is not None and (chat.parent is None or chat.parent is getattr(error.budget, "_outer_chat", None))
