"""`step`: a call of the program's own, recorded like any other effect. Its result is stored as JSON, never pickled."""

import base64
import datetime
import decimal
import inspect
import pathlib
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from convo.runtime._drive import await_if_needed, run_async, run_sync
from convo.runtime._effects import Step
from convo.runtime._errors import Halt
from convo.runtime._gate import current_recorder, perform

T = TypeVar("T")

_TYPE_KEY = "$type"

# By name: the type, how to write it, and how to read it. A datetime is also a date, so it comes first.
_CODECS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "path": (pathlib.Path, str, pathlib.Path),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "dict": (dict, lambda mapping: [list(pair) for pair in mapping.items()], dict),
}


def step(function: Callable[..., T], /, *args: Any, name: str | None = None, idempotent: bool = False) -> T:
    """Call a function once in a durable run, and give the same result whenever the run is resumed.

    Use it for a side effect or a changing value of your own. Outside a durable run it is a plain call.

    Args:
        function: What to call, sync or async.
        *args: Its arguments. For keywords, pass a `functools.partial`.
        name: The step's name in the journal. By default, the function's.
        idempotent: Whether it is safe to call again if a crash interrupts it. Otherwise such a step is in doubt.

    Returns:
        The function's result, to be awaited if the function is async.

    Raises:
        TypeError: The result cannot be stored. JSON values can, and so can bytes, tuples, sets, dates, datetimes,
            decimals, UUIDs and paths.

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
    effect = Step(None, label, [*call.args, *call.keywords.items()], idempotent=idempotent)
    drive: Callable[..., Any] = run_async if inspect.iscoroutinefunction(call) else run_sync
    result: T = drive(_step(effect, call))
    return result


async def _step(effect: Step, call: Callable[[], Any]) -> Any:
    async def act() -> Any:
        value = await await_if_needed(call())
        try:
            return _encode_result(value)
        except TypeError as error:  # it did run, so it must not count as a failure that is safe to try again
            raise _UnstorableResult(str(error)) from None

    return _decode_result(await perform(effect, act))


class _UnstorableResult(Halt, TypeError):
    pass


def _encode_result(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode_result(item) for item in value]
    if isinstance(value, dict) and _TYPE_KEY not in value and all(isinstance(key, str) for key in value):
        return {key: _encode_result(item) for key, item in value.items()}
    for name, (kind, write, _) in _CODECS.items():
        if isinstance(value, kind):
            return {_TYPE_KEY: name, "value": _encode_result(write(value))}
    raise TypeError(
        f"A step's result is stored, and a {type(value).__name__} cannot be. "
        f"Return JSON values, or any of: {', '.join(_CODECS)}."
    )


def _decode_result(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_decode_result(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if _TYPE_KEY in stored:
        return _CODECS[stored[_TYPE_KEY]][2](_decode_result(stored["value"]))
    return {key: _decode_result(item) for key, item in stored.items()}
