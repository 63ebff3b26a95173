"""One chat from its opening message to its result, and the ways to sum it up."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import lru_cache, partial
from typing import Any, NoReturn, Protocol

from convo.agents._mailbox import Mailbox
from convo.agents._model import plain_answer
from convo.agents._person import Person
from convo.agents._protocols import Agent
from convo.agents._stopping import conclusion
from convo.exception_utils import InvalidCarryOverType
from convo.io._transcript import notice
from convo.runtime._budget import ends_this_chat
from convo.runtime._chat import Chat, StopReason, add_up, cost_report, members_of, open_chat, total_tokens
from convo.runtime._drive import await_if_needed, call_method, is_sync, run_with_timeout
from convo.runtime._errors import BudgetExceeded, MisuseError, ModelError, StopRun
from convo.runtime._events import ChatFinished, ChatStarted, anyone_listening_in_detail, emit
from convo.runtime._gate import chat_scope
from convo.runtime._messages import MessageDict, Reply, content_text, copy_plain, scalars
from convo.runtime._turns import pass_on

SummaryMethod = str | Callable[..., Any] | None

REFLECTION = "reflection_with_llm"
SUMMARY_PROMPT = "State the outcome of the conversation above, with the facts that it reached. Leave out any preamble."


def check_summary_method(method: SummaryMethod, sender: Any, recipient: Any) -> None:
    """Before the chat, so that a mistake costs nothing."""
    if method not in ("last_msg", REFLECTION, None) and not callable(method):
        raise MisuseError(f"summary_method is 'last_msg', '{REFLECTION}', a function or None, not {method!r}.")
    if method == REFLECTION and not _summariser(sender, recipient):
        raise MisuseError(f"summary_method '{REFLECTION}' needs one of the two agents to have an llm_config.")


async def summarise(
    sender: Any, recipient: Any, method: SummaryMethod, args: Mapping[str, Any], said: list[MessageDict]
) -> Any:
    if callable(method):
        return await await_if_needed(method(sender, recipient, dict(args)))
    if method != REFLECTION:
        return conclusion(said) if method else ""
    prompt = args.get("summary_prompt") or sender.DEFAULT_SUMMARY_PROMPT
    if not isinstance(prompt, str) or not isinstance(role := args.get("summary_role") or "system", str):
        raise ValueError("summary_prompt and summary_role must be strings.")
    messages = recipient.chat_messages_for_summary(sender) if hasattr(recipient, "chat_messages_for_summary") else said
    request = [*messages, {"role": role, "content": prompt}]
    try:
        summary = await plain_answer(_summariser(sender, recipient), request, cache=args.get("cache"), beside=sender)
        return summary or conclusion(said)
    except ModelError as error:  # the chat itself is done, and must not be lost
        warnings.warn(f"The summary is the last message, as reflection failed. {error}", stacklevel=2)
        return conclusion(said)


def _summariser(sender: Any, recipient: Any) -> Any:
    return next((agent for agent in (recipient, sender) if getattr(agent, "client", None)), None)


Opening = str | MessageDict | Callable[..., Any] | None

_LEVELS_PER_STACK = 12  # nested chats that safely fit under Python's recursion limit
CARRYOVER_HEADING = "\nContext: \n"


@dataclass
class ChatResult:
    """What a finished chat leaves behind. Later chats do not change it.

    At the end of a notebook's cell it is drawn as a conversation. There, HTML stays text, known API keys are hidden,
    and an image is shown only if it is a `data:` URL. A text over `convo.limits.output_bytes` loses its middle. Past 45
    messages the middle of the chat is folded, and past 400 it is left out.

    Attributes:
        chat_id: The id that it had in a list of chats, if any.
        chat_history: Its messages, from the side of the agent that began it.
        summary: What `summary_method` made of it. By default it is the last message that says something, without the
            word TERMINATE.
        cost: The tokens and dollars of every model call in it, by model, with and without the replies from a cache.
        human_input: What the person behind that agent typed.
        stop_reason: Why it ended, such as "terminated", "max_turns" or "budget".
    """

    chat_id: Any = None
    chat_history: list[MessageDict] = field(default_factory=list)
    summary: Any = None
    cost: dict[str, dict[str, Any]] = field(default_factory=dict)
    human_input: list[str] = field(default_factory=list)
    stop_reason: StopReason | None = None

    def _repr_html_(self) -> str:
        from convo.io._html import render_result

        return render_result(self.chat_history, self.stop_reason, self.cost)


@dataclass(frozen=True, slots=True)
class ChatOptions:
    clear_history: bool
    silent: bool | None
    cache: Any
    max_turns: int | None
    summary_method: SummaryMethod
    summary_args: Mapping[str, Any] | None
    message: Opening
    context: dict[str, Any]


_OPTIONS = {option.name for option in fields(ChatOptions)} - {"context"} | {"carryover"}


class Initiator(Agent, Protocol):
    """What a chat needs of the agent that begins it."""

    _mailbox: Mailbox
    _person: Person

    def _prepare_chat(
        self, recipient: Agent, clear_history: bool, prepare_recipient: bool = True, reply_at_receive: bool = True
    ) -> None: ...

    def _has_ended(self, recipient: Agent) -> bool: ...

    def _history_of_chat(self, recipient: Agent) -> list[MessageDict]: ...

    async def _summary_of_chat(self, recipient: Agent, options: ChatOptions, history: list[MessageDict]) -> Any: ...


async def run_chat(sender: Initiator, recipient: Any, options: ChatOptions) -> ChatResult:
    check_chat(sender, recipient, options)
    _warn_of_misspellings(options)
    _check_for_async_replies(sender, recipient)
    with open_chat(silent=bool(options.silent), cache=options.cache, is_group=bool(members_of(recipient))) as chat:
        opening = (options.message, options.context.get("carryover"), scalars(options.context))
        async with chat_scope(sender, recipient, opening) as replayed:
            if anyone_listening_in_detail():
                parties = {"agent": sender, "recipient": recipient.name, "_recipient": recipient}
                emit(ChatStarted(**parties, parent_id=chat.parent.id if chat.parent else None, replayed=replayed))
            try:
                converse = partial(_converse, sender, recipient, options, chat)
                result = await (
                    converse() if (chat.depth + 1) % _LEVELS_PER_STACK else run_with_timeout(None, converse)
                )
            except BaseException as error:
                announce_end(sender, chat, stop_reason=None, error=type(error).__name__, replayed=replayed)
                raise
            ending = {"stop_reason": result.stop_reason, "summary": result.summary}
            announce_end(sender, chat, **ending, error=None, replayed=replayed)
            return result


def refuse_output(wanted: str, reason: object) -> NoReturn:
    raise ModelError(f"The run gave no {wanted}: {str(reason).rstrip('.')}. Its messages show what was said.")


def carryover_text(carryover: Any) -> str:
    """What a carryover adds to an opening."""
    if not carryover:
        return ""
    if not isinstance(carryover, str | list):
        raise InvalidCarryOverType
    items = [carryover] if isinstance(carryover, str) else carryover
    with suppress(TypeError):  # nearly always they are all text, and a long list of chats has very many
        return CARRYOVER_HEADING + "\n".join(items)
    return CARRYOVER_HEADING + "\n".join(map(carryover_item_text, items))


def carryover_item_text(item: Any) -> str:
    return content_text(item.get("content", item) if isinstance(item, dict) else item)


def check_chat(sender: Initiator, recipient: Any, options: ChatOptions) -> None:
    if not hasattr(recipient, "receive"):
        advice = "Talk to a GroupChatManager of it." if hasattr(recipient, "agents") else "Pass the text as message=..."
        raise TypeError(f"recipient must be an agent, not a {type(recipient).__name__}. {advice}")
    if options.message is None and isinstance(options.clear_history, str | dict):
        raise MisuseError("initiate_chat's second argument is clear_history. Pass the text as message=...")
    if options.cache is not None and not hasattr(options.cache, "get") and _has_model(sender, recipient):
        raise MisuseError(f"cache must be a cache, such as convo.Cache.disk(), or None; not {options.cache!r}.")
    check_summary_method(options.summary_method, sender, recipient)


def _check_for_async_replies(sender: Initiator, recipient: Any) -> None:
    if not is_sync():
        return
    for agent in (sender, recipient, *members_of(recipient)):
        if hasattr(agent, "_reply_order") and (waiting := agent._reply_order.needing_an_async_chat()):
            raise RuntimeError(
                f"{agent.name} has the async reply function {getattr(waiting[0], '__name__', waiting[0])}. "
                "Use a_initiate_chat, or register it with ignore_async_in_sync_chat=True."
            )


def _has_model(*agents: Any) -> bool:
    return any(getattr(agent, "client", None) for agent in agents)


def _warn_of_misspellings(options: ChatOptions) -> None:
    """Any keyword may be meant for `generate_init_message`, so only one that is nearly an option is pointed out."""
    for name in () if callable(options.message) else options.context.keys() - _OPTIONS:
        if meant := _option_like(name):
            warnings.warn(f"initiate_chat has no option {name!r}. Did you mean {meant!r}?", stacklevel=1)


@lru_cache
def _option_like(name: str) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(name, _OPTIONS, n=1, cutoff=0.9)), None)


async def _converse(sender: Initiator, recipient: Any, options: ChatOptions, chat: Chat) -> ChatResult:
    try:
        await _exchange(sender, recipient, options, chat)
        stop_reason = chat.stop_reason or "no_reply"
        history = copy_plain(sender._history_of_chat(recipient))
        summary = await sender._summary_of_chat(recipient, options, history)
    except BudgetExceeded as error:
        if not ends_this_chat(error):
            raise
        notice(str(error), sender)
        stop_reason, history = "budget", copy_plain(sender._history_of_chat(recipient))
        summary = conclusion(history)
    except StopRun as stop:
        if chat.parent is not None:
            raise
        notice(f"STOPPED. {stop}", sender)
        stop_reason, history = "stopped", copy_plain(sender._history_of_chat(recipient))
        summary = str(stop) or conclusion(history)
    chat.stop_reason = stop_reason
    return ChatResult(None, history, summary, cost_report([chat.ledger]), list(sender._person.answers), stop_reason)


async def _exchange(sender: Initiator, recipient: Any, options: ChatOptions, chat: Chat) -> None:
    if options.clear_history:
        sender._person.answers = []
    # The opening is made first, so that a mistake in it does not cost the agents their history.
    if callable(options.message):
        opening = await await_if_needed(options.message(sender, recipient, options.context))
    else:
        opening = await call_method(sender, "generate_init_message", options.message, **options.context)
    answers = sender._person.answers  # the opening may be one
    if options.max_turns is None:
        sender._prepare_chat(recipient, options.clear_history)
    else:
        sender._prepare_chat(recipient, options.clear_history, reply_at_receive=False)
    sender._person.answers = answers
    if opening is None:
        chat.stop_reason = "no_reply" if callable(options.message) else "no_human"
    elif options.max_turns is None:
        await pass_on(None, sender, opening, recipient, options.silent)
    else:
        await _take_turns(sender, recipient, opening, options, chat)


async def _take_turns(sender: Initiator, recipient: Any, message: Reply, options: ChatOptions, chat: Chat) -> None:
    for turn in range(options.max_turns or 0):
        if turn:
            chat.stop_reason = None
            history = sender._mailbox.history(recipient)
            message = await call_method(sender, "generate_reply", messages=history, sender=recipient)
        if message is None:
            return
        await call_method(sender, "send", message, recipient, request_reply=True, silent=options.silent)
        if chat.stop_reason not in (None, "max_round"):  # each turn with a group is a whole run of that group
            return
    chat.stop_reason = "terminated" if sender._has_ended(recipient) else chat.stop_reason or "max_turns"


def announce_end(sender: Agent, chat: Chat, **outcome: Any) -> None:
    if anyone_listening_in_detail():
        usage = add_up([chat.ledger.total])
        emit(ChatFinished(agent=sender, total_tokens=total_tokens(usage), cost=usage["total_cost"], **outcome))
