"""Every request, response and event of the HTTP API. Times are seconds since the epoch, and costs are dollars."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Status = Literal["queued", "running", "waiting", "in_doubt", "finished", "failed", "cancelled"]

ACTIVE: tuple[Status, ...] = ("queued", "running")
PAUSED: tuple[Status, ...] = ("waiting", "in_doubt")
ENDED: tuple[Status, ...] = ("finished", "failed", "cancelled")


def _is_unicode(text: str) -> str:
    text.encode()  # JSON can spell half of a surrogate pair, which nothing can store
    return text


def _is_image_url(url: str) -> str:
    """A path would name a file of the server's."""
    if not re.fullmatch(r"https?://\S+|data:image/[\w.+-]+;base64,[A-Za-z0-9+/=\s]+", url):
        raise ValueError("give an image as an http(s) URL, or as data:image/png;base64,...")
    return url


def _is_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it cannot be empty")
    return text


Text = Annotated[str, AfterValidator(_is_unicode)]
Task = Annotated[Text, AfterValidator(_is_not_blank)]
SessionId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@-]*$", max_length=128)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt `approve` must not run code unasked


class ChatRequest(_Request):
    """POST /chat."""

    message: Task
    session_id: SessionId | None = Field(default=None, description="Made on first use. Without it, a new session.")
    approve: bool = Field(default=False, description="Wait for approval before code or a tool runs.")
    files: list[Text] = Field(
        default=[], max_length=100, description="Paths of this session's uploads, to describe to the model."
    )


class RunRequest(ChatRequest):
    """POST /runs, which also takes an Idempotency-Key header."""

    stream: bool = Field(default=True, description="Whether the run's events include token deltas.")


class InputRequest(_Request):
    """POST /runs/{id}/input."""

    text: Text = Field(
        description='For a question, what a person would type at its prompt, with "" for Enter. '
        'For a step in doubt, "retry" or "skip".'
    )
    step: int | None = Field(default=None, description="The step that this answers. Any other is refused with 409.")


class Question(BaseModel):
    """What a run that is `waiting` or `in_doubt` needs from a person."""

    kind: Literal["input", "in_doubt"]
    step: int
    agent: str | None
    prompt: str
    about: str = Field(description="The message to be answered, or the code or arguments in doubt.")
    is_approval: bool = Field(default=False, description="Whether the answer decides if something runs.")
    tool_calls: list[dict[str, Any]] = Field(default=[], description="To approve: each has `name` and `arguments`.")
    code_blocks: list[dict[str, str]] = Field(default=[], description="To approve: each has `language` and `code`.")
    approving_text: str | None = Field(default=None, description="For an approval, the `text` that says yes.")


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cost: float = 0


class Result(BaseModel):
    response: str = Field(description="The team's answer.")
    summary: str
    stop_reason: str | None
    cost: dict[str, Any] = Field(description="Tokens and cost by model, as in `ChatResult.cost`.")
    output: Any = Field(default=None, description="The answer, checked against the team's output type if it has one.")
    output_error: str | None = Field(default=None, description="Why a team with an output type gave no `output`.")


class RunView(BaseModel):
    """POST /runs, GET /runs/{id}, POST /runs/{id}/input and POST /runs/{id}/cancel."""

    id: str
    session_id: str
    task: str
    files: list[str] = Field(description="The uploads that came with the task.")
    status: Status
    created: float
    ended: float | None
    usage: Usage = Field(description="So far.")
    question: Question | None
    result: Result | None
    error: str | None


class RunList(BaseModel):
    """GET /runs?session_id=&limit=&before=. Newest first."""

    runs: list[RunView]
    next: str | None = Field(description="Pass it as `before` for the next page.")


class SessionView(BaseModel):
    id: str
    title: str = Field(description="The start of its first message.")
    status: Status = Field(description="That of its first unfinished run, or else of its last.")
    created: float
    updated: float
    runs: int
    last_run_id: str
    usage: Usage = Field(description="Of all its runs.")


class SessionList(BaseModel):
    """GET /sessions?search=&limit=&before=. The one with the newest run comes first."""

    sessions: list[SessionView]
    next: str | None = Field(description="Pass it as `before` for the next page.")


class Upload(BaseModel):
    """PUT /sessions/{id}/files/{path}."""

    path: str
    size: int


class StepView(BaseModel):
    step: int
    kind: str = Field(description="model, code, tool, question or step.")
    agent: str | None
    name: str = Field(description="The model, the code's languages or the tool.")
    state: str
    seconds: float
    usage: Usage | None = Field(description="Of a model call that has finished.")


class StepList(BaseModel):
    """GET /runs/{id}/steps."""

    steps: list[StepView]


class PromptMessage(BaseModel):
    role: str = Field(description="`note` for what stands for messages that were in a lost journal of an earlier turn.")
    name: str | None
    content: str


