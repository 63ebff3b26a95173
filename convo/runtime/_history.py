"""What one agent has said and heard, by peer.

Programs hold on to `chat_messages[peer]` and edit it, so it has to be a live list of plain dicts. Until someone asks
for that list, a history holds only references to the shared records.
"""

from collections import defaultdict
from typing import Any

from convo.runtime._messages import UNKNOWN_ORIGIN, Message, MessageDict, Origin


class Histories:
    __slots__ = ("_exposed", "_latest", "_unviewed", "_views")

    def __init__(self, adopted: dict[Any, list[MessageDict]] | None = None) -> None:
        self._views: dict[Any, list[MessageDict]] = defaultdict(list) if adopted is None else adopted
        self._exposed = adopted is not None
        self._unviewed: dict[Any, list[MessageDict]] = {}
        self._latest: dict[Any, Message] = {}

    def add(self, peer: Any, message: Message, *, own: bool) -> None:
        self.add_seen(peer, message, message.view(own=own))

    def add_seen(self, peer: Any, message: Message, seen: MessageDict) -> None:
        """`seen` is the message from this agent's side. Many histories may share it, since each hands out a copy."""
        self._latest[peer] = message
        if peer in self._unviewed:
            self._unviewed[peer].append(seen)
        elif peer in self._views:
            self._views[peer].append(seen.copy())
        elif self._exposed:
            self._views[peer] = [seen.copy()]
        else:
            self._unviewed[peer] = [seen]

    def with_peer(self, peer: Any) -> list[MessageDict]:
        view = self._views.get(peer)
        if view is None:
            view = self._views[peer] = [seen.copy() for seen in self._unviewed.pop(peer, ())]
        return view

    def last_with(self, peer: Any) -> MessageDict:
        """The last message, without making dicts of all the others."""
        return self._unviewed[peer][-1].copy() if peer in self._unviewed else self._views[peer][-1]

    def with_everyone(self) -> dict[Any, list[MessageDict]]:
        for peer in list(self._unviewed):
            self.with_peer(peer)
        self._exposed = True
        return self._views

    def origin_of(self, message: MessageDict, peer: Any) -> Origin:
        """The origin of `message`, if it is still the last thing that passed between this agent and `peer`."""
        latest = self._latest.get(peer)
        return latest.origin if latest and latest.fields.get("name") == message.get("name") else UNKNOWN_ORIGIN

    def clear(self, peer: Any) -> None:
        self._latest.pop(peer, None)
        self._unviewed.pop(peer, None)
        if peer in self._views:
            self._views[peer].clear()

    def clear_all(self) -> None:
        self._latest.clear()
        self._unviewed.clear()
        self._views.clear()
