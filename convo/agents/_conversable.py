"""`ConversableAgent`: its public methods, and the wiring of its parts.

The state and the rules are in the parts: `Mailbox`, `Replies`, `StopRules`, `Person`, `Toolbox` and `CodeRunner`. A
sync method and its `a_` twin drive the same coroutine. The engine calls public methods, so that overrides run.
A helper whose name a subclass might well choose for its own, such as `_send`, has two underscores.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from convo.agents import _chat_lists
from convo.agents._autogen_members import KeptIn, warn_of_unused_overrides
from convo.agents._chat import (
    SUMMARY_PROMPT,
    ChatOptions,
    ChatResult,
    Opening,
    SummaryMethod,
    carryover_text,
    run_chat,
    summarise,
)
from convo.agents._chat_lists import ChatQueue
from convo.agents._code_runner import CodeConfig, CodeRunner
from convo.agents._delegation import Delegation
from convo.agents._mailbox import Delivery, Histories, Mailbox, current_delivery, origin_in_delivery
from convo.agents._model import (
    ConfigArgument,
    ModelRequest,
    Override,
    as_reply,
    ask_model,
    checked_config,
    client_for,
    request_in_progress,
)
from convo.agents._person import HumanInputMode, Person
from convo.agents._protocols import Agent, LLMAgent
from convo.agents._replies import PASS, EngineReply, Entry, Replies, Trigger, Verdict, built_in, matches, through_hooks
from convo.agents._stopping import Ending, Predicate, StopRules, is_idle, is_structured_answer
from convo.agents._terms import terms_of
from convo.agents._tool_calls import call_of, call_tool, lend, lent_tool, on_one_line, perform_calls
from convo.agents._toolbox import (
    OfferedTools,
    Schema,
    Toolbox,
    by_name,
    note_if_it_needs_approval,
    remember_on,
    tools_in,
)
from convo.io import IOStream
from convo.io._transcript import LiveReply, is_silent, say, show_message
from convo.runtime import _asking
from convo.runtime._chat import UsageSummary, author_behind, current_chat, members_of, note_stop, noted_stop
from convo.runtime._context import ContextVariables, as_context, context_of, shared_with
from convo.runtime._drive import (
    await_if_needed,
    call_method,
    is_replaced,
    is_sync,
    run_async,
    run_async_later,
    run_blocking,
    run_sync,
)
from convo.runtime._effects import STORED_TARGET, ToolOutcome
from convo.runtime._errors import Halt, MisuseError, ModelError, StopRun
from convo.runtime._events import is_withheld, withholding
from convo.runtime._gate import announce, prompt_edition
from convo.runtime._messages import (
    UNKNOWN_ORIGIN,
    Message,
    MessageDict,
    Origin,
    Reply,
    as_dict,
    content_text,
    has_calls,
)
from convo.runtime._text import clip
from convo.runtime._turns import pass_on, take_baton
from convo.tools._tool import Tool, as_tool, described_schema

if TYPE_CHECKING:
    import typing_extensions

    from convo.agents._event_stream import ChatEvents
    from convo.agents._guardrails import Guardrail, GuardrailResult
    from convo.coding.base import CodeExecutor
    from convo.events.base_event import BaseEvent
    from convo.groupchat._handoffs import Handoffs, OnCondition, OnContextCondition
    from convo.io.run_response import AsyncRunIterResponse, AsyncRunResponse, RunIterResponse, RunResponse
    from convo.models._wrapper import OpenAIWrapper

    Output = typing_extensions.TypeVar("Output", default=str)

__all__ = ["CodeConfig", "ConversableAgent", "HumanInputMode", "register_function"]

F = TypeVar("F", bound=Callable[..., Any])

_STORING = ("_append_oai_message", "_message_to_dict")
_SEND_FILTERS = ("_process_message_before_send", "_a_process_message_before_send")
_HOOKABLE = ("process_last_received_message", "process_all_messages_before_reply", "process_message_before_send")
_HOOKABLE_IN_ANY_CHAT = ("update_agent_state", "before_tool_call", "after_tool_call")  # even by an async function
_HOOK_NAMES = [prefix + method for method in _HOOKABLE for prefix in ("", "a_")]

# The system messages that were set for the reply in progress, by the agent's id. Its other chats may set their own.
_briefings: ContextVar[dict[int, list[MessageDict]] | None] = ContextVar("convo_briefings", default=None)


class ConversableAgent(LLMAgent):
    """An agent that replies with the first of these that has something to say: a person, a tool, code, its model.

    A subclass may override `send`, `receive`, `generate_reply`, `get_human_input`, `execute_function` and `run_code`,
    and chats call the overrides.

    The methods whose names begin with `a_` are for async code. In an async chat, sync tools, code and keyboard input
    run in threads, while sync reply functions and hooks run on the event loop.

    Args:
        name: How other agents and their models know it.
        system_message: What its model is told first.
        is_termination_msg: `f(message)`, true for a message that ends the chat. It replaces the default rule, by which
            a model ends the chat with TERMINATE.
        max_consecutive_auto_reply: How often in a row it replies to one sender with no person. By default 100.
        human_input_mode: When a person is asked: "ALWAYS", before every reply; "TERMINATE", when the chat would end;
            or "NEVER".
        function_map: The functions that it runs when a model calls them, by name.
        code_execution_config: Where it runs the code that it is sent, as in `{"work_dir": "coding"}` or
            `{"executor": executor}`. False runs none.
        llm_config: Its model, as in `{"config_list": [{"model": "gpt-4o"}]}`. False gives it none.
        default_auto_reply: What it says when nothing else has a reply.
        description: What it is for, as told to whoever picks speakers in a group. By default its system message.
        chat_messages: Earlier conversations to go on from: a list of messages for each peer.
        silent: Whether its messages are left out of the transcript. None leaves that to each chat.
        parallel_tools: Whether the calls of one message run side by side. By default only in async chats.
        functions: Functions or tools for its model, described by their docstrings. `run` and pattern groups run them.
        context_variables: The state that its tools and templates share.
        update_agent_state_before_reply: An `UpdateSystemMessage` or `f(agent, messages)`, or a list of these.
        handoffs: Its rules for where a pattern group's chat goes from it.

    Example:
        ```python
        poet = ConversableAgent("poet", "You write limericks.", llm_config=convo.default_config())
        print(poet.run("One about owls.").output)
        ```
    """

    DEFAULT_CONFIG: ConfigArgument = False
    MAX_CONSECUTIVE_AUTO_REPLY = 100
    DEFAULT_SUMMARY_PROMPT = SUMMARY_PROMPT
    DEFAULT_SUMMARY_METHOD = "last_msg"

    tools = OfferedTools()

    _input_guardrails: "Sequence[Guardrail]" = ()
    _output_guardrails: "Sequence[Guardrail]" = ()
    _run_partner: "ConversableAgent | None" = None  # who holds the other side of the last `run`

    # AutoGen's names for the parts' state.
    _reply_func_list = KeptIn[list[Entry]]("_reply_order", "entries")
    _is_termination_msg = KeptIn[Predicate]("_stop_rules", "predicate")
    _max_consecutive_auto_reply = KeptIn[int]("_stop_rules", "reply_limit")
    _max_consecutive_auto_reply_dict = KeptIn[dict[Any, int]]("_stop_rules", "reply_limits")
    _consecutive_auto_reply_counter = KeptIn[dict[Any, int]]("_stop_rules", "reply_counts")
    _human_input = KeptIn[list[str]]("_person", "answers")
    _function_map = KeptIn[dict[str, Callable[..., Any]]]("_toolbox", "function_map")
    _code_execution_config = KeptIn[dict[str, Any] | Literal[False]]("_code_runner", "config")
    _code_executor = KeptIn["CodeExecutor | None"]("_code_runner", "named_executor")

    def __init__(
        self,
        name: str,
        system_message: Any = "You are a capable assistant. Answer clearly and accurately.",
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "TERMINATE",
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: CodeConfig = False,
        llm_config: ConfigArgument = None,
        default_auto_reply: Reply = "",
        description: str | None = None,
        chat_messages: dict[Agent, list[MessageDict]] | None = None,
        silent: bool | None = None,
        *,
        parallel_tools: bool | None = None,
        functions: Any = None,
        context_variables: ContextVariables | Mapping[str, Any] | None = None,
        update_agent_state_before_reply: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
        handoffs: "Handoffs | None" = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"An agent's name must be a string, not {name!r}.")
        warn_of_unused_overrides(type(self))
        self._name = name
        self._description: str = system_message if description is None else description
        self._default_auto_reply = default_auto_reply
        self._finished_chats: list[ChatResult] | dict[Any, ChatResult] = []
        self.silent = silent
        self.parallel_tools = parallel_tools
        self.reply_at_receive: defaultdict[Agent, bool] = defaultdict(bool)
        self.hook_lists: dict[str, list[Callable[..., Any]]] = {name: [] for name in _HOOK_NAMES}

        config = checked_config(llm_config, self.DEFAULT_CONFIG, system_message)
        self.client: OpenAIWrapper | None = None if config is False else client_for(config)
        self.llm_config: dict[str, Any] | Literal[False] = config
        self.client_cache: Any = None
        self._oai_system_message: list[MessageDict] = [{"content": system_message, "role": "system"}]

        limit = self.MAX_CONSECUTIVE_AUTO_REPLY if max_consecutive_auto_reply is None else max_consecutive_auto_reply
        self._mailbox = Mailbox(chat_messages)
        self._toolbox = Toolbox(name, function_map)
        self._code_runner = CodeRunner(self, code_execution_config)
        self._stop_rules = StopRules(is_termination_msg, limit)
        self._person = Person(self, human_input_mode)
        # As in AutoGen, the list has no place for code if the agent runs none.
        self._reply_order = Replies([*_FIRST_REPLIES, *_CODE_REPLY * self._code_runner.is_on, *MODEL_REPLIES])
        self._reply_order.follow_patches(ConversableAgent, BUILT_IN_REPLIES)

        if context_variables is not None:
            self.context_variables = as_context(context_variables)
        if handoffs is not None:
            self.handoffs = handoffs
        if functions is not None:
            for tool in tools_in(functions):
                self.__offer(tool)
            self._toolbox.own_functions = set(self._toolbox.for_own_model)
        updates: Any = update_agent_state_before_reply or ()
        for update in updates if isinstance(updates, list | tuple) else [updates]:
            ConversableAgent.register_hook(self, "update_agent_state", update)

    def __copy__(self) -> Self:
        """A shallow copy shares the original's lists and dicts, but assigning to it changes only the copy."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        self._mailbox.all_histories()  # so that every history is in the one dict that the two share
        for part in ("_mailbox", "_toolbox", "_stop_rules", "_reply_order"):
            setattr(twin, part, copy.copy(getattr(self, part)))
        twin._person, twin._code_runner = self._person.copy_for(twin), self._code_runner.copy_for(twin)
        return twin

    # Settings

    @property
    def name(self) -> str:
        """How other agents and their models know this one."""
        return self._name

    @property
    def description(self) -> str:
        """What this agent is for, as told to whoever picks speakers in a group."""
        return self._description

    @description.setter
    def description(self, description: str) -> None:
        self._description = description

    @property
    def system_message(self) -> Any:
        """What this agent's model is told first. `update_system_message` changes it."""
        return self._oai_system_message[0]["content"]

    def update_system_message(self, system_message: str) -> None:
        """Replace the system message, from the next model call on.

        Args:
            system_message: The new text.
        """
        self._oai_system_message = message = [{"content": system_message, "role": "system"}]
        if (briefings := _briefings.get()) is not None:
            briefings[id(self)] = message

    @property
    def human_input_mode(self) -> HumanInputMode:
        """When a person is asked: "ALWAYS", "TERMINATE" (when the chat would end) or "NEVER"."""
        return self._person.mode

    @human_input_mode.setter
    def human_input_mode(self, mode: HumanInputMode) -> None:
        if hasattr(self, "_person"):  # or a subclass is setting it before `__init__`, which would replace it anyway
            self._person.set_mode(mode)

    @property
    def context_variables(self) -> ContextVariables:
        """The state that this agent's tools and templates share. A pattern group gives all its members the same."""
        if (context := shared_with(self)) is None and (context := vars(self).get("context_variables")) is None:
            context = vars(self).setdefault("context_variables", ContextVariables())
        return context

    @context_variables.setter
    def context_variables(self, context: ContextVariables) -> None:
        vars(self)["context_variables"] = context

    def max_consecutive_auto_reply(self, sender: Agent | None = None) -> int:
        """How often in a row this agent replies with no person.

        Args:
            sender: Whose limit to give. None gives the usual one.
        """
        return self._stop_rules.limit_for(sender)

    def update_max_consecutive_auto_reply(self, value: int, sender: Agent | None = None) -> None:
        """Change how often in a row this agent replies with no person.

        Args:
            value: The new limit.
            sender: Whom it is for. None sets it for everyone.
        """
        if sender is None:
            self._stop_rules.reply_limit = value
            self._stop_rules.reply_limits.clear()
        else:
            self._stop_rules.reply_limits[sender] = value

    def reset_consecutive_auto_reply_counter(self, sender: Agent | None = None) -> None:
        """Start counting automatic replies from zero again.

        Args:
            sender: Whose count to reset. None resets them all.
        """
        if sender is None:
            self._stop_rules.reply_counts.clear()
        else:
            self._stop_rules.reply_counts[sender] = 0

    def reset(self) -> None:
        """Forget every conversation, count and cost. Registered functions stay."""
        self.clear_history()
        self.reset_consecutive_auto_reply_counter()
        self.stop_reply_at_receive()
        if self.client is not None:
            self.client.clear_usage_summary()
        self._reply_order.reset_configs()

    # Runs

    def run(
        self,
        recipient: Agent | str | None = None,
        clear_history: bool = True,
        silent: bool | None = False,
        cache: Any = None,
        max_turns: int | None = None,
        summary_method: SummaryMethod = DEFAULT_SUMMARY_METHOD,
        summary_args: Mapping[str, Any] | None = None,
        message: Opening = None,
        executor_kwargs: Mapping[str, Any] | None = None,
        tools: Any = None,
        user_input: bool = False,
        msg_to: Literal["agent", "user"] = "agent",
        *,
        output_type: "type[Output] | None" = None,
        **kwargs: Any,
    ) -> "RunResponse[Output]":
        """Give this agent a task, and run the tools that it calls until it answers. Nothing is printed.

        The run ends at the first reply with no tool call. Runs of one agent can go side by side, and share its
        `context_variables`. A sync tool runs on the run's thread, and not on the caller's. At its exit, a program waits
        for any run that it never read, and a failure that nothing reads is logged.

        Args:
            recipient: The task, as text. Or an agent for this one to talk with, as in `initiate_chat`.
            clear_history: Whether to start afresh. False goes on from this agent's last run.
            silent: Whether to leave the messages out of the events.
            cache, max_turns, summary_method, summary_args: As for `initiate_chat`. A tool's result takes a turn.
            message: The task, if it is not the first argument.
            executor_kwargs: Arguments for the hidden agent that sends the task, such as a `code_execution_config`.
            tools: More functions or tools, for this run only.
            user_input: Whether a person is asked for each reply to this agent.
            msg_to: "user" has this agent send `message`, rather than receive it.
            output_type: A pydantic model, or any type that pydantic can check, for the response's `output`. Type
                checkers know `output` to be of that type, unless it is a union or a `Literal`. In a chat with a person,
                another agent or a group, the replies stay free text, and one more model call converts the outcome if
                the last reply does not fit.
            **kwargs: As for `initiate_chat`.

        Returns:
            At once, while the chat goes on in a thread. Reading one of its fields waits for the end.

        Example:
            ```python
            city = agent.run("Where is the Louvre?", output_type=City).output
            ```
        """
        from convo.agents._runs import respond
        from convo.io.run_response import RunResponse

        chat = (clear_history, silent, cache, max_turns, summary_method, summary_args, message)
        alone = (executor_kwargs, tools, user_input, msg_to)
        return RunResponse(respond(self, ConversableAgent, recipient, *chat, *alone, output_type=output_type, **kwargs))

    async def a_run(
        self, recipient: Agent | str | None = None, *args: Any, output_type: "type[Output] | None" = None, **kwargs: Any
    ) -> "AsyncRunResponse[Output]":
        """The async form of `run`. The chat goes on in a task, and the response's fields are awaited."""
        from convo.agents._runs import respond
        from convo.io.run_response import AsyncRunResponse

        return AsyncRunResponse(respond(self, ConversableAgent, recipient, *args, output_type=output_type, **kwargs))

    def run_iter(
        self,
        recipient: Agent | str | None = None,
        *args: Any,
        output_type: "type[Output] | None" = None,
        yield_on: "Iterable[type[BaseEvent]] | None" = None,
        **kwargs: Any,
    ) -> "RunIterResponse[Output]":
        """As `run`, one event at a time: no model, tool or code starts until the loop asks for the next event.

        In a durable run, leaving the loop at an `execute_function` event puts that call in doubt.

        Args:
            recipient, output_type: As for `run`, like any other argument.
            yield_on: The classes of event to stop at. By default all. Questions always come.

        Returns:
            The events, which also have the fields of a response. Leaving the loop early cancels the run.
        """
        from convo.agents._runs import respond
        from convo.io.run_response import RunIterResponse

        feed = respond(self, ConversableAgent, recipient, *args, output_type=output_type, **kwargs)
        return RunIterResponse(feed, yield_on)

    def a_run_iter(
        self,
        recipient: Agent | str | None = None,
        *args: Any,
        output_type: "type[Output] | None" = None,
        yield_on: "Iterable[type[BaseEvent]] | None" = None,
        **kwargs: Any,
    ) -> "AsyncRunIterResponse[Output]":
        """The form of `run_iter` for `async for`."""
        from convo.agents._runs import respond
        from convo.io.run_response import AsyncRunIterResponse

        feed = respond(self, ConversableAgent, recipient, *args, output_type=output_type, **kwargs)
        return AsyncRunIterResponse(feed, yield_on)

    def sequential_run(self, chat_queue: ChatQueue) -> "list[RunResponse[str]]":
        """As `initiate_chats` on `chat_queue`, but give at once a response for each chat, as `run` does."""
        from convo.agents._runs import respond_in_order
        from convo.io.run_response import RunResponse

        return list(map(RunResponse, respond_in_order(_chat_lists.with_sender(chat_queue, self))))

    async def a_sequential_run(self, chat_queue: ChatQueue) -> "list[AsyncRunResponse[str]]":
        """The async form of `sequential_run`."""
        from convo.agents._runs import respond_in_order
        from convo.io.run_response import AsyncRunResponse

        return list(map(AsyncRunResponse, respond_in_order(_chat_lists.with_sender(chat_queue, self))))

    def _forget_peer(self, peer: Agent) -> None:
        """Drop all that is kept about a hidden peer that will not talk again."""
        self._mailbox.forget(peer)
        for by_peer in (self.reply_at_receive, self._stop_rules.reply_counts):
            by_peer.pop(peer, None)

    # Chats

    def initiate_chat(
        self,
        recipient: Agent,
        clear_history: bool = True,
        silent: bool | None = False,
        cache: Any = None,
        max_turns: int | None = None,
        summary_method: SummaryMethod = DEFAULT_SUMMARY_METHOD,
        summary_args: Mapping[str, Any] | None = None,
        message: Opening = None,
        **kwargs: Any,
    ) -> ChatResult:
        """Talk with another agent until the chat ends.

        Args:
            recipient: An agent, or the `GroupChatManager` of a group.
            clear_history: Whether the two first forget what they have said to each other.
            silent: Whether to print no transcript.
            cache: A cache for this chat's model calls, such as `Cache.disk()`.
            max_turns: The most turns to take. A turn is a message and its reply. None sets no limit.
            summary_method: "last_msg", "reflection_with_llm", `f(sender, recipient, summary_args)`, or None.
            summary_args: For a reflection, `summary_prompt` and `summary_role`.
            message: The opening: text, a message dict, or `f(sender, recipient, kwargs)`. None asks the person for it,
                whatever the `human_input_mode`.
            **kwargs: `carryover`, text or a list of texts to add to the opening; and anything for a `message` function.

        Returns:
            The chat's messages, summary and cost, and why it stopped.

        Example:
            ```python
            result = user.initiate_chat(assistant, message="What is 2 ** 100?", max_turns=3)
            print(result.summary, result.stop_reason)
            ```
        """
        options = ChatOptions(clear_history, silent, cache, max_turns, summary_method, summary_args, message, kwargs)
        return run_sync(run_chat(self, recipient, options))

    async def a_initiate_chat(
        self,
        recipient: Agent,
        clear_history: bool = True,
        silent: bool | None = False,
        cache: Any = None,
        max_turns: int | None = None,
        summary_method: SummaryMethod = DEFAULT_SUMMARY_METHOD,
        summary_args: Mapping[str, Any] | None = None,
        message: Opening = None,
        **kwargs: Any,
    ) -> ChatResult:
        """The async form of `initiate_chat`, with the same arguments and result."""
        options = ChatOptions(clear_history, silent, cache, max_turns, summary_method, summary_args, message, kwargs)
        return await run_async(run_chat(self, recipient, options))

    def chat_events(
        self, recipient: Agent, *, answer_questions: bool = False, **options: Any
    ) -> "ChatEvents[ChatResult]":
        """Run a chat as a stream of its events, token deltas included.

        Args:
            recipient: Whom to talk with.
            answer_questions: Whether a question for the `IOStream` waits instead for the `respond`, `approve` or
                `refuse` of its `QuestionAsked` event. An overridden `get_human_input` still answers its own.
            **options: Those of `initiate_chat`. The chat is silent unless these say otherwise.

        Returns:
            The events, for `for` or `async for`. Afterwards, its `result` is the `ChatResult`. Leaving the loop early
            cancels the chat.
        """
        from convo.agents._event_stream import ChatEvents

        async def chat() -> Any:  # so that the driver which runs it chooses the method
            return await call_method(self, "initiate_chat", recipient, **{"silent": True, **options})

        return ChatEvents(chat, answer_questions=answer_questions)

    def generate_init_message(self, message: Reply, **kwargs: Any) -> Reply:
        """Make the opening of a chat. Override it to build one from keywords of your own.

        Args:
            message: What `initiate_chat` was given. None asks the person.
            **kwargs: Its other keywords. `carryover` is added to the message.

        Returns:
            The opening, or None if there was nobody to ask.
        """
        return run_sync(self._opening(message, kwargs))

    async def a_generate_init_message(self, message: Reply, **kwargs: Any) -> Reply:
        """The async form of `generate_init_message`."""
        return await run_async(self._opening(message, kwargs))

    def initiate_chats(self, chat_queue: ChatQueue) -> list[ChatResult]:
        """Run chats in order, each with the summaries of the earlier ones as its carryover.

        Args:
            chat_queue: For each chat, its `recipient` and keywords of `initiate_chat`. `sender` defaults to this agent.
                `carryover` is text, or a list of texts, to put before the summaries.
                `finished_chat_indexes_to_exclude_from_carryover` lists the earlier chats to leave out.

        Returns:
            Their results, in order.
        """
        self._finished_chats = results = _chat_lists.initiate_chats(_chat_lists.with_sender(chat_queue, self))
        return results

    async def a_initiate_chats(self, chat_queue: ChatQueue) -> dict[Any, ChatResult]:
        """Run chats side by side.

        A chat gets the summaries of its `prerequisites` only. A repeated id, an unknown id or a cycle is refused before
        any chat starts.

        Args:
            chat_queue: As for `initiate_chats`. Each also has a `chat_id`, and may list `prerequisites` to wait for.

        Returns:
            Their results, by `chat_id`.
        """
        self._finished_chats = results = await _chat_lists.a_initiate_chats(_chat_lists.with_sender(chat_queue, self))
        return results

    def get_chat_results(self, chat_index: Any = None) -> Any:
        """The results of the last `initiate_chats` or `a_initiate_chats`.

        Args:
            chat_index: The position or `chat_id` of one result. None gives them all.
        """
        return self._finished_chats if chat_index is None else self._finished_chats[chat_index]

    def as_tool(self, name: str | None = None, description: str | None = None, **chat_options: Any) -> Tool:
        """Make a tool that gives this agent, or this manager's group, a task, and returns the summary of that chat.

        The tool has one argument, `task`. Each call is a fresh chat, and one turn of a manager is a whole group chat. A
        function of your own that returns `agent.initiate_chat(...).summary` works as a tool too.

        Args:
            name: The tool's name. By default the agent's.
            description: What a model is told of it. By default it is made from the agent's description.
            **chat_options: Those of `initiate_chat`. By default the chat has one turn.
        """
        requester = ConversableAgent("requester", human_input_mode="NEVER", llm_config=False)
        return Delegation(self, requester, name, description, chat_options)

    async def _opening(self, message: Reply, context: Mapping[str, Any]) -> Reply:
        message = await self._person.ask(">") if message is None else message
        return None if message is None else self._handle_carryover(message, context)

    def _handle_carryover(self, message: MessageDict | str, kwargs: Mapping[str, Any]) -> MessageDict | str:
        """The opening with the `carryover` in `kwargs` added. Programs call and override this and the next two."""
        if not kwargs.get("carryover"):
            return message
        if isinstance(message, str):
            return self._process_carryover(message, kwargs)
        if isinstance(content := message.get("content"), list):
            return message | {"content": self._process_multimodal_carryover(content, kwargs)}
        return message | {"content": self._process_carryover(content, kwargs)} if isinstance(content, str) else message

    def _process_carryover(self, content: str, kwargs: Mapping[str, Any]) -> str:
        return content + carryover_text(kwargs.get("carryover"))

    def _process_multimodal_carryover(self, content: list[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        text = self._process_carryover("", kwargs)
        return [{"type": "text", "text": text}, *content] if text else content

    def _prepare_chat(
        self, recipient: Agent, clear_history: bool, prepare_recipient: bool = True, reply_at_receive: bool = True
    ) -> None:
        """Make ready for a chat. Programs with an `initiate_chat` of their own call this, with AutoGen's arguments."""
        self.reset_consecutive_auto_reply_counter(recipient)
        self.reply_at_receive[recipient] = reply_at_receive
        if clear_history:
            self.clear_history(recipient)
            self._person.answers = []
        if prepare_recipient and isinstance(recipient, ConversableAgent):
            recipient._prepare_chat(self, clear_history, False, reply_at_receive)

    def _history_of_chat(self, recipient: Agent) -> list[MessageDict]:
        """The messages for the result of a chat that this agent began."""
        theirs = recipient._history_for_outsider(self) if isinstance(recipient, ConversableAgent) else None
        return self._mailbox.history(recipient) if theirs is None else theirs

    def _history_for_outsider(self, initiator: Agent) -> list[MessageDict] | None:
        """What was said that `initiator` did not hear, as in a group that it is not in."""
        return None

    def _summarize_chat(
        self,
        summary_method: SummaryMethod,
        summary_args: Mapping[str, Any] | None,
        recipient: Any = None,
        cache: Any = None,
    ) -> Any:
        """AutoGen's name for summing up a chat, which programs call and override."""
        args = {**({} if cache is None else {"cache": cache}), **(summary_args or {})}
        return run_sync(summarise(self, recipient, summary_method, args, self._history_of_chat(recipient)))

    async def _summary_of_chat(self, recipient: Agent, options: ChatOptions, history: list[MessageDict]) -> Any:
        method, args = options.summary_method, options.summary_args or {}
        if self._overrides("_summarize_chat"):
            return await run_blocking(partial(self._summarize_chat, method, dict(args), recipient, cache=options.cache))
        said = terms.without_handoffs(history) if (terms := terms_of(recipient)) else history
        return await summarise(self, recipient, method, args, said)

    # Messages

    @property
    def chat_messages(self) -> dict[Agent, list[MessageDict]]:
        """A live history for each peer. Edits to it change what the model sees."""
        return self._mailbox.all_histories()

    @property
    def _oai_messages(self) -> Histories:
        """AutoGen's name for `chat_messages`, which programs also assign."""
        return self.chat_messages

    @_oai_messages.setter
    def _oai_messages(self, histories: Histories) -> None:
        if hasattr(self, "_mailbox"):
            self._mailbox.replace_histories(histories)

    def chat_messages_for_summary(self, agent: Agent) -> list[MessageDict]:
        """The messages that a summary of a chat is made from.

        Args:
            agent: The other party to that chat.
        """
        return self._mailbox.history(agent)

    def last_message(self, agent: Agent | None = None) -> MessageDict | None:
        """The last message sent to or received from a peer, or None if there is none.

        Args:
            agent: The peer. It may be left out if there is only one.
        """
        histories = self.chat_messages
        if agent is None:
            spoken = [history for history in histories.values() if history]
            if len(spoken) > 1:
                raise ValueError(f"{self.name} has talked with several agents. Say which one you mean.")
            return spoken[0][-1] if spoken else None
        if agent not in histories:
            raise KeyError(f"{self.name} has not talked with {agent.name}.")
        return histories[agent][-1] if histories[agent] else None

    def clear_history(self, recipient: Agent | None = None, nr_messages_to_preserve: int | None = None) -> None:
        """Forget what has been said.

        Args:
            recipient: The peer whose history to clear. None clears them all.
            nr_messages_to_preserve: How many of the latest messages to keep. Kept tool results keep their call too.
        """
        self._mailbox.clear(recipient, nr_messages_to_preserve or 0)
        if (partner := self._run_partner) is not None and recipient in (None, partner):
            partner.clear_history(self, nr_messages_to_preserve)

    def stop_reply_at_receive(self, sender: Agent | None = None) -> None:
        """Stop replying to messages that do not ask for a reply.

        Args:
            sender: Whom to stop replying to. None means everyone.
        """
        if sender is None:
            self.reply_at_receive.clear()
        else:
            self.reply_at_receive[sender] = False

    def send(
        self,
        message: MessageDict | str,
        recipient: Agent,
        request_reply: bool | None = None,
        silent: bool | None = False,
    ) -> None:
        """Store a message in this agent's history, and hand it to another agent's `receive`.

        Args:
            message: Text, or a dict with `content`, `tool_calls` or `function_call`.
            recipient: Whom it is for.
            request_reply: Whether the recipient replies. None leaves that to its `reply_at_receive`.
            silent: Whether to leave the message out of the transcript.
        """
        run_sync(self.__send(message, recipient, request_reply, silent))

    async def a_send(
        self,
        message: MessageDict | str,
        recipient: Agent,
        request_reply: bool | None = None,
        silent: bool | None = False,
    ) -> None:
        """The async form of `send`."""
        await run_async(self.__send(message, recipient, request_reply, silent))

    def receive(
        self, message: MessageDict | str, sender: Agent, request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        """Store and show a message, and reply if asked. Within a chat, the reply is sent just after this returns.

        So in an override, code after `super().receive(...)` runs at the end of the turn, just before the reply is sent.

        Args:
            message: Text, or a message dict.
            sender: Whom it is from.
            request_reply: Whether to reply. None leaves that to `reply_at_receive`.
            silent: Whether to leave the message and the reply out of the transcript.
        """
        run_sync(self.__receive(message, sender, request_reply, silent))

    async def a_receive(
        self, message: MessageDict | str, sender: Agent, request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        """The async form of `receive`."""
        await run_async(self.__receive(message, sender, request_reply, silent))

    def register_hook(self, hookable_method: str, hook: Callable[..., Any]) -> None:
        """Add a function that may change a message or a tool call. Hooks run in the order of their registration.

        The hooks on received messages change what the agent sees, and leave its history alone. A
        "process_message_before_send" hook turns off streaming, as `register_output_guardrail` describes.

        Tool hooks get a `ToolUse`, and may be async. After `StopRun`, the `stop_reason` is "stopped".

        Args:
            hookable_method: "process_last_received_message", for `f(content)`; "process_all_messages_before_reply",
                for `f(messages)`; "process_message_before_send", for `f(sender, message, recipient, silent)`;
                "update_agent_state", for `f(agent, messages)` before each reply; "before_tool_call", for `f(call)`; or
                "after_tool_call", for `f(call, result)`. Tool hooks see the calls that this agent makes or runs.
            hook: It returns what is to be used instead. A tool hook may return None to change nothing, or raise
                `RefuseCall` or `StopRun`. An async hook on messages runs in async chats only.
        """
        if hookable_method not in (hookable := {**self.hook_lists, **dict.fromkeys(_HOOKABLE_IN_ANY_CHAT)}):
            raise MisuseError(f"{hookable_method!r} cannot be hooked. Choose from {', '.join(hookable)}.")
        if not callable(hook):
            raise TypeError(f"A hook is a function, not {hook!r}.")
        if inspect.iscoroutinefunction(hook) and hookable_method not in _HOOKABLE_IN_ANY_CHAT:
            hookable_method = f"a_{hookable_method.removeprefix('a_')}"
        if hook in self.hook_lists.setdefault(hookable_method, []):
            raise MisuseError(f"{hook!r} is already registered for {hookable_method}.")
        self.hook_lists[hookable_method].append(hook)

    def __hooks(self, method: str) -> list[Callable[..., Any]]:
        sync_hooks, async_hooks = self.hook_lists[method], self.hook_lists[f"a_{method}"]
        return sync_hooks + async_hooks if async_hooks and not is_sync() else sync_hooks

    async def __send(
        self, message: MessageDict | str, recipient: Agent, request_reply: bool | None, silent: bool | None
    ) -> None:
        draft = self._mailbox.take_draft(recipient, message)
        message = await self._before_send(message, recipient, bool(silent if self.silent is None else self.silent))
        origin = draft.origin if draft else UNKNOWN_ORIGIN
        if draft and origin.already_shown and message != draft.text:
            origin = replace(origin, already_shown=False)
        token = current_delivery.set(Delivery(self, origin))
        try:
            self._store_or_raise(message, "assistant", recipient, is_sending=True)
            note_stop(None)
            if not origin.relayed:
                announce(self, recipient, partial(self.__record_of, message, origin))
            await call_method(recipient, "receive", message, self, request_reply, silent)
        finally:
            current_delivery.reset(token)

    def __record_of(self, message: MessageDict | str, origin: Origin) -> Message:
        return Message(self._message_to_dict(message), self.name, origin)

    async def __receive(
        self, message: MessageDict | str, sender: Agent, request_reply: bool | None, silent: bool | None
    ) -> None:
        baton = take_baton(sender, self)
        self._process_received_message(message, sender, silent)
        if reason := origin_in_delivery(sender).ends_chat:
            note_stop(reason)
        elif request_reply or (request_reply is None and self.reply_at_receive.get(sender)):
            reply = await call_method(self, "generate_reply", messages=self._mailbox.history(sender), sender=sender)
            if reply is None:
                note_stop(noted_stop() or "no_reply")
            else:
                await pass_on(baton, self, reply, sender, silent)

    def _store_or_raise(self, message: MessageDict | str, role: str, peer: Agent, *, is_sending: bool) -> None:
        if self._append_oai_message(message, role, peer, is_sending=is_sending) is False:
            Message(self._message_to_dict(message), peer.name)  # if the message is malformed, this raises and says how
            raise ValueError(f"{self.name}'s _append_oai_message refused the message, so it goes no further.")

    async def _before_send(self, message: Any, recipient: Agent, silent: bool) -> Any:
        if not is_sync() and self._overrides("_a_process_message_before_send"):
            return await self._a_process_message_before_send(message, recipient, silent)
        if self._overrides("_process_message_before_send"):  # it may be a filter, so it holds in async chats too
            message = self._process_message_before_send(message, recipient, silent)
            hooks = [] if is_sync() else self.hook_lists["a_process_message_before_send"]
        else:
            hooks = self.__hooks("process_message_before_send")
        return await self._through_send_hooks(hooks, message, recipient, silent) if hooks else message

    async def _through_send_hooks(self, hooks: list[Any], message: Any, recipient: Agent, silent: bool) -> Any:
        for hook in hooks:
            message = await await_if_needed(hook(sender=self, message=message, recipient=recipient, silent=silent))
        return message

    # Programs call and override the rest of this section, so it keeps AutoGen's names and arguments.

    def _process_message_before_send(self, message: MessageDict | str, recipient: Agent, silent: bool) -> Any:
        hooks = self.hook_lists["process_message_before_send"]
        return run_sync(self._through_send_hooks(hooks, message, recipient, silent))

    async def _a_process_message_before_send(self, message: MessageDict | str, recipient: Agent, silent: bool) -> Any:
        hooks = self.hook_lists["process_message_before_send"] + self.hook_lists["a_process_message_before_send"]
        return await run_async(self._through_send_hooks(hooks, message, recipient, silent))

    @staticmethod
    def _message_to_dict(message: MessageDict | str) -> MessageDict:
        return as_dict(message)

    def _append_oai_message(
        self, message: MessageDict | str, role: str, conversation_id: Agent, is_sending: bool = False
    ) -> bool:
        """Add a message to the history with `conversation_id`. False if it has neither content nor calls."""
        speaker = self if is_sending else conversation_id
        try:
            record = Message(self._message_to_dict(message), speaker.name, origin_in_delivery(speaker))
        except ValueError:
            return False
        self._mailbox.add(conversation_id, record, record.view(own=is_sending, role=role))
        return True

    def _process_received_message(self, message: MessageDict | str, sender: Agent, silent: bool | None) -> None:
        self._store_or_raise(message, "user", sender, is_sending=False)
        if not (silent if getattr(sender, "silent", None) is None else getattr(sender, "silent", None)):
            self._print_received_message(message, sender)

    def _print_received_message(self, message: MessageDict | str, sender: Agent) -> None:
        origin = origin_in_delivery(sender)
        if not origin.already_shown and not origin.relayed:
            show_message(self._message_to_dict(message), sender.name, self.name)

    # Replies

    def generate_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, **kwargs: Any
    ) -> Reply:
        """Make a reply, without sending it, by asking each reply function in turn.

        Args:
            messages: The conversation to reply to. By default the history with `sender`.
            sender: Whom the reply is for.
            **kwargs: `exclude`, the reply functions to pass over.

        Returns:
            Text or a message dict; or None, which means that the chat should end.
        """
        return run_sync(self.__generate_reply(messages, sender, kwargs.get("exclude", ())))

    async def a_generate_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, **kwargs: Any
    ) -> Reply:
        """The async form of `generate_reply`."""
        return await run_async(self.__generate_reply(messages, sender, kwargs.get("exclude", ())))

    def register_reply(
        self,
        trigger: Trigger,
        reply_func: Callable[..., Any],
        position: int = 0,
        config: Any = None,
        reset_config: Callable[[Any], object] | None = None,
        *,
        ignore_async_in_sync_chat: bool = False,
        remove_other_reply_funcs: bool = False,
    ) -> None:
        """Add a function that may answer a message.

        Args:
            trigger: Which senders it is for: a class, a name, an agent, a predicate, or a list of these, in which None
                stands for no sender.
            reply_func: `f(recipient, messages, sender, config)`, giving `(True, reply)` to answer or `(False, None)` to
                pass. It may instead take `(messages, sender, config)`, and return bare text, or None to pass. An async
                function needs an async chat.
            position: Its place in the order. 0 is first, and 2 is just after the person and the termination check.
            config: Anything that the function needs. It gets a copy, which `reset` restores.
            reset_config: `f(config)`, for `reset` to call instead.
            ignore_async_in_sync_chat: Whether a sync chat passes over an async function, rather than raise.
            remove_other_reply_funcs: Whether it becomes the only reply function.

        Example:
            ```python
            agent.register_reply([Agent, None], lambda recipient, messages, sender, config: (True, "Noted."))
            ```
        """
        self._reply_order.insert(
            0 if remove_other_reply_funcs else position,
            reply_func,
            trigger,
            config=config,
            reset_config=reset_config,
            ignore_async_in_sync_chat=ignore_async_in_sync_chat,
        )
        if remove_other_reply_funcs:
            del self._reply_order.entries[1:]

    def replace_reply_func(self, old_reply_func: Callable[..., Any], new_reply_func: Callable[..., Any]) -> None:
        """Swap one reply function for another, which takes its place, trigger and config.

        Args:
            old_reply_func: As it was registered, such as `ConversableAgent.generate_oai_reply`.
            new_reply_func: As for `register_reply`.
        """
        self._reply_order.replace(old_reply_func, new_reply_func)

    def register_nested_chats(
        self,
        chat_queue: ChatQueue,
        trigger: Trigger,
        reply_func_from_nested_chats: str | Callable[..., Any] = "summary_from_nested_chats",
        position: int = 2,
        use_async: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Answer some senders by first holding chats with others.

        With `"carryover_config": {"summary_method": "all"}` in the first chat, the conversation so far is added to that
        chat's opening. The method may also be "last_msg", "reflection_with_llm" or `f(agent, messages, summary_args)`.

        Args:
            chat_queue: As for `initiate_chats`. A chat's `message` may be `f(recipient, messages, sender, config)`. The
                first chat opens, by default, with the message received. A later chat with no `message` is skipped.
            trigger: Which senders to answer so, as for `register_reply`.
            reply_func_from_nested_chats: By default the reply is the last chat's summary. Or give
                `f(chat_queue, recipient, messages, sender, config)`, which runs the chats itself.
            position: Its place among the reply functions.
            use_async: Whether the chats of an async conversation run side by side, as in `a_initiate_chats`. They then
                need ids. In a sync conversation they run in order.
            **kwargs: `config` and `reset_config`, as for `register_reply`.
        """
        if use_async:
            _chat_lists.check_ids(chat_queue)
        if callable(own := reply_func_from_nested_chats):
            function: Callable[..., Any] = partial(own, chat_queue)
        elif own == "summary_from_nested_chats":
            function = EngineReply(own, partial(_chat_lists.nested_reply, chat_queue, bool(use_async)))
        else:
            raise ValueError("reply_func_from_nested_chats must be 'summary_from_nested_chats' or a function.")
        options = {name: kwargs[name] for name in ("config", "reset_config") if name in kwargs}
        self.register_reply(trigger, function, position, **options)

    @staticmethod
    def _summary_from_nested_chats(
        chat_queue: ChatQueue, recipient: Agent, messages: list[MessageDict], sender: Agent | None, config: Any
    ) -> Verdict:
        """The default nested reply, for a program's own `reply_func_from_nested_chats` to build on."""
        return run_sync(_chat_lists.nested_reply(chat_queue, False, recipient, messages, sender, config))

    @staticmethod
    async def _a_summary_from_nested_chats(
        chat_queue: ChatQueue, recipient: Agent, messages: list[MessageDict], sender: Agent | None, config: Any
    ) -> Verdict:
        return await run_async(_chat_lists.nested_reply(chat_queue, True, recipient, messages, sender, config))

    def process_last_received_message(self, messages: list[MessageDict]) -> list[MessageDict]:
        """Run the hooks of this name on the last message's content.

        Args:
            messages: The conversation, which is not changed.

        Returns:
            The conversation as the reply functions are to see it.
        """
        return run_sync(self._process_last(messages)) if self.hook_lists["process_last_received_message"] else messages

    async def a_process_last_received_message(self, messages: list[MessageDict]) -> list[MessageDict]:
        """The async form of `process_last_received_message`."""
        return await run_async(self._process_last(messages))

    def process_all_messages_before_reply(self, messages: list[MessageDict]) -> list[MessageDict]:
        """Run the hooks of this name on a conversation.

        Args:
            messages: The conversation.

        Returns:
            The conversation as the reply functions are to see it.
        """
        is_hooked = self.hook_lists["process_all_messages_before_reply"]
        return run_sync(self._process_all(messages)) if is_hooked else messages

    async def a_process_all_messages_before_reply(self, messages: list[MessageDict]) -> list[MessageDict]:
        """The async form of `process_all_messages_before_reply`."""
        return await run_async(self._process_all(messages))

    def _match_trigger(self, trigger: Trigger, sender: Agent | None) -> bool:
        return matches(trigger, sender)

    def _messages_for(self, messages: list[MessageDict] | None, sender: Agent | None) -> list[MessageDict]:
        if messages is None and sender is None:
            raise MisuseError("There is nothing to reply to. Pass messages, or the sender of a history.")
        return self._mailbox.history(sender) if messages is None else messages

    async def __generate_reply(self, given: list[MessageDict] | None, sender: Agent | None, exclude: Any) -> Reply:
        messages = self._messages_for(given, sender)
        self._mailbox.discard_draft(sender)
        if self._input_guardrails and (hit := await self.__guardrail_hit(self._input_guardrails, messages)):
            return self.__reply_for_hit(hit, sender, is_on_input=True)
        updates = self.hook_lists.get("update_agent_state", ())
        token = _briefings.set({}) if updates else None
        try:
            for update in updates:
                await await_if_needed(update(self, messages))
            if (terms := terms_of(sender)) and (target := terms.diversion(self, messages)):
                from convo.groupchat._targets import handing_over

                return self.__hand_over(sender, handing_over(target), target)
            make_reply = self.__guarded_reply if self.__may_replace_its_reply() else self.__first_reply
            return await make_reply(messages, sender, exclude)
        finally:
            if token:
                _briefings.reset(token)

    async def __guarded_reply(self, messages: list[MessageDict], sender: Agent | None, exclude: Any) -> Reply:
        with withholding():
            reply = await self.__first_reply(messages, sender, exclude)
        text = "" if reply is None else content_text(as_dict(reply).get("content"))
        if self._output_guardrails and (hit := await self.__guardrail_hit(self._output_guardrails, text)):
            return self.__reply_for_hit(hit, sender, is_on_input=False)
        return reply

    async def __first_reply(self, messages: list[MessageDict], sender: Agent | None, exclude: Any) -> Reply:
        messages = await call_method(self, "process_last_received_message", messages)
        messages = await call_method(self, "process_all_messages_before_reply", messages)
        final, reply = await self._reply_order.first_final(self, messages, sender, self._match_trigger, exclude or ())
        return reply if final else self._default_reply(sender)

    def _default_reply(self, sender: Agent | None) -> Reply:
        history = self._mailbox.history(sender) if sender and self._default_auto_reply == "" else []
        if history:
            origin, client = self._mailbox.origin_of(history[-1], sender), getattr(sender, "client", None)
            is_finished = is_structured_answer(history[-1], origin, client) and prompt_edition() >= 4
            if is_finished or is_idle(history, origin, self.name):
                note_stop("idle")
                return None
        return self._default_auto_reply

    async def _process_last(self, messages: list[MessageDict]) -> list[MessageDict]:
        hooks = self.__hooks("process_last_received_message")
        if not hooks or not messages:
            return messages
        last = messages[-1]
        if has_calls(last) or "context" in last or last.get("content") in (None, "exit"):
            return messages
        content = await through_hooks(hooks, last["content"])
        return messages if content == last["content"] else [*messages[:-1], last | {"content": content}]

    async def _process_all(self, messages: list[MessageDict]) -> list[MessageDict]:
        processed: list[MessageDict] = await through_hooks(self.__hooks("process_all_messages_before_reply"), messages)
        return processed

    def _overrides(self, method: str) -> bool:
        """Whether a subclass or a patch stands in for this method."""
        return is_replaced(self, ConversableAgent, method)

    def __has_send_hooks(self) -> bool:
        return bool(self.hook_lists["process_message_before_send"] or self.hook_lists["a_process_message_before_send"])

    def __may_replace_its_reply(self) -> bool:
        """A group's hooks change only what it passes on, and each member answers for its own reply."""
        is_hooked = self.__has_send_hooks() or (self.client is not None and any(map(self._overrides, _SEND_FILTERS)))
        return bool(self._output_guardrails or (is_hooked and not members_of(self)))

    def _changes_what_it_sends(self) -> bool:
        return self.__has_send_hooks() or any(map(self._overrides, ("send", "a_send", *_SEND_FILTERS, *_STORING)))

    def _changes_what_it_receives(self) -> bool:
        methods = ("receive", "a_receive", "_process_received_message", "_print_received_message")
        return any(map(self._overrides, (*methods, *_STORING)))

    # Handoffs and guardrails

    @cached_property
    def handoffs(self) -> "Handoffs":
        """This agent's rules for where a pattern group's chat goes from it."""
        from convo.groupchat._handoffs import Handoffs

        return Handoffs()

    def register_handoff(self, condition: "OnCondition | OnContextCondition") -> None:
        """Add `condition` to this agent's `handoffs`."""
        self.handoffs.add(condition)

    def register_handoffs(self, conditions: "Iterable[OnCondition | OnContextCondition]") -> None:
        """Add these `conditions` to this agent's `handoffs`."""
        self.handoffs.add_many(conditions)

    def register_input_guardrail(self, guardrail: "Guardrail") -> None:
        """Have `guardrail` test the conversation before each reply. A hit is the reply, and no model is asked."""
        self.register_input_guardrails([guardrail])

    def register_input_guardrails(self, guardrails: "Iterable[Guardrail]") -> None:
        """As `register_input_guardrail`, for several `guardrails`. The first hit counts."""
        from convo.agents._guardrails import checked

        self._input_guardrails = checked([*self._input_guardrails, *guardrails])

    def register_output_guardrail(self, guardrail: "Guardrail") -> None:
        """Have `guardrail` test the text of each reply, which is then not streamed. A hit replaces the reply.

        While the agent makes its reply, no tokens or reasoning are streamed, even from chats nested in that reply. In
        `chat_events`, its model calls have no `messages` and no `response`. Summaries that its model writes pass the
        guardrail too. The reason that is given for a hit does not quote the dropped reply.
        """
        self.register_output_guardrails([guardrail])

    def register_output_guardrails(self, guardrails: "Iterable[Guardrail]") -> None:
        """As `register_output_guardrail`, for several `guardrails`. The first hit counts."""
        from convo.agents._guardrails import checked

        self._output_guardrails = checked([*self._output_guardrails, *guardrails])

    async def _past_guardrails(self, messages: list[MessageDict], answer: Callable[[], Awaitable[str]]) -> str:
        """What `answer` gives, for a call of this agent's model that is no reply, such as a summary."""
        if not (hit := await self.__guardrail_hit(self._input_guardrails, messages)):
            with withholding():
                text = await answer()
            if not (hit := await self.__guardrail_hit(self._output_guardrails, text)):
                return text
        raise ModelError(hit.reply)

    @staticmethod
    async def __guardrail_hit(guardrails: "Sequence[Guardrail]", guarded: Any) -> "GuardrailResult | None":
        from convo.agents._guardrails import first_hit

        return await first_hit(guardrails, guarded)

    def __reply_for_hit(self, hit: "GuardrailResult", sender: Agent | None, *, is_on_input: bool) -> str:
        from convo.agents._guardrails import origin_of_hit

        self._mailbox.note_draft(sender, hit.reply, origin_of_hit(hit, sender, is_on_input=is_on_input))
        return hit.reply

    def __hand_over(self, sender: Agent | None, text: str, target: Any) -> str:
        from convo.groupchat._targets import TerminateTarget

        ends = isinstance(target, TerminateTarget)
        self._mailbox.note_draft(sender, text, Origin(target=target, ends_chat="terminated" if ends else None))
        return text

    # The person

    @_asking.default_input
    def get_human_input(self, prompt: str) -> str:
        """Ask the person. Override it to take input from somewhere other than the current `IOStream`.

        Args:
            prompt: The question.

        Returns:
            The answer. An empty one leaves the reply to the agent.

        Raises:
            EOFError: There is nobody to ask.
        """
        if _asking.is_answering():
            return run_sync(_asking.input_from_program(self, prompt))
        return IOStream.get_default().input(prompt)

    @_asking.default_input
    async def a_get_human_input(self, prompt: str) -> str:
        """The async form of `get_human_input`. By default it calls that in a thread."""
        return await run_async(self._input_off_the_loop(prompt))

    def check_termination_and_human_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The first reply function: end the chat, or take a person's reply, as `human_input_mode` says.

        Args:
            messages: The conversation. By default the history with `sender`.
            sender: Whom the reply is for.
            config: Not used.

        Returns:
            `(True, None)` to end the chat, `(True, reply)` for a person's reply, or `(False, None)` to go on.
        """
        return run_sync(self._persons_reply(self._messages_for(messages, sender), sender, config))

    async def a_check_termination_and_human_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The async form of `check_termination_and_human_reply`."""
        return await run_async(self._persons_reply(self._messages_for(messages, sender), sender, config))

    async def _input_off_the_loop(self, prompt: str) -> str:
        if _asking.is_answering() and _asking.has_default_input(self):
            return await _asking.input_from_program(self, prompt)
        return await await_if_needed(await run_blocking(partial(self.get_human_input, prompt)))

    async def _persons_reply(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        if isinstance(messages, str | dict) and messages:
            raise MisuseError('messages is a list of dicts, such as [{"role": "user", "content": "Hello"}].')
        ends_chat = partial(self._ends_chat, messages, sender)
        return await self._person.take_turn(messages, sender, self._stop_rules, self._code_runner, ends_chat)

    def _ends_chat(self, messages: list[MessageDict], sender: Agent | None) -> bool:
        if not messages:
            return False
        last = messages[-1]
        origin, has_code_to_run = self._mailbox.origin_of(last, sender), partial(self._code_runner.can_run, last)
        return self._stop_rules.ending(last, origin, has_code_to_run) is Ending.NOW

    def _has_ended(self, recipient: Agent) -> bool:
        """Asked once the turns are used up. A program's predicate is not consulted, since it may count its calls."""
        return self._stop_rules.is_default and self._ends_chat(self._mailbox.history(recipient), recipient)

    # Tools

    @property
    def function_map(self) -> dict[str, Callable[..., Any]]:
        """The functions that this agent runs, by name. Edits to it take effect."""
        return self._toolbox.function_map

    def can_execute_function(self, name: str | list[str]) -> bool:
        """Whether this agent runs a function.

        Args:
            name: Its name, or several names that must all be known.
        """
        return all(each in self.function_map for each in (name if isinstance(name, list) else [name]))

    def register_function(self, function_map: Mapping[str, Callable[..., Any] | None]) -> None:
        """Run these functions, and offer them to any partner whose model has no tools of its own.

        Args:
            function_map: Functions by name. None in place of a function removes it.
        """
        for name, function in by_name(function_map):
            if function is None:
                self._toolbox.remove(name)
            else:
                self._toolbox.add(name, function, offer=True)

    def register_for_execution(
        self,
        name: str | None = None,
        *,
        timeout: float | None = None,
        retries: int | None = None,
        idempotent: bool | None = None,
        requires_approval: bool | None = None,
    ) -> Callable[[F], F]:
        """A decorator: this agent runs the function when a model calls it.

        Args:
            name: What the model calls it. By default the function's name.
            timeout: The seconds that each try may take.
            retries: How many more tries follow a failure.
            idempotent: Whether a durable run may call it again if a crash cut it short.
            requires_approval: Whether each call waits for a person's yes.
        """

        def register(function: F) -> F:
            options = {"timeout": timeout, "retries": retries, "requires_approval": requires_approval}
            tool = as_tool(function, name=name, idempotent=idempotent, **options)
            if self._overrides("register_function"):  # it may be a guard
                self.register_function({tool.name: tool})
                self._toolbox.stop_offering(tool.name)
            else:
                self._toolbox.add(tool.name, tool, offer=False)
            remember_on(function, _name=name)
            note_if_it_needs_approval(tool)
            return function

        return register

    def register_for_llm(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        api_style: Literal["tool", "function"] = "tool",
    ) -> Callable[[F], F]:
        """A decorator: this agent's model may call the function. Its type hints give the schema.

        Args:
            name: What the model calls it. By default the function's name.
            description: What the model is told of it. By default its docstring.
            api_style: "function" offers it in OpenAI's older form.

        Example:
            ```python
            @user.register_for_execution()
            @assistant.register_for_llm(description="Add two numbers.")
            def add(a: int, b: int) -> int:
                return a + b
            ```
        """

        def register(function: F) -> F:
            if api_style not in ("tool", "function"):
                raise ValueError(f"api_style is 'tool' or 'function', not {api_style!r}.")
            tool = as_tool(function, name=name, description=description)
            if "context_variables" in tool._signature.unannotated:  # as AG2's programs write it
                tool = tool._sharing_context()
            if tool._description is None and not tool.description:
                raise ValueError(f"The model needs to know what {tool.name} does. Add a description or a docstring.")
            self.__offer(tool, api_style)
            remember_on(function, _name=name, _description=description)
            return function

        return register

    def remove_tool_for_llm(self, tool: Tool | str) -> None:
        """Stop offering `tool`, or the tool of that name, to this agent's model."""
        self.update_tool_signature(tool if isinstance(tool, str) else tool.name, is_remove=True)

    def __offer(self, tool: Tool, api_style: str = "tool") -> None:
        if api_style == "tool":
            self.update_tool_signature(described_schema(tool), is_remove=False)
        else:
            self.update_function_signature(described_schema(tool)["function"], is_remove=False)
        self._toolbox.for_own_model[tool.name] = tool

    def update_tool_signature(self, tool_sig: str | dict[str, Any], is_remove: bool | None) -> None:
        """Change the tools that this agent's model is offered.

        Args:
            tool_sig: A tool's schema, to add or replace; or its name, to remove it.
            is_remove: Whether to remove it.
        """
        self._update_schemas("tools", tool_sig, is_remove)

    def update_function_signature(self, func_sig: str | dict[str, Any], is_remove: bool | None) -> None:
        """As `update_tool_signature`, for OpenAI's older `functions`.

        Args:
            func_sig: A function's schema, to add or replace; or its name, to remove it.
            is_remove: Whether to remove it.
        """
        self._update_schemas("functions", func_sig, is_remove)

    def execute_function(self, func_call: MessageDict, verbose: bool = False) -> tuple[bool, MessageDict]:
        """Run one call. Every tool call of a chat comes here, so an override can guard or log them.

        Args:
            func_call: Its `name`, and its `arguments` as JSON.
            verbose: Whether to print the arguments and the result.

        Returns:
            Whether it succeeded, and a message with its result or its error.
        """
        return run_sync(self.__execute(func_call, verbose))

    async def a_execute_function(self, func_call: MessageDict) -> tuple[bool, MessageDict]:
        """The async form of `execute_function`."""
        return await run_async(self.__execute(func_call, verbose=False))

    def generate_tool_calls_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The reply function that runs the `tool_calls` of the last message.

        Args:
            messages: The conversation. By default the history with `sender`.
            sender: Whom the reply is for.
            config: Not used.

        Returns:
            `(True, message)` with the results, or `(False, None)` if there are no calls.
        """
        return run_sync(self._tool_calls_reply(self._messages_for(messages, sender), sender, config))

    async def a_generate_tool_calls_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The async form of `generate_tool_calls_reply`."""
        return await run_async(self._tool_calls_reply(self._messages_for(messages, sender), sender, config))

    def generate_function_call_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The reply function that runs the `function_call` of the last message, which is OpenAI's older form.

        Args:
            messages: The conversation. By default the history with `sender`.
            sender: Whom the reply is for.
            config: Not used.

        Returns:
            `(True, message)` with the result, or `(False, None)` if there is no call.
        """
        return run_sync(self._function_call_reply(self._messages_for(messages, sender), sender, config))

    async def a_generate_function_call_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The async form of `generate_function_call_reply`."""
        return await run_async(self._function_call_reply(self._messages_for(messages, sender), sender, config))

    def _str_for_tool_response(self, tool_response: MessageDict) -> str:
        """What one result adds to the text of the message that holds them all."""
        return str(tool_response.get("content", ""))

    @staticmethod
    def _format_json_str(jstr: str) -> str:
        """A call's arguments, before they are parsed. Programs override this to repair a model's JSON."""
        return on_one_line(jstr)

    def _wrap_function(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """A function that takes dicts for pydantic arguments and returns text. Programs put these in `function_map`."""
        from convo.function_utils import load_basemodels_if_needed, serialize_to_str

        load_and_call = load_basemodels_if_needed(func)

        def call(*args: Any, **kwargs: Any) -> str:
            return serialize_to_str(load_and_call(*args, **kwargs))

        async def a_call(*args: Any, **kwargs: Any) -> str:
            return serialize_to_str(await load_and_call(*args, **kwargs))

        wrapped = wraps(func)(a_call if inspect.iscoroutinefunction(func) else call)
        vars(wrapped)["_origin"] = func
        return wrapped

    def _update_schemas(self, kind: str, schema: str | Schema, is_remove: bool | None) -> None:
        client, config = self._client_for(f"be offered {kind}"), self.llm_config or {}
        self._toolbox.update_schemas(config, kind, schema, remove=bool(is_remove))
        client._configure(config)

    def _offered_tools(self) -> list[Schema]:
        return self._toolbox.offered_schemas()

    def _check_takes_tools(self) -> None:
        """Raise unless this agent's model can be offered tools in a chat."""
        self._client_for("be offered tools")

    def _own_tools(self) -> list[Schema]:
        in_entries = (entry.tools for entry in getattr(self.client, "_entries", ()) if entry.tools)
        tools: list[Schema] = (self.llm_config or {}).get("tools") or next(in_entries, [])
        return tools

    def _borrowed_tools(self, sender: Agent | None) -> list[Schema]:
        """All the tools for a reply to `sender`, if it adds any. Its functions go only to a model that has none."""
        offered = sender._offered_tools() if isinstance(sender, ConversableAgent) else []
        if offered and any(entry.tools or entry.functions for entry in getattr(self.client, "_entries", ())):
            offered = []
        if (terms := terms_of(sender)) is None or not (extra := terms.extra_tools(self)):
            return offered
        names = {tool.name for tool in extra}
        usual = [each for each in offered or self._own_tools() if each.get("function", each).get("name") not in names]
        return [*usual, *map(described_schema, extra)]

    async def _tool_calls_reply(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        calls = messages[-1].get("tool_calls") if messages else None
        if not calls:
            return PASS
        try:
            outcomes = await self._run_calls(calls, sender)
        except StopRun as stop:  # a later chat may go on from this history, and must know which calls ran
            if sender is not None and current_chat() and len(stop._outcomes) == len(calls):
                stop._last_word = self, self.__results_message(calls, stop._outcomes)
                await call_method(self, "send", stop._last_word[1], sender, request_reply=False, silent=is_silent(self))
            raise
        reply = self.__results_message(calls, outcomes)
        self._note_handoff(sender, reply["content"], outcomes)
        return True, reply

    def __results_message(self, calls: list[MessageDict], outcomes: Sequence[ToolOutcome]) -> MessageDict:
        responses = [
            {**({"tool_call_id": call["id"]} if call.get("id") else {}), "role": "tool", "content": outcome["output"]}
            for call, outcome in zip(calls, outcomes, strict=True)
        ]
        content = "\n\n".join(map(self._str_for_tool_response, responses))
        return {"role": "tool", "tool_responses": responses, "content": content}

    async def _function_call_reply(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        function = messages[-1].get("function_call") if messages else None
        if not function:
            return PASS
        [outcome] = await self._run_calls([{"function": function}], sender)
        self._note_handoff(sender, outcome["output"], [outcome])
        return True, {"name": function.get("name", ""), "role": "function", "content": outcome["output"]}

    async def _run_calls(self, tool_calls: list[MessageDict], sender: Agent | None) -> list[ToolOutcome]:
        """In a group, one message may call the tools of several members. This one answers for them all."""
        calls, caller = [], author_behind(sender)
        for tool_call in tool_calls:
            function = dict(tool_call.get("function") or {})  # a hook may change it, and the history must not change
            owner, tool = self.__runner_of(function.get("name", ""), sender)
            call = call_of(owner, function, tool, partial(owner._outcome_of, function, tool), tool_call.get("id"))
            calls.append(call._replace(caller=caller, manager=sender if members_of(sender) else None))
        return await perform_calls(calls, self.parallel_tools)

    def __runner_of(self, name: str, sender: Agent | None) -> tuple["ConversableAgent", Tool | None]:
        agents = (self, *members_of(sender))
        if (terms := terms_of(self)) and isinstance(caller := author_behind(sender), ConversableAgent):
            return terms.runner_of(name, caller, agents)
        owner = next((each for each in agents if name in getattr(each, "function_map", ())), self)
        return owner, owner._toolbox.tool(name)

    async def _outcome_of(self, function: MessageDict, tool: Tool | None) -> ToolOutcome:
        name = function.get("name", "")
        with lend(self, name, None if tool is self._toolbox.tool(name) else tool):
            if self._overrides("execute_function") and not self._overrides("a_execute_function"):
                # An override may be a guard, so it holds in async chats too.
                succeeded, result = await run_blocking(partial(self.execute_function, function))
            else:
                succeeded, result = await call_method(self, "execute_function", function)
        output = content_text(result.get("content"))
        outcome = ToolOutcome(succeeded=succeeded, output=output, next_speaker=result.get("next_speaker"))
        return outcome | {"target": result[STORED_TARGET]} if STORED_TARGET in result else outcome

    async def __execute(self, function: MessageDict, verbose: bool) -> tuple[bool, MessageDict]:
        from convo.groupchat._targets import unpack_result
        from convo.tools._results import error_text, result_text

        name, arguments = function.get("name", ""), function.get("arguments")
        result: MessageDict = {"name": name, "role": "function"}
        try:
            # The parser takes line breaks as they are, so that its errors point into what the model wrote.
            if isinstance(arguments, str) and self._overrides("_format_json_str"):
                function = function | {"arguments": self._format_json_str(arguments)}
            tool = lent_tool(self, name) or self._toolbox.tool(name)
            value = await call_tool(self, function, tool, self.function_map or self._toolbox.for_own_model)
            value, handoff = unpack_result(value, context_of(self), is_agent=isinstance(value, ConversableAgent))
            succeeded, content, result = True, result_text(value), result | handoff
        except Halt:
            raise
        except (Exception, SystemExit) as error:
            succeeded, content = False, error_text(error)
        if verbose:
            say(f"\nArguments: {arguments}\nResult:\n{content}", "magenta")
        return succeeded, result | {"content": clip(content)}

    def _note_handoff(self, sender: Agent | None, content: str, outcomes: list[ToolOutcome]) -> None:
        """Of several handoffs, the last counts."""
        if chosen := [outcome for outcome in outcomes if outcome["next_speaker"] or "target" in outcome]:
            from convo.groupchat._targets import target_in

            self.__hand_over(sender, content, target_in(chosen[-1]))

    # Code

    @property
    def code_executor(self) -> "CodeExecutor | None":
        """What runs this agent's code, or None if it runs none. Asking has the default one chosen."""
        return self._code_runner.executor() if self._code_runner.is_on else None

    @property
    def use_docker(self) -> Any:
        """What `code_execution_config` says of Docker, or None if it says nothing."""
        return (self._code_runner.config or {}).get("use_docker")

    def generate_code_execution_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The reply function that runs the code blocks of the latest message that has any.

        Args:
            messages: The conversation. By default the history with `sender`.
            sender: Whom the reply is for.
            config: False runs nothing. Otherwise the agent's `code_execution_config` holds.

        Returns:
            `(True, text)` with the exit code and the output, or `(False, None)` if there is no code.
        """
        return run_sync(self._code_reply(self._messages_for(messages, sender), sender, config))

    def execute_code_blocks(self, code_blocks: list[tuple[str, str]]) -> tuple[int, str]:
        """Run blocks through `run_code`, up to the first failure. Chats come here unless the config names an executor.

        Args:
            code_blocks: The language and the code of each.

        Returns:
            The last exit code, and all the output.
        """
        return self._code_runner.run_each(code_blocks)

    def run_code(self, code: str, **kwargs: Any) -> tuple[int, str, str | None]:
        """Run one block. Override it to check code, or to run it elsewhere.

        Args:
            code: The program.
            **kwargs: `lang`, and any other argument of `code_utils.execute_code`.

        Returns:
            The exit code, the output, and None, where AutoGen gives a Docker image.
        """
        return self._code_runner.run_one(code, kwargs)

    async def _code_reply(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        if config is False or not self._code_runner.is_on or not messages:
            return PASS
        origin = self._mailbox.origin_of(messages[-1], sender)
        report = await self._code_runner.report_on(messages, last_is_from_model=origin.from_model)
        if report is None:
            return PASS
        ends = self._stop_rules.ends_with_report(report.text, messages[-1], origin)
        if ends or report.charts:
            own = Origin(ends_chat="terminated" if ends else None, charts=report.charts)
            self._mailbox.note_draft(sender, report.text, own)
        return True, report.text

    # The model

    def generate_oai_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The reply function that asks this agent's model.

        Args:
            messages: The conversation. By default the history with `sender`.
            sender: Whom the reply is for.
            config: An `OpenAIWrapper` to ask instead of the agent's own.

        Returns:
            `(True, reply)`, which is a message dict if it has calls and otherwise text; or `(False, None)` if there is
            no model.
        """
        return run_sync(self._model_reply(self._messages_for(messages, sender), sender, config))

    async def a_generate_oai_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The async form of `generate_oai_reply`. If a subclass overrides that, this calls the override in a thread."""
        return await run_async_later(
            partial(self._listed_model_reply, self._messages_for(messages, sender), sender, config)
        )

    def register_model_client(self, model_client_cls: type[Any], **kwargs: Any) -> None:
        """Supply the class that a config entry names in `model_client_cls`.

        Args:
            model_client_cls: A class that follows `ModelClient`.
            **kwargs: Arguments for it, after the config entry.
        """
        self._client_for("use a model client").register_model_client(model_client_cls, **kwargs)

    def get_total_usage(self) -> UsageSummary | None:
        """The tokens and cost of this agent's model calls, by model; or None if it has made none."""
        return self.client.total_usage_summary if self.client else None

    def get_actual_usage(self) -> UsageSummary | None:
        """As `get_total_usage`, without the replies that came from a cache."""
        return self.client.actual_usage_summary if self.client else None

    def print_usage_summary(self, mode: str | Sequence[str] = ("actual", "total")) -> None:
        """Print this agent's tokens and cost.

        Args:
            mode: "actual", without cached replies; "total", with them; or both.
        """
        say(f"Agent '{self.name}':" if self.client else f"Agent '{self.name}' has no model, and so no cost.")
        if self.client:
            self.client.print_usage_summary(mode)

    def _generate_oai_reply_from_client(self, llm_client: Any, messages: list[MessageDict], cache: Any) -> Reply:
        """One call of a model. An override sees every request that this agent makes, and every reply."""
        request = request_in_progress.get() or ModelRequest(self)
        token = request_in_progress.set(None)  # a custom client may hold a chat of its own
        try:
            return as_reply(run_sync(request.send(llm_client, messages, cache)))
        finally:
            request_in_progress.reset(token)

    def _client_for(self, purpose: str) -> "OpenAIWrapper":
        if self.client is None:
            raise MisuseError(f"{self.name} needs an llm_config to {purpose}.")
        return self.client

    async def _prompt_for(self, messages: list[MessageDict], sender: Agent | None) -> list[MessageDict]:
        return (_briefings.get() or {}).get(id(self), self._oai_system_message) + messages

    def _listed_model_reply(
        self, messages: list[MessageDict], sender: Agent | None, config: Any
    ) -> Coroutine[Any, Any, Verdict]:
        """As in AutoGen, an override of `generate_oai_reply` reaches an async chat, and a sync one must register it."""
        if not is_sync() and self._overrides("generate_oai_reply"):
            return run_blocking(partial(self.generate_oai_reply, messages=messages, sender=sender, config=config))
        return self._model_reply(messages, sender, config)

    async def _model_reply(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        client = self.client if config is None else config
        if client is None:
            return PASS
        message = await self._draft_with_model(client, messages, sender, self._borrowed_tools(sender))
        return PASS if message is None else (True, as_reply(message))

    async def _draft_with_model(
        self, client: Any, messages: list[MessageDict], sender: Agent | None, tools: list[Schema]
    ) -> MessageDict | None:
        """The model's next message in a chat. Any `tools` take the place of those in the config."""
        is_shown = not is_withheld() and not is_silent(self)
        if self._toolbox.for_own_model and prompt_edition() < 4:
            usual = tools or self._own_tools()
            tools = tools if (earlier := self._toolbox.as_before_edition_4(usual)) == usual else earlier
        options: dict[str, Any] = {"tools": tools} if tools else {}
        if (terms := terms_of(sender)) and terms.response_format:
            options["response_format"] = terms.response_format
        request = ModelRequest(
            self, LiveReply(self.name, getattr(sender, "name", None)) if is_shown else None, **options
        )
        prompt = await self._prompt_for(messages, sender)
        message = await ask_model(request, client, prompt, self.client_cache, self._model_filter())
        if message is not None:
            self._mailbox.note_draft(sender, content_text(message.get("content")), request.origin_of(message))
        return message

    def _model_filter(self) -> Override | None:
        return self._generate_oai_reply_from_client if self._overrides("_generate_oai_reply_from_client") else None


_Agent = ConversableAgent
_FIRST_REPLIES = (
    *built_in(
        _Agent._persons_reply, _Agent.check_termination_and_human_reply, _Agent.a_check_termination_and_human_reply
    ),
    *built_in(_Agent._function_call_reply, _Agent.generate_function_call_reply, _Agent.a_generate_function_call_reply),
    *built_in(_Agent._tool_calls_reply, _Agent.generate_tool_calls_reply, _Agent.a_generate_tool_calls_reply),
)
_CODE_REPLY = built_in(_Agent._code_reply, _Agent.generate_code_execution_reply)
MODEL_REPLIES = built_in(_Agent._listed_model_reply, _Agent.generate_oai_reply, _Agent.a_generate_oai_reply)
BUILT_IN_REPLIES = (*_FIRST_REPLIES, *_CODE_REPLY, *MODEL_REPLIES)


def register_function(
    f: Callable[..., Any],
    *,
    caller: ConversableAgent,
    executor: ConversableAgent,
    name: str | None = None,
    description: str | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    idempotent: bool | None = None,
    requires_approval: bool | None = None,
) -> None:
    """Let one agent's model call a function, and have another agent run it.

    Args:
        f: A function with type hints, or a `Tool`.
        caller: The agent whose model is offered it.
        executor: The agent that runs it.
        name: What the model calls it. By default the function's name.
        description: What the model is told of it. By default its docstring.
        timeout: The seconds that each try may take.
        retries: How many more tries follow a failure.
        idempotent: Whether a durable run may call it again if a crash cut it short.
        requires_approval: Whether each call waits for a person's yes.

    Example:
        ```python
        convo.register_function(get_weather, caller=assistant, executor=user, timeout=10)
        ```
    """
    on_running = {"idempotent": idempotent, "requires_approval": requires_approval}
    tool = as_tool(f, name=name, description=description, timeout=timeout, retries=retries, **on_running)
    caller.register_for_llm()(tool)
    executor.register_for_execution(idempotent=idempotent, requires_approval=requires_approval)(tool)