class StepDetail(StepView):
    """GET /runs/{id}/steps/{step}."""

    prompt: list[PromptMessage] | None = Field(description="What a model was sent, unless that is withheld or unknown.")
    withheld: bool = Field(description="Whether the prompt may hold text that a guardrail or a hook replaced.")


class ChatResponse(BaseModel):
    """With 202, the run needs a person: `response` says how to go on."""

    response: str
    session_id: str
    summary: str
    cost: dict[str, Any]
    run_id: str
    status: Status
    stop_reason: str | None = None
    question: Question | None = None
    output: Any = None
    output_error: str | None = None


class FileView(BaseModel):
    path: str = Field(description="Download it from /runs/{id}/files/{path}.")
    size: int
    modified: float
    changed: bool = Field(description="Whether it was last written during this run. A session's runs share a folder.")


class FileList(BaseModel):
    """GET /runs/{id}/files."""

    files: list[FileView]
    truncated: bool


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Problem(BaseModel):
    message: str
    type: str
    run_id: str | None = None


class ErrorResponse(BaseModel):
    """Every error, in the shape that OpenAI's clients read."""

    error: Problem


# GET /runs/{id}/events. In the stream, `id` counts from 1, `event` is the type, and `data` is one of these as JSON.


class StatusEvent(BaseModel):
    """The stream closes after `finished`, `failed` or `cancelled`."""

    type: Literal["status"] = "status"
    status: Status
    question: Question | None = None
    result: Result | None = None
    error: str | None = None


class DeltaEvent(BaseModel):
    """More of a draft. The next `message` replaces all drafts."""

    type: Literal["delta"] = "delta"
    speaker: str
    text: str


class ReasoningEvent(BaseModel):
    """More of a model's reasoning, which is no part of the `message` that follows."""

    type: Literal["reasoning"] = "reasoning"
    speaker: str
    text: str


class OutputEvent(BaseModel):
    """More of what the running code has written. `step_finished` has all of it."""

    type: Literal["output"] = "output"
    speaker: str
    text: str


class ResetEvent(BaseModel):
    """The drafts so far are void: a model call failed or was cut short, and is made again."""

    type: Literal["reset"] = "reset"


class Call(BaseModel):
    name: str
    arguments: str


class MessageEvent(BaseModel):
    """A whole message. The first is the task."""

    type: Literal["message"] = "message"
    speaker: str
    recipient: str
    content: str
    tool_calls: list[Call] = []


class StepStartedEvent(BaseModel):
    type: Literal["step_started"] = "step_started"
    step: int
    kind: Literal["code", "tool"]
    agent: str | None
    name: str = Field(description="The tool, or the code's languages.")
    input: str = Field(description="The arguments as JSON, or the code.")
    withheld: bool = Field(default=False, description="If so, its input and output are left out.")


class StepFinishedEvent(BaseModel):
    type: Literal["step_finished"] = "step_finished"
    step: int
    kind: Literal["code", "tool"]
    succeeded: bool
    output: str
    files: list[str] = Field(default=[], description="Those that the code made or changed, as paths to download.")


class UsageEvent(Usage):
    """The run's totals, after each model call."""

    type: Literal["usage"] = "usage"


TextEvent = DeltaEvent | ReasoningEvent | OutputEvent
RunEvent = StatusEvent | TextEvent | ResetEvent | MessageEvent | StepStartedEvent | StepFinishedEvent | UsageEvent
TaggedRunEvent = Annotated[RunEvent, Field(discriminator="type")]


# The part of OpenAI's API that offers the team as a model. Other fields of a request are ignored.


class TextPart(BaseModel):
    type: Literal["text"]
    text: Text


class ImageUrl(BaseModel):
    url: Annotated[Text, AfterValidator(_is_image_url)]


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: ImageUrl


class CompletionMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Text | list[Annotated[TextPart | ImagePart, Field(discriminator="type")]] | None = None


class StreamOptions(BaseModel):
    include_usage: bool = False


class CompletionRequest(BaseModel):
    model: Text = ""
    messages: list[CompletionMessage] = Field(min_length=1)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = 1


FinishReason = Literal["stop", "length"]


class CompletionChoice(BaseModel):
    index: int = 0
    message: CompletionMessage
    finish_reason: FinishReason = "stop"


class Completion(BaseModel):
    id: str = Field(description="The id of the run.")
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[CompletionChoice]
    usage: Usage


class ChunkChoice(BaseModel):
    index: int = 0
    delta: dict[str, str]
    finish_reason: FinishReason | None = None


class CompletionChunk(BaseModel):
    id: str
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    created: int
    model: str
    choices: list[ChunkChoice]
    usage: Usage | None = None


class ModelView(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "convo"


class ModelList(BaseModel):
    """GET /v1/models."""

    object: Literal["list"] = "list"
    data: list[ModelView]
