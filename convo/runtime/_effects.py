"""The ways in which the engine touches the world, and what the gate needs from a journal that records them.

Requests and results are plain data.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, NotRequired, Protocol, TypedDict, TypeVar

from convo.runtime import _events as events
from convo.runtime._approval import Approval, approval_fields
from convo.runtime._chat import Usage
from convo.runtime._forecast import Attempt
from convo.runtime._jobs import Ambient
from convo.runtime._messages import Chart, MessageDict

R = TypeVar("R")

FILE_NOTES_STEP = "notes on files"  # what the compact prompt records before each model call

_SKIPPED = "This was cut short by a crash and not run again. It may or may not have taken effect."


@dataclass(slots=True)
class Effect(ABC, Generic[R]):
    kind: ClassVar[str]

    agent: Any
    _: KW_ONLY
    # Whether it may simply be done again if a crash leaves it unfinished.
    idempotent: bool = False

    @abstractmethod
    def request(self) -> dict[str, Any]:
        """Everything that the result depends on. Its "name" says what is being asked of whom."""

    def started(self, **common: Any) -> events.StepStarted | None:
        return None

    def finished(self, result: R | None, **common: Any) -> events.StepFinished | None:
        return None

    def skipped(self) -> R | None:
        """The result that stands in for one which a crash lost."""
        return None


class Completion(TypedDict):
    """A model's reply. Whichever provider gave it, `response` has the shape of a Chat Completions response."""

    response: dict[str, Any]
    provider: str
    entry: int
    usage: Usage


def prompt_is_estimated(completion: Completion) -> bool:
    """Whether the server gave no count of the prompt, nor a total to work it out from."""
    estimated = (completion["response"].get("usage") or {}).get("estimated")
    return isinstance(estimated, list) and "prompt_tokens" in estimated


class TokenDetails(TypedDict):
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


def token_details(usage: Mapping[str, Any]) -> TokenDetails:
    """The finer counts in a response's `usage`. Each is 0 if the server did not give it."""
    prompt, completion = usage.get("prompt_tokens_details"), usage.get("completion_tokens_details")
    return {
        "cached_tokens": _count_in(prompt, "cached_tokens"),
        "cache_write_tokens": _count_in(prompt, "cache_write_tokens"),
        "reasoning_tokens": _count_in(completion, "reasoning_tokens"),
    }


def _count_in(details: object, name: str) -> int:
    return value if isinstance(details, dict) and isinstance(value := details.get(name), int) and value > 0 else 0


@dataclass(slots=True)
class ModelCall(Effect[Completion]):
    kind = "model"

    model: str
    provider: str
    messages: list[MessageDict]
    options: Callable[[], Mapping[str, Any]]
    # What it would send to each entry of its config list. Only a budget asks.
    attempts: Callable[[], list[Attempt]]

    def request(self) -> dict[str, Any]:
        return {"name": self.model, "options": self.options(), "messages": self.messages}

    def started(self, **common: Any) -> events.StepStarted:
        request: dict[str, Any] = {"messages": list(self.messages), "options": dict(self.options())}
        return events.ModelCallStarted(model=self.model, provider=self.provider, **request, **common)

    def finished(self, result: Completion | None, **common: Any) -> events.StepFinished:
        if result is None:
            return events.ModelCallFinished(model=self.model, provider=self.provider, **common)
        usage = result["usage"]
        return events.ModelCallFinished(
            model=usage["model"],
            provider=result["provider"],
            prompt_tokens=usage["prompt_tokens"],
            completion_tokens=usage["completion_tokens"],
            **token_details(result["response"].get("usage") or {}),
            cost=usage["cost"],
            cached=usage["cached"],
            response=result["response"],
            **common,
        )


class CodeOutcome(TypedDict):
    exit_code: int
    output: str
    files: NotRequired[list[str]]  # as in `CodeRunFinished`; older records lack these two
    folder: NotRequired[str]
    charts: NotRequired[list[Chart]]  # those of the files that a model is shown


@dataclass(slots=True)
class CodeRun(Effect[CodeOutcome]):
    kind = "code"

    languages: list[str]
    code: list[str]

    def request(self) -> dict[str, Any]:
        return {"name": ", ".join(self.languages), "code": "\n\n".join(self.code)}

    def skipped(self) -> CodeOutcome:
        return CodeOutcome(exit_code=1, output=_SKIPPED)

    def started(self, **common: Any) -> events.StepStarted:
        return events.CodeRunStarted(languages=self.languages, code=self.code, **common)

    def finished(self, result: CodeOutcome | None, **common: Any) -> events.StepFinished:
        reported: dict[str, Any] = {name: value for name, value in (result or {}).items() if name != "charts"}
        return events.CodeRunFinished(**reported, **common)


