"""A registered reply function: when it applies, how it is called, and what its result means."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from convo.agents._protocols import Agent
from convo.exception_utils import SenderRequired
from convo.runtime._drive import settle
from convo.runtime._messages import MessageDict, Reply

Trigger = type | str | Agent | Callable[[Any], object] | list[Any] | None
Verdict = tuple[bool, Reply]
Caller = Callable[[Any, list[MessageDict], Agent | None, Any], Any]
Logic = Callable[[Any, list[MessageDict], Agent | None, Any], Awaitable[Verdict]]

PASS: Verdict = (False, None)


@dataclass(slots=True)
class ReplyFunction:
    function: Callable[..., Any]
    applies_to: Callable[[Agent | None], object]
    call: Logic
    only_in: Literal["sync", "async", None] = None
    needs_async_chat: bool = False
    config: Any = None
    first_config: Any = None
    reset_config: Callable[[Any], object] | None = None

    def reset(self) -> None:
        if self.reset_config is not None:
            self.reset_config(self.config)
        elif self.first_config is not None:
            self.config = copy.copy(self.first_config)


def from_user(
    function: Callable[..., Any],
    applies_to: Callable[[Agent | None], object],
    *,
    ignore_async_in_sync_chat: bool = False,
    config: Any = None,
    reset_config: Callable[[Any], object] | None = None,
) -> ReplyFunction:
    is_async = inspect.iscoroutinefunction(function)
    call = _caller(function)

    async def logic(agent: Any, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        return _as_verdict(await settle(call(agent, messages, sender, config)), function)

    return ReplyFunction(
        function,
        applies_to,
        logic,
        only_in="async" if is_async else None,
        needs_async_chat=is_async and not ignore_async_in_sync_chat,
        config=copy.copy(config),
        first_config=config,
        reset_config=reset_config,
    )


def built_in(
    sync_method: Callable[..., Any], async_method: Callable[..., Any], logic: Logic
) -> tuple[ReplyFunction, ReplyFunction]:
    """Two places in the list, as in AutoGen, since programs count on them when they give a `position`."""
    return ReplyFunction(async_method, anyone, logic, "async"), ReplyFunction(sync_method, anyone, logic, "sync")


def anyone(sender: Agent | None) -> bool:
    return True


def matcher(trigger: Trigger) -> Callable[[Agent | None], object]:
    if trigger is None:
        return lambda sender: sender is None
    if trigger is Agent:  # an isinstance check against a protocol is slow, and every sender is an agent
        return lambda sender: sender is not None
    if isinstance(trigger, type):
        return lambda sender: isinstance(sender, trigger)
    if isinstance(trigger, str):
        return lambda sender: _name_of(sender) == trigger
    if isinstance(trigger, list | tuple | set):
        # None goes first, so that a name beside it does not demand a sender.
        matchers = [matcher(each) for each in sorted(trigger, key=lambda each: each is not None)]
        return lambda sender: any(matches(sender) for matches in matchers)
    if isinstance(trigger, Agent):
        return lambda sender: sender is trigger
    if callable(trigger):
        return trigger
    raise ValueError(f"A trigger is a class, a name, an agent, a predicate, or a list of these; not {trigger!r}.")


def _as_verdict(result: Any, function: Callable[..., Any]) -> Verdict:
    if isinstance(result, tuple | list) and len(result) == 2:
        return result[0], result[1]
    if result is None or isinstance(result, str | dict):
        return result is not None, result
    raise TypeError(f"{function!r} must return (final, reply), a reply, or None to pass; it returned {result!r}.")


def _name_of(sender: Agent | None) -> str:
    if sender is None:
        raise SenderRequired
    return sender.name


def _caller(function: Callable[..., Any]) -> Caller:
    if not callable(function):
        raise TypeError(f"reply_func must be a function, not {function!r}.")
    signature = inspect.signature(function)

    def takes(*args: None, **kwargs: None) -> bool:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            return False
        return True

    if takes(None, messages=None, sender=None, config=None):
        return lambda agent, messages, sender, config: function(agent, messages=messages, sender=sender, config=config)
    if takes(None, None, None, None):
        return function
    if takes(None, None, None):
        return lambda agent, messages, sender, config: function(messages, sender, config)
    raise TypeError(f"reply_func must take (recipient, messages, sender, config); {function!r} takes {signature}.")
