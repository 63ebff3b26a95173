"""`ConversableAgent`. Its parts are in the classes that it extends, and its reply functions in modules of their own."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from convo.agents import _chat_lists, _code_reply, _human_reply, _tool_reply
from convo.agents._chat_lists import ChatQueue
from convo.agents._model_user import LLMConfig, ModelUser
from convo.agents._pair_chat import ChatOptions, Opening, opening_message, run_chat
from convo.agents._protocols import Agent, LLMAgent
from convo.agents._reply_functions import ReplyFunction, Trigger, Verdict, anyone, built_in, matcher
from convo.agents._result import ChatResult
from convo.agents._stop_word import is_stop_word
from convo.agents._summary import SUMMARY_PROMPT, SummaryMethod
from convo.agents._tool_user import ToolUser
from convo.io import IOStream
from convo.runtime._drive import blocking, call_method, run_async, run_sync, settle
from convo.runtime._errors import ConfigError
from convo.runtime._messages import MessageDict, Reply
from convo.tools._tool import Tool

if TYPE_CHECKING:
    from convo.agents._event_stream import ChatEvents
    from convo.coding.base import CodeExecutor

HumanInputMode = Literal["ALWAYS", "TERMINATE", "NEVER"]
CodeConfig = Mapping[str, Any] | Literal[False] | None


class ConversableAgent(ToolUser, LLMAgent):
    """An agent that replies with the first of these that has something to say: a person, a tool, code, its model.

    `human_input_mode` says when a person is asked: before every reply, when the chat would end, or never.
    `is_termination_msg` replaces the default rule, by which a model ends the chat with TERMINATE.
    `parallel_tools` runs the calls of one message side by side; by default only async chats do.
    """

    DEFAULT_SUMMARY_PROMPT = SUMMARY_PROMPT
    DEFAULT_SUMMARY_METHOD = "last_msg"

    def __init__(
        self,
        name: str,
        system_message: Any = "You are a capable assistant. Answer clearly and accurately.",
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "TERMINATE",
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: CodeConfig = False,
        llm_config: LLMConfig = None,
        default_auto_reply: Reply = "",
        description: str | None = None,
        chat_messages: dict[Agent, list[MessageDict]] | None = None,
        silent: bool | None = None,
        *,
        parallel_tools: bool | None = None,
    ) -> None:
        super().__init__(name, system_message if description is None else description, chat_messages, silent)
        self._set_up_replies(_BUILT_IN_REPLIES, default_auto_reply, max_consecutive_auto_reply)
        self._set_up_model(llm_config, system_message)
        self._set_up_tools(function_map, parallel_tools)
        self._set_up_code(code_execution_config)
        if not (is_termination_msg is None or callable(is_termination_msg)):
            raise TypeError(f"is_termination_msg must be a function of a message, not {is_termination_msg!r}.")
        self._is_termination_msg: Callable[[MessageDict], Any] = is_termination_msg or is_stop_word
        self.human_input_mode = human_input_mode
        self._human_input: list[str] = []
        self._chat_results: list[ChatResult] | dict[Any, ChatResult] = []

    @property
    def human_input_mode(self) -> HumanInputMode:
        return self._human_input_mode

    @human_input_mode.setter
    def human_input_mode(self, mode: HumanInputMode) -> None:
        chosen: Any = str(mode).upper()
        if chosen not in ("ALWAYS", "TERMINATE", "NEVER"):
            raise ConfigError(f"human_input_mode is 'ALWAYS', 'TERMINATE' or 'NEVER', not {mode!r}.")
        self._human_input_mode: HumanInputMode = chosen
        self._mode_is_default = self._input_is_closed = self._went_on_alone = self._found_nobody = False

    @property
    def code_executor(self) -> "CodeExecutor | None":
        return None if self._code_execution_config is False else _code_reply.executor_of(self)

    @property
    def use_docker(self) -> Any:
        return (self._code_execution_config or {}).get("use_docker")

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
        """Talk with `recipient` until the chat ends. A turn is a message and its reply.

        `message` is text, a dict, `f(sender, recipient, kwargs)`, or None to ask the person. `carryover=` adds
        context to it. `summary_method` is "last_msg", "reflection_with_llm", `f(sender, recipient, args)` or None.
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
        options = ChatOptions(clear_history, silent, cache, max_turns, summary_method, summary_args, message, kwargs)
        return await run_async(run_chat(self, recipient, options))

    def chat_events(self, recipient: Agent, **options: Any) -> "ChatEvents[ChatResult]":
        """A chat as its events, token deltas included, for `for` or `async for`. It takes what `initiate_chat` does.

        Afterwards, `.result` is the `ChatResult`. Leaving the loop early cancels the chat.
        """
        from convo.agents._event_stream import ChatEvents

        return ChatEvents(partial(call_method, self, "initiate_chat", recipient, **{"silent": True, **options}))

    def generate_init_message(self, message: Reply, **kwargs: Any) -> Reply:
        return run_sync(opening_message(self, message, kwargs))

    async def a_generate_init_message(self, message: Reply, **kwargs: Any) -> Reply:
        return await run_async(opening_message(self, message, kwargs))

    def initiate_chats(self, chat_queue: ChatQueue) -> list[ChatResult]:
        """`convo.initiate_chats`, with this agent as the sender of each chat that names none."""
        self._chat_results = results = _chat_lists.initiate_chats(_chat_lists.with_sender(chat_queue, self))
        return results

    async def a_initiate_chats(self, chat_queue: ChatQueue) -> dict[Any, ChatResult]:
        self._chat_results = results = await _chat_lists.a_initiate_chats(_chat_lists.with_sender(chat_queue, self))
        return results

    def get_chat_results(self, chat_index: Any = None) -> Any:
        """The results of the last `initiate_chats`, or one of them."""
        return self._chat_results if chat_index is None else self._chat_results[chat_index]

    def register_nested_chats(
        self,
        chat_queue: ChatQueue,
        trigger: Trigger,
        reply_func_from_nested_chats: str | Callable[..., Any] = "summary_from_nested_chats",
        position: int = 2,
        use_async: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Answer `trigger` by running these chats, and reply with the last one's summary.

        A chat's `message` may be `f(recipient, messages, sender, config)`. With `use_async`, the chats of an async
        conversation run as in `a_initiate_chats`.
        """
        if use_async:
            _chat_lists.check_ids(chat_queue)
        if callable(own := reply_func_from_nested_chats):
            options = {name: kwargs[name] for name in ("config", "reset_config") if name in kwargs}
            self.register_reply(trigger, partial(own, chat_queue), position, **options)
        elif own == "summary_from_nested_chats":
            logic = partial(_chat_lists.nested_reply, chat_queue, bool(use_async))
            added = ReplyFunction(logic, matcher(trigger), logic, config=kwargs.get("config"))
            self._reply_functions.insert(position, added)
        else:
            raise ValueError("reply_func_from_nested_chats must be 'summary_from_nested_chats' or a function.")

    def as_tool(self, name: str | None = None, description: str | None = None, **chat_options: Any) -> Tool:
        """A tool that gives this agent, or this manager's group, a task, and returns the summary of that chat."""
        from convo.agents._delegation import Delegation

        return Delegation(self, name, description, chat_options)

    def reset(self) -> None:
        """Forget every conversation, count and cost. Registered functions stay."""
        self.clear_history()
        self.reset_consecutive_auto_reply_counter()
        self.stop_reply_at_receive()
        if self.client is not None:
            self.client.clear_usage_summary()
        for each in self._reply_functions:
            each.reset()

    def get_human_input(self, prompt: str) -> str:
        """Ask the person. Raise `EOFError` if there is nobody."""
        return IOStream.get_default().input(prompt)

    async def a_get_human_input(self, prompt: str) -> str:
        return await run_async(self._input_off_the_loop(prompt))

    def check_termination_and_human_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        return run_sync(_human_reply.check(self, self._messages_for(messages, sender), sender, config))

    async def a_check_termination_and_human_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        return await run_async(_human_reply.check(self, self._messages_for(messages, sender), sender, config))

    def generate_code_execution_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        return run_sync(_code_reply.reply(self, self._messages_for(messages, sender), sender, config))

    def execute_code_blocks(self, code_blocks: list[tuple[str, str]]) -> tuple[int, str]:
        """Run (language, code) pairs. Chats come here and to `run_code` unless the config names an `executor`."""
        return _code_reply.run_each(self, code_blocks)

    def run_code(self, code: str, **kwargs: Any) -> tuple[int, str, str | None]:
        return _code_reply.run_one(self, code, kwargs)

    def _set_up_code(self, config: CodeConfig) -> None:
        if not (config is False or config is None or isinstance(config, Mapping)):
            raise ConfigError(f'code_execution_config is False or a dict, such as {{"executor": ...}}; not {config!r}.')
        self._code_execution_config: dict[str, Any] | Literal[False] = False if config is False else dict(config or {})
        self._executor: tuple[dict[str, Any], CodeExecutor] | None = None
        if config is False:  # as in AutoGen, the list then has no place for code
            self._reply_functions = [each for each in self._reply_functions if each.call is not _code_reply.reply]
        else:
            from convo.coding._config import executor_if_chosen

            if (chosen := executor_if_chosen(config or {})) is not None:  # now, so that a mistake shows now
                self._executor = dict(config or {}), chosen

    def _prepare_chat(self, peer: Agent, clear_history: bool, *, reply_at_receive: bool) -> None:
        self.reset_consecutive_auto_reply_counter(peer)
        self.reply_at_receive[peer] = reply_at_receive
        if clear_history:
            self.clear_history(peer)

    def _record_for(self, initiator: "ConversableAgent") -> list[MessageDict]:
        """The messages for the result of a chat that `initiator` had with this agent."""
        return initiator._histories.peek(self)

    async def _input_off_the_loop(self, prompt: str) -> str:
        return await settle(await blocking(partial(self.get_human_input, prompt)))


_BUILT_IN_REPLIES = (
    *built_in(
        ConversableAgent.check_termination_and_human_reply,
        ConversableAgent.a_check_termination_and_human_reply,
        _human_reply.check,
    ),
    *built_in(
        ToolUser.generate_function_call_reply, ToolUser.a_generate_function_call_reply, _tool_reply.answer_function_call
    ),
    *built_in(ToolUser.generate_tool_calls_reply, ToolUser.a_generate_tool_calls_reply, _tool_reply.answer_tool_calls),
    ReplyFunction(ConversableAgent.generate_code_execution_reply, anyone, _code_reply.reply),
    *built_in(ModelUser.generate_oai_reply, ModelUser.a_generate_oai_reply, ModelUser._model_reply),
)
