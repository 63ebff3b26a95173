"""An agent's reply functions, in the order in which they are asked, and the hooks that run before them.

The list holds plain dicts with AutoGen's keys, because programs read, edit and replace it as `_reply_func_list`.
"""

import copy
import inspect
import warnings
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from convo.agents._protocols import Agent
from convo.exception_utils import SenderRequired
from convo.runtime._annotations import signature_of
from convo.runtime._drive import await_if_needed, is_sync, run_sync
from convo.runtime._messages import MessageDict, Reply

Trigger = type | str | Agent | Callable[[Any], object] | list[Any] | None
Verdict = tuple[bool, Reply]  # whether the reply is final, and the reply
Entry = dict[str, Any]
Logic = Callable[[Any, list[MessageDict], Agent | None, Any], Awaitable[Verdict]]

PASS: Verdict = (False, None)
ANYONE: list[Any] = [Agent, None]
AFTER_THE_TERMINATION_CHECK = 2


@dataclass(frozen=True, slots=True)
class _HowToCall:
    function: Callable[..., Any]  # held, so that no other can take its id
    logic: Logic
    is_async: bool = False


# By id, since a program's callable need not be hashable.
_built_in: dict[int, _HowToCall] = {}
_sync_forms: dict[Callable[..., Any], Callable[..., Any]] = {}  # of the built-in async methods


def built_in(
    logic: Logic, sync_method: Callable[..., Any], async_method: Callable[..., Any] | None = None
) -> list[Any]:
    """Have a public method in the list stand for its `logic`, which runs under either driver.

    Returns the methods in their order. A pair takes two places, as in AutoGen, since programs count on that when they
    give a `position`.
    """
    _built_in[id(sync_method)] = _HowToCall(sync_method, logic)
    if async_method is None:
        return [sync_method]
    _built_in[id(async_method)] = _HowToCall(async_method, logic, is_async=True)
    _sync_forms[async_method] = sync_method
    return [async_method, sync_method]


