"""The base classes of models, and the adapters that send every model's calls through the engine.

A back end is a model that makes its own replies. The engine calls it as a custom client, so it is cached, retried,
counted and journalled like a server.
"""

import inspect
import warnings
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial, wraps
from types import MappingProxyType
from typing import Any, ClassVar

from convo.agents._model import client_for
from convo.layers._calls import acting_agent, current_session, stream_replies
from convo.layers._messages import with_usual_roles
from convo.layers.schema import AgentMessage, AgentStatusCode
from convo.layers.utils import _built
from convo.models._custom import plain_message
from convo.models._faults import BadReply
from convo.models._wrapper import OpenAIWrapper, ask
from convo.runtime._annotations import signature_of
from convo.runtime._copying import SharedByCopies
from convo.runtime._drive import await_if_needed, is_replaced, run_async, run_blocking, run_sync
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._events import TokenDelta, anyone_wants_tokens, emit
from convo.runtime._gate import side_by_side
from convo.runtime._messages import MessageDict, content_text, has_calls

_ENGINE_NAMES = {"max_new_tokens": "max_tokens", "stop_words": "stop"}
_LAGENT_NAMES = {ours: theirs for theirs, ours in _ENGINE_NAMES.items()}
_SESSION_ARGUMENTS = ("session_id", "session_ids")  # Lagent passes these to a model


INTERNLM2_META = tuple({"role": role} for role in ("system", "user", "assistant"))
"""Stands in for Lagent's template, so that programs which name it run. It has no effect."""


class BaseModel(SharedByCopies):
    """The base class of models. For your own, override `chat(messages, **gen_params)` or `generate(prompt, ...)`.

    Either may be async. `BaseLLM` and `BaseAPILLM` are other names for this class and `BaseAPIModel`.

    Only the generation settings that you give are sent. A batch goes 16 at a time to a server, and one at a time to a
    `BaseModel` or an `HFTransformer`. The reply of your own back end streams as one piece, and its tokens are estimated
    from its characters.

    Args:
        path: The model's name or folder.
        meta_template: Ignored with a warning, since each model's own chat template is used.
        **gen_params: Generation settings (`temperature`, `top_k`, `max_new_tokens`, `stop_words`), or keys of a config
            entry (`cache_seed`, `price`).

    Example:
        ```python
        class Echo(BaseModel):
            def chat(self, messages, **gen_params):
                return messages[-1]["content"]

        Agent(Echo())("Hello").content  # "Hello"
        ```
    """

    # True if this object makes the replies itself; False if it only describes a server.
    _is_back_end: ClassVar[bool] = True
    _takes_any_role: ClassVar[bool] = True
    _streams: ClassVar[bool] = False
    _max_parallel_calls: ClassVar[int] = 1
    _transient_errors: ClassVar[tuple[type[Exception], ...]] = ()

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
            cls.chat = _route_through_engine(cls.chat)  # type: ignore[method-assign]

    @property
    def config(self) -> dict[str, Any]:
        """An entry for a config list, through which any convo agent can use this model."""
        kind = type(self).__name__
        client = {"model": str(self.path or kind), "model_client_cls": kind, "model_client": self._as_client}
        return client | engine_settings(self.gen_params)

    def chat(self, inputs: Any, **gen_params: Any) -> Any:
        """Ask the model.

        Args:
            inputs: A string, a list of message dicts, or a batch: a list of such lists.
            **gen_params: Settings for this call, which override the model's.

        Returns:
            The reply's text, or a message dict if it calls tools. A batch returns a list of these.

        Raises:
            MisuseError: If `inputs` has any other form.
        """
        if self._is_called_by_engine():
            return self._answer(inputs, **gen_params)
        return run_sync(self._chat(inputs, gen_params))

    async def achat(self, inputs: Any, **gen_params: Any) -> Any:
        """The async form of `chat`, with the same `inputs`."""
        return await run_async(self._chat(inputs, gen_params))

    def stream_chat(self, inputs: Any, **gen_params: Any) -> Iterator[tuple[AgentStatusCode, Any, None]]:
        """Ask about `inputs` as `chat` does, and yield `(state, text so far, None)`. The last state is END."""
        whole = partial(self._chat_as_message, inputs, gen_params)
        return ((each.stream_state, each.content, None) for each in stream_replies(whole, anonymous=True))

    def generate(self, inputs: Any, **gen_params: Any) -> Any:
        """Return the reply to `inputs`, a prompt; or, for a list of prompts, a list of replies."""
        return self.chat(as_batch(inputs), **gen_params)

    def update_gen_params(self, **gen_params: Any) -> dict[str, Any]:
        """Return the model's settings merged with `gen_params`. The model itself is not changed."""
        return {**self.gen_params, **gen_params}

    def _answer(self, messages: list[MessageDict], **gen_params: Any) -> Any:
        if not self._overrides("generate"):
            raise NotImplementedError(f"{type(self).__name__} must define chat(messages) or generate(prompt).")
        lines = [f"{each['role']}: {content_text(each['content'])}" for each in messages]
        return self.generate("\n\n".join([*lines, "assistant:"]), **gen_params)

    def _overrides(self, method: str) -> bool:
        return is_replaced(self, BaseModel, method)

    def _is_called_by_engine(self) -> bool:
        call = current_request.get()
        return call is not None and call.back_end is self

    def _entries(self) -> list[dict[str, Any]]:
        return [self.config | {"stream": True} if self._streams else self.config]

    def _raise_with_advice(self, error: Exception) -> None:
        """Raise a more helpful error in place of this one, if there is one."""

    @cached_property
    def _as_client(self) -> "BackEndClient":
        return BackEndClient(self)

    @cached_property
    def _wrapper(self) -> OpenAIWrapper:
        self._configured = self._entries()
        return client_for({"config_list": self._configured})

    async def _reply(
        self, messages: list[MessageDict], gen_params: Mapping[str, Any], notes_cut: bool = False
    ) -> MessageDict:
        """Get the reply for an agent. If a subclass of a hosted model overrides `chat`, the override is called."""
        if self._is_back_end or not self._overrides("chat"):
            return await self._ask(messages, gen_params, notes_cut)
        return plain_message(await await_if_needed(await run_blocking(partial(self.chat, messages, **gen_params))))

    def _stop_words(self, gen_params: Mapping[str, Any]) -> list[str]:
        given = [each.get("stop") for each in (engine_settings(gen_params), *self._entries())]
        return [word for each in given for word in ([each] if isinstance(each, str) else each or ())]

    async def _ask(
        self, messages: list[MessageDict], gen_params: Mapping[str, Any], notes_cut: bool = False
    ) -> MessageDict:
        wrapper, settings = self._wrapper, engine_settings(gen_params)
        if not (self._is_back_end and self._takes_any_role):
            messages = with_usual_roles(messages)
            settings = {name: value for name, value in settings.items() if name not in _SESSION_ARGUMENTS}
        if (entries := self._entries()) != self._configured:  # programs edit gen_params
            wrapper._configure({"config_list": entries})
            self._configured = entries
        try:
            return await ask(wrapper, messages, agent=acting_agent.get(), notes_cut=notes_cut, **settings)
        except Exception as error:
            self._raise_with_advice(error)
            raise

    async def _chat_as_message(self, inputs: Any, gen_params: Mapping[str, Any]) -> AgentMessage:
        return AgentMessage(content=await self._chat(inputs, gen_params))

    async def _chat(self, inputs: Any, gen_params: Mapping[str, Any]) -> Any:
        async def one(dialog: list[MessageDict]) -> Any:
            message = await self._ask(dialog, gen_params)
            return message if has_calls(message) else content_text(message.get("content"))

        if not (isinstance(inputs, list) and all(isinstance(each, list) for each in inputs)):
            return await one(_as_messages(inputs))
        jobs, width = [partial(one, _as_messages(each)) for each in inputs], self._max_parallel_calls
        groups = (jobs[start : start + width] for start in range(0, len(jobs), width))
        return [reply for group in groups for reply in await side_by_side(group)]


