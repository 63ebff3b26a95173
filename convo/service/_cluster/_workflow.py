"""The workflow of a run, whose id is the run's. Temporal sees that id, a number of seconds and a status, and no more.

It ends when the run ends or needs a person, and an answer starts it again. So a waiting run holds nothing in Temporal,
and no history grows.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ADVANCE = "convo.advance"

_LONGEST_ATTEMPT = timedelta(days=365)  # Temporal insists on one. Heartbeats are what finds a dead worker.
_FIRST_RETRY = timedelta(seconds=0.5)


# None of a user's code runs here, and the sandbox would import convo anew for every run.
@workflow.defn(name="convo.run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = True

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run_id: str, lease_seconds: float) -> str:
        lease, outcome = timedelta(seconds=lease_seconds), ""
        retries = RetryPolicy(initial_interval=_FIRST_RETRY, maximum_interval=max(_FIRST_RETRY, lease / 4))
        while self._woken:
            self._woken = False
            outcome = await workflow.execute_activity(
                ADVANCE, run_id, start_to_close_timeout=_LONGEST_ATTEMPT, heartbeat_timeout=lease, retry_policy=retries
            )
        return outcome
