"""Every route of the API: chats, runs, their events, steps and files, sessions, and the OpenAI-compatible endpoint."""

import mimetypes
from collections.abc import AsyncIterator
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from convo.runtime._drive import run_blocking
from convo.service import _files, _metrics, _sessions, _steps
from convo.service import _schemas as api
from convo.service._errors import Refusal
from convo.service._records import RunRecord, session_key
from convo.service._service import Caller, IdempotencyKey, Service, refuse_if_failed_or_cancelled

KEEP_ALIVE_FRAME = ": still here\n\n"

router = APIRouter()

_TASK_FOR_IMAGES = "See the attached image."
_TAKES_BYTES = {"requestBody": {"content": {"application/octet-stream": {}}, "required": True}}
# Any other file is sent as plain bytes, so that no browser takes it for a page or a script.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_NO_SCRIPT_HEADERS = {"Content-Security-Policy": "sandbox; default-src 'none'", "X-Content-Type-Options": "nosniff"}

# The team as a model, for OpenAI's clients. They keep the conversation, so each request is a new session.
openai_router = APIRouter(prefix="/v1")


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, frames: AsyncIterator[str], status_code: int = 200) -> None:
        super().__init__(frames, status_code, {"Cache-Control": "no-store", "X-Accel-Buffering": "no"})


def sse_frame(data: str) -> str:
    """One server-sent event. `data` is a single line."""
    return f"data: {data}\n\n"


@router.get("/health")
async def health(request: Request) -> api.Health:
    await request.app.state.startup.backend(may_try_again=False)
    return api.Health()


