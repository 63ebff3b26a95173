"""The four ways in which the engine touches the world. Requests and results are plain data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeVar

from convo.runtime import _events as events
from convo.runtime._messages import MessageDict
from convo.runtime._usage import Usage

R = TypeVar("R")


@dataclass(slots=True)
class Effect(ABC, Generic[R]):
    agent: Any

    @abstractmethod
    def started(self, **common: Any) -> events.StepStarted: ...

    @abstractmethod
    def finished(self, result: R | None, **common: Any) -> events.StepFinished: ...


class Completion(TypedDict):
    """A model's reply. Whichever provider gave it, `response` has the shape of a Chat Completions response."""

    response: dict[str, Any]
    provider: str
    entry: int
    usage: Usage


@dataclass(slots=True)
class ModelCall(Effect[Completion]):
    model: str
    provider: str
    messages: list[MessageDict]

    def started(self, **common: Any) -> events.StepStarted:
        return events.ModelCallStarted(model=self.model, provider=self.provider, messages=self.messages, **common)

    def finished(self, result: Completion | None, **common: Any) -> events.StepFinished:
        if result is None:
            return events.ModelCallFinished(model=self.model, provider=self.provider, **common)
        usage = result["usage"]
        return events.ModelCallFinished(
            model=usage["model"],
            provider=result["provider"],
            prompt_tokens=usage["prompt_tokens"],
            completion_tokens=usage["completion_tokens"],
            cost=usage["cost"],
            cached=usage["cached"],
            response=result["response"],
            **common,
        )


class CodeOutcome(TypedDict):
    exit_code: int
    output: str


@dataclass(slots=True)
class CodeRun(Effect[CodeOutcome]):
    languages: list[str]
    code: list[str]

    def started(self, **common: Any) -> events.StepStarted:
        return events.CodeRunStarted(languages=self.languages, code=self.code, **common)

    def finished(self, result: CodeOutcome | None, **common: Any) -> events.StepFinished:
        return events.CodeRunFinished(**common) if result is None else events.CodeRunFinished(**result, **common)


class ToolOutcome(TypedDict):
    succeeded: bool
    output: str
    next_speaker: str | None


@dataclass(slots=True)
class ToolCall(Effect[ToolOutcome]):
    tool: str
    arguments: Any

    def started(self, **common: Any) -> events.StepStarted:
        return events.ToolCallStarted(tool=self.tool, arguments=self.arguments, **common)

    def finished(self, result: ToolOutcome | None, **common: Any) -> events.StepFinished:
        if result is None:
            return events.ToolCallFinished(tool=self.tool, **common)
        return events.ToolCallFinished(tool=self.tool, succeeded=result["succeeded"], output=result["output"], **common)


@dataclass(slots=True)
class Question(Effect[str | None]):
    """Its result is the person's answer, or None if there is nobody to ask."""

    prompt: str

    def started(self, **common: Any) -> events.StepStarted:
        return events.QuestionAsked(prompt=self.prompt, **common)

    def finished(self, result: str | None, **common: Any) -> events.StepFinished:
        return events.QuestionAnswered(answer=result, **common)
