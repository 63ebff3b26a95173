"""`Agent` and its variants: hooks, memory and saved state around one method, `forward`."""

import inspect
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from pydantic import TypeAdapter, ValidationError

from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent as Peer
from convo.agents._replies import EngineReply, Verdict
from convo.layers._calls import a_stream_replies, acting_agent, call_override, run_as_chat, stream_replies
from convo.layers._hook_list import HookList, methods_named
from convo.layers._messages import ACTION, as_message, text_of
from convo.layers.agents.aggregator import DefaultAggregator, with_instruction
from convo.layers.llms._base import BaseModel, as_model
from convo.layers.memory._sessions import Sessions
from convo.layers.prompts.parsers import MixedToolParser, ParseError, ToolParser, _text_for, _with_end_marker
from convo.layers.schema import AgentMessage
from convo.layers.utils import _built
from convo.models._structured import describe
from convo.models._wrapper import CUT_OFF
from convo.runtime._annotations import signature_of
from convo.runtime._chat import Group
from convo.runtime._drive import await_if_needed, is_replaced, run_async, run_sync
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import MessageDict, Origin, as_prose, content_text, has_calls

_STATE_VERSION = 1


class AgentTree:
    """An agent or a container of agents, with all that is nested in it."""

    def state_dict(self, session_id: Any = 0) -> dict[str, Any]:
        """Return the memory of the session `session_id` as JSON data, for `load_state_dict`.

        The keys are "version", "memory", and one such as "critic.memory" for each nested agent.
        """
        return _save_state(self, session_id)

    def load_state_dict(self, state_dict: Mapping[str, Any], session_id: Any = 0) -> None:
        """Replace the memory of the session `session_id`, here and in nested agents, with a saved `state_dict`.

        Raises:
            ConfigError: If the state is damaged, is in another format, or has other nested agents. Nothing is changed.
        """
        _load_state(self, state_dict, session_id)

    def reset(self, session_id: Any = 0, keypath: str | None = None, *, recursive: bool = False) -> None:
        """Forget a session.

        Args:
            session_id: The session.
            keypath: The path of a nested agent, such as "critics.0", to reset in place of this one.
            recursive: Whether the nested agents forget it too.

        Raises:
            KeyError: If no nested agent has that path.
        """
        nodes, start = dict(_tree(self)), f"{keypath}." if keypath else ""
        if start not in nodes:
            raise KeyError(f"No agent is nested at {keypath!r}. These are: {[each[:-1] for each in nodes if each]}.")
        for path, node in nodes.items():
            if isinstance(node, Agent) and (path.startswith(start) if recursive else path == start):
                node.memory.reset(session_id)

    def _children(self) -> dict[str, "AgentTree"]:
        raise NotImplementedError