class EngineReply:
    """A reply function of convo's own that is no public method. Its `logic` runs under either driver."""

    def __init__(self, name: str, logic: Logic) -> None:
        self.__name__ = name
        self.logic = logic

    def __call__(
        self, recipient: Any, messages: Any = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        async def call() -> Verdict:
            return await self.logic(recipient, messages, sender, config)

        return run_sync(call())


class Replies:
    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        """`functions` are built-in reply methods."""
        self._entries = list(map(_built_in_entry, functions))
        self._are_shared = True
        self._known: dict[int, _HowToCall] = {}  # the other functions, since working that out reads a signature

    def __getstate__(self) -> dict[str, Any]:
        return {"_entries": self.entries, "_are_shared": False, "_known": {}}  # a copy has other functions

    @property
    def entries(self) -> list[Entry]:
        """The list, to be edited. New agents share their built-in entries until something asks for this."""
        if self._are_shared:
            self.entries = [entry | {"trigger": [*ANYONE]} for entry in self._entries]
        return self._entries

    @entries.setter
    def entries(self, entries: list[Entry]) -> None:
        self._entries, self._are_shared = entries, False

    def insert(self, position: int, function: Callable[..., Any], trigger: Trigger = ANYONE, **options: Any) -> None:
        """`options` are those of `register_reply`."""
        _check_trigger(trigger)
        self._how_to_call(function)  # now, so that a wrong signature shows now
        self.entries.insert(position, _entry(function, trigger, **options))

    def replace(self, old: Callable[..., Any], new: Callable[..., Any]) -> None:
        for entry in self.entries:
            if entry["reply_func"] == old:
                self._how_to_call(new)
                entry["reply_func"] = new

    def follow_patches(self, owner: type, methods: Iterable[Callable[..., Any]]) -> None:
        """Use whatever a program or a tracing library has put on `owner` in place of its built-in reply `methods`."""
        members = vars(owner)
        for method in methods:
            if (current := members[method.__name__]) is not method:
                for entry in self.entries:
                    entry.update({key: current for key in ("reply_func", "sync_form") if entry[key] is method})

    def functions(self) -> list[Callable[..., Any]]:
        return [entry["reply_func"] for entry in self._entries]

    def needing_an_async_chat(self) -> list[Callable[..., Any]]:
        demanding = (entry["reply_func"] for entry in self._entries if not entry.get("ignore_async_in_sync_chat"))
        return [function for function in demanding if self._how_to_call(function).is_async]

    def reset_configs(self) -> None:
        for entry in self.entries:
            if entry.get("reset_config") is not None:
                entry["reset_config"](entry["config"])
            else:
                entry["config"] = copy.copy(entry.get("init_config"))

    async def first_final(
        self,
        agent: Any,
        messages: list[MessageDict],
        sender: Agent | None,
        matches: Callable[[Trigger, Agent | None], object],
        exclude: Collection[Callable[..., Any]],
    ) -> Verdict:
        """An async chat passes over a built-in sync method only if its async form, or a stand-in, came before it."""
        in_sync_chat, covered = is_sync(), None
        for entry in tuple(self._entries):
            function = entry["reply_func"]
            if function is covered:
                covered = None
                continue
            how = _built_in.get(id(function)) or self._how_to_call(function)
            if (how.is_async and in_sync_chat) or not (function in exclude or matches(entry["trigger"], sender)):
                continue
            covered = entry.get("sync_form") or covered
            if function not in exclude:
                verdict = await how.logic(agent, messages, sender, entry.get("config"))
                if verdict[0]:
                    return verdict
        return PASS

    def _how_to_call(self, function: Callable[..., Any]) -> _HowToCall:
        known = _built_in.get(id(function)) or self._known.get(id(function))
        if known is None:
            if len(self._known) > 2 * len(self._entries):  # some programs register a new function for every reply
                self._known.clear()
            known = self._known[id(function)] = _work_out_how_to_call(function)
        return known


def matches(trigger: Trigger, sender: Agent | None) -> bool:
    if trigger == ANYONE:  # nearly every trigger
        return True
    if trigger is None or trigger is Agent:  # isinstance is slow with a protocol, and every sender is an agent
        return (sender is None) == (trigger is None)
    if isinstance(trigger, type):
        return isinstance(sender, trigger)
    if isinstance(trigger, str):
        if sender is None:
            raise SenderRequired
        return sender.name == trigger
    if isinstance(trigger, list | tuple | set):
        # None is tried first, so that a name beside it does not demand a sender.
        return (sender is None and None in trigger) or any(matches(each, sender) for each in trigger)
    if trigger is sender or _is_agent(trigger):
        return trigger is sender
    _check_trigger(trigger)  # a program may have put it straight into the list
    return bool(trigger(sender))  # type: ignore[operator]


async def through_hooks(hooks: Iterable[Callable[..., Any]], value: Any) -> Any:
    for hook in hooks:
        if (value := await await_if_needed(hook(value))) is None:
            warnings.warn(f"The hook {hook!r} returned nothing. Return what it is given, changed or not.", stacklevel=1)
    return value


def _entry(
    function: Callable[..., Any],
    trigger: Trigger = ANYONE,
    *,
    config: Any = None,
    reset_config: Callable[[Any], object] | None = None,
    ignore_async_in_sync_chat: bool = True,
) -> Entry:
    return {
        "trigger": list(ANYONE) if trigger is ANYONE else trigger,
        "reply_func": function,
        "config": copy.copy(config),
        "init_config": config,
        "reset_config": reset_config,
        "ignore_async_in_sync_chat": ignore_async_in_sync_chat and inspect.iscoroutinefunction(function),
        "sync_form": _sync_forms.get(function) if inspect.isfunction(function) else None,  # convo's own key
    }


_built_in_entry = cache(_entry)  # every new agent lists the same methods


def _is_agent(trigger: object) -> bool:
    """Some agents can be called too, and are still not predicates."""
    return hasattr(trigger, "receive")


def _check_trigger(trigger: object) -> None:
    if isinstance(trigger, list | tuple | set):
        for each in trigger:
            _check_trigger(each)
    elif not (trigger is None or isinstance(trigger, str) or callable(trigger) or _is_agent(trigger)):
        raise ValueError(f"A trigger is a class, a name, an agent, a predicate, or a list of these; not {trigger!r}.")


def _work_out_how_to_call(function: Callable[..., Any]) -> _HowToCall:
    if isinstance(function, EngineReply):
        return _HowToCall(function, function.logic)
    call = _with_four_arguments(function)

    async def logic(agent: Any, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        return _as_verdict(await await_if_needed(call(agent, messages, sender, config)), function)

    return _HowToCall(function, logic, inspect.iscoroutinefunction(function))


def _with_four_arguments(function: Callable[..., Any]) -> Callable[[Any, list[MessageDict], Agent | None, Any], Any]:
    if not callable(function):
        raise TypeError(f"reply_func must be a function, not {function!r}.")
    signature = signature_of(function)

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


def _as_verdict(result: Any, function: Callable[..., Any]) -> Verdict:
    if isinstance(result, tuple | list) and len(result) == 2:
        return result[0], result[1]
    if result is None or isinstance(result, str | dict):
        return result is not None, result
    raise TypeError(f"{function!r} must return (final, reply), a reply, or None to pass; it returned {result!r}.")
