"""The `IOStream` of a cell: it asks in the notebook's input box, and shows what is printed as a note."""

import re
from collections.abc import Callable
from typing import Any

from convo.io import IOConsole
from convo.io._markdown import visible
from convo.io._transcript import WithoutTranscript
from convo.notebook._cell import Cell
from convo.runtime._approval import YES
from convo.runtime._events import QuestionAsked

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class CellStream(WithoutTranscript):
    """`own_answer` may answer a question in the user's place. `stop_asking` is called if the user says "always"."""

    def __init__(
        self,
        cell: Cell,
        own_answer: Callable[[QuestionAsked], str | None] = lambda _: None,
        stop_asking: Callable[[], None] | None = None,
    ) -> None:
        self._cell = cell
        self._own_answer = own_answer
        self._stop_asking = stop_asking

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        if text := _COLOUR.sub("", sep.join(map(str, objects))).strip():
            self._cell.say(text)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        question = self._cell.question
        if question and (answer := self._own_answer(question.event)) is not None:
            return answer
        if question is None or question.event._approval is None:
            return IOConsole().input(visible(prompt), password=password)
        approving = question.event._approval.approving_answer
        # A tool that requires approval takes only a yes, each time.
        stop_asking = None if approving else self._stop_asking
        choices = f"{'y' if approving else 'Enter or y'}: yes, {'a: always, ' if stop_asking else ''}n or a reason: no"
        answer = IOConsole().input(f"{visible(question.prompt)} [{choices}] ").strip()
        if stop_asking and answer.lower() in ("a", "always"):
            stop_asking()
            return approving
        if answer.lower() in YES:
            return approving
        return "No." if answer.lower() in ("n", "no") else answer
