"""Asks Temporal to have runs taken forward."""

import asyncio
import logging
import re
from datetime import timedelta
from functools import cache
from typing import Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError

from convo.runtime._errors import ConfigError
from convo.runtime._secrets import redact, remember_secret
from convo.service._cluster._workflow import RunWorkflow

_CONNECT_SECONDS = 10.0
_CALL_TIMEOUT = timedelta(seconds=3)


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

    async def keep_going(self, run_id: str) -> bool:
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
