"""A tool in the shape of a class with a `run` method."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic.alias_generators import to_snake

from convo.layers.schema import ActionReturn, ActionStatusCode
from convo.runtime._errors import MisuseError
from convo.tools._tool import Tool, name_of

_OPTIONS = ("name", "timeout", "retries", "idempotent", "requires_approval")


class BaseAction(Tool):
    """Define `run`, whose signature gives the arguments, and `desc` or a docstring, which tells the model its use.

    `run` may be async, and returns an `ActionReturn` or a plain result. The name is the class's in snake case, less
    "Action". It and the other options of `Tool` may be keywords here, or attributes of the class.
    """

    desc: str | None = None
    run: Callable[..., Any]

    def __init__(self, description: str | None = None, **options: Any) -> None:
        kind = type(self).__name__
        if not callable(getattr(self, "run", None)):
            raise MisuseError(f"{kind} must define run(self, ...).")
        preset = {option: getattr(self, option) for option in _OPTIONS if hasattr(self, option)}
        name = to_snake(kind.lstrip("_").removesuffix("Action") or kind)
        super().__init__(self.run, description=description, **{"name": name, **preset, **options})

    @property
    def description(self) -> str:
        of_class = inspect.cleandoc(type(self).__doc__ or "")
        return self._description or self.desc or self._signature.description or of_class

    @description.setter
    def description(self, description: str) -> None:
        self._description = description

    async def _invoke(self, call: Callable[[], Any]) -> Any:
        return unwrapped(await super()._invoke(call))


class ActionFailed(Exception):
    """A failure that an action returned. As an error, it is retried and reported like any tool's."""

    def __init__(self, problem: str, state: int) -> None:
        super().__init__(problem)
        self.state = state or ActionStatusCode.API_ERROR


def unwrapped(value: Any) -> Any:
    if not isinstance(value, ActionReturn):
        return value
    if value._problem:
        raise ActionFailed(value._problem, value.state)
    return value.result


def tool_api(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A decorator that makes an action of a function, with the options of `Tool` if it is called with any."""
    if function is None:
        return partial(tool_api, **options)
    if next(iter(inspect.signature(function).parameters), None) != "self":
        return _FunctionAction(function, **{"name": name_of(function), **options})
    if options or function.__name__ != "run":
        raise MisuseError(f"{function.__qualname__}: a class is one action, its run. Its options go to __init__.")
    return function


class _FunctionAction(BaseAction):
    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.run = function
        super().__init__(**options)