class BaseAPIModel(BaseModel):
    """The base class of models that are reached over a network. A batch makes up to 16 calls at once.

    Args:
        model_type: The model's name.
        retry: How many more tries follow an `OSError`, such as a lost connection.
        key: The API key, kept as `self.key` for the subclass to use.
        **gen_params: As for `BaseModel`.
    """

    _max_parallel_calls = 16
    _transient_errors: ClassVar[tuple[type[Exception], ...]] = (OSError,)

    def __init__(self, model_type: str | None = None, *, retry: int = 2, key: Any = None, **gen_params: Any) -> None:
        super().__init__(model_type, **gen_params)
        self.model_type = model_type
        self.retry = retry
        self.key = key

    @property
    def config(self) -> dict[str, Any]:
        return {"max_retries": getattr(self, "retry", None)} | super().config


def engine_settings(gen_params: Mapping[str, Any]) -> dict[str, Any]:
    """Lists are copied, so that it shows when a program appends to its stop words."""
    given = ((name, value[:] if type(value) is list else value) for name, value in gen_params.items())
    return {_ENGINE_NAMES.get(name, name): value for name, value in given if value is not None}


def as_batch(prompts: Any) -> Any:
    return prompts if isinstance(prompts, str) else [_as_messages(each) for each in prompts]


def _as_messages(inputs: Any) -> list[MessageDict]:
    if isinstance(inputs, str):
        return [{"role": "user", "content": inputs}]
    if isinstance(inputs, Sequence) and inputs and all(isinstance(each, Mapping) for each in inputs):
        return [dict(each) for each in inputs]
    raise MisuseError(f'A model takes messages, such as [{{"role": "user", "content": "Hello"}}], not {inputs!r}.')


