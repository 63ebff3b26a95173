"""Scheduling runs with Temporal: the workflow, the connection, and the scheduler that starts workflows.

A run's workflow has the run's id. Temporal sees that id, a number of seconds and a status, and no more. The workflow
ends when the run ends or needs a person, and an answer starts it again. So a waiting run holds nothing in Temporal.
"""

import asyncio
import logging
import re
from datetime import timedelta
from functools import cache
from typing import Any

from temporalio import workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError

from convo.runtime._errors import ConfigError
from convo.runtime._secrets import redact, remember_secret

ADVANCE = "convo.advance"

_LONGEST_ATTEMPT = timedelta(days=365)  # Temporal insists on one. Heartbeats are what finds a dead worker.
_FIRST_RETRY = timedelta(seconds=0.5)

_CONNECT_SECONDS = 10.0
_CALL_TIMEOUT = timedelta(seconds=3)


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


async def connect(address: str) -> Client:
    """The namespace, TLS and an API key come from Temporal's own variables, such as TEMPORAL_NAMESPACE."""
    if not re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
        raise ConfigError("Give Temporal's address as HOST:PORT, such as 127.0.0.1:7233.")
    try:
        settings = ClientConfig.load_client_connect_config(disable_file=True)
        settings["target_host"] = address
        remember_secret(settings.get("api_key"))
        async with asyncio.timeout(_CONNECT_SECONDS):
            client = await Client.connect(**settings, runtime=_runtime())
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except (RuntimeError, ValueError, OSError, RPCError) as error:
        # A failure to connect is a long dump of Rust values, whose last quotation is the cause.
        quoted = re.findall(r'"([^"]+)"', str(error)) if isinstance(error, RuntimeError) else []
        problem = (quoted[-1] if quoted else str(error) or "no answer").rstrip(".")
        raise ConfigError(
            redact(f"Cannot use Temporal at {address}: {problem}. Check the server and its address.")
        ) from None
    return client


@cache
def _runtime() -> Runtime:
    """At its usual level, Temporal's core prints a long line for every run that has changed hands."""
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(TelemetryFilter("ERROR", "ERROR"))))


class TemporalScheduler:
    """A call that Temporal misses loses nothing: the records say what is due, and workers sweep them."""

    def __init__(self, client: Client, task_queue: str, lease_seconds: float) -> None:
        self.client = client
        self.task_queue = task_queue
        self._lease_seconds = lease_seconds

    async def wake(self, run_id: str) -> None:
        await self._start(run_id, start_signal="wake")

    async def cancel(self, run_id: str) -> None:
        """A worker that has the run sees the request in the records, far sooner than a heartbeat would bring it."""
        await self.wake(run_id)

    async def ensure_started(self, run_id: str) -> bool:
        """Start the run's workflow unless it is running. Unlike `wake`, this adds nothing to a history."""
        return await self._start(run_id)

    async def _start(self, run_id: str, **options: Any) -> bool:
        try:
            await self.client.start_workflow(
                RunWorkflow.run,
                args=[run_id, self._lease_seconds],
                id=run_id,
                task_queue=self.task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=_CALL_TIMEOUT,
                **options,
            )
        except RPCError as error:
            logging.getLogger("convo").warning("%s will go on when Temporal is back: %s", run_id, redact(str(error)))
            return False
        return True
