"""`Agent`: hooks and memory around one method, `forward`."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from convo.agents._conversable import ConversableAgent
from convo.agents._replies import EngineReply
from convo.layers import _streaming
from convo.layers._acting import acting
from convo.layers._messages import as_message
from convo.layers.agents import _member, _state
from convo.layers.agents._reporting import as_chat
from convo.layers.agents.aggregator import DefaultAggregator, with_instruction
from convo.layers.llms._base import BaseModel
from convo.layers.llms._given import as_model
from convo.layers.memory._sessions import Sessions
from convo.layers.prompts.parsers import ParseError
from convo.layers.schema import AgentMessage
from convo.runtime._drive import await_if_needed, is_replaced, run_async, run_blocking, run_sync
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import MessageDict, content_text


class _Handle(NamedTuple):
    remove: Callable[[], None]


class Agent(ConversableAgent):
    """A call runs the pre-hooks, remembers the messages, runs `forward`, remembers its reply, and runs the post-hooks.

    `llm` is a model, an `llm_config`, or a list of these to try in order. `template` is Lagent's other name for
    `system_prompt`. Agents held in attributes, or in lists or dicts there, are nested in this one.
    """

    def __init__(
        self,
        llm: Any = None,
        system_prompt: Any = None,
        memory: Any = None,
        output_format: Any = None,
        aggregator: Any = None,
        name: str | None = None,
        description: str | None = None,
        hooks: Iterable[Any] | None = None,
        *,
        template: Any = None,
    ) -> None:
        self.template = template if system_prompt is None else system_prompt
        name = name or type(self).__name__
        super().__init__(name, human_input_mode="NEVER", description=description or self.system_message or name)
        self._reply_order.insert(-2, EngineReply("forward", _member.reply))  # ahead of the model's
        self.llm = llm
        self.memory = Sessions(memory, self)
        self.output_format = checked_parser(output_format)
        self.aggregator = aggregator or DefaultAggregator()
        self._call_hooks: list[Any] = []
        for hook in hooks or ():
            self.register_hook(hook)

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def llm(self) -> Any:
        return self._llm

    @llm.setter
    def llm(self, llm: Any) -> None:
        self._llm = None if llm is None else as_model(llm)
        self.client = None if self._llm is None else self._llm._wrapper

    @property
    def system_message(self) -> str:
        messages = with_instruction(self.template, "")
        return "\n\n".join(content_text(each["content"]) for each in messages if each["role"] == "system")

    def update_system_message(self, system_message: str) -> None:
        self.template = system_message

    def __call__(self, *message: Any, session_id: Any = 0, **kwargs: Any) -> Any:
        """The reply, an `AgentMessage`, to these texts or messages. Other keywords go to `forward`."""
        return run_sync(self._call(message, session_id, kwargs))

    async def acall(self, *message: Any, session_id: Any = 0, **kwargs: Any) -> AgentMessage:
        return await run_async(self._call(message, session_id, kwargs))

    def stream(self, *message: Any, session_id: Any = 0, **kwargs: Any) -> Iterator[AgentMessage]:
        """Each model reply within the call, as it grows; and last, the reply. Leaving the loop cancels the call."""
        return _streaming.stream(partial(self._call, message, session_id, kwargs))

    def astream(self, *message: Any, session_id: Any = 0, **kwargs: Any) -> AsyncIterator[AgentMessage]:
        return _streaming.astream(partial(self._call, message, session_id, kwargs))

    def forward(self, *message: AgentMessage, session_id: Any = 0, **kwargs: Any) -> Any:
        """Ask the model about the session's memory. An override may be async, and return a message or its content."""
        return run_sync(self._forward(message, session_id, kwargs))

    def register_hook(self, hook: Any, *more: Any, **named: Any) -> Any:  # type: ignore[override]
        """Add a `Hook`, and return a handle with `remove()`. A method's name and a function hook chats, as usual."""
        if isinstance(hook, str) or named:
            method = named.pop("hookable_method", None)
            return super().register_hook(method, hook) if method else super().register_hook(hook, *more)
        if isinstance(hook, type) or not (hasattr(hook, "before_agent") or hasattr(hook, "after_agent")):
            raise MisuseError(f"A hook is an object with before_agent or after_agent, not {hook!r}.")
        self._call_hooks.append(hook)

        def remove() -> None:
            with suppress(ValueError):
                self._call_hooks.remove(hook)

        return _Handle(remove)

    def state_dict(self, session_id: Any = 0) -> dict[str, Any]:
        """A session as JSON data: "memory", "critic.memory" for an agent nested as `critic`, and "version"."""
        return _state.saved(self, session_id)

    def load_state_dict(self, state_dict: Mapping[str, Any], session_id: Any = 0) -> None:
        _state.load(self, state_dict, session_id)

    def reset(self, session_id: Any = 0, *, recursive: bool = False) -> None:
        """Forget one session; with `recursive`, in the nested agents too."""
        for agent in [each for _, each in _state.tree(self)] if recursive else [self]:
            agent.memory.reset(session_id)

    def _children(self) -> dict[str, "Agent"]:
        found: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, list | tuple | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                found |= {f"{name}.{key}": item for key, item in items if isinstance(item, Agent)}
            elif isinstance(value, Agent):
                found[name] = value
        return found

    def _update_schemas(self, kind: str, schema: str | dict[str, Any], is_remove: bool | None) -> None:
        raise MisuseError(f"{self.name} runs its own tools. Give them to a ReAct or a FuncCall as tools=[...].")

    async def _call(self, given: Sequence[Any], session_id: Any, options: dict[str, Any]) -> AgentMessage:
        incoming = [as_message(each) for each in given]
        async with self.memory._turn(session_id):
            return await as_chat(self, incoming, session_id, partial(self._answer, incoming, session_id, options))

    async def _answer(self, incoming: list[AgentMessage], session_id: Any, options: dict[str, Any]) -> AgentMessage:
        for hook in self._hooks_named("before_agent"):
            if (changed := await await_if_needed(hook(self, incoming, session_id))) is not None:
                incoming = list(map(as_message, changed if isinstance(changed, list | tuple) else [changed]))
        if incoming and incoming[-1].sender == self.name:  # from another agent with the same default name
            incoming[-1].sender = "user"
        memory = self.memory.get(session_id)
        memory.add(incoming)
        await memory._prepare()
        reply = await self._run_forward(incoming, session_id, options)
        memory.add(reply.model_copy(update={"sender": self.name}))  # a nested agent's reply is this one's too
        for hook in self._hooks_named("after_agent"):
            if (changed := await await_if_needed(hook(self, reply, session_id))) is not None:
                reply = self._as_reply(changed)
        return reply

    def _hooks_named(self, method: str) -> list[Callable[..., Any]]:
        return [getattr(hook, method) for hook in self._call_hooks if hasattr(hook, method)]

    async def _run_forward(
        self, incoming: list[AgentMessage], session_id: Any, options: dict[str, Any]
    ) -> AgentMessage:
        if not is_replaced(self, Agent, "forward"):
            return await self._forward(incoming, session_id, options)
        parameters = inspect.signature(self.forward).parameters
        if "session_id" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            options = {"session_id": session_id, **options}
        call = partial(self.forward, *incoming, **options)
        return self._as_reply(
            await await_if_needed(call() if inspect.iscoroutinefunction(call) else await run_blocking(call))
        )

    def _as_reply(self, given: Any) -> AgentMessage:
        if inspect.isgenerator(given) or inspect.isasyncgen(given):
            raise MisuseError(f"{self.name} must return its reply. To see replies grow, call its stream().")
        return given if isinstance(given, AgentMessage) else AgentMessage(sender=self.name, content=given)

    async def _forward(
        self, incoming: Sequence[AgentMessage], session_id: Any, options: dict[str, Any]
    ) -> AgentMessage:
        text = content_text((await self._ask(session_id, self.output_format, self.template, options)).get("content"))
        reply = AgentMessage(sender=self.name, content=text)
        if self.output_format is not None:
            try:
                reply.formatted = self.output_format.parse_response(text)
            except ParseError as error:
                reply.extra_info = {"parse_error": str(error)}
        return reply

    async def _ask(self, session_id: Any, parser: Any, template: Any, options: Mapping[str, Any]) -> MessageDict:
        request = self.aggregator.aggregate(self.memory.get(session_id), self.name, parser, template)
        if not request:
            raise MisuseError(f'{self.name} has nothing to answer. Call it with a message, as in agent("Hello").')
        with acting.using(self):
            return await self._model()._reply(request, options)

    def _model(self) -> BaseModel:
        if self._llm is None:
            raise ConfigError(f"{self.name} has no model. Pass llm=..., or override forward.")
        return self._llm


def checked_parser(parser: Any) -> Any:
    if parser is not None and (isinstance(parser, type) or not hasattr(parser, "parse_response")):
        raise ConfigError(f"A parser is an object with parse_response(text), such as JSONParser(); not {parser!r}.")
    return parser