class Agent(AgentTree, ConversableAgent):
    """An agent that is called like a function. Override `forward` to change what it does.

    A call runs the `before_agent` hooks, stores the messages, runs `forward`, stores the reply, and runs the
    `after_agent` hooks. Agents held in attributes, or in lists or dicts there, count as nested in this one.

    The model, the memory, the parser, the aggregator and each hook may be given as `dict(type=..., **arguments)`.

    Calls in one session take turns in the order in which they came. In an async call, a sync `forward` runs in a
    thread. `agent.memory.get_memory(session_id)` lists a session's messages. When a budget runs out, the outermost call
    inside it raises `BudgetExceeded`, unless that is a call of a `ReAct` or a `FuncCall`.

    This is a `ConversableAgent`, so it can be the recipient of `initiate_chat`, sit in a group, or serve `as_tool()`.
    Its session there is the partner or the manager. It differs from other agents in these ways:

    - `run` refuses `tools`. Give tools to a `ReAct` or a `FuncCall`.
    - Tool hooks run around each action. In a direct call, `StopRun` is raised to the caller.
    - Guardrails hold in a chat, a group or a `run`. Calling an agent that has one, directly or from another agent's
      `forward`, is an error.
    - `with LLMConfig(...)` is not read. Pass the config as `llm`.
    - `save_conversation` saves its chats, and not the sessions of direct calls. Use `state_dict` for those.

    Args:
        llm: A model such as `GPTAPI`, an `llm_config`, or a list of these to try in order.
        system_prompt: Text, a message dict, or a list of message dicts, sent before the conversation.
        memory: A `Memory`, whose settings each session gets. The default keeps everything.
        output_format: A parser such as `JSONParser`. Its result becomes the reply's `formatted`. The reply's `content`
            keeps the text, without any reasoning. `RegexParser`, `ChainOfThoughtParser` and parsers of your own get the
            text with its reasoning tags.
        aggregator: Turns the memory into the model's messages. The default is a `DefaultAggregator`. Any object with
            `aggregate(memory, name, parser, system_prompt)` will do.
        name: The default is the name of the class.
        description: Tells a group's manager what the agent does. The default is the system prompt, or the name.
        hooks: `Hook` objects, which run in this order.
        template: Lagent's other name for `system_prompt`.

    Raises:
        ConfigError: If `llm`, `system_prompt`, `memory`, `output_format` or `aggregator` is of the wrong kind.

    Example:
        ```python
        agent = Agent(llm_config, "Answer in one sentence.")
        print(agent("Why is the sky blue?").content)
        print(agent("And at sunset?").content)  # the first question is remembered
        ```
    """

    # Whether a reply that calls a tool is stored as an action, so that a memory keeps it with its result.
    _marks_actions = False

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
        description = description or self.system_message or name
        # Its model is `llm`, so it must not take the config of a `with LLMConfig(...)` block.
        super().__init__(name, llm_config=False, human_input_mode="NEVER", description=description)
        self._reply_order.insert(-2, EngineReply("forward", _reply_in_chat))  # before the model's replies
        self.llm = llm
        self.memory = Sessions(memory, self)
        self.output_format = checked_parser(output_format)
        self.aggregator = _checked_aggregator(aggregator or DefaultAggregator())
        self._call_hooks = HookList()
        for hook in HookList(hooks):
            self.register_hook(hook)

    @property
    def name(self) -> str:
        """The agent's name, which is the `sender` of its replies. It can be assigned."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def llm(self) -> Any:
        """The agent's model, or None. Assign anything that the `llm` argument accepts."""
        return self._llm

    @llm.setter
    def llm(self, llm: Any) -> None:
        self._llm = None if llm is None else as_model(llm)
        self.client = None if self._llm is None else self._llm._wrapper

    @property
    def system_message(self) -> str:
        """The text of the system prompt."""
        messages = with_instruction(self.template, "")
        return "\n\n".join(content_text(each["content"]) for each in messages if each["role"] == "system")

    def update_system_message(self, system_message: str) -> None:
        """Replace the system prompt with `system_message`."""
        self.template = system_message

    def __call__(self, *message: Any, session_id: Any = 0, **kwargs: Any) -> Any:
        """Answer one or more messages.

        Args:
            *message: Strings or `AgentMessage` objects.
            session_id: Any hashable value. Each session has its own memory, and answers one call at a time.
            **kwargs: Passed to `forward`. By default they are generation settings, such as `temperature`.

        Returns:
            The reply, as an `AgentMessage`.
        """
        return run_sync(self._call(message, session_id, kwargs))

    async def acall(self, *message: Any, session_id: Any = 0, **kwargs: Any) -> AgentMessage:
        """The async form of calling the agent: return its reply to `message` in the session `session_id`."""
        return await run_async(self._call(message, session_id, kwargs))

    def stream(self, *message: Any, session_id: Any = 0, **kwargs: Any) -> Iterator[AgentMessage]:
        """Call the agent in the session `session_id`, and yield its progress. Leaving the loop cancels the call.

        Yields:
            The text so far of each model reply inside the call, with the `stream_state` STREAM_ING; then the agent's
            reply.
        """
        return stream_replies(partial(self._call, message, session_id, kwargs))

    def astream(self, *message: Any, session_id: Any = 0, **kwargs: Any) -> AsyncIterator[AgentMessage]:
        """The form of `stream` for `async for`, with the same `message` and `session_id`."""
        return a_stream_replies(partial(self._call, message, session_id, kwargs))

    def forward(self, *message: AgentMessage, session_id: Any = 0, **kwargs: Any) -> Any:
        """Make the reply. By default, this sends the session's memory to the model.

        An override may be async, may leave out `session_id`, and may return an `AgentMessage` or just its content.

        Args:
            *message: The new messages, which are in the memory already.
            session_id: The session of the call.
            **kwargs: Generation settings, such as `temperature`.

        Returns:
            The reply. If `output_format` raises `ParseError`, the reason is in its `extra_info["parse_error"]`.

        Raises:
            ConfigError: If the agent has no model.
        """
        return run_sync(self._forward(message, session_id, kwargs))

    def register_hook(self, hook: Any, *more: Any, **named: Any) -> Any:  # type: ignore[override]
        """Add `hook`, a `Hook` that runs around each call, and return a handle whose `remove()` takes it off.

        Given a method's name and a function, this acts as `ConversableAgent.register_hook` does.

        Raises:
            MisuseError: If the hook has none of the methods of `Hook`.
        """
        if isinstance(hook, str) or named:
            method = named.pop("hookable_method", None)
            return super().register_hook(method, hook) if method else super().register_hook(hook, *more)
        return self._call_hooks.add(hook)

    def update_memory(self, message: Any, session_id: Any = 0) -> None:
        """Store `message`, or a list of messages, in the session `session_id`."""
        self.memory.add(message, session_id)

    def _children(self) -> dict[str, AgentTree]:
        found: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, list | tuple | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                found |= {f"{name}.{key}": item for key, item in items if isinstance(item, AgentTree)}
            elif isinstance(value, AgentTree):
                found[name] = value
        return found

    def _update_schemas(self, kind: str, schema: str | dict[str, Any], is_remove: bool | None) -> None:
        self._check_takes_tools()

    def _check_takes_tools(self) -> NoReturn:
        raise MisuseError(f"{self.name} runs its own tools. Give them to a ReAct or a FuncCall as tools=[...].")

    async def _call(self, given: Sequence[Any], session_id: Any, options: dict[str, Any]) -> AgentMessage:
        if self._input_guardrails or self._output_guardrails:
            raise MisuseError(
                f"{self.name} has guardrails, which hold only in a chat, and this call would get past them. "
                'Use its run("..."), register them on the outermost agent, or check the messages in a Hook.'
            )
        return await self._call_unguarded(given, session_id, options)

    async def _call_unguarded(self, given: Sequence[Any], session_id: Any, options: dict[str, Any]) -> AgentMessage:
        incoming = [as_message(each) for each in given]
        async with self.memory._turn(session_id):
            return await run_as_chat(self, incoming, session_id, partial(self._answer, incoming, session_id, options))

    async def _answer(self, incoming: list[AgentMessage], session_id: Any, options: dict[str, Any]) -> AgentMessage:
        for hook in methods_named("before_agent", self._call_hooks):
            if (changed := await await_if_needed(hook(self, incoming, session_id))) is not None:
                incoming = list(map(as_message, changed if isinstance(changed, list | tuple) else [changed]))
        if incoming and incoming[-1].sender == self.name:  # from another agent with the same default name
            incoming[-1].sender = "user"
        memory = self.memory.get(session_id)
        memory.add(incoming)
        await memory._before_reply()
        reply = await self._run_forward(incoming, session_id, options)
        stored = reply.model_copy(update={"sender": self.name})  # it may be a nested agent's reply
        if self._marks_actions and isinstance(reply.formatted, dict) and reply.formatted.get("tool_type"):
            stored.type = ACTION
        memory.add(stored)
        for hook in methods_named("after_agent", self._call_hooks):
            if (changed := await await_if_needed(hook(self, reply, session_id))) is not None:
                reply = self._as_reply(changed)
        return reply

    async def _run_forward(
        self, incoming: list[AgentMessage], session_id: Any, options: dict[str, Any]
    ) -> AgentMessage:
        if not is_replaced(self, Agent, "forward"):
            return await self._forward(incoming, session_id, options)
        parameters = signature_of(self.forward).parameters
        if "session_id" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            options = {"session_id": session_id, **options}
        return self._as_reply(await call_override(partial(self.forward, *incoming, **options)))

    def _as_reply(self, given: Any) -> AgentMessage:
        if inspect.isgenerator(given) or inspect.isasyncgen(given):
            raise MisuseError(f"{self.name} must return its reply. To see replies grow, call its stream().")
        return given if isinstance(given, AgentMessage) else AgentMessage(sender=self.name, content=given)

    async def _forward(
        self, incoming: Sequence[AgentMessage], session_id: Any, options: dict[str, Any]
    ) -> AgentMessage:
        parser = self.output_format
        stop_words = self._model()._stop_words(options) if isinstance(parser, ToolParser | MixedToolParser) else []
        message = await self._ask(session_id, parser, self.template, options, notes_cut=bool(stop_words))
        reply = AgentMessage(sender=self.name, content=content_text(message.get("content")))
        if parser is not None:
            text = _text_for(parser, message)
            if stop_words and not message.get(CUT_OFF):
                text = _with_end_marker(parser, text, stop_words)
            try:
                reply.formatted = parser.parse_response(text)
            except ParseError as error:
                reply.extra_info = {"parse_error": str(error)}
        return reply

    async def _ask(
        self, session_id: Any, parser: Any, template: Any, options: Mapping[str, Any], notes_cut: bool = False
    ) -> MessageDict:
        request = self.aggregator.aggregate(self.memory.get(session_id), self.name, parser, template)
        if not request:
            raise MisuseError(f'{self.name} has nothing to answer. Call it with a message, as in agent("Hello").')
        with acting_agent.using(self):
            return await self._model()._reply(request, options, notes_cut)

    def _model(self) -> BaseModel:
        if self._llm is None:
            raise ConfigError(f"{self.name} has no model. Pass llm=..., or override forward.")
        return self._llm


