"""A backend is a store of records and a scheduler of runs. This is the one for one machine; see also `_cluster`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple, Protocol

from convo.journal._store import FileStore, Store
from convo.runtime._limits import service_home
from convo.runtime._secrets import keep_private, redact
from convo.service._records import NoSuchRunError, Records
from convo.service._runner import Runner
from convo.service._sqlite import open_records
from convo.service._teams import Teams

_GRACE_SECONDS = 5.0
_RETRY_SECONDS = 5.0


class Scheduler(Protocol):
    """Has runs advanced. What to do is already in the records, so both calls are safe to repeat, on any run."""

    async def wake(self, run_id: str) -> None:
        """See that a call of `Runner.advance` begins after now, and that `Runner.next_turn` is woken after it."""

    async def cancel(self, run_id: str) -> None:
        """Cancel the call of `Runner.advance` that is under way, if any, and wake the run."""


@asynccontextmanager
async def _local_scheduler(runner: Runner, records: Records) -> AsyncIterator[Scheduler]:
    scheduler = _LocalScheduler(runner)
    try:
        for run_id in await records.unfinished():
            await scheduler.wake(run_id)
        yield scheduler
    finally:
        await scheduler.close()


class _LocalScheduler:
    """Keeps a task for each run that can advance. A run that is waiting has none."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._advancing: dict[str, asyncio.Task[object]] = {}
        self._woken: set[str] = set()
        self._closing = False

    async def wake(self, run_id: str) -> None:
        self._woken.add(run_id)
        if run_id not in self._tasks and not self._closing:
            self._tasks[run_id] = asyncio.create_task(self._advance_while_woken(run_id))

    async def cancel(self, run_id: str) -> None:
        if advancing := self._advancing.pop(run_id, None):  # taken out, since a second cancel would stop the clean-up
            advancing.cancel()
        await self.wake(run_id)

    async def close(self) -> None:
        """Give runs a grace period to end. The rest resume at the next start."""
        self._closing = True
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=_GRACE_SECONDS)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _advance_while_woken(self, run_id: str) -> None:
        try:
            while run_id in self._woken and not self._closing:
                self._woken.discard(run_id)
                try:
                    await self._advance(run_id)
                except NoSuchRunError:  # its session has just been erased
                    return
                except Exception as error:  # a store is out of order, as on a full disk
                    logging.getLogger("convo").error("%s will be tried again: %s", run_id, redact(repr(error)))
                    self._woken.add(run_id)
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            del self._tasks[run_id]

    async def _advance(self, run_id: str) -> None:
        advancing = self._advancing[run_id] = asyncio.create_task(self._runner.advance(run_id))
        try:
            await advancing
        except asyncio.CancelledError:
            if self._closing:
                raise
        finally:
            self._advancing.pop(run_id, None)
        if following := await self._runner.next_turn(run_id):
            await self.wake(following)


class Backend(NamedTuple):
    records: Records
    scheduler: Scheduler
    journals: Store


# Entered when the app starts, on its event loop, and left when it stops.
OpenBackend = Callable[[Teams], AbstractAsyncContextManager[Backend]]


@asynccontextmanager
async def one_machine(teams: Teams) -> AsyncIterator[Backend]:
    home = service_home()
    with open_records(home) as records:
        for path in home.glob("records.*"):
            keep_private(path)
        await teams.check()
        journals = FileStore(home)
        try:
            async with _local_scheduler(Runner(records, journals, teams), records) as scheduler:
                yield Backend(records, scheduler, journals)
        finally:
            await teams.kernels.stop_all()
