"""A durable run that is open: its log, what earlier runs recorded, and its settings."""

import itertools
import threading
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import astuple
from typing import Any, Literal, NoReturn

from convo.journal._format import History, Node, Record
from convo.journal._requests import Fingerprints
from convo.journal._store import Log
from convo.runtime._budget import active_budgets
from convo.runtime._drive import blocks_a_loop, run_blocking, sleep
from convo.runtime._errors import JournalError

DoubtPolicy = Literal["stop", "retry", "skip"]

_CHECK_SECONDS = 0.02


class Run:
    def __init__(
        self,
        name: str,
        log: Log,
        *,
        in_doubt: DoubtPolicy = "stop",
        replay_only: bool = False,
        always_waits: bool = False,
        about: dict[str, Any] | None = None,
    ) -> None:
        """`always_waits` makes every question wait for its answer, as approvals do. `about` goes in the first line."""
        self.name = name
        self.in_doubt = in_doubt
        self.replay_only = replay_only
        self.always_waits = always_waits
        self.history = History(log.records)
        self.fingerprints = Fingerprints()
        self.halt: JournalError | None = None
        self.under_way: set[Node] = set()
        self._log = log
        self._lock = threading.Lock()
        self._broken: JournalError | None = None
        self._changed = False
        self._step_ids = itertools.count(max(self.history.nodes) + 1)
        self._chat_ids = itertools.count(min(self.history.nodes) - 1, -1)
        if not log.records:
            self.write(self.history.header_with(about or {}))

    def stop(self, error: JournalError) -> NoReturn:
        """Stop for good. Should the program catch the error and go on, its next step raises it again."""
        self.halt = error
        raise error

    @asynccontextmanager
    async def deferring_stop(self, path: Iterable[Node]) -> AsyncIterator[None]:
        """Delay a `JournalError` until concurrent steps finish. Raising it now would leave them in doubt."""
        try:
            yield
        except JournalError:
            self.under_way.difference_update(path)  # the enclosing steps cannot finish before this one
            while self.under_way and not self._broken and not blocks_a_loop():
                await sleep(_CHECK_SECONDS)
            raise

    def start(self, record: Record, earlier: Node | None) -> Node:
        with self._lock:  # so that steps are numbered in the order of their lines
            ids = self._chat_ids if record["kind"] == "chat" else self._step_ids
            node = earlier or Node(next(ids), record, claimed=True)
            self._append({"type": "started", "id": node.id, **record, **_budget_totals()})
        return node

    def end(self, node: Node, state: str, **fields: Any) -> None:
        self.write({"type": state, "id": node.id, **fields, **_budget_totals()})

    def write(self, record: Record) -> None:
        with self._lock:
            self._append(record)

    async def sync(self) -> None:
        try:
            await run_blocking(self._log.sync)
        except JournalError as error:
            self._broken = error
            self.stop(error)

    def restore_budgets(self, node: Node) -> int:
        """Bring the active budgets up to where they were when the journal ended. Returns how many it knew."""
        marks = (node.end or node.start).get("budgets", {})
        for budget, tag in zip(active_budgets(), marks, strict=False):
            if budget._tag != tag:
                budget._restore(tag, self.history.budgets[tag])
        return len(marks)

    def close(self, error: BaseException | None) -> None:
        ending = {"type": "ended", "error": None if error is None else type(error).__name__}
        earlier = self.history.ending
        try:
            # A pure replay leaves the journal as it found it, even if the program has drifted.
            if (
                not self._broken
                and not self.replay_only
                and (self._changed or (error is None and (not earlier or earlier["error"])))
            ):
                self.write(ending)
                self._log.sync()
        finally:
            with self._lock:
                self.halt = self._broken = JournalError(f"The run {self.name!r} has ended. Finish all work inside it.")
                self._log.close()

    def _append(self, record: Record) -> None:
        if self._broken is not None:  # its last line may be torn, so nothing may follow
            raise self._broken
        if self.replay_only:
            return
        try:
            self._log.append(record | {"time": round(time.time(), 3)})
        except JournalError as error:
            self.halt = self._broken = error
            raise
        self._changed = True


def _budget_totals() -> Record:
    budgets = active_budgets()
    return {"budgets": {budget._tag: astuple(budget.spent) for budget in budgets}} if budgets else {}
