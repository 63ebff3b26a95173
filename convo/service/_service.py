"""What one token can do with its sessions and runs. The routes are thin over this."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Header, Request
from fastapi.security import HTTPBearer

from convo.coding._new_files import charts_among
from convo.runtime._drive import run_blocking
from convo.service import _files, _metrics, _sessions
from convo.service._backend import Backend
from convo.service._errors import Refusal
from convo.service._progress import status_change
from convo.service._records import (
    Change,
    LoggedEvent,
    RunRecord,
    RunState,
    TooManyRunsError,
    change,
    existing,
    runs_of,
    session_key,
)
from convo.service._schemas import ACTIVE, ENDED, PAUSED, InputRequest
from convo.service._teams import Teams

_KEEP_ALIVE_SECONDS = 10.0
_QUEUE_CHECK_SECONDS = 1.0
_ERASE_TRIES, _ERASE_PAUSE_SECONDS = 150, 0.1


@dataclass(frozen=True)
class Service:
    backend: Backend
    teams: Teams
    max_runs: int
    owner: str
    prefix: str = ""  # under which the app is mounted

    async def start(self, *, session_id: str | None, idempotency_key: str | None, **request: Any) -> RunRecord:
        # Without the newer fields if they are empty, so that a key from an earlier release still fits its request.
        request = {name: value for name, value in request.items() if value or name not in ("files", "images")}
        digest = hashlib.sha256(json.dumps([session_id, request], sort_keys=True).encode()).hexdigest()
        run = RunRecord(owner=self.owner, session_id=session_id or "", request_digest=digest, **request)
        run.session_id = session_id or run.id.replace("run_", "session_")
        if run.files:
            folder = self.teams.folder(run.session)
            run.described = await run_blocking(partial(_files.described, run.task, run.files, folder))
            run.pictures = await run_blocking(partial(charts_among, run.files, folder))
        try:
            kept = await self.backend.records.add(run, idempotency_key=idempotency_key, most_active=self.max_runs)
        except TooManyRunsError:
            problem = f"This token has {self.max_runs} runs under way. Wait for one to end, or raise that limit."
            raise Refusal(429, problem, headers={"Retry-After": "1"}) from None
        if kept.request_digest != digest:
            raise Refusal(409, "This Idempotency-Key was used for a different request. Use a new one.", run_id=kept.id)
        _metrics.runs_accepted.inc(kept.id == run.id)
        if kept.state.status in ACTIVE:
            await self.backend.scheduler.wake(kept.id)
        return kept

    async def find(self, run_id: str) -> RunRecord:
        run = await self.backend.records.get(run_id)
        if run is None or run.owner != self.owner:
            raise Refusal(404, f"There is no such run. GET {self.prefix}/runs lists this token's runs.")
        return run

    async def answer(self, run_id: str, given: InputRequest) -> RunRecord:
        def accept(state: RunState) -> Change:
            if state.status not in PAUSED or state.question is None or state.cancel_requested:
                raise Refusal(409, f"This run is {state.status}, and is not waiting for input.", run_id=run_id)
            if given.step not in (None, state.question.step):
                raise Refusal(409, f"This run is now waiting at step {state.question.step}.", run_id=run_id)
            if state.status == "in_doubt" and given.text not in ("retry", "skip"):
                raise Refusal(422, 'This run has a step in doubt. The text must be "retry" or "skip".', run_id=run_id)
            return status_change("queued").setting(answer=InputRequest(text=given.text, step=state.question.step))

        run = await change(self.backend.records, await self.find(run_id), accept)
        await self.backend.scheduler.wake(run.id)
        return run

    async def cancel(self, run_id: str) -> RunRecord:
        def ask(state: RunState) -> Change | None:
            if state.status in ENDED:
                return None
            # A run that is not running has nothing to stop, so it ends at once.
            ending = Change({}) if state.status == "running" else status_change("cancelled")
            return ending.setting(cancel_requested=True)

        run = await change(self.backend.records, await self.find(run_id), ask)
        if run.state.cancel_requested:
            await self.backend.scheduler.cancel(run.id)
        return run

    async def delete(self, session_id: str) -> None:
        """Cancel the session's unfinished runs, wait for them to stop, and erase it."""
        records, session = self.backend.records, session_key(self.owner, session_id)
        for attempt in range(_ERASE_TRIES):
            runs = [run async for run in runs_of(records, self.owner, session)]
            if not (attempt or runs or self.teams.folder(session).exists()):
                raise Refusal(404, f"There is no such session. GET {self.prefix}/sessions lists this token's sessions.")
            for run in runs:  # newest first, so that no queued one starts
                if run.state.status not in ENDED and not run.state.cancel_requested:
                    await self.cancel(run.id)
            if await _sessions.erase(records, self.backend.journals, self.teams, session, runs):
                return
            await asyncio.sleep(_ERASE_PAUSE_SECONDS)
        problem = "A run of this session has been cancelled, but has not stopped yet. Delete it again in a moment."
        raise Refusal(409, problem, headers={"Retry-After": "5"})

    async def events(self, run: RunRecord, after: int) -> AsyncIterator[list[LoggedEvent]]:
        """Batches of events, to the end of the run. An empty batch is the cue to send a keep-alive."""
        records, may_have_ended, has_ended = self.backend.records, True, False
        while True:
            if may_have_ended:  # the status is read first: a run that had ended by then has all its events in the log
                latest = await records.get(run.id)
                has_ended = latest is None or latest.state.status in ENDED
            batch = await records.events(run.id, after, wait=0 if has_ended else _KEEP_ALIVE_SECONDS)
            if has_ended and not batch:
                return
            after = batch[-1].number if batch else after
            may_have_ended = not batch or batch[-1].type == "status"
            yield batch

    async def until_stopped(self, run: RunRecord) -> AsyncIterator[RunRecord]:
        """Yield the run now and then, until it has ended, needs a person, or is queued behind a turn that does."""
        records, after = self.backend.records, 0
        while run.state.status in ACTIVE and not (run.state.status == "queued" and await self.paused_turn(run.session)):
            yield run
            batch = await records.events(run.id, after, wait=_QUEUE_CHECK_SECONDS)
            after = batch[-1].number if batch else after
            run = await existing(records, run.id)
        yield await existing(records, run.id)  # the turn in the way may be this one, which has just paused

    async def stopped(self, run: RunRecord) -> RunRecord:
        async for latest in self.until_stopped(run):
            run = latest
        return run

    async def paused_turn(self, session: str) -> RunRecord | None:
        """The session's current turn, if that needs a person."""
        unfinished = await self.backend.records.unfinished(session)
        first = await existing(self.backend.records, unfinished[0]) if unfinished else None
        return first if first and first.state.status in PAUSED else None

    def resume_hint(self, run: RunRecord) -> str:
        path = f"{self.prefix}/runs/{run.id}"
        if run.state.question is None:
            return f"This message is queued behind a turn that needs a person. Follow it at GET {path}."
        choices = '"retry" or "skip"' if run.state.status == "in_doubt" else 'what you would type, with "" for Enter'
        return (
            f"The run {run.id} needs a person. {run.state.question.prompt.strip()}\n"
            f'To go on, POST {path}/input with {{"text": ...}}: {choices}. Then follow it at GET {path}.'
        )


def refuse_if_failed_or_cancelled(run: RunRecord) -> None:
    if run.state.status == "failed":
        raise Refusal(500, run.state.error or "The run failed.", run_id=run.id)
    if run.state.status == "cancelled":
        raise Refusal(409, "The run was cancelled.", run_id=run.id)


# The guard has checked the token. This dependency only tells OpenAPI about it.
async def _for_caller(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Service:
    state, scope = request.app.state, request.scope
    backend = await state.startup.backend(may_try_again=True)
    return Service(backend, state.teams, state.max_runs, scope["convo.owner"], scope.get("root_path", "").rstrip("/"))


Caller = Annotated[Service, Depends(_for_caller)]
IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]
