"""Keeps a session's kernels between the attempts at its runs, each of which builds a new team.

A kernel is given only to the attempt that directly follows the one that used it. If another process has had the session
in between, the kernel lacks that work, so it is stopped, and the model is told.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from convo.agents._code_runner import CodeRunner, code_runner_of
from convo.coding._gated import mark_state_kept, mark_state_lost
from convo.runtime._drive import run_blocking
from convo.runtime._errors import ConfigError
from convo.service._errors import log_fault
from convo.service._records import Records, RunRecord, runs_of
from convo.teams._roster import roster_of
from convo.teams._team import Team

MAX_KERNELS = 8
KERNEL_IDLE_SECONDS = 1800.0


class _Idle(NamedTuple):
    executors: dict[str, Any]  # by the label of the agent that has it
    run_id: str
    attempt: int
    timer: asyncio.TimerHandle


class Kernels:
    """The idle kernels of one process. Those in use are not counted."""

    def __init__(self, most: int = MAX_KERNELS, idle_seconds: float = KERNEL_IDLE_SECONDS) -> None:
        if not (most >= 0 and idle_seconds >= 0):
            raise ConfigError("max_kernels and kernel_idle_seconds must be 0 or more.")
        self._most = most
        self._idle_seconds = idle_seconds
        self._idle: dict[str, _Idle] = {}  # by session, the longest idle first
        self._first_sessions: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._stopping: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lent(self, team: Team, run: RunRecord, records: Records, *, has_run_code: bool) -> AsyncIterator[None]:
        """Give the team its session's kernels, and take them back before it is closed."""
        runners = self.claim(team, run.session)
        kept = await self._take(run, records)
        for label, runner in runners.items():
            if label in kept:
                unused, runner.named_executor = runner.executor(), kept[label]
                mark_state_kept(runner.executor())
                self._stop_soon({unused} - set(kept.values()))
            elif has_run_code:
                mark_state_lost(runner.executor())
        self._stop_soon(set(kept.values()) - {runner.executor() for runner in runners.values()})
        try:
            yield
        finally:
            # An executor of the user's own has no `_kernel`, and may have state at any time.
            started = {label: each for label, each in runners.items() if getattr(each.executor(), "_kernel", True)}
            if started:
                self._keep(run, {label: runner.release() for label, runner in started.items()})

    def claim(self, team: Team, session: str) -> dict[str, CodeRunner]:
        """The team's runners whose kernels may last, by label.

        One executor that a factory gives to every team is not among them, or sessions would see each other's variables.
        """
        runners = {label: code_runner_of(agent) for agent, label in roster_of(team._agents()).items()}
        return {
            label: runner
            for label, runner in runners.items()
            if runner
            and getattr(runner.named_executor, "keeps_state", False)
            and self._first_sessions.setdefault(runner.named_executor, session) == session
        }

    async def stop(self, *sessions: str) -> None:
        """Stop these sessions' idle kernels, and wait until they have gone."""
        for session in sessions:
            self._drop(session)
        if self._stopping:
            await asyncio.wait(self._stopping)

    async def stop_all(self) -> None:
        await self.stop(*self._idle)

    async def stop_erased(self, records: Records) -> None:
        """Stop the kernels of sessions that another process has erased."""
        for session, idle in list(self._idle.items()):
            if await records.get(idle.run_id) is None and self._idle.get(session) is idle:
                self._drop(session)

    async def _take(self, run: RunRecord, records: Records) -> dict[str, Any]:
        if run.session not in self._idle:
            return {}
        previous = await _previous_attempt(run, records)
        if (idle := self._idle.get(run.session)) is None or (idle.run_id, idle.attempt) != previous:
            self._drop(run.session)
            return {}
        self._idle.pop(run.session).timer.cancel()
        return idle.executors

    def _keep(self, run: RunRecord, executors: dict[str, Any]) -> None:
        self._drop(run.session)
        timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._drop, run.session)
        self._idle[run.session] = _Idle(executors, run.id, run.state.attempt, timer)
        while len(self._idle) > self._most:
            self._drop(next(iter(self._idle)))

    def _drop(self, session: str) -> None:
        if idle := self._idle.pop(session, None):
            idle.timer.cancel()
            self._stop_soon(set(idle.executors.values()))

    def _stop_soon(self, executors: Iterable[Any]) -> None:
        for executor in executors:
            self._stopping.add(task := asyncio.create_task(_stop(executor)))
            task.add_done_callback(self._stopping.discard)


async def _previous_attempt(run: RunRecord, records: Records) -> tuple[str, int] | None:
    """The run and the number of the session's attempt before this one."""
    if run.state.attempt > 1:
        return run.id, run.state.attempt - 1
    async for earlier in runs_of(records, run.owner, run.session, before=run.id):
        if earlier.state.attempt:
            return earlier.id, earlier.state.attempt
    return None


async def _stop(executor: Any) -> None:
    try:
        if stop := getattr(executor, "stop", None):
            await run_blocking(stop)
    except Exception as error:
        log_fault("Stopping a kernel", error)
