"""`step`: a call of the program's own, recorded like any other effect."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from convo.journal import _values
from convo.runtime._drive import await_if_needed, run_async, run_sync
from convo.runtime._effects import Step
from convo.runtime._errors import Halt
from convo.runtime._gate import current_recorder, perform

T = TypeVar("T")


def step(function: Callable[..., T], /, *args: Any, name: str | None = None, idempotent: bool = False) -> T:
    """Call `function(*args)` once in a durable run, and give the same result whenever the run is resumed.

    It is for a side effect or a changing value of your own. Await the result if the function is async. Outside a
    durable run this is a plain call.
    """
    if not callable(function):
        raise TypeError(f"step takes a function, as in convo.step(time.time), not its result {function!r}.")
    if current_recorder() is None:
        return function(*args)
    call = partial(function, *args)  # which also flattens a partial
    label = name or getattr(call.func, "__name__", type(call.func).__name__)
    effect = Step(None, label, [*call.args, *call.keywords.items()], idempotent=idempotent)
    drive: Callable[..., Any] = run_async if inspect.iscoroutinefunction(call) else run_sync
    result: T = drive(_step(effect, call))
    return result


async def _step(effect: Step, call: Callable[[], Any]) -> Any:
    async def act() -> Any:
        value = await await_if_needed(call())
        try:
            return _values.encode(value)
        except TypeError as error:  # it did run, so it must not count as a failure that is safe to try again
            raise _UnstorableResult(str(error)) from None

    return _values.decode(await perform(effect, act))


class _UnstorableResult(Halt, TypeError):
    pass
