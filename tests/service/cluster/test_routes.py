"""The service's own tests of its routes, again with a replica and a worker in place of the one machine."""

import asyncio
import importlib.util
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from convo.service._kernels import Kernels
from convo.service._teams import Teams

ABOUT_ONE_MACHINE = {
    "test_what_is_stored_is_for_its_owner_only",
    "test_unusable_tokens_are_refused",
    "test_pruning_keeps_a_programs_unfinished_runs",
    "test_an_idle_kernel_is_stopped",
    "test_an_executor_that_every_team_shares_keeps_nothing",
}


def borrowed(name):
    spec = importlib.util.spec_from_file_location(f"service_{name}", Path(__file__).parents[1] / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


fixtures, access, runs, sessions = map(borrowed, ("conftest", "test_access", "test_runs", "test_sessions"))
app, no_docker, build, folders = fixtures.app, fixtures.no_docker, access.build, access.folders
for name, value in (vars(access) | vars(runs) | vars(sessions)).items():
    if name.startswith("test_") and name not in ABOUT_ONE_MACHINE:
        globals()[name] = value


@pytest.fixture(autouse=True)
def on_a_cluster(temporal, redis_url, monkeypatch):
    from convo.service._cluster._backend import joined, replica_app
    from convo.service._cluster._worker import Worker

    def create_app(factory, *, work_dir=None, allow_unisolated=False, max_kernels=8, kernel_idle_seconds=600, **limits):
        kernels = Kernels(max_kernels, kernel_idle_seconds)
        teams = Teams(factory, work_dir=work_dir, allow_unisolated=allow_unisolated, kernels=kernels)
        replica = replica_app(teams, temporal.address, redis_url, **limits)
        serving = replica.router.lifespan_context

        @asynccontextmanager
        async def with_worker(app):
            async with serving(app), joined(temporal.address, redis_url) as cluster, asyncio.TaskGroup() as tasks:
                await teams.check()
                stop = asyncio.Event()
                tasks.create_task(Worker(cluster, teams, most_runs=50, grace_seconds=5).work(stop))
                yield
                stop.set()

        replica.router.lifespan_context = with_worker
        return replica

    monkeypatch.setattr(fixtures, "create_app", create_app)
    monkeypatch.setenv("CONVO_LEASE_SECONDS", "5")
    monkeypatch.setenv("CONVO_REDIS_URL", redis_url)
