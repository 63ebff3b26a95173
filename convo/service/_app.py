"""Puts the app together."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from fastapi import FastAPI

from convo.runtime._errors import ConfigError
from convo.service import _completions, _routes
from convo.service._backend import OpenBackend, one_machine
from convo.service._errors import add_error_handlers
from convo.service._guard import Guard, Tokens
from convo.service._page import add_page
from convo.service._schemas import ErrorResponse
from convo.service._service import Service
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
) -> FastAPI:
    """An ASGI app that serves a team. Run it in one process, as with `uvicorn.run(app)`.

    `factory(work_folder)`, sync or async, returns a new `Team` or a new `(sender, recipient)` pair. It is called each
    time that a run starts or goes on. The result of `load_team` will do instead.

    `tokens` defaults to CONVO_API_TOKENS, or else to one that is made and printed. `max_runs` (at once) and
    `requests_per_minute` hold for each token. `work_dir` is where the sessions' folders go.
    """
    teams = Teams(factory, work_dir=work_dir, allow_unisolated=allow_unisolated)
    return build_app(teams, one_machine, tokens=tokens, max_runs=max_runs, requests_per_minute=requests_per_minute)


def build_app(
    teams: Teams,
    open_backend: OpenBackend,
    *,
    tokens: Iterable[str] | None = None,
    max_runs: int = MAX_RUNS,
    requests_per_minute: int = REQUESTS_PER_MINUTE,
) -> FastAPI:
    if min(max_runs, requests_per_minute) < 1:
        raise ConfigError("max_runs and requests_per_minute must be 1 or more.")
    accepted = Tokens(tokens)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with open_backend(teams) as backend:
            accepted.show_generated()
            app.state.service = Service(backend, teams, max_runs)
            try:
                yield
            finally:
                del app.state.service

    # FastAPI's pages of documentation are left out, since they load scripts from other hosts.
    app = FastAPI(title="convo", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, tokens=accepted, requests_per_minute=requests_per_minute)
    add_error_handlers(app)
    for router in (_routes.router, _completions.router):
        app.include_router(router, responses={"4XX": {"model": ErrorResponse}})
    add_page(app)
    return app
