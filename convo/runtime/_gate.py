"""The one gate that every effect passes, so that what is added here works for every kind of agent."""

import itertools
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from convo.runtime._effects import Effect
from convo.runtime._events import anyone_listening, emit

R = TypeVar("R")

_step_ids = itertools.count(1)


async def perform(effect: Effect[R], action: Callable[[], Awaitable[R]]) -> R:
    if not anyone_listening():
        return await action()
    common = {"agent": effect.agent, "step_id": next(_step_ids)}
    emit(effect.started(**common))
    start = time.perf_counter()
    try:
        result = await action()
    except BaseException as error:
        emit(effect.finished(None, seconds=time.perf_counter() - start, error=type(error).__name__, **common))
        raise
    emit(effect.finished(result, seconds=time.perf_counter() - start, **common))
    return result
