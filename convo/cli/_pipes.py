"""The rules for answers that come from a pipe, where nobody has seen what they answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from convo.agents._code_runner import code_runner_of
from convo.agents._person import person_behind
from convo.cli._terminal import tell
from convo.coding._config import may_run_unattended
from convo.io import IOStream
from convo.runtime._approval import YES
from convo.runtime._events import Event, QuestionAsked, subscribe

_READ_AS_ANSWERS = "Each line of the pipe is being read as an answer. To send it as data, use --file -"


class _PipedAnswers:
    """A stream whose lines cannot approve code that closed input would not."""

    def __init__(self) -> None:
        self._stream = IOStream.get_default()
        self._question: QuestionAsked | None = None
        self._has_explained = False

    def note(self, event: Event) -> None:
        if isinstance(event, QuestionAsked):
            self._question = event

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        self._stream.print(*objects, sep=sep, end=end, flush=flush)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        question, self._question = self._question, None
        line = self._stream.input(prompt, password=password)
        if not self._has_explained:
            self._has_explained = True
            tell(_READ_AS_ANSWERS)
        if question and question.code_blocks and line.strip().lower() in ("", *YES) and not _runs_alone(question.agent):
            raise EOFError("A piped line cannot approve this code.")
        return line


@contextmanager
def answers_from_a_pipe() -> Iterator[None]:
    """Apply the rules to the default stream."""
    answers = _PipedAnswers()
    unsubscribe = subscribe(answers.note)
    try:
        with IOStream.set_default(answers):
            yield
    finally:
        unsubscribe()


def _runs_alone(agent: Any) -> bool:
    runner = code_runner_of(agent)
    return runner is not None and person_behind(agent).mode_is_default and may_run_unattended(runner.executor())
