"""Writes a run's events to its log.

All but pieces of text are made from the journal's own records, and saved together with a count of them. So whichever of
the journal and the log was ahead at a crash, the next attempt leaves no gap and repeats nothing.
"""

import asyncio
import json
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

from convo.io._shown_text import WholeWords
from convo.journal._errors import RunBusyError
from convo.journal._format import Node, Record
from convo.journal._pending import input_of, question_at
from convo.journal._store import Log, Store
from convo.runtime._events import (
    CodeOutputDelta,
    Delta,
    Event,
    ModelAttemptFailed,
    ReasoningDelta,
    TokenDelta,
    is_withheld,
)
from convo.runtime._messages import called_functions, content_text
from convo.runtime._secrets import redact
from convo.service import _metrics
from convo.service import _schemas as api
from convo.service._records import Change, Records, RunRecord, RunState, change

_GATHER_SECONDS = 0.05  # events that come this close together are saved at once
_GATHER_FOR_LATENESS, _MOST_EXTRA_SECONDS = 4, 0.5
_TEXT_EVENTS: dict[type[Event], type[api.TextEvent]] = {
    TokenDelta: api.DeltaEvent,
    ReasoningDelta: api.ReasoningEvent,
    CodeOutputDelta: api.OutputEvent,
}
_as_json = json.JSONEncoder(separators=(",", ":")).encode


def status_change(status: api.Status, **details: Any) -> Change:
    fields = {"status": status, "question": None, "ended": time.time() if status in api.ENDED else None} | details
    return Change(fields, [encode(api.StatusEvent(status=status, **details))])


def encode(event: api.RunEvent) -> str:
    return redact(_as_json(event.model_dump()))


def safe_text(text: object) -> str:
    """The text with secrets masked and lone surrogates replaced, which JSON can carry and UTF-8 cannot."""
    return redact(str(text)).encode(errors="replace").decode()


