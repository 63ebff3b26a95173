"""Decides what the terminal, the page and a notebook show of a conversation. It has no I/O and no look.

Live, give a `View` each event, and draw the changes that come back. `_items.py` describes them.

    view = View()
    with watching(lambda event: draw(view.feed(event))):
        team.run(task)
    draw(view.finish())

For stored messages, use `view.add_message(message, speaker)`, or `items_of(messages)` for a whole history. They give
the same items, less what only events know: reasoning, questions and totals. One view may take both, and many turns.

Code shows once, in the reply that has it. A question or a run carries only the code that no reply has shown exactly.
To draw a reply as it grows, pass its "text" changes through a `_blocks.BlockSplitter`. A view is not thread-safe.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from convo.io._items import (
    Change,
    Code,
    CodeRun,
    Handoff,
    Item,
    NewFile,
    Notice,
    Question,
    Reply,
    ToolCall,
    Totals,
    UserTurn,
)
from convo.io._markdown import code_in
from convo.io._shown_text import ModelText, WholeWords, model_text
from convo.runtime import _events as events
from convo.runtime._chart_files import displayed_in, files_to_show, without_image_notes
from convo.runtime._chat import Group
from convo.runtime._code_report import is_report, loosely_parsed
from convo.runtime._effects import CodeOutcome
from convo.runtime._messages import MessageDict, content_text, has_calls, is_call_result
from convo.runtime._secrets import redact
from convo.runtime._wording import HANDOFF_TOOL_PREFIX, HIDDEN_EXECUTOR, STOP_WORD, handoff_target

ItemT = TypeVar("ItemT", bound=Item)

_EXIT_CODE = re.compile(r"-?\d{1,9}")
_INLINE_IMAGE = re.compile(r"!\[[^\[\]\n]*+\]\((data:image/[\w+]++;base64,[A-Za-z0-9+/=]++)\)")
_SHORT_STOPS = {
    "budget": "Stopped: the budget is spent.",
    "max_auto_replies": "Stopped at the limit on automatic replies.",
    "max_round": "Stopped at the limit on rounds.",
    "max_turns": "Stopped at the limit on turns.",
    "no_human": "Stopped: there is nobody to ask.",
}


@dataclass
class _Draft:
    """A reply that a model is writing."""

    reply: Reply
    filters: dict[str, ModelText] = field(default_factory=lambda: {"text": ModelText(), "reasoning": ModelText()})
    shown: dict[str, list[str]] = field(default_factory=lambda: {"text": [], "reasoning": []})


@dataclass
class _Running:
    run: CodeRun
    words: WholeWords = field(default_factory=WholeWords)
    shown: list[str] = field(default_factory=list)


class View:
    """One conversation's `items` so far, and its `totals`.

    Args:
        user: The name of the agent that speaks for the person. By default it is whoever speaks first.
        own_words: Gives what the person typed, from a message to which notes on files were added.
    """

    def __init__(self, user: str | None = None, own_words: Callable[[str], str] = str) -> None:
        self.items: list[Item] = []
        self.totals = Totals()
        self._user = user
        self._own_words = own_words
        self._ids = itertools.count(1)
        self._changes: list[Change] = []
        self._drafts: dict[str, _Draft] = {}  # by speaker
        self._runs: dict[int, _Running] = {}  # by step
        self._questions: dict[int, Question] = {}  # by step
        self._calls: list[tuple[str | None, ToolCall]] = []  # that await a result, each with the model's id for it
        self._call_steps: dict[int, ToolCall] = {}
        self._called: set[str | None] = set()  # the ids of all calls
        self._shown_code = ""
        self._code_author: str | None = None  # of the last code, until it is reported on
        self._unreported: set[str] = set()  # who has run code here, and has yet to send the report on it
        self._chat_id: int | None = None  # of the outermost chat
        self._has_opened = False
        self._answer: str | None = None

    def feed(self, event: events.Event) -> list[Change]:
        """Take the next event, and return what it changed."""
        name = str(getattr(event.agent, "name", ""))
        match event:
            case events.MessageSent():
                self._on_message(event, name)
            case events.TokenDelta() | events.ReasoningDelta() if name and not isinstance(event.agent, Group):
                self._on_delta(name, "text" if isinstance(event, events.TokenDelta) else "reasoning", event.text)
            case events.ModelCallStarted() | events.ModelAttemptFailed():
                self._drop_draft(name)
            case events.ModelCallFinished():
                self.totals.tokens += event.prompt_tokens + event.completion_tokens
                self.totals.cost += 0 if event.cached else event.cost
                if event.error and name in self._drafts:
                    self._finish_draft(self._drafts.pop(name))
            case events.ContextShortened():
                self._close(Notice("", "The conversation is too long for the model, so it was sent only a part."))
            case events.ChatStarted() | events.ChatFinished():
                self._on_chat(event)
            case _:
                self._on_step(event, name)
        return self._take_changes()

    def add_message(self, message: MessageDict, speaker: str | None = None) -> list[Change]:
        """Take a stored message, and return what it changed. Without `speaker`, the message's own name is used."""
        self._add_message(message, speaker or str(message.get("name") or message.get("role", "user")))
        return self._take_changes()

    def add_files(self, names: Sequence[str], folder: str | None = None) -> list[Change]:
        """Take the files from one run of code, for a caller that knows of them otherwise than by an event."""
        self._add_files(names, folder)
        return self._take_changes()

    def add_run(self, speaker: str, outcome: CodeOutcome) -> list[Change]:
        """Take a run of code from a journal, which knows its files. The report that follows then adds nothing."""
        self._finish_run(_Running(CodeRun(speaker)), outcome["output"], outcome["exit_code"])
        self._add_files(outcome.get("files", displayed_in(outcome["output"])), outcome.get("folder"))
        self._unreported.add(speaker)
        return self._take_changes()

    def add_notice(self, text: str) -> list[Change]:
        self._close(Notice("", redact(text)))
        return self._take_changes()

    def finish(self) -> list[Change]:
        """Finish whatever is open, as after an interrupt. The view can then take another turn."""
        self._finish_all()
        return self._take_changes()

    def _on_chat(self, event: events.ChatStarted | events.ChatFinished) -> None:
        if isinstance(event, events.ChatStarted):
            if self._chat_id is None:
                self._chat_id, self._has_opened = event.chat_id, False
        elif event.chat_id == self._chat_id:
            for name in list(self._drafts):  # never sent, such as a summary
                self._drop_draft(name)
            self._finish_all()
            if event.stop_reason in _SHORT_STOPS:
                self._close(Notice("", _SHORT_STOPS[event.stop_reason]))

    def _on_step(self, event: events.Event, name: str) -> None:
        match event:
            case events.CodeRunStarted():
                unseen = self._unseen(map(Code, event.languages, event.code))
                self._runs[event.step_id] = _Running(self._open(CodeRun(name, unseen)))
            case events.CodeOutputDelta() if running := self._runs.get(event.step_id):
                self._grow(running.run, "output", without_image_notes(running.words.feed(event.text)), running.shown)
            case events.CodeRunFinished() if running := self._runs.pop(event.step_id, None):
                self._finish_run(running, None if event.error else event.output, event.exit_code)
                self._add_files(event.files, event.folder)
                self._unreported.add(name)
            case events.ToolCallStarted():
                self._on_call_started(event, name)
            case events.ToolCallFinished() if call := self._call_steps.pop(event.step_id, None):
                self._finish_call(call, event.output, None if event.error else event.succeeded)
            case events.QuestionAsked():
                unseen = self._unseen(Code(each["language"], each["code"]) for each in event.code_blocks)
                self._questions[event.step_id] = self._open(Question(name, _prompt_of(event), event, unseen))
            case events.QuestionAnswered() if question := self._questions.pop(event.step_id, None):
                question.answer = self._answer = event.answer and redact(event.answer)
                self._close(question)

    def _on_message(self, event: events.MessageSent, name: str) -> None:
        text = redact(content_text(event.message.get("content")))
        is_typed = event.replayed or self._chat_id is None or not self._has_opened or text == self._answer
        has_no_model = not getattr(event.agent, "llm_config", None)
        self._add_message(event.message, name, is_automatic=has_no_model and not is_typed)
        self._has_opened, self._answer = True, None

    def _add_message(self, message: MessageDict, speaker: str, *, is_automatic: bool = False) -> None:
        is_result = message.get("role") in ("tool", "function")
        for response in message.get("tool_responses") or ([message] if is_result else ()):
            self._add_result(response)
        text, images = _text_and_images(None if is_result else message.get("content"))
        calls = [(each.get("id"), each.get("function") or {}) for each in message.get("tool_calls") or ()]
        calls += [(None, message["function_call"])] if message.get("function_call") else []
        # A model may make up a report. A real one follows a run, or another speaker's code.
        follows_code = speaker in self._unreported or self._code_author not in (None, speaker)
        if is_report(text) and follows_code and speaker not in self._drafts:
            self._code_author = None
            self._add_report(speaker, text, images)
        elif not is_result and speaker != HIDDEN_EXECUTOR:
            self._user = self._user or speaker
            self._add_words(speaker, text, images, is_automatic)
        self._unreported.discard(speaker)
        for call_id, function in calls:
            self._add_call(speaker, call_id, str(function.get("name")), function.get("arguments"))

    def _add_words(self, speaker: str, text: str, images: list[str], is_automatic: bool) -> None:
        if speaker != self._user or speaker in self._drafts:
            text = model_text(text)
            self._add_reply(speaker, text, images)
        elif images or model_text(text):
            text = redact(self._own_words(text)).strip()
            if self.items and text.rstrip("*.!").endswith(STOP_WORD):  # the first speaker may be a model too
                text = model_text(text)
            self._close(Notice("", model_text(text)) if is_automatic else UserTurn(speaker, text, images))
        if "```" in text or "~~~" in text:
            self._shown_code, self._code_author = _comparable("\n".join(code_in(text))), speaker

    def _add_reply(self, speaker: str, text: str, images: list[str]) -> None:
        if draft := self._drafts.get(speaker):
            self._end_reasoning(draft)
            shown = "".join(draft.shown["text"])
            if text.startswith(shown) and (text or images or draft.shown["reasoning"]):
                del self._drafts[speaker]
                self._grow(draft.reply, "text", text[len(shown) :], draft.shown["text"])
                draft.reply.images = images
                self._finish_draft(draft)
                return
            self._drop_draft(speaker)  # a hook or a retry has rewritten it
        if text or images:
            self._close(Reply(speaker, text, "".join(draft.shown["reasoning"]) if draft else "", images))

    def _on_delta(self, speaker: str, kind: Literal["text", "reasoning"], piece: str) -> None:
        if (draft := self._drafts.get(speaker)) is None:
            draft = self._drafts[speaker] = _Draft(Reply(speaker))
        if kind == "text":
            self._end_reasoning(draft)
        self._grow(draft.reply, kind, draft.filters[kind].feed(piece), draft.shown[kind])

    def _end_reasoning(self, draft: _Draft) -> None:
        self._grow(draft.reply, "reasoning", draft.filters["reasoning"].finish(), draft.shown["reasoning"])

    def _finish_draft(self, draft: _Draft) -> None:
        """A word that is still held back stays so: it may be the start of a key or of the stop word."""
        reply = draft.reply
        reply.text, reply.reasoning = "".join(draft.shown["text"]), "".join(draft.shown["reasoning"])
        if reply.id or reply.images:
            self._close(reply)

    def _drop_draft(self, speaker: str) -> None:
        if (draft := self._drafts.pop(speaker, None)) and draft.reply.id:
            del self.items[next(at for at in reversed(range(len(self.items))) if self.items[at] is draft.reply)]
            self._changes.append(Change("dropped", draft.reply))

    def _unseen(self, blocks: Iterable[Code]) -> list[Code]:
        unseen = [Code(tag, redact(code)) for tag, code in blocks if _comparable(redact(code)) not in self._shown_code]
        self._shown_code += "".join(_comparable(each.code) for each in unseen)
        return unseen

    def _finish_run(self, running: _Running, output: str | None, exit_code: int | None) -> None:
        """Without `output`, it keeps what it has written so far."""
        run = running.run
        if running.shown or output is None:
            self._grow(run, "output", running.words.finish(), running.shown)
        shown = "".join(running.shown)
        whole = shown if output is None else without_image_notes(redact(output))
        if whole.strip() and whole.lstrip("\n").startswith(shown):
            self._grow(run, "output", whole.lstrip("\n")[len(shown) :], running.shown)
        run.output, run.exit_code = whole.lstrip("\n").rstrip(), exit_code
        self._close(run)

    def _add_report(self, speaker: str, text: str, images: list[str]) -> None:
        if speaker in self._unreported:
            return
        status, output = loosely_parsed(redact(text))
        exit_code = int(found[0]) if (found := _EXIT_CODE.search(status)) else None
        shown = without_image_notes(output).lstrip("\n").rstrip()
        self._close(CodeRun(speaker, output=shown, exit_code=exit_code))
        for url in dict.fromkeys(images):
            self._close(NewFile("", "chart", is_chart=True, data_url=url))
        self._add_files([] if images else displayed_in(output), None)

    def _add_files(self, names: Sequence[str], folder: str | None) -> None:
        for name, is_chart in files_to_show(names).items():
            self._close(NewFile("", name, folder, is_chart))

    def _add_call(self, speaker: str, call_id: str | None, tool: str, arguments: Any) -> ToolCall:
        call = ToolCall(speaker, tool, redact(_readable(arguments)))
        self._calls.append((call_id, call))
        self._called.add(call_id)
        return call if tool.startswith(HANDOFF_TOOL_PREFIX) else self._open(call)  # its result says if it is a handoff

    def _on_call_started(self, event: events.ToolCallStarted, name: str) -> None:
        waiting = (call for each, call in self._calls if each in (event.call_id, None) and call.tool == event.tool)
        call = next((each for each in waiting if each not in self._call_steps.values()), None)
        speaker = "" if name == HIDDEN_EXECUTOR else name
        self._call_steps[event.step_id] = call or self._add_call(speaker, event.call_id, event.tool, event.arguments)

    def _add_result(self, response: MessageDict) -> None:
        """A call that has finished in this view is no longer waiting, so its result does not show again."""
        call_id, output = response.get("tool_call_id"), content_text(response.get("content"))
        if call_id not in self._called:  # a history may begin after the call
            self._add_call("", call_id, str(response.get("name") or "a tool"), "")
        if call := next((call for each, call in self._calls if each == call_id), None):
            self._finish_call(call, output, not output.startswith(("Error", "USER INTERRUPTED")))

    def _finish_call(self, call: ToolCall, output: str, succeeded: bool | None) -> None:
        self._calls = [each for each in self._calls if each[1] is not call]
        call.output, call.succeeded = redact(output), succeeded
        handoff = handoff_target(output)
        if call.id or not handoff:
            self._close(call)
        if handoff:
            self._close(Handoff(call.speaker, handoff))

    def _finish_all(self) -> None:
        for draft in self._drafts.values():
            self._finish_draft(draft)
        for running in self._runs.values():
            self._finish_run(running, None, None)
        for item in [*self._questions.values(), *(call for _, call in self._calls)]:
            self._close(item)
        self._drafts, self._runs, self._questions, self._calls, self._call_steps = {}, {}, {}, [], {}
        self._chat_id, self._unreported = None, set()

    def _open(self, item: ItemT) -> ItemT:
        """An item has an `id` from the time that it shows."""
        if not item.id:
            item.id, item.is_finished = next(self._ids), False
            self.items.append(item)
            self._changes.append(Change("added", item))
        return item

    def _grow(self, item: Item, kind: Literal["text", "reasoning", "output"], text: str, shown: list[str]) -> None:
        if text:
            self._open(item)
            shown.append(text)
            self._changes.append(Change(kind, item, text))

    def _close(self, item: Item) -> None:
        """This also adds an item that is whole from the start."""
        self._open(item).is_finished = True
        self._changes.append(Change("finished", item))

    def _take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes


def items_of(
    messages: Sequence[MessageDict], user: str | None = None, own_words: Callable[[str], str] = str
) -> list[Item]:
    """The items of a whole history. The other arguments are those of `View`."""
    view = View(user, own_words)
    for message, speaker in zip(messages, _speakers(messages), strict=True):
        view.add_message(message, speaker)
    view.finish()
    return view.items


def _speakers(messages: Sequence[MessageDict]) -> Iterator[str]:
    """Yield each message's speaker. Calls and function results lack the name, so a pair is assumed to alternate."""
    given = [None if message.get("role") == "function" else message.get("name") for message in messages]
    known = {name for name in given if name}
    if given and not (given[0] or has_calls(messages[0]) or is_call_result(messages[0])):
        given[0] = "user"  # a pattern's opening
    speaker = None
    for message, name in zip(messages, given, strict=True):
        others = known - {speaker} if len(known) <= 2 else set()
        speaker = name or (others.pop() if len(others) == 1 else message.get("role", "user"))
        yield str(speaker)


def _text_and_images(content: Any) -> tuple[str, list[str]]:
    texts, images = [], []
    for part in content if isinstance(content, list) else [content_text(content)]:
        if isinstance(part, Mapping) and part.get("type") == "image_url":
            image = part.get("image_url")
            images.append(str(image.get("url") if isinstance(image, Mapping) else image))
        else:
            texts.append(content_text([part]))
    if is_report(text := "\n".join(texts)):
        return text, images
    return _INLINE_IMAGE.sub("", text), images + _INLINE_IMAGE.findall(text)


def _comparable(code: str) -> str:
    """Whole lines, less the blank ones, which a cut in a long block may lose."""
    return "\n" + "".join(f"{line.rstrip()}\n" for line in code.split("\n") if line.strip())


def _readable(arguments: Any) -> str:
    """As JSON with its \\u escapes undone, or as written if it is not JSON."""
    try:
        return json.dumps(json.loads(arguments) if isinstance(arguments, str) else arguments, ensure_ascii=False)
    except (ValueError, TypeError, RecursionError):
        return str(arguments)


def _prompt_of(question: events.QuestionAsked) -> str:
    if not question.is_approval:
        return redact(question.prompt).strip()
    tools = ", ".join(str(call["name"]) for call in question.tool_calls)
    return "Run this code?" if question.code_blocks else f"Call {tools}?"
