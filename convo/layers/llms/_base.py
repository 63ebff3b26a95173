"""What every model has in common: whatever answers in the end, it is asked through the engine."""

import inspect
import warnings
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from functools import cached_property, partial, wraps
from types import MappingProxyType
from typing import Any, ClassVar

from convo.agents._model import client_for
from convo.layers._acting import acting
from convo.layers._streaming import stream
from convo.layers.llms._back_end import ENGINE_NAMES, BackEndClient, answering
from convo.layers.schema import AgentMessage, AgentStatusCode
from convo.models._custom import plain_message
from convo.models._wrapper import OpenAIWrapper, ask
from convo.runtime._drive import await_if_needed, is_replaced, run_async, run_blocking, run_sync
from convo.runtime._errors import MisuseError
from convo.runtime._gate import side_by_side
from convo.runtime._messages import MessageDict, content_text, has_calls

INTERNLM2_META = tuple({"role": role} for role in ("system", "user", "assistant"))
"""Stands in for Lagent's template, so that programs which name it run. It has no effect."""


class BaseModel:
    """For a back end of your own, override `chat(messages, **gen_params)` or `generate(prompt, **gen_params)`.

    Either may be async. Keywords are generation settings, or those of a config entry, such as `cache_seed` or `price`.
    """

    # Whether this object makes the replies itself, rather than name a server that does.
    _is_back_end: ClassVar[bool] = True
    _streams: ClassVar[bool] = False
    _batch_width: ClassVar[int] = 1
    _passing_faults: ClassVar[tuple[type[Exception], ...]] = ()

    # For a subclass whose __init__ does not call ours.
    path: Any = None
    gen_params: Mapping[str, Any] = MappingProxyType({})
    _configured: list[dict[str, Any]] | None = None

    def __init__(self, path: Any = None, *, meta_template: Any = None, **gen_params: Any) -> None:
        if meta_template is not None:
            warnings.warn("meta_template is not needed: each model's own chat template is used.", stacklevel=3)
        self.path = path
        self.gen_params = gen_params

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls._is_back_end and "chat" in vars(cls):
            cls.chat = _behind_engine(cls.chat)  # type: ignore[method-assign]

    def __deepcopy__(self, memo: object) -> "BaseModel":
        """Copies of a memory or a config share the model, with its weights and its account."""
        return self

    @property
    def config(self) -> dict[str, Any]:
        """An entry for a config list, through which any convo agent can use this model."""
        kind = type(self).__name__
        client = {"model": str(self.path or kind), "model_client_cls": kind, "model_client": self._as_client}
        return client | engine_settings(self.gen_params)

    def chat(self, inputs: Any, **gen_params: Any) -> Any:
        """The reply to a list of messages: text, or a message dict if it calls tools. A batch gives a list."""
        if self._is_being_asked():
            return self._answer(inputs, **gen_params)
        return run_sync(self._chat(inputs, gen_params))

    async def achat(self, inputs: Any, **gen_params: Any) -> Any:
        return await run_async(self._chat(inputs, gen_params))

    def stream_chat(self, inputs: Any, **gen_params: Any) -> Iterator[tuple[AgentStatusCode, Any, None]]:
        """(state, the text so far, None) as the reply grows. The last has the state END."""

        async def whole() -> AgentMessage:
            return AgentMessage(content=await self._chat(inputs, gen_params))

        return ((each.stream_state, each.content, None) for each in stream(whole, anonymous=True))

    def generate(self, inputs: Any, **gen_params: Any) -> Any:
        """The reply to a prompt, or a list of replies to a list of prompts."""
        return self.chat(inputs if isinstance(inputs, str) else [_dialog(each) for each in inputs], **gen_params)

    def update_gen_params(self, **gen_params: Any) -> dict[str, Any]:
        """The model's settings, with these laid over them."""
        return {**self.gen_params, **gen_params}

    def _answer(self, messages: list[MessageDict], **gen_params: Any) -> Any:
        if not is_replaced(self, BaseModel, "generate"):
            raise NotImplementedError(f"{type(self).__name__} must define chat(messages) or generate(prompt).")
        lines = [f"{each['role']}: {content_text(each['content'])}" for each in messages]
        return self.generate("\n\n".join([*lines, "assistant:"]), **gen_params)

    def _is_being_asked(self) -> bool:
        call = answering.get()
        return call is not None and call.back_end is self

    def _entries(self) -> list[dict[str, Any]]:
        return [self.config | {"stream": True} if self._streams else self.config]

    def _advise(self, error: Exception) -> None:
        """Raise a more helpful error in place of this one, if there is one."""

    @cached_property
    def _as_client(self) -> BackEndClient:
        return BackEndClient(self)

    @cached_property
    def _wrapper(self) -> OpenAIWrapper:
        self._configured = self._entries()
        return client_for({"config_list": self._configured})

    async def _reply(self, messages: list[MessageDict], gen_params: Mapping[str, Any]) -> MessageDict:
        """The message for an agent. If a subclass has put a `chat` of its own around a server, that runs too."""
        if self._is_back_end or not is_replaced(self, BaseModel, "chat"):
            return await self._ask(messages, gen_params)
        return plain_message(await await_if_needed(await run_blocking(partial(self.chat, messages, **gen_params))))

    async def _ask(self, messages: list[MessageDict], gen_params: Mapping[str, Any]) -> MessageDict:
        wrapper = self._wrapper
        if (entries := self._entries()) != self._configured:  # programs edit gen_params
            wrapper._configure({"config_list": entries})
            self._configured = entries
        try:
            return await ask(wrapper, messages, agent=acting.get(), **engine_settings(gen_params))
        except Exception as error:
            self._advise(error)
            raise

    async def _chat(self, inputs: Any, gen_params: Mapping[str, Any]) -> Any:
        async def one(dialog: list[MessageDict]) -> Any:
            message = await self._ask(dialog, gen_params)
            return message if has_calls(message) else content_text(message.get("content"))

        if not (isinstance(inputs, list) and all(isinstance(each, list) for each in inputs)):
            return await one(_dialog(inputs))
        jobs, width = [partial(one, _dialog(each)) for each in inputs], self._batch_width
        groups = (jobs[start : start + width] for start in range(0, len(jobs), width))
        return [reply for group in groups for reply in await side_by_side(group)]


