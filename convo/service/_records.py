"""What the service keeps about sessions and runs, and what it needs from a place to keep them.

A store holds no rules. Every change to a run is a compare-and-swap of its state, so the rules are written once.
"""

import asyncio
import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel, Field

from convo.runtime._errors import ConvoError
from convo.service import _metrics
from convo.service._schemas import InputRequest, Question, Result, Status, Usage

_RUNS_AT_ONCE = 50  # each may hold a megabyte of images
_TYPE_KEY = '"type":"'


class RunState(BaseModel):
    """The part of a run that changes."""

    revision: int = 0
    status: Status = "queued"
    attempt: int = 0  # goes up whenever someone takes the run, which shuts out whoever had it
    reported: int = 0  # how many of the journal's events are in the event log
    usage: Usage = Usage()
    question: Question | None = None
    answer: InputRequest | None = None  # accepted, and perhaps not yet in the journal
    cancel_requested: bool = False
    result: Result | None = None
    error: str | None = None
    started: float | None = None
    ended: float | None = None


class RunRecord(BaseModel):
    id: str = Field(default_factory=lambda: f"run_{secrets.token_hex(12)}")
    owner: str
    session_id: str
    task: str
    approve: bool = False
    stream: bool = False
    earlier: list[dict[str, Any]] = []  # turns that the client remembers, in place of the session
    images: list[str] = []  # the URLs of those that come with the task
    files: list[str] = []  # the uploads that come with it
    described: str = ""  # the task with notes on them; kept, since code may change the files before a replay
    pictures: list[Any] = []  # a `Chart` for each of them that a model may be shown
    request_digest: str = ""
    created: float = Field(default_factory=time.time)
    state: RunState = RunState()

    @property
    def message(self) -> str:
        """The task as the team is given it."""
        return self.described or self.task

    @property
    def session(self) -> str:
        return session_key(self.owner, self.session_id)


class LoggedEvent(NamedTuple):
    number: int
    data: str  # JSON

    @property
    def type(self) -> str:
        """Read without parsing the rest. No event has an object before its type, and a quote in text is escaped."""
        start = self.data.index(_TYPE_KEY) + len(_TYPE_KEY)
        return self.data[start : self.data.index('"', start)]


class TooManyRunsError(ConvoError):
    """The owner has as many runs queued or running as is allowed."""


class NoSuchRunError(LookupError):
    """The run's session has been erased."""


class Records(Protocol):
    """Each method is atomic."""

    async def add(self, run: RunRecord, *, idempotency_key: str | None, most_active: int) -> RunRecord:
        """Keep a new run, durably, and return it. If its owner has used this key, return that run instead.

        Otherwise raises `TooManyRunsError` if the owner has `most_active` runs whose status is in `ACTIVE`.
        """

    async def get(self, run_id: str) -> RunRecord | None: ...

    async def owned_by(self, owner: str, *, session: str | None, before: str | None, limit: int) -> list[RunRecord]:
        """Newest first. `session` is a session's key, and `before` the id of one of the owner's runs."""

    async def unfinished(self, session: str | None = None) -> list[str]:
        """The ids of runs whose status is not in `ENDED`, in the order in which they were added."""

    async def save(self, run: RunRecord, events: Sequence[str] = (), memory: str | None = None) -> bool:
        """Store `run.state`, append the events, and replace the session's memory if one is given.

        A memory that `is_addition` goes on the end of the stored one instead.

        Does nothing and returns False unless the stored revision is `run.state.revision - 1`. A new status is durable
        by the time this returns.
        """

    async def events(self, run_id: str, after: int, *, wait: float = 0) -> list[LoggedEvent]:
        """The next events, numbered from 1, though perhaps not all. If there are none, waits up to `wait` seconds."""

    async def memory(self, session: str) -> str | None: ...

    def last_runs(self) -> AsyncIterator[RunRecord]:
        """The newest run of every session, whoever owns it. Unlike the rest, this is not atomic."""

    async def erase(self, session: str, run_ids: Sequence[str]) -> bool:
        """Remove a session's runs, events, idempotency keys and memory. False if it has a run that is not listed."""


def session_key(owner: str, session_id: str) -> str:
    """Distinct for each owner, and safe as the name of a folder."""
    return hashlib.sha256(f"{owner}/{session_id}".encode()).hexdigest()[:32]


def is_addition(memory: str) -> bool:
    """A memory is lines of JSON, and a line break at its start joins it to those before."""
    return memory.startswith("\n")


class Change(NamedTuple):
    fields: dict[str, Any]
    events: Sequence[str] = ()
    memory: str | None = None

    def setting(self, **fields: Any) -> "Change":
        return self._replace(fields=self.fields | fields)


async def change(records: Records, run: RunRecord, decide: Callable[[RunState], Change | None]) -> RunRecord:
    """Make the change that `decide` wants, asking it again if someone else got in first. Returns the run as saved."""
    while (wanted := decide(run.state)) is not None:
        state = run.state.model_copy(update={**wanted.fields, "revision": run.state.revision + 1})
        changed = run.model_copy(update={"state": state})
        if await records.save(changed, wanted.events, wanted.memory):
            if state.status != run.state.status:
                _metrics.run_statuses.labels(state.status).inc()
            return changed
        run = await existing(records, run.id)
    return run


async def runs_of(
    records: Records, owner: str, session: str | None, before: str | None = None
) -> AsyncIterator[RunRecord]:
    """Every run of a session, or of all the owner's sessions. Newest first."""
    while True:
        runs = await records.owned_by(owner, session=session, before=before, limit=_RUNS_AT_ONCE)
        await asyncio.sleep(0)  # SQLite never suspends, and a long search must not hold up other runs
        for run in runs:
            yield run
        if len(runs) < _RUNS_AT_ONCE:
            return
        before = runs[-1].id


async def existing(records: Records, run_id: str) -> RunRecord:
    if (run := await records.get(run_id)) is None:
        raise NoSuchRunError(f"There is no record of the run {run_id}.")
    return run
