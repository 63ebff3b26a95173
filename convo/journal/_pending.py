"""What a stopped run needs from a person, and how another process gives it."""

import json
import logging
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from convo.journal import _manage
from convo.journal._format import Node, Record
from convo.journal._store import FileStore, Store
from convo.runtime._approval import Answerable, Approval, approval_fields, check_answer
from convo.runtime._errors import ConfigError, JournalError
from convo.runtime._plain_data import plain_data


@dataclass(frozen=True, kw_only=True)
class PendingQuestion(Answerable):
    """What a durable run waits for. Get it from `pending_questions`.

    Args:
        run: The run's name.
        step: The step's number, which stays the same until it is answered.
        kind: "input" for a question, or "in_doubt" for a step that a crash cut short, which takes "retry" or "skip".
        agent: The name of the agent that asks, if any.
        prompt: The question, as the console shows it.
        about: The message to be answered, or the code or arguments in doubt.
        is_approval, tool_calls, code_blocks: As in `convo.events.QuestionAsked`.
    """

    run: str
    step: int
    kind: Literal["input", "in_doubt"]
    agent: str | None
    prompt: str
    about: str
    is_approval: bool = False
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    code_blocks: list[dict[str, str]] = field(default_factory=list)
    _approval: Approval | None = field(default=None, repr=False)

    def respond(self, text: str) -> None:
        """Record `text` as the answer to this very step. It raises as `answer` does."""
        answer(self.run, text, step=self.step)

    def to_dict(self) -> dict[str, Any]:
        """Every field, as plain data that any JSON encoder accepts."""
        names = (each.name for each in fields(self) if not each.name.startswith("_"))
        return {name: plain_data(getattr(self, name)) for name in names}


def pending_questions(run: str | None = None) -> list[PendingQuestion]:
    """List what the durable runs under CONVO_HOME wait for. A run that is going on just now waits for nothing.

    Args:
        run: A run's name. By default all runs are read, and one that cannot be is logged and passed over.

    Returns:
        The questions and the steps in doubt, by run and then by step.

    Raises:
        ConfigError: There is no such run.
        JournalError: Its journal cannot be read.

    Example:
        ```python
        for question in convo.journal.pending_questions():
            print(question.run, question.prompt)
        ```
    """
    store = FileStore()
    if run is not None:
        return _pending_in(store, run)
    found = []
    for name in store.names():
        try:
            found += _pending_in(store, name)
        except (ConfigError, JournalError) as error:
            logging.getLogger("convo").warning("The run %r is left out of the pending questions: %s", name, error)
    return found


def answer(run: str, text: str, *, step: int | None = None) -> None:
    """Record an answer for a durable run that waits. To go on, run its `durable` block again, in any process.

    Args:
        run: The run's name.
        text: What a person would type, with "" for Enter. For a step in doubt, "retry" or "skip"; and for one that
            failed, "retry".
        step: The step that this answers. Give it wherever an answer may come late or twice, since otherwise it
            goes to whichever one step is open by then.

    Raises:
        ConfigError: There is no such run, that step is not open, or several are and `step` is not given.
        RunBusyError: The run is going on just now.
    """
    check_answer(text)
    if not isinstance(step, int | None):
        raise TypeError(f"step is a step's number, not {step!r}.")
    _manage.answer(FileStore(), run, text, step)


def question_at(run: str, node: Node) -> PendingQuestion:
    """What to ask about a step that is waiting or in doubt."""
    request: Record = node.start["request"]
    common = {"run": run, "step": node.id, "agent": node.start["agent"]}
    if node.kind == "question":
        common |= approval_fields(Approval(*node.end["approval"]) if node.end.get("approval") else None)
        return PendingQuestion(kind="input", prompt=request["prompt"], about=request["about"], **common)
    prompt = f"The {node.title}, began and never finished, so it may or may not have taken effect."
    return PendingQuestion(kind="in_doubt", prompt=prompt, about=input_of(request), **common)


def input_of(request: Record) -> str:
    """A step's code or arguments."""
    given = request.get("code", request.get("arguments"))
    return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)


def _pending_in(store: Store, name: str) -> list[PendingQuestion]:
    was_open = store.is_open(name)  # if it ends during the read, a step that was under way would look in doubt
    history = _manage.history_of(store, name)
    if was_open or _manage.status_of(store, name, history) not in ("waiting", "in_doubt"):
        return []
    return [question_at(name, node) for node in _manage.unanswered(history)]
