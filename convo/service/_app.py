"""Puts the app together from the guard, the routes, the page and a backend."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI

from convo.runtime._errors import ConfigError
from convo.service._backend import OpenBackend, one_machine
from convo.service._errors import add_error_handlers
from convo.service._guard import Guard, Tokens
from convo.service._kernels import KERNEL_IDLE_SECONDS, MAX_KERNELS, Kernels
from convo.service._origins import allow_other_origins
from convo.service._page import add_page
from convo.service._routes import openai_router, router
from convo.service._schemas import ErrorResponse
from convo.service._startup import Startup
from convo.service._teams import Factory, Teams
from convo.teams._file import TeamFile
from convo.version import __version__

MAX_RUNS = 500
REQUESTS_PER_MINUTE = 6000


def create_app(
    factory: Factory | TeamFile,
    *,
    tokens: Iterable[str] | None = None,
    work_dir: str | os.PathLike[str] | None = None,
    allow_unisolated: bool = False,
    max_runs: int = MAX_RUNS,
    requests_per_minute: int = REQUESTS_PER_MINUTE,
    allow_origins: Iterable[str] = (),
    output_type: Any = None,
    keep_days: float | None = None,
    max_kernels: int = MAX_KERNELS,
    kernel_idle_seconds: float = KERNEL_IDLE_SECONDS,
) -> FastAPI:
    """Make an ASGI app that serves a team, with a web page. Run it in one process, alone or mounted in another app.

    It starts in its lifespan. If that is not run, as for a mounted app, it starts when it is first needed.

    **Mounting.** Give the outer app `lifespan=service.router.lifespan_context`, or put `async with
    service.router.lifespan_context(service):` inside a lifespan of your own. The service then starts with your app, a
    mistake in the team stops your app from starting, and runs get five seconds to end when it stops.

    Without the lifespan, the service starts at the first request that goes to `/health` or has a token. Only then do
    unfinished runs go on and old sessions expire. A generated token is printed at the first request. A mistake in the
    team is logged and gives 503, and the next request with a token tries again. When your app stops, runs are cut
    short, and later resume as after a crash.

    **Other sites.** An origin is a scheme, a host and any port, such as `http://localhost:5173`. A browser's preflight
    needs no token, and cookies are not used. If your own app has CORS middleware, that answers first, so leave
    `allow_origins` out.

    **Sessions.** A run fails if it leaves a context variable that `save_conversation` cannot save. A variable that the
    session lacks has the value that the team was built with. With handoffs, a session's next message goes to the agent
    that had the chat. A pattern's `user_agent`, or else a user proxy that runs no code, sends each message, and asks
    before tools run as any sender does. The run ends when the chat comes back to a user with nothing to say. A kernel's
    executor that the factory gives to more than one session is stopped whenever a run ends or waits. If a run gives no
    value of the output type, it still finishes and is remembered, and its `output_error` says why. Without an output
    type, `output` and `output_error` are null.

    Args:
        factory: A function, sync or async, that takes a session's work folder and returns a new `Team`, a new
            `(sender, recipient)` pair, or a new pattern's `manager()`. It is called at start-up, and whenever a run
            starts or resumes. The result of `load_team` will do instead.
        tokens: The bearer tokens that clients may use. By default CONVO_API_TOKENS, or else one that is generated
            and printed.
        work_dir: Where the sessions' work folders go. By default, `service/work` under CONVO_HOME.
        allow_unisolated: Serve a team even if its code runs with your rights. Otherwise start-up fails.
        max_runs: How many runs each token may have queued or running.
        requests_per_minute: How many requests each token may make in a minute.
        allow_origins: The other sites whose pages may call it from a browser, such as "https://app.example.com", or
            "*" for all. They still need a token.
        output_type: The type of each result's `output`, as for `ConversableAgent.run`. It replaces a team's own.
        keep_days: Erase each session that has been unused for so many days. By default, none expires.
        max_kernels: How many sessions keep their kernel while they are idle. The one idle for longest makes room.
        kernel_idle_seconds: How long an idle session keeps its kernel.

    Returns:
        A FastAPI app.

    Raises:
        ConfigError: A token or an origin is malformed, or a limit is out of range.
        TypeError: `factory` is neither a function nor a team file, or `output_type` is not a usable type.

    Example:
        ```python
        app = create_app(convo.teams.load_team("team.yaml"), tokens=["a-long-random-token"])
        uvicorn.run(app)
        ```
    """
    kernels = Kernels(max_kernels, kernel_idle_seconds)
    teams = Teams(
        factory, work_dir=work_dir, allow_unisolated=allow_unisolated, output_type=output_type, kernels=kernels
    )
    return build_app(
        teams,
        one_machine,
        tokens=tokens,
        max_runs=max_runs,
        requests_per_minute=requests_per_minute,
        allow_origins=allow_origins,
        keep_days=keep_days,
    )


def build_app(
    teams: Teams,
    open_backend: OpenBackend,
    *,
    tokens: Iterable[str] | None = None,
    max_runs: int = MAX_RUNS,
    requests_per_minute: int = REQUESTS_PER_MINUTE,
    allow_origins: Iterable[str] = (),
    keep_days: float | None = None,
) -> FastAPI:
    if keep_days is not None and not keep_days > 0:
        raise ConfigError(f"keep_days must be more than 0, not {keep_days!r}. Leave it out to keep every session.")
    if min(max_runs, requests_per_minute) < 1:
        raise ConfigError("max_runs and requests_per_minute must be 1 or more.")
    accepted, startup = Tokens(tokens), Startup(open_backend, teams, keep_days)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with startup.lifespan():
            accepted.show_generated()
            yield

    # FastAPI's pages of documentation are left out, since they load scripts from other hosts.
    app = FastAPI(title="convo", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, tokens=accepted, requests_per_minute=requests_per_minute)
    allow_other_origins(app, allow_origins)
    app.state.startup, app.state.teams, app.state.max_runs = startup, teams, max_runs
    add_error_handlers(app)
    for each in (router, openai_router):
        app.include_router(each, responses={"4XX": {"model": ErrorResponse}})
    add_page(app)
    return app
