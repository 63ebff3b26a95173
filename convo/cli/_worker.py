"""`convo worker`."""

import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from convo.cli._serve import allow_many_files, cluster_options, team_options, teams_from
from convo.cli._terminal import plain_errors, tell

if TYPE_CHECKING:
    from convo.service._teams import Teams


@click.command()
@team_options
@cluster_options
@click.option("--max-runs", type=click.IntRange(1), default=100, show_default=True, help="Runs at once on this worker.")
@click.option(
    "--grace",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=25,
    show_default=True,
    help="How long runs get to end when the worker is told to stop. The rest go on elsewhere.",
)
def worker(temporal: str | None, redis: str | None, max_runs: int, grace: float, **team: Any) -> None:
    """Do the runs that `convo serve` accepts with the same --temporal and --redis. Start as many as you like."""
    if not (temporal and redis):
        raise click.UsageError("A worker needs --temporal HOST:PORT and --redis URL, the same as `convo serve` has.")
    with plain_errors(), suppress(KeyboardInterrupt):
        import asyncio

        allow_many_files()
        asyncio.run(_work(teams_from(**team), temporal, redis, max_runs, grace))


async def _work(teams: "Teams", temporal: str, redis: str, max_runs: int, grace: float) -> None:
    import asyncio

    import openai  # noqa: F401 - now, since the first failed model call would hold up every heartbeat to do it

    from convo.service._cluster._backend import joined
    from convo.service._cluster._worker import Worker

    async with joined(temporal, redis) as cluster:
        await teams.check()
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, lambda *_: loop.call_soon_threadsafe(stop.set))
        tell(f"Working for Temporal at {temporal} and {cluster.server}")
        await Worker(cluster, teams, most_runs=max_runs, grace_seconds=grace).work(stop)
