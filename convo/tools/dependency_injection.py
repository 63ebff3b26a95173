"""What a tool is given by the program, and not by the model. Such a parameter is left out of the tool's schema."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

__all__ = ["BaseContext", "ChatContext", "Depends", "Field", "on"]

_T = TypeVar("_T")


class BaseContext:
    """The base of an object, such as an account, that `Depends` hands to a tool as it is.

    Example:
        ```python
        class Account(BaseContext, pydantic.BaseModel):
            pin: str


        def balance(account: Annotated[Account, Depends(Account(pin="4711"))]) -> int: ...
        ```
    """


class ChatContext:
    """The conversations of the agent that runs a tool. A parameter of this type is filled in.

    Args:
        agent: That agent.
    """

    def __init__(self, agent: Any) -> None:
        self._agent = agent

    @property
    def chat_messages(self) -> dict[Any, list[dict[str, Any]]]:
        """The agent's history with each of its peers."""
        histories: dict[Any, list[dict[str, Any]]] = self._agent.chat_messages
        return histories

    @property
    def last_message(self) -> dict[str, Any] | None:
        """The agent's last message. In a chat, that is the one that calls the tool."""
        latest = (history[-1] for history in reversed(self.chat_messages.values()) if history)
        calls = (message for message in latest if message.get("tool_calls") or message.get("function_call"))
        return next(calls, None) or self._agent.last_message()


@dataclass(frozen=True)
class Field:
    """A parameter's `description`, as in `Annotated[int, Field("How many")]`. A bare string does the same."""

    description: str


@dataclass(frozen=True, eq=False, repr=False)  # by identity, or typing's cache would confuse two that are equal
class _Dependency:
    provider: Callable[..., Any]


def Depends(x: Any) -> Any:
    """Mark a parameter as filled in: write `Annotated[T, Depends(x)]`, or make `Depends(x)` its default.

    Args:
        x: A `BaseContext`, which the tool gets as it is; or a function, sync or async, which is called once for each
            call of the tool. The function may have injected parameters too, and may take the tool's arguments by name.
            If it yields its value, the rest of it runs when the tool is done.

    Raises:
        TypeError: If `x` is anything else.
    """
    if isinstance(x, BaseContext):
        return _Dependency(on(x))
    if not callable(x):  # the value is not quoted, as it is often a key
        raise TypeError(f"Depends takes a function or a BaseContext, not {type(x).__name__}. Write Depends(on(value)).")
    return _Dependency(x)


def on(x: _T) -> Callable[[], _T]:
    """A function that returns `x`, so that `Depends(on(x))` hands any value to a tool."""
    return lambda: x