def _checked_aggregator(given: Any) -> Any:
    aggregator = _built(given)
    if isinstance(aggregator, type) or not hasattr(aggregator, "aggregate"):
        raise ConfigError(f"An aggregator is an object with aggregate, such as DefaultAggregator(); not {given!r}.")
    return aggregator


def checked_parser(given: Any) -> Any:
    parser = _built(given)
    if parser is not None and (isinstance(parser, type) or not hasattr(parser, "parse_response")):
        raise ConfigError(f"A parser is an object with parse_response(text), such as JSONParser(); not {parser!r}.")
    return parser


class AsyncAgent(Agent):
    """An `Agent` whose call is awaited, as in `await agent("Hello")`."""

    __call__ = Agent.acall

    async def forward(self, *message: AgentMessage, session_id: Any = 0, **kwargs: Any) -> Any:
        """The async form of `Agent.forward`: send the memory of the session `session_id` to the model."""
        return await run_async(self._forward(message, session_id, kwargs))


class StreamingAgent(Agent):
    """An `Agent` whose call is `stream`, as in `for message in agent("Hello")`."""

    __call__ = Agent.stream


class AsyncStreamingAgent(AsyncAgent):
    """An `Agent` whose call is `astream`, as in `async for message in agent("Hello")`."""

    __call__ = Agent.astream  # type: ignore[assignment]


