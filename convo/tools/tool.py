"""`Tool`, and the decorator that makes one, under AG2's import path."""

from collections.abc import Callable
from functools import partial
from typing import Any, overload

from convo.tools._tool import Tool

__all__ = ["Tool", "tool"]


@overload
def tool(name: Callable[..., Any]) -> Tool: ...
@overload
def tool(
    name: str | None = None, description: str | None = None, **options: Any
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(name: Any = None, description: str | None = None, **options: Any) -> Any:
    """A decorator that makes a function into a `Tool`. Write `@tool`, or `@tool(description="...")`.

    Args:
        name: What the model calls it. The default is the function's name.
        description: Tells the model what it does. The default comes from the function's docstring.
        **options: The other options of `Tool`, such as `timeout`.
    """
    make = partial(Tool, description=description, **options)
    if callable(name):
        return make(func_or_tool=name)
    return lambda function: make(func_or_tool=function, name=name)
