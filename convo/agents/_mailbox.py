"""Where an agent's messages are stored: a history for each peer, and what is known of each message's origin.

Programs hold on to `chat_messages[peer]` and edit it, so a history has to be a live list of plain dicts. A group would
spend most of its time copying each message for each member, so that list is made only when something first asks for it.

A message travels from `generate_reply` through `send` to `receive` as bare text, since programs override all three. Its
`Origin` travels beside it: as a draft until it is sent, and then as the delivery in progress.
"""

from collections import defaultdict
from contextvars import ContextVar
from typing import Any, NamedTuple

from convo.runtime._messages import UNKNOWN_ORIGIN, Message, MessageDict, Origin, as_dict, content_text

Histories = dict[Any, list[MessageDict]]


class Draft(NamedTuple):
    """A reply that has been made and not yet sent."""

    text: str
    origin: Origin


class Delivery(NamedTuple):
    sender: object
    origin: Origin


current_delivery: ContextVar[Delivery | None] = ContextVar("convo_delivery", default=None)


def origin_in_delivery(sender: object) -> Origin:
    """The origin of the message that `sender` is sending at this moment."""
    delivery = current_delivery.get()
    return delivery.origin if delivery and delivery.sender is sender else UNKNOWN_ORIGIN


class Mailbox:
    def __init__(self, histories: Histories | None = None) -> None:
        """`histories` is a dict of the program's, which is used as it is."""
        self._histories: Histories = defaultdict(list) if histories is None else histories
        self._program_holds_all = histories is not None
        self._not_yet_copied: Histories = {}  # these dicts are shared with other agents
        self._latest: dict[Any, Message] = {}
        self._drafts: dict[Any, Draft] = {}

    def add(self, peer: Any, message: Message, seen: MessageDict) -> None:
        """`seen` is the message from this agent's side. Many mailboxes may be given the same dict."""
        self._latest[peer] = message
        if shared := self._not_yet_copied.get(peer):
            shared.append(seen)
        elif peer in self._histories:
            self._histories[peer].append(seen.copy())
        elif self._program_holds_all:
            self._histories[peer] = [seen.copy()]
        else:
            self._not_yet_copied[peer] = [seen]

    def relay(self, manager: Any, members: list[Any], message: Message, sent: MessageDict, heard: MessageDict) -> None:
        """Add a message to the manager's history with each member, and to theirs with it. This is the manager's.

        It is most of a large group's time, so the usual case of `add` is written out: a member that has spoken.
        """
        latest, not_yet_copied = self._latest, self._not_yet_copied.get
        for member in members:
            theirs = member._mailbox
            if (history := theirs._histories.get(manager)) and (shared := not_yet_copied(member)):
                latest[member] = theirs._latest[manager] = message
                shared.append(sent)
                history.append(heard.copy())
            else:
                self.add(member, message, sent)
                theirs.add(manager, message, heard)

    def history(self, peer: Any) -> list[MessageDict]:
        history = self._histories.get(peer)
        if history is None:
            history = self._histories[peer] = [seen.copy() for seen in self._not_yet_copied.pop(peer, ())]
        return history

    def all_histories(self) -> Histories:
        for peer in list(self._not_yet_copied):
            self.history(peer)
        self._program_holds_all = True
        return self._histories

    def replace_histories(self, histories: Histories) -> None:
        self._histories, self._program_holds_all = histories, True
        self._not_yet_copied, self._latest = {}, {}

    def last_message(self, peer: Any) -> MessageDict:
        """The last message, without copying all the others."""
        shared = self._not_yet_copied.get(peer)
        return shared[-1].copy() if shared else self.history(peer)[-1]

    def origin_of(self, message: MessageDict, peer: Any) -> Origin:
        """The origin of `message`, if it is still the last thing that passed between this agent and `peer`."""
        latest = self._latest.get(peer)
        return latest.origin if latest and latest.fields.get("name") == message.get("name") else UNKNOWN_ORIGIN

    def clear(self, peer: Any = None, keep: int = 0) -> None:
        """Forget all but the last `keep` messages with one peer, or with every peer."""
        if keep:
            for history in self.all_histories().values() if peer is None else [self.history(peer)]:
                keep_latest(history, keep)
        elif peer is None:
            for by_peer in (self._latest, self._not_yet_copied, self._histories):
                by_peer.clear()
        else:
            self._latest.pop(peer, None)
            self._not_yet_copied.pop(peer, None)
            self._histories.get(peer, []).clear()

    def forget(self, peer: Any) -> None:
        """Drop a peer that will not talk again."""
        for by_peer in (self._latest, self._not_yet_copied, self._histories, self._drafts):
            by_peer.pop(peer, None)

    def peers(self) -> list[Any]:
        return [*self._histories, *self._not_yet_copied]

    def note_draft(self, peer: Any, text: str, origin: Origin) -> None:
        self._drafts[peer] = Draft(text, origin)

    def discard_draft(self, peer: Any) -> None:
        self._drafts.pop(peer, None)

    def take_draft(self, peer: Any, message: MessageDict | str) -> Draft | None:
        """The draft for this peer, if `message` holds its text. A program may have added to it, or sent another."""
        draft = self._drafts.pop(peer, None)
        if draft is None:
            return None
        text = message if isinstance(message, str) else content_text(as_dict(message).get("content"))
        return draft if draft.text in text else None

    def has_drafted_part_of(self, text: str) -> bool:
        return any(draft.text and draft.text in text for draft in self._drafts.values())


def keep_latest(history: list[MessageDict], count: int) -> None:
    """Cut a history to its last messages. Tool results that are kept keep their call too."""
    start = max(len(history) - count, 0)
    while 0 < start < len(history) and history[start].get("tool_responses"):
        start -= 1
    del history[:start]
