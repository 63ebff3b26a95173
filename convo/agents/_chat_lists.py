"""Chats made of chats: a list run in order, a graph run side by side, and a list that answers for an agent."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from convo.agents._chat import REFLECTION, ChatResult, check_summary_method, summarise
from convo.agents._replies import Verdict
from convo.agents._stopping import conclusion
from convo.io._transcript import say
from convo.runtime._chat import Group
from convo.runtime._drive import await_if_needed, call_method, gather, is_sync, run_async, run_sync
from convo.runtime._errors import MisuseError
from convo.runtime._gate import prompt_edition
from convo.runtime._messages import MessageDict, as_prose, content_text

ChatQueue = Sequence[Mapping[str, Any]]

_EXCLUDED = "finished_chat_indexes_to_exclude_from_carryover"
_BANNER = "*" * 80


def initiate_chats(chat_queue: ChatQueue) -> list[ChatResult]:
    """Run chats in order, each with the summaries of the earlier ones as its carryover.

    Args:
        chat_queue: For each chat, its `sender`, its `recipient` and keywords of `initiate_chat`.

    Returns:
        Their results, in order.
    """
    return run_sync(in_order(chat_queue))


async def a_initiate_chats(chat_queue: ChatQueue) -> dict[Any, ChatResult]:
    """Run chats side by side. Each waits for its prerequisites, and gets their summaries as its carryover.

    Args:
        chat_queue: As for `initiate_chats`. Each also has a `chat_id`, and may list others in `prerequisites`.

    Returns:
        Their results, by `chat_id`.
    """
    return await run_async(as_graph(chat_queue))


def with_sender(chat_queue: ChatQueue, sender: Any) -> list[dict[str, Any]]:
    return [{**chat, "sender": chat.get("sender") or sender} for chat in chat_queue]


async def in_order(chat_queue: ChatQueue) -> list[ChatResult]:
    check_queue(chat_queue)
    results: dict[int, ChatResult] = {}
    for position, chat in enumerate(chat_queue):
        results[position] = await run_one(chat, results)
    return list(results.values())


async def as_graph(chat_queue: ChatQueue) -> dict[Any, ChatResult]:
    import asyncio

    check_queue(chat_queue)
    needs = _prerequisites(chat_queue)
    ready = {chat_id: asyncio.Event() for chat_id in needs}
    unchecked = {chat_id: iter(wanted) for chat_id, wanted in needs.items()}
    waiting_for: dict[Any, list[Any]] = {chat_id: [] for chat_id in needs}
    results: dict[Any, ChatResult] = {}
    turns = {_history_owners(chat): asyncio.Lock() for chat in chat_queue}

    def move_on(chat_id: Any) -> None:
        """Have a chat wait for its next unfinished prerequisite. Its task is woken only once there is none."""
        for earlier in unchecked[chat_id]:
            if earlier not in results:
                waiting_for[earlier].append(chat_id)
                return
        ready[chat_id].set()

    async def run(chat: Mapping[str, Any]) -> None:
        move_on(chat_id := chat["chat_id"])
        await ready[chat_id].wait()
        async with turns[_history_owners(chat)]:
            results[chat_id] = await run_one(chat, {earlier: results[earlier] for earlier in needs[chat_id]})
        for later in waiting_for.pop(chat_id):
            move_on(later)

    await gather([partial(run, chat) for chat in chat_queue])
    return {chat_id: results[chat_id] for chat_id in needs}


async def nested_reply(
    chat_queue: ChatQueue, use_graph: bool, agent: Any, messages: list[MessageDict], sender: Any, config: Any
) -> Verdict:
    """Answer with the summary of the last nested chat. The first one opens, by default, with the message received."""
    chats = []
    for position, chat in enumerate(with_sender(chat_queue, agent)):
        message = chat.get("message")
        if callable(message):
            message = await await_if_needed(message(agent, messages, sender, config))
        elif message is None and position == 0:
            content = messages[-1].get("content")
            message = {"content": content} if isinstance(content, list) else content
        if position == 0 and (wanted := chat.pop("carryover_config", None)) and prompt_edition() >= 4:
            own = chat.get("carryover") or []
            earlier = await _carryover_from(messages, wanted, agent)
            chat["carryover"] = [*([own] if isinstance(own, str) else own), earlier]
        if message:
            chats.append(chat | {"message": message})
    if not chats:
        return True, None
    if use_graph and not is_sync():
        return True, _answer(chats[-1], (await as_graph(chats))[chats[-1]["chat_id"]])
    return True, _answer(chats[-1], (await in_order(chats))[-1])


async def _carryover_from(messages: list[MessageDict], wanted: Mapping[str, Any], agent: Any) -> Any:
    """What a chat's `carryover_config` takes from the conversation around it."""
    method, args = wanted.get("summary_method"), wanted.get("summary_args") or {}
    if callable(method):
        return await await_if_needed(method(agent, messages, dict(args)))
    if method == "all":
        return "\n".join(filter(None, (content_text(message.get("content")) for message in messages)))
    if method not in ("last_msg", REFLECTION):
        raise MisuseError(f"carryover_config needs a summary_method: 'all', 'last_msg', '{REFLECTION}' or a function.")
    check_summary_method(method, agent, None)
    return await summarise(agent, None, method, args, as_prose(messages))


