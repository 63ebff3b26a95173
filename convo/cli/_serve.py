"""`convo serve` and `convo worker`, which share their options."""

import gc
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from convo.cli._terminal import model_option, plain_errors, tell

if TYPE_CHECKING:
    from fastapi import FastAPI

    from convo.service._teams import Teams

Command = TypeVar("Command", bound=Callable[..., Any])

_CLOSE_SECONDS = 2  # for open streams, which would otherwise hold up a shutdown for ever
_BACKLOG = 2048
_COLLECTION_THRESHOLDS = (50_000, 3, 3)

_TEAM_OPTIONS = [
    click.option("--team", "team_file", metavar="FILE", help="A team file. [default: an assistant and a user proxy]"),
    click.option("--config", metavar="FILE", help="A config list, in place of the team's models."),
    model_option,
    click.option(
        "--work-dir",
        metavar="DIR",
        type=click.Path(file_okay=False, path_type=Path),
        help="Holds a work folder for each session. [default: service/work under CONVO_HOME]",
    ),
    click.option("--allow-unisolated", is_flag=True, help="Serve a team even if its code runs with your rights."),
    click.option(
        "--max-kernels", metavar="N", type=click.IntRange(0), help="Idle sessions that keep their kernel. [default: 8]"
    ),
    click.option(
        "--kernel-idle",
        metavar="SECONDS",
        type=click.FloatRange(0),
        help="How long an idle session keeps its kernel. [default: 1800]",
    ),
]


def _team_options(command: Command) -> Command:
    """Adds the options that `_teams_from` takes."""
    for option in reversed(_TEAM_OPTIONS):
        command = option(command)
    return command


def _cluster_options(command: Command) -> Command:
    """Adds `temporal` and `redis`. The variable keeps a password off the command line, which others can read."""
    temporal = click.option(
        "--temporal", metavar="HOST:PORT", envvar="CONVO_TEMPORAL", show_envvar=True, help="A cluster's Temporal."
    )
    redis = click.option("--redis", metavar="URL", envvar="CONVO_REDIS_URL", show_envvar=True, help="Its Redis.")
    return temporal(redis(command))


def _teams_from(
    *,
    team_file: str | None,
    config: str | None,
    model: str | None,
    work_dir: Path | None,
    allow_unisolated: bool,
    max_kernels: int | None,
    kernel_idle: float | None,
) -> "Teams":
    from convo.models._choice import choose_model
    from convo.service._kernels import KERNEL_IDLE_SECONDS, MAX_KERNELS, Kernels
    from convo.service._teams import Teams
    from convo.teams._file import default_team, load_team

    described = default_team() if team_file is None else load_team(team_file)
    choice = None if config is None and model is None else choose_model(config, model)
    kernels = Kernels(
        MAX_KERNELS if max_kernels is None else max_kernels, KERNEL_IDLE_SECONDS if kernel_idle is None else kernel_idle
    )
    return Teams(described, work_dir=work_dir, allow_unisolated=allow_unisolated, model=choice, kernels=kernels)


@click.command()
@_team_options
@_cluster_options
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any free port.")
@click.option("--max-runs", type=click.IntRange(1), help="Runs at once, for each token. [default: 500]")
@click.option("--requests-per-minute", type=click.IntRange(1), help="For each token. [default: 6000]")
@click.option(
    "--allow-origin",
    "origins",
    metavar="ORIGIN",
    multiple=True,
    help="A site whose pages may call the API, such as https://app.example.com. Repeat it for more.",
)
@click.option(
    "--keep-days",
    metavar="DAYS",
    type=click.FloatRange(0, min_open=True),
    help="Erase each session that has been unused for this long. [default: keep them all]",
)
def serve(
    host: str,
    port: int,
    max_runs: int | None,
    requests_per_minute: int | None,
    origins: tuple[str, ...],
    keep_days: float | None,
    temporal: str | None,
    redis: str | None,
    **team: Any,
) -> None:
    """Serve a team over HTTP, with a web page. Clients need one of the tokens in CONVO_API_TOKENS.

    There is no TLS. Each session gets a folder in `--work-dir`, which replaces the team's own `work_dir`.

    A token that exceeds `--max-runs`, which counts queued runs too, gets 429. So does one that exceeds
    `--requests-per-minute`, with Retry-After. CONVO_LIMIT_REQUEST_BYTES limits a request's body (1 MB), and
    CONVO_LIMIT_ATTACHMENT_BYTES an upload (100 MB). The rest of a larger body is not read, so a client that sends it
    all before it listens may see a closed connection in place of 413.

    `--keep-days` is applied at start-up and then at least hourly, to each session with no newer run and no newer change
    to the top of its folder. A session with an unfinished run stays, even one that has long waited for a person.
    `--max-kernels 0` keeps no idle kernel. On a cluster, give the kernel options to the workers.
    """
    with plain_errors():
        from convo.service._app import MAX_RUNS, REQUESTS_PER_MINUTE

        limits = {"max_runs": max_runs or MAX_RUNS, "requests_per_minute": requests_per_minute or REQUESTS_PER_MINUTE}
        app = _app(_teams_from(**team), temporal, redis, allow_origins=origins, keep_days=keep_days, **limits)
        _raise_open_file_limit()
        with _listener(host, port) as listener, suppress(KeyboardInterrupt):
            _run(app, listener)


