"""Gives results to side-by-side jobs in the order in which the journal has them.

A program may depend on which job ends first, as when it collects answers in a list. A replay would otherwise end them
all at once. The order is kept as far as it can be, but never at the price of a timeout that did not happen the first
time: no result is held back for much longer than its step took.
"""

import itertools
import threading
import time
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from convo.journal._format import CHAT, ROOT, History, Node, Record
from convo.journal._rules import Verdict, has_results, verdict_on
from convo.runtime._drive import blocks_a_loop, sleep, wait_for_signal

# How long a resumed run waits, in all, for jobs that are slower to come than they were.
PATIENCE_SECONDS = 3.0
# How long a job that is not held up needs to get from one step to the next.
MOMENT_SECONDS = 0.05
_POLL_SECONDS = 0.002
_EXTRA_MOMENTS = 4


async def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Whether the condition came true in time. A sync call inside a task cannot wait, as it would stop the others."""
    waited, pause = 0.0, _POLL_SECONDS
    while not condition():
        if waited >= seconds or blocks_a_loop():
            return False
        await sleep(pause)
        waited, pause = waited + pause, min(pause * 1.5, MOMENT_SECONDS)
    return True


class Order:
    """The starts and ends that a replay will come to, and how far it is."""

    def __init__(self, history: History) -> None:
        self._is_concurrent = any(len({each.lane for each in node.children}) > 1 for node in history.nodes.values())
        self._replayed_at, self._fresh_orders = history.replayed_at, history.fresh_orders
        lines = dict(self._lines_to_replay(history.nodes[ROOT], is_expected=True))
        self._unpassed = {line for line, is_expected in lines.items() if is_expected}
        self._unexpected = lines.keys() - self._unpassed
        self._ahead = self._in_order()
        self._passed: list[int] = []
        self._has_written = not history.lines
        self._has_departed = bool(self._fresh_orders)  # from the order of the journal's lines
        self._waiting: dict[int, Future[None]] = {}  # by line
        self._moves = 0  # how often the replay has moved on
        self._moves_at_stall = -1
        self._has_passed_over = False
        self._lock = threading.Lock()
        self._results = itertools.count()
        self._ungiven: dict[int, Future[None] | None] = {}  # by number, with a signal if the next result waits
        self.patience = PATIENCE_SECONDS

    def pass_line(self, line: int) -> None:
        if line in self._unpassed or line in self._unexpected:
            with self._lock:
                self._has_departed |= line in self._unexpected
                self._unexpected.discard(line)
                self._unpassed.discard(line)
                self._passed.append(line)
                self._move_on()

    def take_record(self) -> Record | None:
        """Before a line is written: a record that the run was resumed, and of any other order in which it replayed."""
        if self._has_written and not self._passed:
            return None
        with self._lock:
            self._has_departed |= bool(self._ahead)  # something new is about to come between them
            is_first, passed = not self._has_written, self._passed
            self._passed, self._has_written = [], True
        if self._has_departed:
            return {"type": "replayed", "first": is_first, "lines": passed}
        return {"type": "replayed", "first": True} if is_first else None

    def welcome_job(self) -> None:
        """A job has come, and those that were passed over may be close behind. They get their places back."""
        if self._has_passed_over:
            with self._lock:
                self._ahead, self._has_passed_over = self._in_order(), False
                self._move_on()

    async def turn_to_end(self, node: Node) -> None:
        """Wait until all that came before the end of this step has been replayed."""
        line = node.end_line
        if line not in self._unpassed:
            return
        with self._lock:
            if self._ahead[0] == line:
                return
            if self.patience <= 0 or not self._is_concurrent or blocks_a_loop():
                self._has_departed = True
                return
            turn = self._waiting[line] = Future()
        try:
            for seconds in (min(node.seconds + MOMENT_SECONDS, self.patience), *[MOMENT_SECONDS] * _EXTRA_MOMENTS):
                moves = self._moves
                if await wait_for_signal(turn, seconds):
                    return
                with self._lock:
                    if moves == self._moves:
                        self.patience -= seconds
                        self._pass_over_absent_jobs()
                    self._has_departed = True
        finally:
            with self._lock:
                self._waiting.pop(line, None)

    async def replay_to_settle(self) -> None:
        """Wait while the replay is under way, so that new results come after the recorded ones."""
        while self._ahead and (moves := self._moves) != self._moves_at_stall and not blocks_a_loop():
            if not await wait_until(lambda: self._moves != moves, MOMENT_SECONDS):
                self._moves_at_stall = moves

    async def wait_for_others(self, condition: Callable[[], object]) -> None:
        """Wait for other jobs to make the condition true, while patience lasts."""
        began = time.monotonic()
        if not await wait_until(condition, max(self.patience, MOMENT_SECONDS)):
            self.patience -= time.monotonic() - began

    def new_result(self) -> int:
        """Number a result that is about to be written and synced. `note_given` must follow."""
        with self._lock:
            self._ungiven[number := next(self._results)] = None
        return number

    async def turn_to_give(self, number: int) -> None:
        """Wait a moment for the result before this one to be given."""
        with self._lock:
            if number - 1 not in self._ungiven or blocks_a_loop():
                return
            earlier = self._ungiven[number - 1] = Future()
        await wait_for_signal(earlier, MOMENT_SECONDS)

    def note_given(self, number: int) -> None:
        with self._lock:
            signal = self._ungiven.pop(number)
        if signal is not None:
            signal.set_result(None)

    def _in_order(self) -> deque[int]:
        """As the latest attempt came to them; and those that it did not come to, as the one before did."""

        def place(line: int) -> tuple[int, int, int]:
            at, index = self._replayed_at.get(line, (line, 0))
            return -bisect(self._fresh_orders, at), at, index

        return deque(sorted(self._unpassed, key=place))

    def _move_on(self) -> None:
        self._moves += 1
        while self._ahead and self._ahead[0] not in self._unpassed:
            self._ahead.popleft()
        if self._ahead and (turn := self._waiting.pop(self._ahead[0], None)):
            turn.set_result(None)

    def _pass_over_absent_jobs(self) -> None:
        """They may be waiting for those that are here, as at a semaphore."""
        self._ahead.rotate(-next((index for index, line in enumerate(self._ahead) if line in self._waiting), 0))
        self._has_passed_over = True
        self._move_on()

    def _lines_to_replay(self, parent: Node, *, is_expected: bool) -> Iterator[tuple[int, bool]]:
        """The program need not come to an aftermath, so that is waited for only once it has been replayed."""
        for node in parent.children:
            expected = is_expected and (not node.aftermath_of or node.line in self._replayed_at)
            if node.kind != CHAT and verdict_on(node) in (Verdict.RESULT, Verdict.FAILURE, Verdict.CANCELLATION):
                yield from ((node.line, expected), (node.end_line, expected))
            elif has_results(node) or node.stands:
                yield node.line, expected
                yield from self._lines_to_replay(node, is_expected=expected)
