"""Whatever an evaluation pays for is a durable run: one for each case, and one for each verdict of a model.

A run that came to its end has its outcome in its journal's `about`. So it is scored again without being replayed, and
its tokens, cost and time are those that the journal recorded.
"""

import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import astuple, dataclass
from functools import reduce
from typing import Any

from convo.io.base import IOStream
from convo.journal import _manage
from convo.journal._durable import WithoutInput, open_run, running
from convo.journal._format import History
from convo.journal._rules import judged_history
from convo.journal._run import DoubtPolicy
from convo.journal._store import FileStore
from convo.runtime._budget import active_budgets, check_time
from convo.runtime._errors import BudgetExceeded
from convo.runtime._forecast import Spending

Facts = dict[str, Any]

EVALUATION_KEY = "convo_eval"  # in a journal's `about`, the name of the evaluation
_OUTCOME_KEY = "outcome"


@dataclass(frozen=True)
class Recorded:
    """What a journal says of its run. The default is a run that has not begun."""

    about: Facts | None = None
    calls: int = 0
    tokens: int = 0  # unlike `paid`, these two count replies from a cache
    paid: Spending = Spending()  # noqa: RUF009 - it is frozen
    periods: tuple[tuple[float, float], ...] = ()  # when each step began and ended

    @property
    def outcome(self) -> Facts | None:
        return (self.about or {}).get(_OUTCOME_KEY)


class Runs:
    """The runs of the evaluation `name`, under the budgets that are active now."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._store = FileStore()
        self._budgets = active_budgets()
        self._refusal: BudgetExceeded | None = None
        found = {run: self._read(run) for run in self._store.names() if run.startswith(f"{name}.")}
        self._recorded = {run: each for run, each in found.items() if (each.about or {}).get(EVALUATION_KEY) == name}

    def __getitem__(self, run: str) -> Recorded:
        return self._recorded.get(run, Recorded())

    @property
    def has_replies(self) -> bool:
        return any(each.calls for each in self._recorded.values())

    def count_earlier_spending(self) -> None:
        """A budget is for the whole evaluation, however often that is started."""
        earlier = reduce(Spending._plus, (each.paid for each in self._recorded.values()), Spending())
        for budget in self._budgets:
            seconds = budget.spent.seconds + busy_seconds(self._recorded.values())
            budget._restore((*astuple(budget.spent._plus(earlier))[:3], seconds))

    async def outcome(
        self,
        run: str,
        begin: Callable[[], Awaitable[Facts]],
        work: Callable[[Facts], Awaitable[Facts]],
        in_doubt: DoubtPolicy | None = None,
    ) -> Facts:
        """The stored outcome of a run, which is first begun or resumed if it has none.

        Args:
            run: Its name.
            begin: Called once, before a new run. It gives the facts to store for `work`.
            work: What is journalled. It gives the outcome.
            in_doubt: What to do with a step that a kill cut short. By default CONVO_IN_DOUBT, or else to retry it.

        Raises:
            BudgetExceeded: If the evaluation's budget has stopped this run, or an earlier one.
        """
        if (stored := self[run].outcome) is not None:
            return stored
        if self._refusal:
            raise BudgetExceeded(str(self._refusal))
        about = self[run].about or {EVALUATION_KEY: self.name} | await begin()
        policy: Any = in_doubt or os.environ.get("CONVO_IN_DOUBT") or "retry"
        journal = open_run(run, self._store, in_doubt=policy, about=about)
        try:
            with running(journal), IOStream.set_default(WithoutInput()):
                outcome = await work(about)
                refusal = self._refusal_in(run) if outcome.get("stop_reason") == "budget" else None
                if refusal is None:
                    journal.write(journal.history.header_with(about | {_OUTCOME_KEY: outcome}))
        except BudgetExceeded as error:
            if error.budget in self._budgets:
                self._refusal = error
            raise
        finally:
            self._recorded[run] = self._read(run)
        if refusal:
            self._refusal = refusal
            raise refusal
        return self[run].outcome or {}  # as it was stored, with no key in it

    def _refusal_in(self, run: str) -> BudgetExceeded | None:
        """Why the evaluation's budget stopped a chat. None if the team's own did, which is a limit like any other."""
        for step in _manage.history_of(self._store, run).steps:
            if step.end.get("refused_by", len(self._budgets)) < len(self._budgets):
                return BudgetExceeded(step.end["message"])
        try:
            check_time(self._budgets)  # this refusal comes before a step is on record
        except BudgetExceeded as error:
            return error
        return None

    def _read(self, run: str) -> Recorded:
        records = self._store.read(run)
        return _recorded_in(judged_history(records)) if records else Recorded()


def _recorded_in(history: History) -> Recorded:
    usages = [step.end["result"]["usage"] for step in history.steps if step.kind == "model" and "result" in step.end]
    ends = [(step, step.end or step.cancellation) for step in history.steps if step.kind != "question"]
    return Recorded(
        _manage.about(history),
        len(usages),
        sum(usage["total_tokens"] for usage in usages),
        reduce(Spending._plus, map(Spending._of, usages), Spending()),
        tuple((end["time"] - step.seconds, end["time"]) for step, end in ends if end),
    )


def busy_seconds(runs: Iterable[Recorded]) -> float:
    """For how long at least one step was under way. Runs side by side count once, and pauses not at all."""
    total = counted_to = 0.0
    for start, end in sorted(period for run in runs for period in run.periods):
        total += max(end - max(start, counted_to), 0)
        counted_to = max(end, counted_to)
    return round(total, 3)
