"""The part of an agent that decides on a reply, by asking its reply functions in turn."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from convo.agents._messaging import MessagingAgent
from convo.agents._protocols import Agent
from convo.agents._reply_functions import ReplyFunction, Trigger, from_user, matcher
from convo.runtime._chat import note_stop
from convo.runtime._drive import call_method, is_replaced, is_sync, run_async, run_sync, settle
from convo.runtime._errors import MisuseError
from convo.runtime._gate import current_recorder
from convo.runtime._messages import MessageDict, Reply, has_calls

_HOOKS_ON_HISTORY = [
    prefix + name
    for name in ("process_last_received_message", "process_all_messages_before_reply")
    for prefix in ("", "a_")
]
_METHODS_ON_HISTORY = ["generate_reply", "a_generate_reply", *_HOOKS_ON_HISTORY]


class ReplyingAgent(MessagingAgent):
    MAX_CONSECUTIVE_AUTO_REPLY = 100

    def _set_up_replies(self, built_in: Iterable[ReplyFunction], default_reply: Reply, limit: int | None) -> None:
        self._reply_functions = list(built_in)
        self._built_in_logic = {each.call for each in self._reply_functions}
        self._default_auto_reply = default_reply
        self._max_consecutive_auto_reply = self.MAX_CONSECUTIVE_AUTO_REPLY if limit is None else limit
        self._limits_by_sender: dict[Agent, int] = {}
        self._consecutive_auto_reply_counter: defaultdict[Agent | None, int] = defaultdict(int)

    def register_reply(
        self,
        trigger: Trigger,
        reply_func: Callable[..., Any],
        position: int = 0,
        config: Any = None,
        reset_config: Callable[[Any], object] | None = None,
        *,
        ignore_async_in_sync_chat: bool = False,
        remove_other_reply_funcs: bool = False,
    ) -> None:
        """Add `reply_func(recipient, messages, sender, config) -> (final, reply)`, by default ahead of the others.

        `trigger` says which senders it is for: a class, a name, an agent, a predicate, or a list of these, in which
        None stands for no sender.
        """
        added = from_user(
            reply_func,
            matcher(trigger),
            ignore_async_in_sync_chat=ignore_async_in_sync_chat,
            config=config,
            reset_config=reset_config,
        )
        if remove_other_reply_funcs:
            self._reply_functions.clear()
        self._reply_functions.insert(position, added)

    def replace_reply_func(self, old_reply_func: Callable[..., Any], new_reply_func: Callable[..., Any]) -> None:
        for position, old in enumerate(self._reply_functions):
            if old.function == old_reply_func:
                self._reply_functions[position] = from_user(
                    new_reply_func,
                    old.applies_to,
                    ignore_async_in_sync_chat=old.only_in == "async" and not old.needs_async_chat,
                    config=old.first_config,
                    reset_config=old.reset_config,
                )

    def max_consecutive_auto_reply(self, sender: Agent | None = None) -> int:
        usual = self._max_consecutive_auto_reply
        return usual if sender is None else self._limits_by_sender.get(sender, usual)

    def update_max_consecutive_auto_reply(self, value: int, sender: Agent | None = None) -> None:
        if sender is None:
            self._max_consecutive_auto_reply = value
            self._limits_by_sender.clear()
        else:
            self._limits_by_sender[sender] = value

    def reset_consecutive_auto_reply_counter(self, sender: Agent | None = None) -> None:
        if sender is None:
            self._consecutive_auto_reply_counter.clear()
        else:
            self._consecutive_auto_reply_counter[sender] = 0

    def generate_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, **kwargs: Any
    ) -> Reply:
        """A reply to `messages`, or to the history with `sender`. None means that the chat should end."""
        return run_sync(self._generate_reply(messages, sender, kwargs.get("exclude", ())))

    async def a_generate_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, **kwargs: Any
    ) -> Reply:
        return await run_async(self._generate_reply(messages, sender, kwargs.get("exclude", ())))

    def process_last_received_message(self, messages: list[MessageDict]) -> list[MessageDict]:
        return run_sync(self._process_last(messages))

    async def a_process_last_received_message(self, messages: list[MessageDict]) -> list[MessageDict]:
        return await run_async(self._process_last(messages))

    def process_all_messages_before_reply(self, messages: list[MessageDict]) -> list[MessageDict]:
        return run_sync(self._process_all(messages))

    async def a_process_all_messages_before_reply(self, messages: list[MessageDict]) -> list[MessageDict]:
        return await run_async(self._process_all(messages))

    def _messages_for(self, messages: list[MessageDict] | None, sender: Agent | None) -> list[MessageDict]:
        if messages is None and sender is None:
            raise MisuseError("There is nothing to reply to. Pass messages, or the sender of a history.")
        return self._histories.with_peer(sender) if messages is None else messages

    def _history_to_answer(self, peer: Agent | None) -> list[MessageDict]:
        """A journal need not search for edits in a history that only the engine has held."""
        stays_private = current_recorder() is not None and not self._shows_history_to_program()
        return self._histories.peek(peer) if stays_private else self._histories.with_peer(peer)

    def _shows_history_to_program(self) -> bool:
        return (
            any(each.call not in self._built_in_logic for each in self._reply_functions)
            or any(self.hook_lists[name] for name in _HOOKS_ON_HISTORY)
            or any(is_replaced(self, ReplyingAgent, name) for name in _METHODS_ON_HISTORY)
        )

    async def _generate_reply(self, given: list[MessageDict] | None, sender: Agent | None, exclude: Any) -> Reply:
        is_history = given is None and sender is not None
        messages = self._history_to_answer(sender) if is_history else self._messages_for(given, sender)
        self._drafts.pop(sender, None)
        messages = await call_method(self, "process_last_received_message", messages)
        messages = await call_method(self, "process_all_messages_before_reply", messages)
        skipped = "async" if is_sync() else "sync"
        for each in tuple(self._reply_functions):
            if each.only_in != skipped and each.function not in exclude and each.applies_to(sender):
                final, reply = await each.call(self, messages, sender, each.config)
                if final:
                    return reply
        return self._last_resort(sender)

    def _last_resort(self, sender: Agent | None) -> Reply:
        if self._default_auto_reply == "" and self._would_idle(sender):
            note_stop("idle")
            return None
        return self._default_auto_reply

    def _would_idle(self, sender: Agent | None) -> bool:
        """Whether a model has just answered an empty reply of ours. A second one would only buy the same again."""
        history = self._histories.peek(sender) if sender else []
        if len(history) < 2 or not self._histories.origin_of(history[-1], sender).from_model:
            return False
        return history[-2].get("content") == "" and history[-2].get("name") == self.name

    async def _process_last(self, messages: list[MessageDict]) -> list[MessageDict]:
        hooks = self._hooks("process_last_received_message")
        if not hooks or not messages:
            return messages
        last = messages[-1]
        if has_calls(last) or "context" in last or last.get("content") in (None, "exit"):
            return messages
        content = last["content"]
        for hook in hooks:
            content = await _through(hook, content)
        return messages if content == last["content"] else [*messages[:-1], last | {"content": content}]

    async def _process_all(self, messages: list[MessageDict]) -> list[MessageDict]:
        for hook in self._hooks("process_all_messages_before_reply"):
            messages = await _through(hook, messages)
        return messages


async def _through(hook: Callable[..., Any], value: Any) -> Any:
    if (changed := await settle(hook(value))) is None:
        warnings.warn(f"The hook {hook!r} returned nothing. Return what it is given, changed or not.", stacklevel=1)
    return changed
