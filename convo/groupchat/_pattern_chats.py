"""The functions that hold a pattern group's chat, under AG2's names."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from convo.agents._chat import ChatResult
from convo.agents._runs import outcome_of, output_form
from convo.events.base_event import BaseEvent
from convo.groupchat._patterns import Opening, Pattern, PatternChat
from convo.io._feed import Feed, Outcome
from convo.io.run_response import AsyncRunIterResponse, AsyncRunResponse, RunIterResponse, RunResponse
from convo.runtime._context import ContextVariables
from convo.runtime._drive import run_async, run_sync

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Output = TypeVar("Output", default=str)

GroupResult = tuple[ChatResult, ContextVariables, Any]


def initiate_group_chat(pattern: Pattern, messages: Opening, max_rounds: int = 20) -> GroupResult:
    """Hold a chat in a pattern's group, from its initial agent on.

    It prints the transcript. To go on from an earlier chat, pass its `chat_history` as `messages`.

    Args:
        pattern: The group, such as a `DefaultPattern`. It can be used again.
        messages: The opening, as text; or a conversation to go on from, whose messages have their speakers' names.
        max_rounds: The most messages in the chat, with the opening, the tool calls and their results.

    Returns:
        The chat's result, the context variables, and whoever spoke last.

    Raises:
        ValueError: A handoff leads out of the group, or round in a circle in which nobody replies.
    """
    return run_sync(_result_of(_chat(pattern, messages, max_rounds)))


async def a_initiate_group_chat(pattern: Pattern, messages: Opening, max_rounds: int = 20) -> GroupResult:
    """The async form of `initiate_group_chat`."""
    return await run_async(_result_of(_chat(pattern, messages, max_rounds)))


def run_group_chat(
    pattern: Pattern, messages: Opening, max_rounds: int = 20, *, output_type: "type[Output] | None" = None
) -> "RunResponse[Output]":
    """As `initiate_group_chat`, but print nothing, and give a response at once as `ConversableAgent.run` does.

    Args:
        pattern, messages, max_rounds: As for `initiate_group_chat`.
        output_type: The type of the response's `output`. If the last word does not fit, one more call puts it so.
    """
    return RunResponse(_feed(pattern, messages, max_rounds, output_type))


async def a_run_group_chat(
    pattern: Pattern, messages: Opening, max_rounds: int = 20, *, output_type: "type[Output] | None" = None
) -> "AsyncRunResponse[Output]":
    """The async form of `run_group_chat`."""
    return AsyncRunResponse(_feed(pattern, messages, max_rounds, output_type))


def run_group_chat_iter(
    pattern: Pattern,
    messages: Opening,
    max_rounds: int = 20,
    *,
    output_type: "type[Output] | None" = None,
    yield_on: Iterable[type[BaseEvent]] | None = None,
) -> "RunIterResponse[Output]":
    """As `run_group_chat`, one event at a time.

    Args:
        pattern, messages, max_rounds, output_type: As for `run_group_chat`.
        yield_on: As for `ConversableAgent.run_iter`.
    """
    return RunIterResponse(_feed(pattern, messages, max_rounds, output_type), yield_on)


def a_run_group_chat_iter(
    pattern: Pattern,
    messages: Opening,
    max_rounds: int = 20,
    *,
    output_type: "type[Output] | None" = None,
    yield_on: Iterable[type[BaseEvent]] | None = None,
) -> "AsyncRunIterResponse[Output]":
    """The form of `run_group_chat_iter` for `async for`."""
    return AsyncRunIterResponse(_feed(pattern, messages, max_rounds, output_type), yield_on)


def _chat(pattern: Pattern, messages: Opening, max_rounds: int) -> PatternChat:
    if not isinstance(pattern, Pattern):
        raise TypeError(f"pattern must be one such as DefaultPattern(first, agents), not a {type(pattern).__name__}.")
    return pattern._chat(messages, max_rounds)


async def _result_of(chat: PatternChat) -> GroupResult:
    return await chat(), chat.manager.context_variables, chat.manager.last_speaker


def _feed(pattern: Pattern, messages: Opening, max_rounds: int, output_type: Any) -> Feed:
    chat, form = _chat(pattern, messages, max_rounds), output_form(output_type)

    async def talk() -> Outcome:
        return await outcome_of(await chat(), chat.opener, chat.manager, form, chat.start)

    return Feed(talk)