async def _reply_in_chat(agent: Agent, messages: list[MessageDict], sender: Peer | None, config: Any) -> Verdict:
    """Answer in an AutoGen chat or group. Each `sender` has a session of its own."""
    session_id = object() if sender is None else sender  # bare messages belong to no conversation
    spoke_at = [index for index, each in enumerate(messages) if _is_own(each)]
    if not spoke_at:  # a new conversation, or one whose history was cleared
        agent.reset(session_id, recursive=True)
    unheard = messages[spoke_at[-1] + 1 :] if agent.memory.get_memory(session_id) else messages
    incoming = [_from_chat_message(agent, each, in_group=isinstance(sender, Group)) for each in unheard]
    try:
        text = text_of(await agent._call_unguarded(incoming, session_id, {}))  # the chat applies the guardrails
    finally:
        if sender is None:
            agent.reset(session_id, recursive=True)
    agent._mailbox.note_draft(sender, text, Origin(from_model=True))
    return True, text


def _is_own(message: MessageDict) -> bool:
    return message.get("role") == "assistant" and not has_calls(message)  # others' tool calls have it too


def _from_chat_message(agent: Agent, message: MessageDict, *, in_group: bool) -> AgentMessage:
    content, name = as_prose([message])[0].get("content"), message.get("name")
    if _is_own(message):
        return AgentMessage(sender=agent.name, content=content)
    return AgentMessage(
        sender=name or "user", content=f"{name}: {content_text(content)}" if in_group and name else content
    )


def _save_state(agent: AgentTree, session_id: Any) -> dict[str, Any]:
    return {"version": _STATE_VERSION} | {
        key: each.memory._saved(session_id) for key, each in _agents_by_key(agent).items()
    }


def _load_state(agent: AgentTree, state: Mapping[str, Any], session_id: Any) -> None:
    """Check the whole state first, so that a bad one changes no memory."""
    if not isinstance(state, Mapping):
        raise ConfigError(f"A state is the dict that state_dict() gave, not a {type(state).__name__}.")
    if state.get("version", _STATE_VERSION) != _STATE_VERSION:  # Lagent's states have no version
        raise ConfigError(
            f"This state has format {state['version']!r}, and convo reads {_STATE_VERSION}. Upgrade convo."
        )
    agents = _agents_by_key(agent)
    if (keys := state.keys() - {"version"}) != agents.keys():
        raise ConfigError(f"This state is of another agent: it has {sorted(keys)}, and needs {sorted(agents)}.")
    try:
        memories = TypeAdapter(dict[str, list[AgentMessage]]).validate_python({key: state[key] for key in keys})
    except ValidationError as error:
        raise ConfigError(f"This state is damaged: {describe(error)}.") from None
    for key, each in agents.items():
        each.memory.get(session_id).load(memories[key])


def _agents_by_key(root: AgentTree) -> dict[str, Agent]:
    return {f"{path}memory": each for path, each in _tree(root) if isinstance(each, Agent)}


def _tree(node: AgentTree, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, AgentTree]]:
    """Yield a node and all that are nested in it, each with its path. References back to a parent are skipped."""
    if id(node) not in above:
        yield path, node
        for name, child in node._children().items():
            yield from _tree(child, f"{path}{name}.", (*above, id(node)))
