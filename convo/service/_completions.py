"""The team as a model, for OpenAI's clients. They keep the conversation, so each request is a new session."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Response

from convo.service import _schemas as api
from convo.service._errors import Refusal
from convo.service._records import RunRecord
from convo.service._service import Caller, IdempotencyKey, Service, check_not_cut_short, how_to_go_on
from convo.service._sse import KEEP_ALIVE, EventStream, frame

router = APIRouter(prefix="/v1")


@router.get("/models")
async def list_models(caller: Caller) -> api.ModelList:
    return api.ModelList(data=[api.ModelView(id=caller.teams.name)])


@router.post("/chat/completions", response_model=api.Completion)
async def complete(
    body: api.CompletionRequest, caller: Caller, idempotency_key: IdempotencyKey = None
) -> api.Completion | Response:
    """The last message is the task, and the reply is the team's answer."""
    *earlier, last = map(_plain, body.messages)
    if body.messages[-1].role != "user" or not last["content"].strip():
        raise Refusal(422, "The last message is the task. Give it the role user, and some text.")
    run = await caller.start(session_id=None, idempotency_key=idempotency_key, task=last["content"], earlier=earlier)
    common: dict[str, Any] = {"id": run.id, "created": int(run.created), "model": body.model or caller.teams.name}
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(_chunks(caller, run, common, with_usage))
    run = await caller.stopped(run)
    message = api.CompletionMessage(role="assistant", content=_answer(run))
    choice = api.CompletionChoice(message=message, finish_reason=_finish_reason(run))
    return api.Completion(**common, choices=[choice], usage=run.state.usage)


async def _chunks(caller: Service, run: RunRecord, common: dict[str, Any], with_usage: bool) -> AsyncIterator[str]:
    """Which message is the answer is known only at the end, so it comes in one piece."""

    def chunk(*choices: api.ChunkChoice, usage: api.Usage | None = None) -> str:
        return frame(api.CompletionChunk(**common, choices=list(choices), usage=usage).model_dump_json())

    yield chunk(api.ChunkChoice(delta={"role": "assistant", "content": ""}))
    async for latest in caller.until_stopped(run):
        run = latest
        yield KEEP_ALIVE
    try:
        yield chunk(api.ChunkChoice(delta={"content": _answer(run)}))
    except Refusal as refusal:
        yield frame(refusal.body.model_dump_json())
        return
    yield chunk(api.ChunkChoice(delta={}, finish_reason=_finish_reason(run)))
    if with_usage:
        yield chunk(usage=run.state.usage)
    yield frame("[DONE]")


def _answer(run: RunRecord) -> str:
    check_not_cut_short(run)
    if run.state.result is None:
        raise Refusal(409, how_to_go_on(run), run_id=run.id)
    return run.state.result.response


def _finish_reason(run: RunRecord) -> api.FinishReason:
    """A team may be meant to end at its limit on turns, but never at its budget."""
    return "length" if run.state.result and run.state.result.stop_reason == "budget" else "stop"


def _plain(message: api.CompletionMessage) -> dict[str, str]:
    """A client's system message counts as the user's, since the agents have their own."""
    content = message.content or ""
    text = content if isinstance(content, str) else "\n".join(part.text for part in content)
    return {"role": "assistant" if message.role == "assistant" else "user", "content": text}
