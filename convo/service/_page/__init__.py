"""The web page: static files that hold no data, so they need no token; and what it draws of a run, which does.

The page is plain HTML, CSS and ES modules in `static/`, with no build step. It reads each run from `/page/runs/{id}`,
which is no part of the API and may change in any release. The server renders Markdown and colours, as for notebooks and
exports: HTML stays text, no image is loaded, and a link shows its address.
"""

import json
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from convo.io._markdown import STYLE
from convo.runtime._drive import run_blocking
from convo.service import _files
from convo.service._page._display import Display
from convo.service._records import RunRecord
from convo.service._routes import KEEP_ALIVE_FRAME, EventStream, sse_frame
from convo.service._schemas import ENDED
from convo.service._service import Caller, Service

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two, the browser refuses innerHTML and its kin outright.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # File names carry no version, so an upgrade must not leave old and new modules mixed.
    "Cache-Control": "no-cache",
}


def add_page(app: FastAPI) -> None:
    files = StaticFiles(directory=Path(__file__).with_name("static"))

    @app.get("/page/markdown.css", include_in_schema=False)
    async def markdown_style() -> Response:
        return Response(STYLE, headers=_HEADERS, media_type="text/css")

    # For the page alone, and no part of the API: its form may change with any release.
    @app.get("/page/runs/{run_id}", include_in_schema=False)
    async def display(run_id: str, caller: Caller) -> Response:
        return EventStream(_frames(caller, await caller.find(run_id)))

    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str, request: Request) -> Response:
        response = await files.get_response(name, request.scope)
        response.headers.update(_HEADERS)
        return response

    @app.get("/", include_in_schema=False)
    async def page(request: Request) -> Response:
        return await page_file("index.html", request)


async def _frames(caller: Service, run: RunRecord) -> AsyncIterator[str]:
    display = Display(run.files)
    async for batch in caller.events(run, 0):
        if not batch:
            yield KEEP_ALIVE_FRAME
            continue
        frame = await run_blocking(partial(display.frame, [event.data for event in batch]))
        if frame.get("status", {}).get("status") in ENDED and (ended := await caller.backend.records.get(run.id)):
            listing = await run_blocking(partial(_files.listing, caller.teams.folder(run.session), ended.state))
            frame["patches"] += display.other_files(file.path for file in listing.files if file.changed)
        yield sse_frame(json.dumps(frame, separators=(",", ":")))