def _raise_open_file_limit() -> None:
    """Each run holds a journal, a lock and some sockets, and the usual soft limit is 1,024 or less."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _collect_garbage_less_often() -> None:
    """At Python's usual pace, the collector goes through the objects of every run in flight over and over."""
    gc.collect()
    gc.freeze()  # what start-up has made stays to the end
    gc.set_threshold(*_COLLECTION_THRESHOLDS)


def _app(teams: "Teams", temporal: str | None, redis: str | None, **options: Any) -> "FastAPI":
    from convo.service._app import build_app
    from convo.service._backend import one_machine

    if not (temporal or redis):
        return build_app(teams, one_machine, **options)
    if not (temporal and redis):
        raise click.UsageError("A cluster needs both --temporal HOST:PORT and --redis URL.")
    from convo.service._cluster._backend import replica_app

    return replica_app(teams, temporal, redis, **options)


def _listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise click.ClickException(f"Cannot listen: {error.strerror}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def _run(app: "FastAPI", listener: socket.socket) -> None:
    import asyncio

    from convo.runtime._imports import require

    uvicorn = require("uvicorn", extra="service", purpose="Serving a team")
    config = uvicorn.Config(
        app, lifespan="off", log_level="warning", backlog=_BACKLOG, timeout_graceful_shutdown=_CLOSE_SECONDS
    )
    server = uvicorn.Server(config)

    def stop(*_: object) -> None:
        server.should_exit = True

    async def until_stopped() -> None:
        # Entered here, and not by uvicorn, so that a mistake at start-up is one line and no traceback.
        async with app.router.lifespan_context(app):
            # uvicorn raises its signal again when it is done, which would cut the runs' grace period short.
            for each in (signal.SIGINT, signal.SIGTERM):
                signal.signal(each, stop)
            _collect_garbage_less_often()
            host, port = listener.getsockname()[:2]
            tell(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}")
            await server.serve([listener])

    asyncio.run(until_stopped())


@click.command()
@_team_options
@_cluster_options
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
    """Do the runs that `convo serve` accepts with the same --temporal and --redis. Start as many as you like.

    Only workers build the team, and a worker refuses at start-up one whose code it cannot isolate. It checks five times
    a second whether a run has been cancelled. Cancel runs through the API: if you end a workflow in Temporal, workers
    start it again. Each worker applies the kernel options to its own kernels, and stops a deleted session's kernel.

    The Redis URL starts with `redis://`, `rediss://` or `unix://`. Start-up warns if Redis's append-only file is off,
    or if it can evict keys. That file holds erased text until Redis next rewrites it. If you empty the database,
    restart every process.

    Temporal's SDK reads TEMPORAL_NAMESPACE, TEMPORAL_API_KEY, TEMPORAL_TLS and the like. Clusters can share a
    namespace, since each has its own task queue.
    """
    if not (temporal and redis):
        raise click.UsageError("A worker needs --temporal HOST:PORT and --redis URL, the same as `convo serve` has.")
    with plain_errors(), suppress(KeyboardInterrupt):
        import asyncio

        _raise_open_file_limit()
        asyncio.run(_work(_teams_from(**team), temporal, redis, max_runs, grace))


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
        _collect_garbage_less_often()
        tell(f"Working for Temporal at {temporal} and {cluster.server}")
        await Worker(cluster, teams, most_runs=max_runs, grace_seconds=grace).work(stop)