def _route_through_engine(own_chat: Callable[..., Any]) -> Any:
    """Wrap a back end's `chat` so that direct calls go through the engine too, and are cached and counted."""
    names = list(signature_of(own_chat).parameters)[1:]

    def ask_engine(model: BaseModel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Coroutine[Any, Any, Any]:
        given = dict(zip(names, args, strict=False)) | kwargs
        return model._chat(given.pop(names[0], None), given)

    @wraps(own_chat)
    def chat(self: BaseModel, *args: Any, **kwargs: Any) -> Any:
        return (
            own_chat(self, *args, **kwargs) if self._is_called_by_engine() else run_sync(ask_engine(self, args, kwargs))
        )

    @wraps(own_chat)
    async def async_chat(self: BaseModel, *args: Any, **kwargs: Any) -> Any:
        if self._is_called_by_engine():
            return await own_chat(self, *args, **kwargs)
        return await run_async(ask_engine(self, args, kwargs))

    return async_chat if inspect.iscoroutinefunction(own_chat) else chat


def as_model(llm: Any) -> BaseModel:
    """From a model, an `llm_config`, any object with a `chat` method, or a list of these to try in order."""
    if isinstance(llm, BaseModel):
        return llm
    if isinstance(llm, Mapping):
        return _Configured(llm) if (built := _built(llm)) is llm else as_model(built)
    if isinstance(llm, list | tuple) and llm:
        return _Fallback([as_model(each) for each in llm])
    if not isinstance(llm, type) and callable(getattr(llm, "chat", None)):
        return _Adapted(llm)
    raise ConfigError(
        'llm must be a model such as GPTAPI("gpt-4o"), an llm_config such as convo.default_config(), or a list of '
        f"these; not this {type(llm).__name__}."
    )


class _Configured(BaseModel):
    _is_back_end = False
    _max_parallel_calls = 16

    def __init__(self, llm_config: Mapping[str, Any]) -> None:
        self._wrapper = client_for(llm_config)
        self._configured = self._listed = self._wrapper._config_list

    @property
    def config(self) -> dict[str, Any]:
        return self._entries()[0]

    def _entries(self) -> list[dict[str, Any]]:
        return self._listed


class _Fallback(_Configured):
    def __init__(self, models: Sequence[BaseModel]) -> None:
        self._models = models

    def _entries(self) -> list[dict[str, Any]]:
        return [entry for model in self._models for entry in model._entries()]

    def _raise_with_advice(self, error: Exception) -> None:
        self._models[-1]._raise_with_advice(error)  # the error comes from the last model tried


class _Adapted(BaseModel):
    def __init__(self, target: Any) -> None:
        super().__init__(type(target).__name__)
        self._target = target

    def chat(self, inputs: Any, **gen_params: Any) -> Any:
        return self._target.chat(inputs, **gen_params)


@dataclass
class BackEndRequest:
    """One request from the engine to a back end, with the reply and the usage so far."""

    back_end: BaseModel
    streams: bool
    message: MessageDict = field(default_factory=dict)
    usage: dict[str, int] = field(default_factory=dict)

    def write(self, text: str) -> None:
        if self.streams:
            emit(TokenDelta(agent=acting_agent.get(), text=text))


current_request: ContextVar[BackEndRequest | None] = ContextVar("convo_answering", default=None)


class BackEndClient:
    """Presents a back end to the engine as a `ModelClient`."""

    def __init__(self, back_end: BaseModel) -> None:
        self._back_end = back_end

    def create(self, params: dict[str, Any]) -> Any:
        # An async back end runs on the caller's loop, to which its connections may be tied.
        is_async = any(map(inspect.iscoroutinefunction, (self._back_end.chat, self._back_end.generate)))
        return self._answer(params) if is_async else run_sync(self._answer(params))

    def message_retrieval(self, response: BackEndRequest) -> list[MessageDict]:
        return [response.message]

    def cost(self, response: BackEndRequest) -> float:
        return 0  # unless the entry has a price

    @staticmethod
    def get_usage(response: BackEndRequest) -> dict[str, int]:
        return response.usage

    async def _answer(self, params: dict[str, Any]) -> BackEndRequest:
        model, messages = self._back_end, params["messages"]
        ours = ("messages", "model", "model_client_cls", "stream")
        gen_params = {_LAGENT_NAMES.get(key, key): value for key, value in params.items() if key not in ours}
        gen_params = _required_session(model.chat) | gen_params
        call = BackEndRequest(model, streams=bool(params.get("stream")) and anyone_wants_tokens())
        token = current_request.set(call)
        try:
            reply = await await_if_needed(model.chat(messages, **gen_params))
        except model._transient_errors as error:
            raise BadReply(f"{type(error).__name__}:") from error
        finally:
            current_request.reset(token)
        if not isinstance(reply, str | dict):
            raise MisuseError(f"{type(model).__name__} must answer with text or a message dict, not {reply!r}")
        call.message |= plain_message(reply)
        return call


def _required_session(chat: Callable[..., Any]) -> dict[str, Any]:
    """The session, for a `chat` that cannot be called without one, as Lagent's async agents always pass it."""
    session, parameters = current_session.get(), signature_of(chat).parameters.values()
    required = [each.name for each in parameters if each.name in _SESSION_ARGUMENTS and each.default is each.empty]
    return dict.fromkeys(required, 0 if session is None else session.id)