class Progress:
    """Saves the events of one attempt at a run. It is thread-safe, since tools report from their own threads."""

    def __init__(self, records: Records, run: RunRecord) -> None:
        self._records = records
        self._run = run
        self._attempt = run.state.attempt
        self._already_reported = run.state.reported
        self._counted = 0
        self._usage = api.Usage()
        self._steps: dict[int, Record] = {}
        self._approvals: dict[int, Record] = {}  # the records that say what a waiting question asks to approve
        self._unsaved: list[api.RunEvent] = []
        self._words: defaultdict[tuple[type[api.TextEvent], str], WholeWords] = defaultdict(WholeWords)
        self._adding = threading.Lock()
        self._saving = asyncio.Lock()
        self._has_unsaved = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._failure: BaseException | None = None

    def following(self, journals: Store) -> Store:
        return cast("Store", _FollowedStore(journals, self))

    @asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        reporter = asyncio.create_task(self._report())
        try:
            yield
        except asyncio.CancelledError:
            with suppress(Exception):
                await self.save()
            raise
        finally:
            async with self._saving:  # never in the middle of a save
                reporter.cancel()

    async def save(self, also: Change | None = None) -> RunRecord:
        """Save the events so far, and then `also`. Raises `RunBusyError` if someone else has taken the run."""
        async with self._saving:
            if self._failure is not None:  # some events may be missing, so none may follow
                raise self._failure
            with self._adding:
                events, self._unsaved = self._unsaved, []
                counts = {"reported": self._counted, "usage": self._usage}
            extra = also or Change({})
            fields = counts if self._counted > self._already_reported else {}
            wanted = Change(fields | extra.fields, [*map(encode, events), *extra.events], extra.memory)

            def if_still_ours(state: RunState) -> Change | None:
                if state.attempt != self._attempt or state.status != "running":
                    raise RunBusyError(f"The run {self._run.id} has been taken over or ended elsewhere.")
                return wanted if events or also else None

            try:
                self._run = await change(self._records, self._run, if_still_ours)
            except Exception as error:
                self._failure = error
                raise
            return self._run

    def question(self, step: int) -> api.Question:
        node = Node(step, self._steps[step])
        node.end = self._approvals.get(step, {})
        asked = question_at(self._run.id, node)
        approving_text = asked._approval.approving_answer if asked._approval else None
        return api.Question.model_validate(asked.to_dict() | {"approving_text": approving_text})

    def on_event(self, event: Event) -> None:
        with self._adding:
            if isinstance(event, ModelAttemptFailed):
                self._add(api.ResetEvent())
            elif isinstance(event, Delta) and not is_withheld():
                kind, speaker = _TEXT_EVENTS[type(event)], getattr(event.agent, "name", "")
                if kind is api.DeltaEvent and (reasoning := self._words.pop((api.ReasoningEvent, speaker), None)):
                    self._add_text(api.ReasoningEvent, speaker, reasoning.finish())
                self._add_text(kind, speaker, self._words[kind, speaker].feed(event.text))

    def on_record(self, record: Record) -> None:
        with self._adding:
            usage_before = self._usage
            if (event := self._event_for(record)) is not None:
                self._counted += 1
                if self._counted > self._already_reported:
                    self._add(event)
                    _metrics.count_usage(usage_before, self._usage)

    def _add(self, event: api.RunEvent) -> None:
        while self._words:
            (kind, speaker), words = self._words.popitem()
            self._add_text(kind, speaker, words.finish())
        self._queue(event)

    def _add_text(self, kind: type[api.TextEvent], speaker: str, text: str) -> None:
        last = self._unsaved[-1] if self._unsaved else None
        if isinstance(last, kind) and last.speaker == speaker:
            last.text += text
        elif text:
            self._queue(kind(speaker=speaker, text=text))

    def _queue(self, event: api.RunEvent) -> None:
        self._unsaved.append(event)
        if len(self._unsaved) > 1:
            return
        if threading.get_ident() == self._loop_thread:
            self._has_unsaved.set()
        else:
            self._loop.call_soon_threadsafe(self._has_unsaved.set)

    async def _report(self) -> None:
        with suppress(Exception):  # the attempt's last save raises it again
            while await self._has_unsaved.wait():
                await self._gather()
                self._has_unsaved.clear()
                await self.save()

    async def _gather(self) -> None:
        """A loop that is behind gathers for longer, since fewer and larger saves help it to catch up."""
        due = self._loop.time() + _GATHER_SECONDS
        await asyncio.sleep(_GATHER_SECONDS)
        if (late := self._loop.time() - due) > _GATHER_SECONDS / 5:
            await asyncio.sleep(min(late * _GATHER_FOR_LATENESS, _MOST_EXTRA_SECONDS))

    def _event_for(self, record: Record) -> api.RunEvent | None:
        if record["type"] == "message":
            return None if record.get("withheld") else _message(record)
        if record["type"] == "started":
            self._steps[record["id"]] = record if record["kind"] != "model" else {"kind": "model"}
            return _step_started(record) if record["kind"] in ("code", "tool") else None
        if record.get("approval"):
            self._approvals[record["id"]] = record
        if record["type"] not in ("finished", "failed"):
            return None
        kind, result = self._steps[record["id"]]["kind"], record.get("result")
        if kind in ("code", "tool"):
            succeeded = result is not None and result.get("succeeded", result.get("exit_code") == 0)
            output = str(result["output"]) if result and not self._steps[record["id"]].get("withheld") else ""
            files = result.get("files", []) if result else []
            return api.StepFinishedEvent(step=record["id"], kind=kind, succeeded=succeeded, output=output, files=files)
        if kind == "model" and result:
            so_far, usage = vars(self._usage), result["usage"]
            self._usage = api.Usage(**{name: so_far[name] + usage[name] for name in so_far})
            return api.UsageEvent(**vars(self._usage))
        return None


def _message(record: Record) -> api.MessageEvent:
    message = record["message"]
    calls = [api.Call(name=str(c.get("name")), arguments=str(c.get("arguments"))) for c in called_functions(message)]
    content = content_text(message.get("content"))
    return api.MessageEvent(speaker=record["from"], recipient=record["to"], content=content, tool_calls=calls)


def _step_started(record: Record) -> api.StepStartedEvent:
    request = record["request"]
    return api.StepStartedEvent(
        step=record["id"],
        kind=record["kind"],
        agent=record["agent"],
        name=str(request["name"]),
        input="" if record.get("withheld") else input_of(request),
        withheld=bool(record.get("withheld")),
    )


class _FollowedStore:
    def __init__(self, store: Store, progress: Progress) -> None:
        self._store = store
        self._progress = progress

    def open(self, name: str) -> Log:
        return _FollowedLog(self._store.open(name), self._progress)


class _FollowedLog:
    def __init__(self, log: Log, progress: Progress) -> None:
        self._log = log
        self._progress = progress
        self.records = log.records
        for record in log.records:
            progress.on_record(record)

    def append(self, record: Record) -> None:
        self._log.append(record)
        self._progress.on_record(record)

    async def sync(self) -> None:
        await self._log.sync()

    def close(self) -> None:
        self._log.close()
