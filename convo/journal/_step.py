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
from convo.runtime._drive import await_if_needed, run_async_later, run_sync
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

    **Which step is the same.** A recorded result goes only to a request that matches in these parts:

    - A function counts by its module and name. An inner function also counts by its defaults and the variables that it
      has captured, except flags, lists, dicts and sets from before the run. Globals do not count.
    - A lambda counts by the names and constants in it, and by every variable that it uses.
    - An argument that is a value, such as a list, a date, a dataclass or a DataFrame, counts by all of its contents at
      the time of the call.
    - An object of your own counts by its attributes, and theirs, except dataclass fields with `compare=False`.
    - A library's object, such as a client, counts by its class and its `name`, `id`, `path`, URL and `host`, or by its
      `repr` if it has none of those. As an argument, it also counts by its public text and whole numbers.
    - An API key does not count, so you can change it.

    A replayed step does not change its objects as the real one did, and convo allows for that in two ways. An attribute
    that a step has set, such as a balance, counts as it was before, so a resumed program can either make the object
    anew or load it as the steps left it. A list, a dict or the like in an attribute or a variable counts as it was when
    a step first used it, so a log can fill up. If its contents say what the step does, pass it as an argument. The
    journal holds the arguments and the result as they are, but the bound object and the variables only as hashes.

    **Results.** A result may be JSON; `bytes`, a `tuple`, `set`, `frozenset`, `range` or `complex`; a date, time or
    `timedelta`, with its zone; a `Decimal`, `Fraction`, `UUID` or path; one of the containers in `collections`; or an
    enum, named tuple, dataclass or pydantic model. A journal imports nothing, so a resumed program must have imported
    such a class before it comes to the step. A value that can be kept only as a simpler one, such as a `struct_time` as
    a `tuple`, is returned as that in every run, with a warning in the first.

    An API key in a result is not stored. A replay puts it back if the process has that key. If not, a `step` stops the
    run, and in the output of a tool or of code the model gets `[key hidden]`.

    What a tool does to the context variables is stored in the same way, and is done again in a replay. A value there
    that cannot be stored gets a warning, and stops the run if a tool has set it.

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
        TypeError: The result cannot be stored. The function has run by then, so the step is in doubt.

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
        result: Any = run_async_later(partial(_awaited_step, effect, call))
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
    return run_async_later(partial(_awaited_step, waiting, made.pop if made else call))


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
