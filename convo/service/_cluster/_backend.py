"""Joins a cluster, as a replica of the service or as a worker."""

import logging
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, NamedTuple

from fastapi import FastAPI, Request, Response

from convo.journal._redis import LEASE_SECONDS, RedisStore, Server, StoreUnavailableError
from convo.runtime._drive import run_blocking
from convo.runtime._errors import ConfigError, JournalError
from convo.service._app import build_app
from convo.service._backend import Backend
from convo.service._cluster._records import RedisRecords
from convo.service._cluster._temporal import TemporalScheduler, connect
from convo.service._errors import Refusal
from convo.service._teams import Teams

_SHORTEST_LEASE, _LONGEST_LEASE = 1, 3600


class Cluster(NamedTuple):
    server: Server
    records: RedisRecords
    scheduler: TemporalScheduler
    lease_seconds: float


def replica_app(teams: Teams, temporal: str, redis: str, **options: Any) -> FastAPI:
    """A replica runs no team, so it needs no sandbox."""

    @asynccontextmanager
    async def many_machines(_: Teams) -> AsyncIterator[Backend]:
        async with joined(temporal, redis) as cluster:
            yield Backend(cluster.records, cluster.scheduler, RedisStore(cluster.server, cluster.lease_seconds))

    async def unavailable(_: Request, error: Exception) -> Response:
        logging.getLogger("convo").warning("%s", error)
        advice = "The service cannot reach its store just now. Try again, with the same Idempotency-Key if any."
        return Refusal(503, advice, headers={"Retry-After": "1"}).response()

    app = build_app(teams, many_machines, **options)
    app.add_exception_handler(StoreUnavailableError, unavailable)
    return app


@asynccontextmanager
async def joined(temporal: str, redis: str) -> AsyncIterator[Cluster]:
    lease_seconds = _lease_seconds()
    with closing(Server(redis)) as server, closing(RedisRecords(server)) as records:
        # Named after the Redis, so that clusters which share a Temporal never get each other's runs.
        task_queue = f"convo-{await records.join()}"
        scheduler = TemporalScheduler(await connect(temporal), task_queue, lease_seconds)
        await run_blocking(lambda: _warn_if_not_durable(server))
        yield Cluster(server, records, scheduler, lease_seconds)


def _lease_seconds() -> float:
    given, seconds = os.environ.get("CONVO_LEASE_SECONDS") or LEASE_SECONDS, math.nan
    with suppress(ValueError):
        seconds = float(given)
    if not _SHORTEST_LEASE <= seconds <= _LONGEST_LEASE:
        raise ConfigError(f"CONVO_LEASE_SECONDS is a number from {_SHORTEST_LEASE} to {_LONGEST_LEASE}, not {given!r}.")
    return seconds


def _warn_if_not_durable(server: Server) -> None:
    with suppress(JournalError), server.client() as client:  # a hosted Redis may not say
        facts = client.info()
        evicts = facts.get("maxmemory") and facts.get("maxmemory_policy") != "noeviction"
        if facts.get("aof_enabled") == 0 or evicts:
            logging.getLogger("convo").warning(
                "%s may lose runs, and tools may then run twice. "
                "Set appendonly yes, appendfsync always and maxmemory-policy noeviction.",
                server,
            )
