"""`step`: a call of the program's own, recorded like any other effect."""

import inspect
import json
import sys
import warnings
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from convo.journal._by_value import is_lambda
from convo.journal._values import AWAITABLE, Unstorable, from_stored, to_stored
from convo.runtime._drive import await_if_needed, run_async, run_sync
from convo.runtime._effects import Step, StepCall
from convo.runtime._errors import Halt
from convo.runtime._gate import current_recorder, perform
from convo.runtime._secrets import redact

T = TypeVar("T")


def step(
    function: Callable[..., T], /, *args: Any, name: str | None = None, idempotent: bool = False, key: Any = None
) -> T:
    """Call a function once in a durable run, and give the same result whenever the run is resumed.

    Use it for a side effect or a changing value of your own. Outside a durable run it is a plain call.

    Args:
        function: What to call, sync or async.
        *args: Its arguments. For keywords, pass a `functools.partial`.
        name: The step's name in the journal, which stands in for the function's own.
        idempotent: Whether it is safe to call again if a crash interrupts it. Otherwise such a step is in doubt.
        key: A value that says which step this is, such as an order's number. The step is then known by its name, its
            key and its arguments, and not by the object that `function` is bound to or the variables that it uses.

    Returns:
        The function's result, to be awaited if the function's own would be.

    Raises:
        TypeError: The result cannot be stored. JSON values can, and so can most of the standard library's values and
            containers, enums, named tuples, dataclasses and pydantic models.

    Example:
        ```python
        with convo.durable("report"):
            started = convo.step(time.time)  # the same time in every rerun
        ```
    """
    if not callable(function):
        raise TypeError(f"step takes a function, as in convo.step(time.time), not its result {function!r}.")
    if current_recorder() is None:
        return function(*args)
    call = partial(function, *args)  # which also flattens a partial
    label = name or getattr(call.func, "__name__", type(call.func).__name__)
    package = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
    details = StepCall(call, key, bool(name), package)
    effect = Step(None, label, [*call.args, *call.keywords.items()], details, idempotent=idempotent)
    if inspect.iscoroutinefunction(call):
        result: Any = run_async(_awaited_step(effect, call))
    else:
        result = run_sync(_sync_step(effect, call))
    typed: T = result
    return typed


async def _sync_step(effect: Step, call: "partial[Any]") -> Any:
    result, made = _Result(effect.name), []

    async def act() -> Any:
        if not inspect.isawaitable(value := call()):
            return result.to_stored(value)
        made.append(value)
        # A lambda that only makes a coroutine has done nothing yet. Anything else may have.
        return {"$type": AWAITABLE, "began": not (inspect.iscoroutine(value) and is_lambda(call.func))}

    stored = await perform(effect, act)
    if not (isinstance(stored, dict) and stored.get("$type") == AWAITABLE):
        return result.from_stored(stored)
    waiting = replace(effect, name=f"{effect.name}, awaited", may_have_begun=stored["began"] and not made)
    return run_async(_awaited_step(waiting, made.pop if made else call))


async def _awaited_step(effect: Step, call: Callable[[], Awaitable[Any]]) -> Any:
    result = _Result(effect.name)

    async def act() -> Any:
        return result.to_stored(await await_if_needed(call()))

    return result.from_stored(await perform(effect, act))


class _Result:
    """Stores one step's result. The first run gets it as it is read back, and so gets what a replay will."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._caveats: list[str] = []

    def to_stored(self, value: Any) -> Any:
        try:
            stored = to_stored(value, self._caveats)
        except Unstorable as error:  # it did run, so it must not count as a failure that is safe to try again
            raise _UnstorableResult(
                f"The step {self._name!r} has run, but its result cannot be stored, as it is or holds {error}. Return "
                "plain values, dataclasses or pydantic models. The step is in doubt until you say to retry or skip it."
            ) from None
        if redact(text := json.dumps(stored)) != text:
            self._caveats.append("it holds a key, which a resumed run must have too")
        return stored

    def from_stored(self, stored: Any) -> Any:
        for caveat in dict.fromkeys(self._caveats):  # only now, in case warnings are errors
            warnings.warn(f"The result of the step {self._name!r} cannot be stored as it is: {caveat}.", stacklevel=1)
        return from_stored(stored)


class _UnstorableResult(Halt, TypeError):
    pass