def _answer(chat: Mapping[str, Any], result: ChatResult) -> Any:
    """The summary, unless that is the asker's opening or its stock reply. Runs of earlier editions passed those on."""
    history = result.chat_history
    if not history or result.summary != conclusion(history) or prompt_edition() < 3:
        return result.summary
    stock = getattr(chat["sender"], "_default_auto_reply", None)
    prompts = [history[0].get("content"), stock.get("content") if isinstance(stock, dict) else stock]
    return conclusion([each for each in history if each["role"] != "assistant" or each.get("content") not in prompts])


def check_ids(chat_queue: ChatQueue) -> None:
    ids = [chat.get("chat_id") for chat in chat_queue]
    if None in ids or len(set(ids)) < len(ids):
        raise ValueError(f"Each async chat needs a chat_id of its own; these have {ids}.")


def check_queue(chat_queue: ChatQueue) -> None:
    for number, chat in enumerate(chat_queue, 1):
        if missing := [key for key in ("sender", "recipient") if chat.get(key) is None]:
            raise MisuseError(f"Chat {number} in the queue needs a {missing[0]}.")
        check_summary_method(chat.get("summary_method"), chat["sender"], chat["recipient"])


def _history_owners(chat: Mapping[str, Any]) -> frozenset[Any]:
    """Two agents have one history, and so has a group whoever talks to it. Chats that share one take turns."""
    recipient = chat["recipient"]
    return frozenset([recipient] if isinstance(recipient, Group) else [chat["sender"], recipient])


def _prerequisites(chat_queue: ChatQueue) -> dict[Any, list[Any]]:
    check_ids(chat_queue)
    if any(not isinstance(chat.get("prerequisites") or (), Iterable) for chat in chat_queue):
        raise TypeError("prerequisites is a list of chat ids, even if there is only one.")
    needs = {chat["chat_id"]: list(chat.get("prerequisites") or ()) for chat in chat_queue}
    if _is_in_order(needs):
        return needs
    if unknown := [earlier for wanted in needs.values() for earlier in wanted if earlier not in needs]:
        raise ValueError(f"prerequisites names the chat {unknown[0]!r}, but the chat ids are {list(needs)}.")
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"These chats wait for each other: {error.args[1]}. Remove a prerequisite.") from None
    return needs


def _is_in_order(needs: Mapping[Any, list[Any]]) -> bool:
    """Whether each chat comes after all that it needs. That rules out a circle far more quickly than a search does."""
    earlier: set[Any] = set()
    for chat_id, wanted in needs.items():
        if not earlier.issuperset(wanted):
            return False
        earlier.add(chat_id)
    return True


async def run_one(chat: Mapping[str, Any], earlier: Mapping[Any, ChatResult]) -> ChatResult:
    own = chat.get("carryover") or []
    if excluded := chat.get(_EXCLUDED):
        excluded = set(excluded) if isinstance(excluded, list | tuple) else excluded
        earlier = {key: result for key, result in earlier.items() if key not in excluded}
    summaries = map(attrgetter("summary"), earlier.values())
    carryover = [*([own] if isinstance(own, str) else own), *summaries]
    if not chat.get("silent"):
        detail = f"\nMessage:\n{chat.get('message')}\nCarryover:\n{carryover}" if chat.get("verbose") else ""
        say(f"\n{_BANNER}\nStarting a new chat....{detail}\n\n{_BANNER}", "blue")
    result: ChatResult = await call_method(chat["sender"], "initiate_chat", **{**chat, "carryover": carryover})
    result.chat_id = chat.get("chat_id")
    return result
