"""Makes a model that answers in this process a custom client of the engine."""

import inspect
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from convo.layers._acting import acting
from convo.models._custom import plain_message
from convo.models._faults import BadReply
from convo.models._replies import CHARACTERS_PER_TOKEN
from convo.runtime._drive import await_if_needed, run_sync
from convo.runtime._errors import MisuseError
from convo.runtime._events import TokenDelta, emit, is_watched
from convo.runtime._messages import MessageDict, size_of

ENGINE_NAMES = {"max_new_tokens": "max_tokens", "stop_words": "stop"}
_LAGENT_NAMES = {ours: theirs for theirs, ours in ENGINE_NAMES.items()}


class BackEnd(Protocol):
    """A model that makes its own replies. Either method may be async."""

    _passing_faults: ClassVar[tuple[type[Exception], ...]]  # worth another try

    def chat(self, inputs: Any, **gen_params: Any) -> Any: ...

    def generate(self, inputs: Any, **gen_params: Any) -> Any: ...


@dataclass
class Answering:
    """A request that the engine has put to a back end, and what the back end has made of it so far."""

    back_end: BackEnd
    streams: bool
    message: MessageDict = field(default_factory=dict)
    usage: dict[str, int] = field(default_factory=dict)

    def write(self, text: str) -> None:
        if self.streams:
            emit(TokenDelta(agent=acting.get(), text=text))


answering: ContextVar[Answering | None] = ContextVar("convo_answering", default=None)


class BackEndClient:
    def __init__(self, back_end: BackEnd) -> None:
        self._back_end = back_end

    def create(self, params: dict[str, Any]) -> Any:
        # An async back end runs on the caller's loop, to which its connections may be tied.
        is_async = any(map(inspect.iscoroutinefunction, (self._back_end.chat, self._back_end.generate)))
        return self._answer(params) if is_async else run_sync(self._answer(params))

    def message_retrieval(self, response: Answering) -> list[MessageDict]:
        return [response.message]

    def cost(self, response: Answering) -> float:
        return 0  # unless the entry has a price

    @staticmethod
    def get_usage(response: Answering) -> dict[str, int]:
        return response.usage

    async def _answer(self, params: dict[str, Any]) -> Answering:
        model, messages = self._back_end, params["messages"]
        ours = ("messages", "model", "model_client_cls", "stream")
        gen_params = {_LAGENT_NAMES.get(key, key): value for key, value in params.items() if key not in ours}
        call = Answering(model, streams=bool(params.get("stream")) and is_watched())
        token = answering.set(call)
        try:
            reply = await await_if_needed(model.chat(messages, **gen_params))
        except model._passing_faults as error:
            raise BadReply(f"{type(error).__name__}:") from error
        finally:
            answering.reset(token)
        if not isinstance(reply, str | dict):
            raise MisuseError(f"{type(model).__name__} must answer with text or a message dict, not {reply!r}")
        call.message |= plain_message(reply)
        sizes = {"prompt_tokens": size_of(messages), "completion_tokens": size_of([call.message])}
        call.usage = call.usage or {name: size // CHARACTERS_PER_TOKEN for name, size in sizes.items()}
        return call
