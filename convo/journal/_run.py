"""A durable run that is open: its log, what earlier runs recorded, and its settings."""

import itertools
import logging
import os
import shlex
import threading
import time
import warnings
from bisect import bisect
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import astuple
from operator import itemgetter
from typing import Any, Literal, NoReturn
from weakref import WeakKeyDictionary

from convo.journal._format import CHAT, ROOT, Node, Record
from convo.journal._identity import Identities, surroundings_of_caller
from convo.journal._order import Order, wait_until
from convo.journal._prompts import Digested, Tails
from convo.journal._requests import Fingerprints
from convo.journal._rules import causes_of, judged_history
from convo.journal._store import Log
from convo.runtime._budget import Budget, active_budgets
from convo.runtime._drive import run_sync
from convo.runtime._effects import PROMPT_EDITION
from convo.runtime._errors import Halt, JournalError

DoubtPolicy = Literal["stop", "retry", "skip"]

_LONGEST_WAIT_TO_STOP = 600  # seconds, since a step may itself be waiting for the job that has stopped

places = itertools.count(1)


class Run:
    """One attempt at a run, from the opening of its log to its closing.

    Args:
        name: The run's name.
        log: Its records, and where new ones go.
        in_doubt: What to do about a step that a crash left unfinished.
        replay_only: Whether anything that is not recorded is an error.
        always_waits: Whether every question waits for its answer, as approvals do.
        is_whole_process: Whether it is the run of CONVO_RUN, which does not see a `raise SystemExit`.
        about: What goes in the first line.
        hidden_options: Values on the command line that may be secret.
        ignore: Attributes and variables that do not count in telling steps apart.
        digested: From an earlier run, whose conversation this one goes on with.
        tails: What it can carry from the journals of that conversation's earlier runs, and need not store again.
    """

    def __init__(
        self,
        name: str,
        log: Log,
        *,
        in_doubt: DoubtPolicy = "stop",
        replay_only: bool = False,
        always_waits: bool = False,
        is_whole_process: bool = False,
        about: dict[str, Any] | None = None,
        hidden_options: Sequence[str] = (),
        ignore: Sequence[str] = (),
        digested: Digested | None = None,
        tails: Tails | None = None,
    ) -> None:
        self.name = name
        self.in_doubt = in_doubt
        self.replay_only = replay_only
        self.always_waits = always_waits
        self.place = 0 if is_whole_process else next(places)
        self.history = judged_history(log.records)
        self.is_version_1 = self.history.version == 1
        # The run of a whole process opens inside its first step, whose variables are not from before the run.
        self.identities = Identities(self.history, () if is_whole_process else surroundings_of_caller(), ignore)
        self.fingerprints = Fingerprints(self.history, self.identities, hidden_options, digested, tails)
        self._is_whole_process = is_whole_process
        self.order = Order(self.history)
        self.halt: JournalError | None = None
        self.under_way: set[Node] = set()
        self.replayed_setbacks: list[int] = []
        self.first_waits: dict[int, float] = {}  # by step or chat: when something in it first waited to be cancelled
        # Replayed steps that were cancelled before they gave their outcome. That matters only if the run goes on.
        self.withheld: list[Node] = []
        self._log = log
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._opened = time.monotonic()
        self.lines = self.history.lines
        self._reached = [(0.0, 0)]  # when this attempt had come to which line, replayed or new
        self._broken: JournalError | None = None
        self._warned: set[str] = set()
        self._budget_tags: WeakKeyDictionary[Budget, str] = WeakKeyDictionary()
        self._step_ids = itertools.count(max(self.history.nodes) + 1)
        self._chat_ids = itertools.count(min(self.history.nodes) - 1, -1)
        if not log.records:
            self.write(self.history.header_with(about or {}))

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the run."""
        return os.getpid() != self._process

    def skip_replay(self) -> None:
        """Add to the journal without replaying it. With no stored request to match, prompts can be the newest."""
        self.history.nodes[ROOT].children.clear()
        self.history.prompt_edition = PROMPT_EDITION
        self.order = Order(self.history)

    def reach(self, line: int) -> None:
        """Note that the program has been told what this line says."""
        self.order.pass_line(line)
        if line > self._reached[-1][1]:
            self._reached.append((time.perf_counter(), line))

    def line_at(self, moment: float) -> int:
        """How far the program had come at this reading of `time.perf_counter`."""
        return self._reached[bisect(self._reached, moment, key=itemgetter(0)) - 1][1]

    def stop(self, error: JournalError) -> NoReturn:
        """Stop for good. Should the program catch the error and go on, its next step raises it again."""
        self.halt = error
        raise error from None

    def check_not_stopped(self) -> None:
        if self.halt is not None:
            raise self.halt

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            warnings.warn(text, stacklevel=1)

    async def let_others_finish(self, path: Iterable[Node]) -> None:
        """Before a `JournalError` is raised, which would leave concurrent steps in doubt."""
        self.under_way.difference_update(path)  # the enclosing steps cannot finish before this one
        await wait_until(lambda: not self.under_way or self._broken, _LONGEST_WAIT_TO_STOP)

    def start(self, record: Record, earlier: Node | None) -> Node:
        withheld, self.withheld = self.withheld, []
        for node in withheld:
            self.note_cancellation(node)
        with self._lock:  # so that steps are numbered in the order of their lines
            for prompt in self.fingerprints.prompts.take_unwritten() if record["kind"] == "model" else ():
                self._append(prompt)
            node = earlier or Node(next(self._chat_ids if record["kind"] == CHAT else self._step_ids), record)
            self._append({"type": "started", "id": node.id, **record, **self._budget_totals()})
        return node

    def note(self, kind: str, node: Node | None = None, **fields: Any) -> None:
        """Write a record, with what the budgets have spent."""
        with self._lock:
            self._append({"type": kind, **({"id": node.id} if node else {}), **fields, **self._budget_totals()})

    def note_cancellation(self, node: Node, *, began: bool = True) -> None:
        if self._broken is None:
            self.note("cancelled", node, began=began, after=round(time.monotonic() - self._opened, 3))

    async def finish(self, node: Node, **fields: Any) -> None:
        """Make a result safe. Results are given in the order of their lines, whichever sync returns first."""
        number = self.order.new_result()
        try:
            self.note("finished", node, **fields)
            self.under_way.discard(node)
            await self.sync()
            await self.order.turn_to_give(number)
        finally:
            self.order.note_given(number)

    def write(self, record: Record) -> None:
        with self._lock:
            self._append(record)

    async def sync(self) -> None:
        try:
            await self._log.sync()
        except JournalError as error:
            self._broken = error
            self.stop(error)

    def restore_budgets(self, node: Node | None) -> int:
        """Bring the active budgets up to where they were when the journal ended.

        Args:
            node: The record that the program has asked for under them, or None for a new request.

        Returns:
            How many of them that record knew.
        """
        recorded = list((node.end or node.start).get("budgets", ())) if node else []
        for budget, tag in itertools.zip_longest(active_budgets(), recorded):
            if budget is not None and budget not in self._budget_tags:
                self._adopt(budget, tag)
        return len(recorded)

    def close(self, error: BaseException | None) -> None:
        run_sync(self.a_close(error))

    async def a_close(self, error: BaseException | None) -> None:
        if self.is_inherited:  # the log is the parent's
            return
        with closing(self._log):
            try:
                has_written = not self._broken and not self.replay_only and self._write_ending(error)
            finally:
                with self._lock:
                    self.halt = self._broken = JournalError(
                        f"The run {self.name!r} has ended. Finish all work inside it."
                    )
            if has_written:
                await self._log.sync()

    def _write_ending(self, error: BaseException | None) -> bool:
        ending: Record = {"type": "ended", "error": None if error is None else type(error).__name__}
        if causes := causes_of(error, self.name):
            ending["causes"] = causes
        elif isinstance(error, Exception | SystemExit) and not isinstance(error, Halt):
            ending["untraced"] = True
            self._suggest_a_retry()
        elif error is None and self._is_whole_process:
            ending["exit_unknown"] = True
        elif error is None:
            for node in self.under_way.copy():  # a thread that the program has given up on
                self.note_cancellation(node)
        earlier = self.history.ending
        # A pure replay leaves the journal as it found it, even if the program has drifted.
        has_news = causes or (self.replayed_setbacks and "untraced" in ending) or self.lines > self.history.lines
        if has_news or (error is None and (not earlier or earlier["error"])):
            self.write(ending | ({"began_as": began} if (began := self.identities.changed_in_place()) else {}))
            return True
        return False

    def _suggest_a_retry(self) -> None:
        if self.replayed_setbacks:
            logging.getLogger("convo").warning(
                "The run %s replayed the failure of step %s, since the program had gone on after it. "
                "If that is what ended the run, try it again with: convo runs answer %s --step N retry",
                *(self.name, ", ".join(map(str, self.replayed_setbacks)), shlex.quote(self.name)),
            )

    def _adopt(self, budget: Budget, recorded_tag: str | None) -> None:
        with self._lock:
            if budget in self._budget_tags:
                return
            tag, taken = recorded_tag or budget._tag, set(self._budget_tags.values())
            if recorded_tag is None and tag in taken:  # its job has taken over work from another
                tag = f"{tag}+{self.lines}"
            if tag in self.history.budgets:
                budget._restore(self.history.budgets[tag])
            self._budget_tags[budget] = tag

    def _budget_totals(self) -> Record:
        tags = self._budget_tags
        totals = {tags[each]: astuple(each._at_risk()) for each in active_budgets() if each in tags}
        return {"budgets": totals} if totals else {}

    def _append(self, record: Record) -> None:
        if self._broken is not None:  # its last line may be torn, so nothing may follow
            raise self._broken
        if self.replay_only:
            return
        if record["type"] not in ("run", "ended") and (replayed := self.order.take_record()):
            self._append(replayed)
        try:
            self._log.append(record | {"time": round(time.time(), 3)})
        except JournalError as error:
            self.halt = self._broken = error
            raise
        if record["type"] != "run":
            self.lines += 1
            self.reach(self.lines)
