"""A store changes between runs, so a durable run keeps what it read from one, and does not write to it twice."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from convo.runtime._drive import run_blocking
from convo.runtime._effects import Step
from convo.runtime._gate import perform

T = TypeVar("T")


async def as_step(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, off the event loop. A resumed run gets the first result, which must be JSON."""
    step = Step(None, name, list(arguments), idempotent=True)
    result: T = await perform(step, partial(run_blocking, partial(function, *arguments)))
    return result
