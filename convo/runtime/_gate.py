"""The one gate that every effect passes, so that what is added here works for every kind of agent.

    journal -> budgets -> events -> the effect itself

What the journal answers goes no further, so a replayed step is neither refused nor reported again.
"""

import itertools
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar, cast

from convo.runtime._budget import active_accounts, active_budgets, check_time
from convo.runtime._drive import cancelled, gather
from convo.runtime._effects import (
    PROMPT_EDITION,
    Action,
    Branch,
    Completion,
    Effect,
    ModelCall,
    Recorder,
    Step,
    recorder,
)
from convo.runtime._errors import Cancelled
from convo.runtime._events import Event, MessageSent, SpeakerChosen, anyone_listening, anyone_listening_in_detail, emit
from convo.runtime._messages import Message
from convo.runtime._reservation import Reservation

R = TypeVar("R")

_step_ids = itertools.count(1)
_reported_step: ContextVar[tuple[Effect[Any], int] | None] = ContextVar("convo_reported_step", default=None)

# Set for a chat that is read one event at a time. It returns when the reader has caught up, and asks for more.
pace: ContextVar[Action[None] | None] = ContextVar("convo_pace", default=None)


def current_recorder() -> Recorder | None:
    if (found := recorder.get()) is None and (name := os.environ.get("CONVO_RUN")):
        from convo.journal._durable import run_of_process

        found = run_of_process(name)
    return found if found is None or found.covers_this_process() else None


def prompt_edition() -> int:
    journal = current_recorder()
    return PROMPT_EDITION if journal is None else journal.prompt_edition


async def perform(effect: Effect[R], action: Action[R]) -> R:
    if wait_for_reader := pace.get():
        await wait_for_reader()
    if cancelled():
        raise Cancelled("This chat was cancelled.")
    if (journal := current_recorder()) is None:
        return await within_budget(effect, action)
    return await journal.perform(effect, partial(within_budget, effect, action))


async def recorded(name: str, value: Any) -> Any:
    """`value`; or, in a resumed run, the value that it had the first time. For what the engine leaves to chance."""

    async def give() -> Any:
        return value

    return await recorded_result(name, give)


async def recorded_result(name: str, action: Action[Any]) -> Any:
    """As `recorded`, for a value that takes work: a resumed run does not do that work again."""
    journal = current_recorder()
    return await (action() if journal is None else journal.perform(Step(None, name, idempotent=True), action))


async def side_by_side(branches: Sequence[Branch[R]]) -> list[R]:
    journal = current_recorder()
    return await gather(branches if journal is None else journal.branches(branches))


def chat_scope(sender: Any, recipient: Any, opening: Any) -> AbstractAsyncContextManager[bool]:
    journal = current_recorder()
    return nullcontext(False) if journal is None else journal.chat(sender, recipient, opening)


def announce(sender: Any, recipient: Any, record: Callable[[], Message]) -> None:
    """Tell the journal and any listeners of a message. Its `record` is made only if there is one to tell."""
    journal = current_recorder()
    if journal is not None or anyone_listening():
        message = record().view(own=False)
        replayed = journal is not None and journal.message(sender.name, recipient.name, message)
        emit(MessageSent(agent=sender, recipient=recipient.name, message=message, replayed=replayed))


def announce_speaker(manager: Any, speaker: Any) -> None:
    if anyone_listening():
        replayed = (journal := current_recorder()) is not None and journal.has_next_message()
        emit(SpeakerChosen(agent=manager, speaker=speaker.name, replayed=replayed))


def within_budget(effect: Effect[R], action: Action[R]) -> Awaitable[R]:
    if budgets := active_budgets():
        if isinstance(effect, ModelCall):
            return _with_reservation(effect, action)
        if not isinstance(effect, Step):
            check_time(budgets)
    return _reported(effect, action)


async def _with_reservation(effect: ModelCall, action: Action[R]) -> R:
    journal = current_recorder()
    reservation = Reservation(active_accounts(), effect, journal.note_spending if journal else lambda: None)
    async with reservation.during_call():
        result = await _reported(cast("Effect[R]", effect), action)
        reservation.completion = cast("Completion", result)
        return result


def reported_step(effect: Effect[Any]) -> int | None:
    """For the action of `effect`: the `step_id` in its events, or None if nobody listens."""
    step = _reported_step.get()
    return step[1] if step and step[0] is effect else None


def _reported(effect: Effect[R], action: Action[R]) -> Awaitable[R]:
    is_wanted = anyone_listening_in_detail() if isinstance(effect, ModelCall) else anyone_listening()
    return _between_events(effect, action) if is_wanted else action()


async def _between_events(effect: Effect[R], action: Action[R]) -> R:
    step_id = next(_step_ids)
    common = {"agent": effect.agent, "step_id": step_id}
    _emit(effect.started(**common))
    start, outer = time.perf_counter(), _reported_step.get()
    _reported_step.set((effect, step_id))
    try:
        if wait_for_reader := pace.get():
            await wait_for_reader()
            start = time.perf_counter()
        result = await action()
    except BaseException as error:
        _emit(effect.finished(None, seconds=time.perf_counter() - start, error=type(error).__name__, **common))
        raise
    finally:
        _reported_step.set(outer)  # not `reset`, which fails if an abandoned chat is collected in another context
    _emit(effect.finished(result, seconds=time.perf_counter() - start, **common))
    return result


def _emit(event: Event | None) -> None:
    if event is not None:
        emit(event)
