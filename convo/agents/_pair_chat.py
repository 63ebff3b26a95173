"""One chat from its opening message to its result."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

from convo.agents import _human_reply
from convo.agents._result import ChatResult
from convo.agents._stop_word import conclusion, is_stop_word
from convo.agents._summary import SummaryMethod, check_summary_method, summarise
from convo.exception_utils import InvalidCarryOverType
from convo.io._transcript import notice
from convo.runtime._budget import ends_this_chat
from convo.runtime._chat import Chat, open_chat
from convo.runtime._drive import call_method, is_sync, settle, within
from convo.runtime._errors import BudgetExceeded, MisuseError
from convo.runtime._events import ChatFinished, ChatStarted, anyone_listening, emit
from convo.runtime._gate import chat_scope
from convo.runtime._messages import MessageDict, Reply, content_text, copy_plain, scalars
from convo.runtime._turns import pass_on
from convo.runtime._usage import add_up, cost_report, total_tokens

if TYPE_CHECKING:
    from convo.agents._conversable import ConversableAgent

Opening = str | MessageDict | Callable[..., Any] | None

_LEVELS_PER_STACK = 12  # nested chats that safely fit under Python's recursion limit
_CARRYOVER_HEADING = "\nContext: \n"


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


_OPTIONS = {field.name for field in fields(ChatOptions)} - {"context"} | {"carryover"}


async def run_chat(sender: "ConversableAgent", recipient: Any, options: ChatOptions) -> ChatResult:
    _check(sender, recipient, options)
    with open_chat(silent=bool(options.silent), cache=options.cache) as chat:
        opening = (options.message, options.context.get("carryover"), scalars(options.context))
        async with chat_scope(sender, recipient, opening) as replayed:
            if anyone_listening():
                parties = {"agent": sender, "recipient": recipient.name, "_recipient": recipient}
                emit(ChatStarted(**parties, parent_id=chat.parent.id if chat.parent else None, replayed=replayed))
            try:
                converse = partial(_converse, sender, recipient, options, chat)
                result = await (converse() if (chat.depth + 1) % _LEVELS_PER_STACK else within(None, converse))
            except BaseException as error:
                announce_end(sender, chat, stop_reason=None, error=type(error).__name__, replayed=replayed)
                raise
            ending = {"stop_reason": result.stop_reason, "summary": result.summary}
            announce_end(sender, chat, **ending, error=None, replayed=replayed)
            return result


async def opening_message(agent: "ConversableAgent", message: Reply, context: Mapping[str, Any]) -> Reply:
    if message is None:
        message = await _human_reply.ask(agent, ">")
    if message is None or not (carryover := context.get("carryover")):
        return message
    if not isinstance(carryover, str | list):
        raise InvalidCarryOverType
    items = [carryover] if isinstance(carryover, str) else carryover
    texts = (content_text(item.get("content", item) if isinstance(item, dict) else item) for item in items)
    addition = _CARRYOVER_HEADING + "\n".join(texts)
    if isinstance(message, str):
        return message + addition
    if isinstance(content := message.get("content"), list):
        return message | {"content": [{"type": "text", "text": addition}, *content]}
    return message | {"content": content + addition} if isinstance(content, str) else message


def _check(sender: "ConversableAgent", recipient: Any, options: ChatOptions) -> None:
    if not hasattr(recipient, "receive"):
        advice = "Talk to a GroupChatManager of it." if hasattr(recipient, "agents") else "Pass the text as message=..."
        raise TypeError(f"recipient must be an agent, not a {type(recipient).__name__}. {advice}")
    if options.message is None and isinstance(options.clear_history, str | dict):
        raise MisuseError("initiate_chat's second argument is clear_history. Pass the text as message=...")
    if options.cache is not None and not hasattr(options.cache, "get") and _has_model(sender, recipient):
        raise MisuseError(f"cache must be a cache, such as convo.Cache.disk(), or None; not {options.cache!r}.")
    if not callable(options.message):
        _warn_of_misspellings(options.context)
    check_summary_method(options.summary_method, sender, recipient)
    if not is_sync():
        return
    for agent in (sender, recipient, *(recipient._members() if hasattr(recipient, "_members") else ())):
        if waiting := [each.function for each in getattr(agent, "_reply_functions", ()) if each.needs_async_chat]:
            raise RuntimeError(
                f"{agent.name} has the async reply function {getattr(waiting[0], '__name__', waiting[0])}. "
                "Use a_initiate_chat, or register it with ignore_async_in_sync_chat=True."
            )


def _has_model(*agents: Any) -> bool:
    return any(getattr(agent, "client", None) for agent in agents)


def _warn_of_misspellings(context: Mapping[str, Any]) -> None:
    """Any keyword may be meant for `generate_init_message`, so only one that is nearly an option is pointed out."""
    for name in context.keys() - _OPTIONS:
        import difflib

        for meant in difflib.get_close_matches(name, _OPTIONS, n=1, cutoff=0.9):
            warnings.warn(f"initiate_chat has no option {name!r}. Did you mean {meant!r}?", stacklevel=1)


async def _converse(sender: "ConversableAgent", recipient: Any, options: ChatOptions, chat: Chat) -> ChatResult:
    try:
        await _exchange(sender, recipient, options, chat)
        stop_reason = chat.stop_reason or "no_reply"
        history = _history(sender, recipient)
        summary = await summarise(sender, recipient, options.summary_method, options.summary_args or {}, history)
    except BudgetExceeded as error:
        if not ends_this_chat(error):
            raise
        notice(str(error), sender)
        stop_reason, history = "budget", _history(sender, recipient)
        summary = conclusion(history)
    chat.stop_reason = stop_reason
    return ChatResult(None, history, summary, cost_report([chat.ledger]), list(sender._human_input), stop_reason)


def _history(sender: "ConversableAgent", recipient: Any) -> list[MessageDict]:
    keeps_own = hasattr(recipient, "_record_for")
    return copy_plain(recipient._record_for(sender) if keeps_own else sender._histories.peek(recipient))


async def _exchange(sender: "ConversableAgent", recipient: Any, options: ChatOptions, chat: Chat) -> None:
    if options.clear_history:
        sender._human_input = []
    # The opening is made first, so that a mistake in it does not cost the agents their history.
    if callable(options.message):
        opening = await settle(options.message(sender, recipient, options.context))
    else:
        opening = await call_method(sender, "generate_init_message", options.message, **options.context)
    for agent, peer in ((sender, recipient), (recipient, sender)):
        if hasattr(agent, "_prepare_chat"):
            agent._prepare_chat(peer, options.clear_history, reply_at_receive=options.max_turns is None)
    if opening is None:
        chat.stop_reason = "no_reply" if callable(options.message) else "no_human"
    elif options.max_turns is None:
        await pass_on(None, sender, opening, recipient, options.silent)
    else:
        await _take_turns(sender, recipient, opening, options, chat)


async def _take_turns(
    sender: "ConversableAgent", recipient: Any, message: Reply, options: ChatOptions, chat: Chat
) -> None:
    for turn in range(options.max_turns or 0):
        if turn:
            chat.stop_reason = None
            history = sender._history_to_answer(recipient)
            message = await call_method(sender, "generate_reply", messages=history, sender=recipient)
        if message is None:
            return
        await call_method(sender, "send", message, recipient, request_reply=True, silent=options.silent)
        if chat.stop_reason not in (None, "max_round"):  # each turn with a group is a whole run of that group
            return
    history = sender._histories.peek(recipient)
    # A user's own predicate is not consulted, since it may count its calls.
    finished = sender._is_termination_msg is is_stop_word and _human_reply.ends_chat(sender, history, recipient)
    chat.stop_reason = "terminated" if finished else chat.stop_reason or "max_turns"


def announce_end(sender: "ConversableAgent", chat: Chat, **outcome: Any) -> None:
    if anyone_listening():
        usage = add_up([chat.ledger.total])
        emit(ChatFinished(agent=sender, total_tokens=total_tokens(usage), cost=usage["total_cost"], **outcome))