class BaseAPIModel(BaseModel):
    """A back end behind a network. After an `OSError`, such as a lost connection, it is tried `retry` more times."""

    _batch_width = 16
    _passing_faults: ClassVar[tuple[type[Exception], ...]] = (OSError,)

    def __init__(self, model_type: str | None = None, *, retry: int = 2, key: Any = None, **gen_params: Any) -> None:
        super().__init__(model_type, **gen_params)
        self.model_type = model_type
        self.retry = retry
        self.key = key

    @property
    def config(self) -> dict[str, Any]:
        return {"max_retries": getattr(self, "retry", None)} | super().config


def engine_settings(gen_params: Mapping[str, Any]) -> dict[str, Any]:
    return {ENGINE_NAMES.get(name, name): value for name, value in gen_params.items() if value is not None}


def _dialog(inputs: Any) -> list[MessageDict]:
    if isinstance(inputs, str):
        return [{"role": "user", "content": inputs}]
    if isinstance(inputs, Sequence) and inputs and all(isinstance(each, Mapping) for each in inputs):
        return [dict(each) for each in inputs]
    raise MisuseError(f'A model takes messages, such as [{{"role": "user", "content": "Hello"}}], not {inputs!r}.')


def _behind_engine(own_chat: Callable[..., Any]) -> Any:
    """A back end's `chat`, which now runs only when the engine asks. So a direct call is cached and counted too."""
    names = list(inspect.signature(own_chat).parameters)[1:]

    def ask_engine(model: BaseModel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Coroutine[Any, Any, Any]:
        given = dict(zip(names, args, strict=False)) | kwargs
        return model._chat(given.pop(names[0], None), given)

    @wraps(own_chat)
    def chat(self: BaseModel, *args: Any, **kwargs: Any) -> Any:
        return own_chat(self, *args, **kwargs) if self._is_being_asked() else run_sync(ask_engine(self, args, kwargs))

    @wraps(own_chat)
    async def async_chat(self: BaseModel, *args: Any, **kwargs: Any) -> Any:
        if self._is_being_asked():
            return await own_chat(self, *args, **kwargs)
        return await run_async(ask_engine(self, args, kwargs))

    return async_chat if inspect.iscoroutinefunction(own_chat) else chat