STORED_TARGET = "_convo_target"  # the key under which `execute_function` gives an outcome's `target`


class ToolOutcome(TypedDict):
    succeeded: bool
    output: str
    next_speaker: str | None
    target: NotRequired[list[Any]]  # the stored form of a handoff that names no one agent
    context: NotRequired[dict[str, Any]]  # what it did to the context variables, in a durable run
    stops: NotRequired[str]  # the text of the `StopRun` that it or a hook raised


@dataclass(slots=True)
class ToolCall(Effect[ToolOutcome]):
    kind = "tool"

    tool: str
    arguments: Any
    call_id: str | None = None

    def request(self) -> dict[str, Any]:
        return {"name": self.tool, "arguments": self.arguments}

    def skipped(self) -> ToolOutcome:
        return ToolOutcome(succeeded=False, output=f"Error: {_SKIPPED}", next_speaker=None)

    def started(self, **common: Any) -> events.StepStarted:
        return events.ToolCallStarted(tool=self.tool, arguments=self.arguments, call_id=self.call_id, **common)

    def finished(self, result: ToolOutcome | None, **common: Any) -> events.StepFinished:
        if result is None:
            return events.ToolCallFinished(tool=self.tool, **common)
        return events.ToolCallFinished(tool=self.tool, succeeded=result["succeeded"], output=result["output"], **common)


@dataclass(slots=True)
class Question(Effect[str | None]):
    """Its result is the person's answer, or None if there is nobody to ask."""

    kind = "question"

    prompt: str
    about: str = ""
    # Whether a durable run waits on disk, rather than take it that there is nobody.
    waits: bool = False
    # Whether to take it that there is nobody wherever an earlier run went on without asking.
    optional: bool = False
    approval: Approval | None = None
    # Takes the answer from the event, and says whether that was in time. None if the answer comes from elsewhere.
    respond: Callable[[str], bool] | None = None

    def request(self) -> dict[str, Any]:
        return {"name": "a person", "prompt": self.prompt, "about": self.about}

    def started(self, **common: Any) -> events.StepStarted:
        common |= approval_fields(self.approval)
        awaits = self.respond is not None
        return events.QuestionAsked(prompt=self.prompt, awaits_response=awaits, _respond=self.respond, **common)

    def finished(self, result: str | None, **common: Any) -> events.StepFinished:
        return events.QuestionAnswered(answer=result, **common)


class StepCall(NamedTuple):
    """What `convo.step` was given, by which the journal knows the step again."""

    partial: "partial[Any]"
    key: Any
    is_named: bool
    package: str  # that made the call


@dataclass(slots=True)
class Step(Effect[Any]):
    """A side effect or a changing value of the program's own. Only the journal takes an interest."""

    kind = "step"

    name: str
    arguments: Any = ()
    call: StepCall | None = None
    # Whether an earlier run may have begun it, although the journal has no record of that.
    may_have_begun: bool = False

    def request(self) -> dict[str, Any]:
        return {"name": self.name, "arguments": self.arguments}


# A run replays only if it asks what it asked before. So any change to a built-in prompt raises this, and keeps the old
# wording for the runs that began with it.
PROMPT_EDITION = 4

Action = Callable[[], Awaitable[R]]
Branch = Callable[[], Coroutine[Any, Any, R]]


class Recorder(Protocol):
    """The place in a durable run's journal that the current code has reached."""

    prompt_edition: int
    parks: bool  # whether every question that finds nobody waits on disk
    place: int  # differs from that of every other recorder in this process

    async def perform(self, effect: Effect[R], action: Action[R]) -> R: ...

    def chat(self, sender: Any, recipient: Any, opening: Any) -> AbstractAsyncContextManager[bool]:
        """Around a chat. Gives whether an earlier run saw that chat to its end."""

    def message(self, sender: str, recipient: str, message: dict[str, Any]) -> bool:
        """Note a message for the transcript. Returns whether an earlier run did so already."""

    def has_next_message(self) -> bool:
        """Whether an earlier run noted the message that comes next."""

    def branches(self, branches: Sequence[Branch[R]]) -> Sequence[Branch[R]]:
        """The branches, each with a place of its own, whichever of them happens to start first."""

    def covers_this_process(self) -> bool:
        """False in a child that a step forked, whose work is part of that step. Raises in any other forked child."""

    def budget_tag(self) -> str:
        """A name for the budget that is being opened, which it gets again when the program is run again."""

    def note_spending(self) -> None:
        """Note what the active budgets have at risk, since an attempt at a model call is about to be sent."""


recorder: Ambient[Recorder] = Ambient("convo_recorder")
