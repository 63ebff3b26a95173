"""What one agent has said and heard, by peer.

Programs hold on to `chat_messages[peer]` and edit it, so it has to be a live list of plain dicts. Until someone asks
for that list, a history holds only references to the shared records. Until the program has been given it, a history
is private: it can only have grown, so nobody needs to search it for edits.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from convo.runtime._messages import UNKNOWN_ORIGIN, Message, MessageDict, Origin


class Continuation(list[MessageDict]):
    """A request that ends in a private history. One with the same `thread` starts with the same history."""

    __slots__ = ("history_start", "thread")

    history_start: int
    thread: object


class Histories:
    __slots__ = ("_exposed", "_latest", "_private", "_shared_with_peer", "_shared_with_program", "_unviewed", "_views")

    def __init__(self, adopted: dict[Any, list[MessageDict]] | None = None) -> None:
        self._views: dict[Any, list[MessageDict]] = defaultdict(list) if adopted is None else adopted
        self._exposed = adopted is not None
        self._unviewed: dict[Any, list[MessageDict]] = {}
        self._private: dict[Any, object] = {}  # the thread of each private view
        # Copies of a message share its lists: tool calls with the peer's history, and content with whoever made it.
        self._shared_with_peer: set[Any] = set()
        self._shared_with_program: set[Any] = set()
        self._latest: dict[Any, Message] = {}

    def add(self, peer: Any, message: Message, *, own: bool) -> None:
        self.add_seen(peer, message, message.view(own=own))

    def add_seen(self, peer: Any, message: Message, seen: MessageDict) -> None:
        """`seen` is the message from this agent's side. Many histories may share it, since each hands out a copy."""
        self._latest[peer] = message
        if not message.is_flat:
            made_by_engine = message.origin.from_model or "tool_responses" in message.fields
            (self._shared_with_peer if made_by_engine else self._shared_with_program).add(peer)
        if peer in self._unviewed:
            self._unviewed[peer].append(seen)
        elif peer in self._views:
            self._views[peer].append(seen.copy())
        elif self._exposed:
            self._views[peer] = [seen.copy()]
        else:
            self._unviewed[peer] = [seen]

    def with_peer(self, peer: Any) -> list[MessageDict]:
        """The live history, to be edited or handed to the program."""
        self._private.pop(peer, None)
        return self._view(peer)

    def peek(self, peer: Any) -> list[MessageDict]:
        """The live history, for a caller that changes nothing in it and passes none of it to the program."""
        if peer not in self._views and not self._exposed:
            self._private[peer] = object()
        return self._view(peer)

    def last_with(self, peer: Any) -> MessageDict:
        """The last message, without making dicts of all the others."""
        return self._unviewed[peer][-1].copy() if peer in self._unviewed else self.with_peer(peer)[-1]

    def with_everyone(self) -> dict[Any, list[MessageDict]]:
        self._private.clear()
        for peer in list(self._unviewed):
            self._view(peer)
        self._exposed = True
        return self._views

    @contextmanager
    def showing(self, message: MessageDict, peer: Any) -> Iterator[None]:
        """Around code of the program's that sees one message. If it keeps that, it may edit it at any time."""
        holders = sys.getrefcount(message)
        try:
            yield
        finally:
            if sys.getrefcount(message) > holders:
                self._private.pop(peer, None)

    def request(self, head: list[MessageDict], messages: list[MessageDict], owner: Any, peer: Any) -> list[MessageDict]:
        if peer in self._shared_with_program or (peer in self._shared_with_peer and _has_handed_out(peer, owner)):
            self._private.pop(peer, None)
        if peer not in self._private or messages is not self._views[peer]:
            return head + messages
        request = Continuation(head)
        request += messages
        request.history_start, request.thread = len(head), (self._private[peer], len(head))
        return request

    def origin_of(self, message: MessageDict, peer: Any) -> Origin:
        """The origin of `message`, if it is still the last thing that passed between this agent and `peer`."""
        latest = self._latest.get(peer)
        return latest.origin if latest and latest.fields.get("name") == message.get("name") else UNKNOWN_ORIGIN

    def clear(self, peer: Any) -> None:
        self._latest.pop(peer, None)
        self._unviewed.pop(peer, None)
        self._shared_with_peer.discard(peer)
        self._shared_with_program.discard(peer)
        if peer in self._private:
            self._private[peer] = object()
        if peer in self._views:
            self._views[peer].clear()

    def clear_all(self) -> None:
        for by_peer in (self._latest, self._unviewed, self._private, self._views):
            by_peer.clear()
        self._shared_with_peer.clear()
        self._shared_with_program.clear()

    def _view(self, peer: Any) -> list[MessageDict]:
        view = self._views.get(peer)
        if view is None:
            view = self._views[peer] = [seen.copy() for seen in self._unviewed.pop(peer, ())]
        return view


def _has_handed_out(agent: Any, peer: Any) -> bool:
    """Whether the program may hold the agent's history with `peer`."""
    histories: Histories | None = getattr(agent, "_histories", None)
    return histories is None or histories._exposed or (peer in histories._views and peer not in histories._private)
