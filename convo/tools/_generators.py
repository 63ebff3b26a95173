"""A tool that yields has not done its work until it is read. So it is read as part of the call.

Its time limit and retries then apply, and a database cursor is read on the thread that opened it.
"""

import inspect
from collections.abc import AsyncIterable, Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from convo.runtime._drive import run_blocking
from convo.runtime._limits import limits


def call_and_collect(call: Callable[[], Any]) -> Any:
    """The call's result, with a list in place of an iterator; or an awaitable of that, if the call is async."""
    result = call()
    if inspect.isawaitable(result) or isinstance(result, AsyncIterable):
        return _await_and_collect(result)
    return _first_items(result) if isinstance(result, Iterator) else result


async def _await_and_collect(result: Any) -> Any:
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, Iterator):
        return await run_blocking(partial(_first_items, result))
    if not isinstance(result, AsyncIterable):
        return result
    items = []
    async for item in result:
        items.append(item)
        if len(items) >= limits.output_bytes:
            break
    if inspect.isasyncgen(result):
        await result.aclose()
    return items


def _first_items(iterator: Iterator[Any]) -> list[Any]:
    items = list(islice(iterator, limits.output_bytes))  # it may be endless, and more items than bytes could never fit
    if inspect.isgenerator(iterator):
        iterator.close()
    return items
