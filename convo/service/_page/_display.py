"""Turns a run's logged events into what the page draws. `io/_view.py` decides what shows, and this gives it a form.

Nothing here runs unless a page is looking. Each batch of events gives a list of patches, by the `id` of an item:
"put" sets it whole, "grow" adds to it, and "drop" removes it. The page may be sent a run again from its start.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html.parser import HTMLParser
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from convo.coding._attachments import split_attachments
from convo.io import _items as items
from convo.io._blocks import BlockSplitter
from convo.io._markdown import render_block, render_code, render_markdown, visible
from convo.io._view import View
from convo.runtime import _events as events
from convo.service import _schemas as api

Patch = dict[str, Any]

_EVENT: TypeAdapter[api.RunEvent] = TypeAdapter(api.TaggedRunEvent)
_SCRIPT = re.compile(r"tmp_code_[0-9a-f]{32}\b")  # earlier releases left each block's script in the folder
_VOID_TAGS = ("br", "hr")


class _Speaker(NamedTuple):
    """Stands for an agent in an event."""

    name: str


class Display:
    def __init__(self, uploads: Iterable[str]) -> None:
        self._view = View(own_words=lambda message: split_attachments(message)[0])
        self._splitters: defaultdict[int, BlockSplitter] = defaultdict(BlockSplitter)
        self._known_files = set(uploads)
        self._drafting: set[str] = set()
        self._open_steps: dict[int, api.StepStartedEvent] = {}
        self._unanswered_calls = 0
        self._has_task = False
        self._question_code: list[items.Code] = []

    def frame(self, logged: Sequence[str]) -> dict[str, Any]:
        """The `patches` for these events, and the latest `status` and `usage` among them."""
        frame: dict[str, Any] = {}
        changes: list[items.Change] = []
        for event in map(_EVENT.validate_python, map(json.loads, logged)):  # pydantic's parser refuses lone surrogates
            changes += self._changes_for(event)
            if isinstance(event, api.StatusEvent | api.UsageEvent):
                frame[event.type] = event.model_dump()
        if "status" in frame:
            frame["status"]["code"] = _code_nodes(self._question_code)
        return frame | {"patches": list(self._patches(changes))}

    def other_files(self, names: Iterable[str]) -> list[Patch]:
        """Patches for those of a run's files that no step has named, such as a tool's."""
        unknown = [name for name in names if name not in self._known_files and not _SCRIPT.match(name)]
        return list(self._patches(self._view.add_files(unknown)))

    def _changes_for(self, event: api.RunEvent) -> list[items.Change]:
        match event:
            case api.DeltaEvent() | api.ReasoningEvent():
                self._drafting.add(event.speaker)
                kind = events.TokenDelta if isinstance(event, api.DeltaEvent) else events.ReasoningDelta
                return self._view.feed(kind(agent=_Speaker(event.speaker), text=event.text))
            case api.OutputEvent():
                code_steps = (each for each in reversed(self._open_steps.values()) if each.kind == "code")
                step = next((each.step for each in code_steps if each.agent == event.speaker), 0)
                return self._view.feed(events.CodeOutputDelta(agent=None, step_id=step, text=event.text))
            case api.ResetEvent():
                return self._drop_drafts()
            case api.MessageEvent():
                self._drafting.discard(event.speaker)
                return self._drop_drafts() + self._on_message(event)
            case api.StepStartedEvent():
                return self._on_step_started(event)
            case api.StepFinishedEvent():
                return self._on_step_finished(event)
            case api.StatusEvent():
                return self._on_status(event)
        return []

    def _drop_drafts(self) -> list[items.Change]:
        speakers, self._drafting = sorted(self._drafting), set()
        failures = (events.ModelAttemptFailed(agent=_Speaker(name), model="", cause="") for name in speakers)
        return [change for failure in failures for change in self._view.feed(failure)]

    def _on_message(self, event: api.MessageEvent) -> list[items.Change]:
        message: dict[str, Any] = {"content": event.content}
        if event.tool_calls:
            message["tool_calls"] = [{"function": call.model_dump()} for call in event.tool_calls]
        elif self._unanswered_calls:  # the event has no role, but only results can follow calls
            message = {"role": "tool", "tool_responses": [message] * self._unanswered_calls}
        self._unanswered_calls = len(event.tool_calls)
        changes = self._view.add_message(message, event.speaker)
        is_task, self._has_task = not self._has_task, True
        return [] if is_task else changes  # the page shows the task from the moment that it is sent

    def _on_step_started(self, event: api.StepStartedEvent) -> list[items.Change]:
        if event.withheld or event.step in self._open_steps:
            return []
        self._open_steps[event.step] = event
        step: dict[str, Any] = {"agent": _Speaker(event.agent or ""), "step_id": event.step}
        if event.kind == "code":
            return self._view.feed(events.CodeRunStarted(**step, languages=[event.name], code=[event.input]))
        return self._view.feed(events.ToolCallStarted(**step, tool=event.name, arguments=event.input))

    def _on_step_finished(self, event: api.StepFinishedEvent) -> list[items.Change]:
        self._known_files.update(event.files)
        if (started := self._open_steps.pop(event.step, None)) is None:
            return self._view.add_files(event.files)
        step: dict[str, Any] = {"agent": _Speaker(started.agent or ""), "step_id": event.step, "output": event.output}
        if event.kind == "code":
            exit_code = int(not event.succeeded)
            return self._view.feed(events.CodeRunFinished(**step, seconds=0, exit_code=exit_code, files=event.files))
        return self._view.feed(events.ToolCallFinished(**step, seconds=0, tool=started.name, succeeded=event.succeeded))

    def _on_status(self, event: api.StatusEvent) -> list[items.Change]:
        self._question_code = []
        if event.status in api.ACTIVE:
            return []
        changes = self._drop_drafts()
        if event.status != "waiting":
            self._open_steps, self._unanswered_calls = {}, 0
            return changes + self._view.finish()
        if question := event.question:
            asked = events.QuestionAsked(agent=None, step_id=question.step, prompt="", code_blocks=question.code_blocks)
            for change in self._view.feed(asked):
                self._question_code = change.item.unseen_code if isinstance(change.item, items.Question) else []
        return changes

    def _patches(self, changes: Sequence[items.Change]) -> Iterator[Patch]:
        """One or two for each item, so that a reply which is whole by now is rendered once and not piece by piece."""
        by_item: defaultdict[items.Item, list[items.Change]] = defaultdict(list)
        for change in changes:
            if not isinstance(change.item, items.Question):  # the status has it
                by_item[change.item].append(change)
        for item, its in by_item.items():
            if its[-1].kind in ("finished", "dropped"):
                self._splitters.pop(item.id, None)
                yield _whole(item) if its[-1].kind == "finished" else {"do": "drop", "id": item.id}
                continue
            if its[0].kind == "added":
                yield _whole(item)
            yield self._growth(item, its)

    def _growth(self, item: items.Item, changes: list[items.Change]) -> Patch:
        def added(kind: str) -> str:
            return "".join(change.text for change in changes if change.kind == kind)

        patch = {"do": "grow", "id": item.id, "reasoning": visible(added("reasoning"))}
        if text := added("text"):
            splitter = self._splitters[item.id]
            patch["blocks"] = _nodes("".join(map(render_block, splitter.feed(text))))
            patch["tail"] = _nodes(render_block(splitter.tail))
        return patch | {"output": visible(added("output"))}


def _whole(item: items.Item) -> Patch:
    patch: Patch = {"do": "put", "id": item.id, "speaker": visible(item.speaker), "finished": item.is_finished}
    match item:
        case items.Reply():
            text = _nodes(render_markdown(item.text))
            patch |= {"kind": "reply", "text": text, "reasoning": visible(item.reasoning)}
        case items.UserTurn():
            patch |= {"kind": "user", "text": visible(item.text)}
        case items.CodeRun():
            succeeded = None if item.exit_code is None else item.exit_code == 0
            code = _code_nodes(item.unseen_code)
            patch |= {"kind": "code", "code": code, "output": visible(item.output), "succeeded": succeeded}
        case items.ToolCall():
            call = visible(f"{item.tool}({item.arguments})")
            patch |= {"kind": "tool", "call": call, "output": visible(item.output), "succeeded": item.succeeded}
        case items.NewFile():
            patch |= {"kind": "file", "path": item.name, "is_chart": item.is_chart}
        case items.Handoff():
            patch |= {"kind": "notice", "text": visible(f"Handed over to {item.target}.")}
        case items.Notice():
            patch |= {"kind": "notice", "text": visible(item.text)}
    return patch


def _code_nodes(blocks: Iterable[items.Code]) -> list[Any]:
    return _nodes("".join(render_code(block.code, block.language) for block in blocks))


def _nodes(html: str) -> list[Any]:
    """HTML as a tree: each node is text or `[tag, attributes, children]`. The page's policy forbids parsing HTML."""
    builder = _TreeBuilder()
    builder.feed(html)
    builder.close()
    return builder.open_lists[0]


class _TreeBuilder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.open_lists: list[list[Any]] = [[]]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        children: list[Any] = []
        self.open_lists[-1].append([tag, dict(attrs), children])
        if tag not in _VOID_TAGS:
            self.open_lists.append(children)

    def handle_endtag(self, tag: str) -> None:
        if tag not in _VOID_TAGS:
            self.open_lists.pop()

    def handle_data(self, data: str) -> None:
        self.open_lists[-1].append(data)