@router.get("/metrics", response_class=Response)
async def metrics(caller: Caller) -> Response:
    """In Prometheus's text format."""
    _metrics.runs_unfinished.set(len(await caller.backend.records.unfinished()))
    return Response(generate_latest(_metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.post("/chat", responses={202: {"model": api.ChatResponse, "description": "The run needs a person"}})
async def chat(
    body: api.ChatRequest, caller: Caller, response: Response, idempotency_key: IdempotencyKey = None
) -> api.ChatResponse:
    """Send a message, and wait for the team's answer."""
    earlier = await caller.paused_turn(session_key(caller.owner, body.session_id)) if body.session_id else None
    if earlier and not idempotency_key:  # with a key, this may be that very turn again
        raise Refusal(409, f"This session's last turn is not over. {caller.resume_hint(earlier)}", run_id=earlier.id)
    request = {"task": body.message, "approve": body.approve, "files": body.files}
    run = await caller.start(session_id=body.session_id, idempotency_key=idempotency_key, **request)
    run = await caller.stopped(run)
    refuse_if_failed_or_cancelled(run)
    result = run.state.result
    if result is None:
        response.status_code = 202
        result = api.Result(response=caller.resume_hint(run), summary="", stop_reason=None, cost={})
    return api.ChatResponse(
        **dict(result), session_id=run.session_id, run_id=run.id, status=run.state.status, question=run.state.question
    )


@router.post("/runs", status_code=202)
async def start_run(body: api.RunRequest, caller: Caller, idempotency_key: IdempotencyKey = None) -> api.RunView:
    """Start a run in the background. The same Idempotency-Key gives the same run."""
    request = {"task": body.message, "approve": body.approve, "stream": body.stream, "files": body.files}
    return _view(await caller.start(session_id=body.session_id, idempotency_key=idempotency_key, **request))


@router.get("/runs")
async def list_runs(
    caller: Caller,
    session_id: api.SessionId | None = None,
    before: str | None = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> api.RunList:
    """This token's runs, newest first."""
    if before is not None:
        await caller.find(before)
    session = None if session_id is None else session_key(caller.owner, session_id)
    runs = await caller.backend.records.owned_by(caller.owner, session=session, before=before, limit=limit + 1)
    return api.RunList(runs=list(map(_view, runs[:limit])), next=runs[limit - 1].id if runs[limit:] else None)


@router.get("/runs/{run_id}")
async def get_run(run_id: str, caller: Caller) -> api.RunView:
    return _view(await caller.find(run_id))


@router.get("/runs/{run_id}/events", response_class=EventStream, responses={200: {"model": api.RunEvent}})
async def follow_run(
    run_id: str, caller: Caller, last_event_id: Annotated[int, Header(ge=0, lt=2**53)] = 0
) -> Response:
    """Server-sent events, from the first or from after Last-Event-ID, until the run ends.

    Events are sent in batches, 50 ms apart. A server that has fallen behind waits up to half a second more, since fewer
    batches help it to catch up. A step that is retried starts twice.
    """
    run = await caller.find(run_id)

    async def frames() -> AsyncIterator[str]:
        async for batch in caller.events(run, last_event_id):
            named = [f"id: {event.number}\nevent: {event.type}\n{sse_frame(event.data)}" for event in batch]
            yield "".join(named) or KEEP_ALIVE_FRAME

    return EventStream(frames())


@router.post("/runs/{run_id}/input")
async def answer_run(run_id: str, body: api.InputRequest, caller: Caller) -> api.RunView:
    """Answer a run that is waiting or in doubt."""
    return _view(await caller.answer(run_id, body))


@router.post("/runs/{run_id}/cancel")
async def cancel_run(run_id: str, caller: Caller) -> api.RunView:
    """Stop a run. One that is running is `cancelled` once its code has been stopped; one that has ended is left."""
    return _view(await caller.cancel(run_id))


@router.get("/runs/{run_id}/steps")
async def list_steps(run_id: str, caller: Caller) -> api.StepList:
    """The run's model calls, code, tools and questions so far, with their time and cost."""
    run = await caller.find(run_id)
    return api.StepList(steps=await run_blocking(lambda: _steps.steps_of(caller.backend.journals, run.id)))


@router.get("/runs/{run_id}/steps/{step}")
async def get_step(run_id: str, step: int, caller: Caller) -> api.StepDetail:
    """One step, with what its model was sent.

    It is read from the run's journal. `prompt` is null if the step is `withheld`, since a retry or a guardrail's own
    model is sent the draft, or if the release that ran it stored no prompts.
    """
    run = await caller.find(run_id)
    if found := await run_blocking(lambda: _steps.step_in_detail(caller.backend.journals, run.id, step)):
        return found
    raise Refusal(404, f"There is no such step. GET {caller.prefix}/runs/{run_id}/steps lists them.")


@router.get("/runs/{run_id}/files")
async def list_files(run_id: str, caller: Caller) -> api.FileList:
    """The files in the session's work folder.

    Listings and downloads follow no links, and leave out special files, dot files and whatever is hidden from code. A
    download is an attachment, and is sent as plain bytes unless it is a PNG, JPEG, GIF or WebP picture.
    """
    run = await caller.find(run_id)
    return await run_blocking(lambda: _files.listing(caller.teams.folder(run.session), run.state))


@router.get("/runs/{run_id}/files/{path:path}", response_class=StreamingResponse)
async def download_file(run_id: str, path: str, caller: Caller) -> Response:
    folder = caller.teams.folder((await caller.find(run_id)).session)
    if (file := await run_blocking(lambda: _files.open_file(folder, path))) is None:
        raise Refusal(404, f"There is no such file. GET {caller.prefix}/runs/{run_id}/files lists them.")
    kind, _ = mimetypes.guess_type(path)
    headers = _NO_SCRIPT_HEADERS | {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(path.rpartition('/')[2])}"
    }
    media_type = kind if kind in _IMAGE_TYPES else "application/octet-stream"
    return StreamingResponse(_files.read_in_chunks(file), headers=headers, media_type=media_type)


@router.get("/sessions")
async def list_sessions(
    caller: Caller,
    search: Annotated[str, Query(max_length=200, description="Words that must all be in its tasks or answers.")] = "",
    before: str | None = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> api.SessionList:
    """This token's sessions that have a run. The one with the newest comes first."""
    if before is not None:
        await caller.find(before)
    found: list[api.SessionView] = []
    async for session in _sessions.sessions_of(caller.backend.records, caller.owner, search, before):
        if len(found) == limit:
            return api.SessionList(sessions=found, next=found[-1].last_run_id)
        found.append(session)
    return api.SessionList(sessions=found, next=None)


@router.delete("/sessions/{session_id}", status_code=204)
async def delete_session(session_id: api.SessionId, caller: Caller) -> None:
    """Cancel the session's runs, stop its kernel, and erase its records, journals and files."""
    await caller.delete(session_id)


@router.put("/sessions/{session_id}/files/{path:path}", status_code=201, openapi_extra=_TAKES_BYTES)
async def upload_file(session_id: api.SessionId, path: str, caller: Caller, request: Request) -> api.Upload:
    """Save the body in the session's work folder. If other data has that path, the reply gives the one that it got.

    The file appears whole or not at all. A path gets 422 if it leaves the folder, passes through a link, has a name
    that starts with a dot, or would be hidden from code. In a name, unusual spaces become plain ones, and invisible
    marks are dropped.
    """
    folder = caller.teams.make_folder(session_key(caller.owner, session_id))
    return await _files.upload(folder, path, request.stream())


def _view(run: RunRecord) -> api.RunView:
    return api.RunView(
        id=run.id, session_id=run.session_id, task=run.task, files=run.files, created=run.created, **dict(run.state)
    )


@openai_router.get("/models")
async def list_models(caller: Caller) -> api.ModelList:
    return api.ModelList(data=[api.ModelView(id=caller.teams.name)])


@openai_router.post("/chat/completions", response_model=api.Completion)
async def complete(
    body: api.CompletionRequest, caller: Caller, idempotency_key: IdempotencyKey = None
) -> api.Completion | Response:
    """The last message is the task, and the reply is the team's answer.

    The completion's `id` is its run. A user's message may have `image_url` parts, each a `data:image/...` URL or a web
    address. They are passed on to the team's model, and count towards the limit on a request's size. A run that its
    budget cuts short has the `finish_reason` `length`.
    """
    *earlier, last = body.messages
    text, images = _text_of(last), _images_of(last)
    if last.role != "user" or not (text.strip() or images):
        raise Refusal(422, "The last message is the task. Give it the role user, and some text.")
    request = {"task": text if text.strip() else _TASK_FOR_IMAGES, "earlier": list(map(_as_earlier_message, earlier))}
    run = await caller.start(session_id=None, idempotency_key=idempotency_key, images=images, **request)
    common: dict[str, Any] = {"id": run.id, "created": int(run.created), "model": body.model or caller.teams.name}
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(_completion_chunks(caller, run, common, with_usage))
    run = await caller.stopped(run)
    message = api.CompletionMessage(role="assistant", content=_answer(caller, run))
    choice = api.CompletionChoice(message=message, finish_reason=_finish_reason(run))
    return api.Completion(**common, choices=[choice], usage=run.state.usage)


async def _completion_chunks(
    caller: Service, run: RunRecord, common: dict[str, Any], with_usage: bool
) -> AsyncIterator[str]:
    """Stream a completion. Which message is the answer is known only at the end, so it comes in one piece."""

    def chunk(*choices: api.ChunkChoice, usage: api.Usage | None = None) -> str:
        return sse_frame(api.CompletionChunk(**common, choices=list(choices), usage=usage).model_dump_json())

    yield chunk(api.ChunkChoice(delta={"role": "assistant", "content": ""}))
    async for latest in caller.until_stopped(run):
        run = latest
        yield KEEP_ALIVE_FRAME
    try:
        yield chunk(api.ChunkChoice(delta={"content": _answer(caller, run)}))
    except Refusal as refusal:
        yield sse_frame(refusal.body.model_dump_json())
        return
    yield chunk(api.ChunkChoice(delta={}, finish_reason=_finish_reason(run)))
    if with_usage:
        yield chunk(usage=run.state.usage)
    yield sse_frame("[DONE]")


def _answer(caller: Service, run: RunRecord) -> str:
    refuse_if_failed_or_cancelled(run)
    if run.state.result is None:
        raise Refusal(409, caller.resume_hint(run), run_id=run.id)
    return run.state.result.response


def _finish_reason(run: RunRecord) -> api.FinishReason:
    """A team may be meant to end at its limit on turns, but never at its budget."""
    return "length" if run.state.result and run.state.result.stop_reason == "budget" else "stop"


def _as_earlier_message(message: api.CompletionMessage) -> dict[str, Any]:
    """A client's system message counts as the user's, since the agents have their own."""
    if message.role == "assistant":
        return {"role": "assistant", "content": _text_of(message)}
    return {"role": "user", "content": message.model_dump()["content"] if _images_of(message) else _text_of(message)}


def _text_of(message: api.CompletionMessage) -> str:
    content = message.content or ""
    return content if isinstance(content, str) else "\n".join(each.text for each in content if each.type == "text")


def _images_of(message: api.CompletionMessage) -> list[str]:
    parts = message.content if isinstance(message.content, list) else []
    return [part.image_url.url for part in parts if part.type == "image_url"]
