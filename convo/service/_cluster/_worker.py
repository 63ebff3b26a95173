"""A worker: takes runs from Temporal, and works on each for as long as it holds that run's lease in Redis.

The lease alone says who has a run. Temporal giving up on an attempt, as after an outage of its own, stops nothing here:
that would leave a tool in doubt for no reason. Its next attempt finds the lease taken, and is retried until it is free.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker as TemporalWorker

from convo.journal._errors import RunBusyError
from convo.journal._redis import Lease, RedisStore
from convo.runtime._errors import JournalError
from convo.runtime._secrets import redact
from convo.service._cluster._backend import Cluster
from convo.service._cluster._records import RedisRecords
from convo.service._cluster._temporal import ADVANCE, RunWorkflow
from convo.service._runner import Outcome, Runner
from convo.service._teams import Teams

_WATCH_SECONDS = 0.2
_BEATS_IN_A_LEASE = 4


@dataclass(eq=False)
class _Attempt:
    lease: Lease
    task: "asyncio.Task[Outcome]"
    is_stopping: bool = False

    def stop(self) -> None:
        if not self.is_stopping:  # a second cancel would cut the clean-up short
            self.is_stopping = True
            self.task.cancel()


class Worker:
    def __init__(self, cluster: Cluster, teams: Teams, *, most_runs: int, grace_seconds: float) -> None:
        self._cluster = cluster
        self._teams = teams
        self._grace_seconds = grace_seconds
        self._journals = RedisStore(cluster.server, cluster.lease_seconds)
        self._attempts: set[_Attempt] = set()
        self._leaves_at = float("inf")
        self._beat_seconds = cluster.lease_seconds / _BEATS_IN_A_LEASE
        self._temporal = TemporalWorker(
            cluster.scheduler.client,
            task_queue=cluster.scheduler.task_queue,
            workflows=[RunWorkflow],
            activities=[self._advance],
            max_concurrent_activities=most_runs,
            max_cached_workflows=0,  # a cached workflow's next task would wait for this worker, even if it is dead
            max_heartbeat_throttle_interval=timedelta(seconds=self._beat_seconds),
            disable_eager_activity_execution=True,
            # Steps the workflow on the loop. Otherwise each step takes a thread, and one that a busy or frozen
            # process holds up for two seconds is reported as a deadlock.
            debug_mode=True,
        )

    async def work(self, stop: asyncio.Event) -> None:
        """Until `stop` is set. Runs then get the grace period to end, and the rest go on elsewhere."""
        chores = [
            asyncio.create_task(_every(_WATCH_SECONDS, self._stop_lost_or_cancelled)),
            asyncio.create_task(_every(self._beat_seconds, self._sweep)),
            asyncio.create_task(_every(self._beat_seconds, self._stop_erased_kernels)),
        ]
        try:
            async with self._temporal:
                try:
                    await stop.wait()
                finally:
                    self._leaves_at = time.monotonic() + self._grace_seconds
        finally:
            for chore in chores:
                chore.cancel()
            await self._teams.kernels.stop_all()

    @activity.defn(name=ADVANCE)
    async def _advance(self, run_id: str) -> str:
        attempt = asyncio.create_task(self._attempt(run_id))
        while not attempt.done():
            activity.heartbeat()
            with suppress(asyncio.CancelledError):  # the lease alone says who works on a run
                await asyncio.wait([attempt], timeout=self._beat_seconds)
        try:
            return attempt.result()
        except (Exception, asyncio.CancelledError) as error:
            if not isinstance(error, RunBusyError | asyncio.CancelledError):
                logging.getLogger("convo").warning("%s will be tried again: %s", run_id, redact(repr(error)))
            # Only its kind, since a message may quote the run. Temporal's own report of it would be a traceback.
            raise ApplicationError(type(error).__name__, category=ApplicationErrorCategory.BENIGN) from None

    async def _attempt(self, run_id: str) -> str:
        if await self._cluster.records.get(run_id) is None:
            return "unknown"  # Redis has lost it, and no retry would bring it back
        lease = await self._journals.acquire(run_id)
        runner = Runner(RedisRecords(self._cluster.server, lease), self._journals.under(lease), self._teams)
        self._attempts.add(attempt := _Attempt(lease, asyncio.create_task(runner.advance(run_id))))
        try:
            outcome = await attempt.task
        finally:
            self._attempts.discard(attempt)
            await lease.release()
        if following := await runner.next_turn(run_id):
            await self._cluster.scheduler.wake(following)
        return outcome

    async def _stop_lost_or_cancelled(self) -> None:
        attempts = list(self._attempts)
        for attempt in attempts:
            if attempt.lease.is_lost or time.monotonic() >= self._leaves_at:
                attempt.stop()
        if attempts:
            cancelled = await self._cluster.records.cancelled([attempt.lease.name for attempt in attempts])
            for attempt in attempts:
                if attempt.lease.name in cancelled:
                    attempt.stop()

    async def _stop_erased_kernels(self) -> None:
        await self._teams.kernels.stop_erased(self._cluster.records)

    async def _sweep(self) -> None:
        """Find the runs whose wake was lost: a replica died after accepting them, or Temporal was down."""
        for run_id in await self._cluster.records.overdue(self._cluster.lease_seconds):
            if not await self._cluster.scheduler.ensure_started(run_id):
                return


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    failing = False
    while True:
        try:
            await chore()
            failing = False
        except JournalError as error:
            if not failing:
                logging.getLogger("convo").warning("%s", error)
            failing = True
        await asyncio.sleep(seconds)
