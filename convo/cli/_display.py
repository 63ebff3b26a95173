"""The conversation at a terminal, for `convo chat` and `convo run`: draws its events, and puts its questions."""

import json
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich.text import Text

from convo.agents._chat import ChatResult
from convo.agents._stopping import EXIT, signs_off
from convo.agents._user_proxy import UserProxyAgent
from convo.cli._keyboard import keyboard_for
from convo.cli._screen import Screen, new_console
from convo.io import IOStream
from convo.io._items import Change, Question, UserTurn
from convo.io._transcript import WithoutTranscript
from convo.io._view import View
from convo.runtime._approval import YES
from convo.runtime._asking import answering
from convo.runtime._events import Event, MessageSent, QuestionAsked, watching
from convo.runtime._messages import Origin

_NO = ("n", "no")
_ALWAYS = ("a", "always")


class Display:
    """One command's view, screen and keyboard. There is no keyboard if input is not a terminal.

    Args:
        own_words: As for `View`.
        is_chat: Whether the person has a prompt of their own between tasks, and so needs no asking for a reply.
    """

    def __init__(self, own_words: Callable[[str], str], *, is_chat: bool) -> None:
        self.view = View(own_words=own_words)
        self.screen = Screen(new_console(), self.view.totals)
        self.keyboard = keyboard_for(self.status) if sys.stdin and sys.stdin.isatty() else None
        self.model = ""
        self.commands: Collection[str] = ()  # a chat's, which must not be taken for answers
        self._is_chat = is_chat
        self._lock = threading.RLock()  # tools run side by side, and each may print or ask
        self._is_signed_off = False  # by the latest message
        self._asks_first = True
        self._unasked = 0  # approvals in a row that nobody gave

    def status(self) -> str:
        return " · ".join(filter(None, (self.model, str(self.view.totals))))

    @contextmanager
    def following(self) -> Iterator[None]:
        """Show what happens inside. With no keyboard, questions go to the stream that was the default."""
        self._unasked = 0
        self.screen.forget_speaker()
        with ExitStack() as stack:
            stack.enter_context(IOStream.set_default(_Stream(self, IOStream.get_default())))
            stack.enter_context(watching(self._on_event))
            if self.keyboard:
                stack.enter_context(answering())
                stack.enter_context(self.keyboard.unechoed())
            stack.callback(self.screen.stop)
            self.screen.start()
            try:
                yield
            finally:
                self.screen.draw(self.view.finish())

    def conclude(self, result: ChatResult, output: dict[str, Any]) -> None:
        """Show what a task's events did not: why a program stopped it, and its typed `output`."""
        if result.stop_reason == "stopped":
            self.say(f"Stopped. {result.summary}")
        if output and not output["output_error"]:
            self.screen.say(f"Output: {json.dumps(output['output'], ensure_ascii=False)}", "green", gap=True)

    def say(self, text: str) -> None:
        with self._lock:
            self.screen.say(text, "yellow", gap=True)

    def _on_event(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, MessageSent):
                has_model = bool(getattr(event.agent, "llm_config", None))
                self._is_signed_off = signs_off(event.message, Origin(from_model=has_model))
            for change in self.view.feed(event):
                if not self._was_just_typed(change, event):
                    self.screen.draw([change])
                if change.kind == "added" and isinstance(item := change.item, Question) and item.event.awaits_response:
                    self._answer(item)

    def _was_just_typed(self, change: Change, event: Event) -> bool:
        return isinstance(change.item, UserTurn) and self.keyboard is not None and not event.replayed

    def _answer(self, question: Question) -> None:
        event = question.event
        try:
            if event.is_approval:
                self._decide(question)
            elif self._is_chat and isinstance(event.agent, UserProxyAgent):
                event.respond("")
            elif self._is_signed_off and isinstance(event.agent, UserProxyAgent):  # the stop word does not show
                event.respond(self._ask("The task is done.", "Enter: finish · or type a follow-up ›"))
            else:
                event.respond(self._ask(question.prompt.removesuffix(":"), "›"))
        except (EOFError, OSError):  # `emit` would swallow these, and the question would wait for ever
            raise KeyboardInterrupt from None

    def _decide(self, question: Question) -> None:
        event = question.event
        needs_a_yes = event._approval is not None and event._approval.approving_answer in YES
        if not needs_a_yes and _each_call_will_ask(event):
            return event.approve()
        prompt = question.prompt
        if not (needs_a_yes or self._asks_first):
            self._unasked += 1
            if self._unasked <= event.agent._stop_rules.reply_limit:
                return event.approve()
            prompt = f"That was {self._unasked - 1} in a row. {prompt}"
        choices = "y: yes · n or a reason: no ›" if needs_a_yes else "Enter: yes · n or a reason: no · a: always ›"
        while not (typed := self._ask(prompt, choices)) and needs_a_yes:
            pass
        self._unasked, word = 0, typed.lower()
        if word in _ALWAYS and not needs_a_yes:
            self._asks_first, word = False, ""
        if word in ("", *YES):
            return event.approve()
        return event.refuse("" if word in _NO else EXIT if word == f"/{EXIT}" else typed)

    def _ask(self, question: str, choices: str) -> str:
        assert self.keyboard
        self.screen.stop()
        self.screen.console.print()
        while (answer := self.keyboard.answer(question, choices).strip()).partition(" ")[0] in self.commands:
            if answer == f"/{EXIT}":
                sys.exit()
            self.screen.say("Commands work at the > prompt. Answer first, or press Ctrl-C to go there.", "yellow")
        self.screen.forget_speaker()
        self.screen.start()
        return answer


def _each_call_will_ask(question: QuestionAsked) -> bool:
    """Whether these are all tools that require approval, which have a question of their own to come."""
    tools = [question.agent._toolbox.tool(call["name"]) for call in question.tool_calls]
    return bool(tools) and all(tool and tool.requires_approval for tool in tools)


class _Stream(WithoutTranscript):
    """Takes the few things that the engine says other than by an event."""

    def __init__(self, display: Display, outer: Any) -> None:
        self._display = display
        self._outer = outer

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        if text := Text.from_ansi(sep.join(map(str, objects))).plain.strip():
            self._display.say(text)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        """The prompt would show the code again, to a pipe that cannot read it."""
        line: str = self._outer.input(password=password)
        return line
