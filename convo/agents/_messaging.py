"""The part of an agent that sends, receives and remembers messages."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from convo.agents._protocols import Agent
from convo.io._transcript import show_message
from convo.runtime._chat import note_stop, noted_stop
from convo.runtime._drive import call_method, is_sync, run_async, run_sync, settle
from convo.runtime._errors import MisuseError
from convo.runtime._gate import announce
from convo.runtime._history import Histories
from convo.runtime._messages import UNKNOWN_ORIGIN, Message, MessageDict, Origin, as_dict, content_text
from convo.runtime._turns import pass_on, take_baton

_HOOKABLE = ("process_last_received_message", "process_all_messages_before_reply", "process_message_before_send")


class _Draft(NamedTuple):
    """What an agent knows about the reply that it has made and not yet sent."""

    text: str
    origin: Origin


class _Delivery(NamedTuple):
    """Lets a record reach the recipient although `receive` takes only its text."""

    sender: object
    raw: MessageDict | str
    record: Message


_delivery: ContextVar[_Delivery | None] = ContextVar("convo_delivery", default=None)


class MessagingAgent(Agent):
    def __init__(
        self, name: str, description: str, chat_messages: dict[Agent, list[MessageDict]] | None, silent: bool | None
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"An agent's name must be a string, not {name!r}.")
        self._name = name
        self._description = description
        self._histories = Histories(chat_messages)
        self._drafts: dict[Agent | None, _Draft] = {}
        self.silent = silent
        self.reply_at_receive: defaultdict[Agent, bool] = defaultdict(bool)
        self.hook_lists: dict[str, list[Callable[..., Any]]] = {
            prefix + method: [] for method in _HOOKABLE for prefix in ("", "a_")
        }

    @property
    def name(self) -> str:
        return self._name

    @property
    def description(self) -> str:
        return self._description

    @description.setter
    def description(self, description: str) -> None:
        self._description = description

    @property
    def chat_messages(self) -> dict[Agent, list[MessageDict]]:
        """A live history for each peer. Edits to it change what the model sees."""
        return self._histories.with_everyone()

    @property
    def _oai_messages(self) -> dict[Agent, list[MessageDict]]:
        """AutoGen's name for `chat_messages`, which many programs use."""
        return self.chat_messages

    @_oai_messages.setter
    def _oai_messages(self, histories: dict[Agent, list[MessageDict]]) -> None:
        self._histories = Histories(histories)

    def chat_messages_for_summary(self, agent: Agent) -> list[MessageDict]:
        return self._histories.with_peer(agent)

    def last_message(self, agent: Agent | None = None) -> MessageDict | None:
        """The last message exchanged with `agent`, who may be left out if there is only one peer."""
        histories = self.chat_messages
        if agent is None:
            spoken = [history for history in histories.values() if history]
            if len(spoken) > 1:
                raise ValueError(f"{self.name} has talked with several agents. Say which one you mean.")
            return spoken[0][-1] if spoken else None
        if agent not in histories:
            raise KeyError(f"{self.name} has not talked with {agent.name}.")
        return histories[agent][-1] if histories[agent] else None

    def clear_history(self, recipient: Agent | None = None, nr_messages_to_preserve: int | None = None) -> None:
        """Forget one peer, or all. Kept tool results keep their call too."""
        if nr_messages_to_preserve:
            for history in self.chat_messages.values() if recipient is None else [self._histories.with_peer(recipient)]:
                keep_latest(history, nr_messages_to_preserve)
        elif recipient is None:
            self._histories.clear_all()
        else:
            self._histories.clear(recipient)

    def stop_reply_at_receive(self, sender: Agent | None = None) -> None:
        if sender is None:
            self.reply_at_receive.clear()
        else:
            self.reply_at_receive[sender] = False

    def register_hook(self, hookable_method: str, hook: Callable[..., Any]) -> None:
        """Add a function that may change a message. Hooks run in the order of their registration."""
        if hookable_method not in self.hook_lists:
            raise MisuseError(f"{hookable_method!r} cannot be hooked. Choose from {', '.join(self.hook_lists)}.")
        if inspect.iscoroutinefunction(hook):
            hookable_method = f"a_{hookable_method.removeprefix('a_')}"
        if hook in self.hook_lists[hookable_method]:
            raise MisuseError(f"{hook!r} is already registered for {hookable_method}.")
        self.hook_lists[hookable_method].append(hook)

    def send(
        self,
        message: MessageDict | str,
        recipient: Agent,
        request_reply: bool | None = None,
        silent: bool | None = False,
    ) -> None:
        run_sync(self._send(message, recipient, request_reply, silent))

    async def a_send(
        self,
        message: MessageDict | str,
        recipient: Agent,
        request_reply: bool | None = None,
        silent: bool | None = False,
    ) -> None:
        await run_async(self._send(message, recipient, request_reply, silent))

    def receive(
        self, message: MessageDict | str, sender: Agent, request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        """Take a message, and reply if asked. Within a chat, the reply is sent just after this returns."""
        run_sync(self._receive(message, sender, request_reply, silent))

    async def a_receive(
        self, message: MessageDict | str, sender: Agent, request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        await run_async(self._receive(message, sender, request_reply, silent))

    def _hooks(self, method: str) -> list[Callable[..., Any]]:
        """Sync hooks run in every chat, and async ones in async chats only."""
        sync_hooks, async_hooks = self.hook_lists[method], self.hook_lists[f"a_{method}"]
        return sync_hooks + async_hooks if async_hooks and not is_sync() else sync_hooks

    def _history_to_answer(self, peer: Agent | None) -> list[MessageDict]:
        return self._histories.with_peer(peer)

    def _note_draft(self, peer: Agent | None, text: str, origin: Origin) -> None:
        self._drafts[peer] = _Draft(text, origin)

    async def _send(
        self, message: MessageDict | str, recipient: Agent, request_reply: bool | None, silent: bool | None
    ) -> None:
        draft = self._drafts.pop(recipient, None)
        if draft and draft.text not in _text_of(message):
            draft = None
        for hook in self._hooks("process_message_before_send"):
            hushed = bool(silent if self.silent is None else self.silent)
            message = await settle(hook(sender=self, message=message, recipient=recipient, silent=hushed))
        origin = draft.origin if draft else UNKNOWN_ORIGIN
        if draft and origin.already_shown and message != draft.text:
            origin = replace(origin, already_shown=False)
        record = Message(message, self.name, origin)
        self._histories.add(recipient, record, own=True)
        note_stop(None)
        if not origin.relayed:
            announce(self, recipient, record)
        token = _delivery.set(_Delivery(self, message, record))
        try:
            await call_method(recipient, "receive", message, self, request_reply, silent)
        finally:
            _delivery.reset(token)

    async def _receive(
        self, message: MessageDict | str, sender: Agent, request_reply: bool | None, silent: bool | None
    ) -> None:
        baton = take_baton(sender, self)
        self._process_received_message(message, sender, silent)
        if _origin_in_delivery(sender).ends_chat:
            note_stop("terminated")
        elif request_reply or (request_reply is None and self.reply_at_receive.get(sender)):
            reply = await call_method(self, "generate_reply", messages=self._history_to_answer(sender), sender=sender)
            if reply is None:
                note_stop(noted_stop() or "no_reply")
            else:
                await pass_on(baton, self, reply, sender, silent)

    # Programs that show a chat in a web page override these two, so they keep AutoGen's names and arguments.

    def _process_received_message(self, message: MessageDict | str, sender: Agent, silent: bool | None) -> None:
        delivery, origin = _delivery.get(), _origin_in_delivery(sender)
        unchanged = delivery and delivery.sender is sender and delivery.raw is message and isinstance(message, str)
        record = delivery.record if delivery and unchanged else Message(message, sender.name, origin)
        self._histories.add(sender, record, own=False)
        if not (silent if getattr(sender, "silent", None) is None else getattr(sender, "silent", None)):
            self._print_received_message(message, sender)

    def _print_received_message(self, message: MessageDict | str, sender: Agent) -> None:
        origin = _origin_in_delivery(sender)
        if not origin.already_shown and not origin.relayed:
            show_message(as_dict(message), sender.name, self.name)


def keep_latest(history: list[MessageDict], count: int) -> None:
    start = max(len(history) - count, 0)
    while 0 < start < len(history) and history[start].get("tool_responses"):
        start -= 1
    del history[:start]


def _text_of(message: MessageDict | str) -> str:
    return message if isinstance(message, str) else content_text(as_dict(message).get("content"))


def _origin_in_delivery(sender: Agent) -> Origin:
    delivery = _delivery.get()
    return delivery.record.origin if delivery and delivery.sender is sender else UNKNOWN_ORIGIN
