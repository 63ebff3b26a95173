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
    own: see "Where the bound cannot hold" in docs/budgets.md.

    Budgets nest. Each ends the outermost chat inside it, and a chat nested in that one gives no partial answer. A reply
    from a cache costs nothing, but the check comes first, so a call that would not fit is still refused.

    Threads share a budget under the same rule as they share a `durable` run. A spawned process, or one from a fork
    server, is outside the budget. A process that is forked inside a budget with `tokens`, `usd` or `calls` raises
    `RuntimeError` at a model call, unless it opens its own budget, which replaces those that it inherited. A pool may
    fork as late as its first job.

    **Concurrent calls.** A call starts if three things fit together: what is spent, the upper bounds of the calls in
    progress, and a low estimate of its own size. If only the calls in progress are in the way, it waits for them.
    Waiting calls get room in the order in which they came, but a new call that fits does not queue behind them. A sync
    call on an event loop's thread cannot wait, and is refused only if it does not fit beside their estimates. Under
    `tokens` or `usd` the first call goes alone, to show what the server adds. Under `usd`, so does the first call to
    each model that is free or reports its cost only afterwards.

    **A call's upper bound** is taken at the most expensive entry of the config list:

    - Text, tool calls, tools and a schema count a token for each byte of UTF-8, plus the chat template and any overhead
      that earlier replies have shown.
    - An image counts 5,000 tokens, or 50,000 for `gpt-4o-mini`. For a model that is not in the price list it counts
      50,000 until a reply shows the rate, and then six times that rate, within those two figures. With `detail: "low"`
      it counts 3,000 for the `gpt-4o` models, and 5,000 for others, which may ignore the setting.
    - Audio and files count the model's context window, or 2,000,000 tokens if that is unknown.
    - The reply counts `max_tokens` times `n`, or the longest reply so far if that is more. Other spellings, such as
      `max_completion_tokens` and `num_predict`, are understood, also in `extra_body`.
    - Dollars are at the entry's price, with the prompt doubled for a write to the server's cache, or at the rate that
      the model's replies have cost if that is more.

    **A failed attempt** is charged an estimate if it timed out, got a 408, 504 or 524, lost its connection, broke off
    in a stream, got a 200 that is no completion, or was cancelled once it had begun to connect. It costs nothing if it
    got another error status, could not connect, or was cancelled while it waited for the budget or for
    `api_rate_limit`. A call with charged attempts counts once towards `calls`, and a chat's `cost` leaves them out.

    **The estimate** is a generous count of the prompt plus the whole reply limit, at the entry that was asked. So one
    dropped connection can use up a budget that is smaller than `max_tokens`; a refusal says how much of the spending is
    estimated. With no limit, the reply counts as the longest so far, or 256 tokens. The generous count is one and a
    half times the usual count for English, and a token for each byte of other scripts. An image counts as its upper
    bound, but a file, audio or an image for an unlisted model counts as 5,000 tokens. When a server omits its token
    counts, or gives zero or less, the prompt is charged at the generous count and the reply at the usual one.

    Args:
        usd: The most that model calls may cost, in dollars.
        tokens: The most tokens, in and out together.
        calls: The most model calls.
        seconds: How long after the block began a new step may still start.

    Yields:
        The budget. Its `spent` has the `usd`, `tokens`, `calls` and `seconds` so far.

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
