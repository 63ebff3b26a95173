"""Finds the record of what the program is now asking for.

Within a chat, a tool or the run itself, each task or thread is a lane, and a record's slot is its lane and its position
there. A program that does one thing at a time meets every record in its slot. Concurrent work may land in other lanes
than last time, so a request that says enough about itself may also take a like record from another slot.
"""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from convo.journal._history import Node, Slot
from convo.runtime._drive import current_worker, sleep

# How long the lane that a record belongs to is given to come for it.
_GRACE_SECONDS = 0.01
_GRACES_BEFORE_DRIFT = 100


@dataclass(slots=True)
class Lane:
    name: str
    position: int = 0

    def next_slot(self) -> Slot:
        self.position += 1
        return self.name, self.position


class Matcher:
    def __init__(self, recorded: list[Node], *, is_root: bool) -> None:
        self._is_root = is_root
        self._lock = threading.Lock()
        self._lanes: WeakKeyDictionary[Any, Lane] = WeakKeyDictionary()
        self._lane_numbers = itertools.count()
        self._by_slot: defaultdict[Slot, list[Node]] = defaultdict(list)
        self._by_digest: defaultdict[str, list[Node]] = defaultdict(list)
        self._last_position: dict[str, int] = {}
        for node in recorded:
            self._by_slot[node.slot].append(node)
            self._by_digest[node.start["digest"]].append(node)
            self._last_position[node.slot[0]] = max(node.slot[1], self._last_position.get(node.slot[0], 0))
        self._recorded_lanes = sum("." not in lane for lane in self._last_position)
        # The slot that branches set out from holds no record, but their lanes are named after it.
        forks = (lane.rsplit(".", 2) for lane in self._last_position if "." in lane)
        self._forks = {(lane, int(position)) for lane, position, _ in forks}
        for lane, position in self._forks:
            self._last_position[lane] = max(position, self._last_position.get(lane, 0))

    def next_slot(self) -> Slot:
        with self._lock:
            return self._lane().next_slot()

    def ahead(self) -> list[Node] | None:
        """The records in the next slot, which is not taken. None if the lane had not come this far."""
        with self._lock:
            lane = self._lane()
            if self._last_position.get(lane.name, 0) <= lane.position:
                return None
            return self._by_slot.get((lane.name, lane.position + 1), [])

    def enter_lane(self, name: str) -> None:
        with self._lock:
            self._lanes[current_worker()] = Lane(name)

    def went_on_after(self, node: Node) -> bool:
        return self._last_position[node.slot[0]] > node.slot[1]

    async def claim(self, slot: Slot, digest: str, *, distinctive: bool) -> Node | None:
        """The record of this request; failing that, the different one in its slot; failing that, None."""
        if node := self._take(self._by_slot.get(slot, ()), digest):
            return node
        # A lane that the engine named is the same in every run, and so is the only lane.
        if "." not in slot[0] and (self._recorded_lanes > 1 or slot[0] != "0"):
            alike = self._by_digest.get(digest, ()) if distinctive else ()
            if any(not node.claimed for node in alike):
                await sleep(_GRACE_SECONDS)
                if node := self._take(alike, digest):
                    return node
            for _ in range(_GRACES_BEFORE_DRIFT):
                if all(node.claimed for node in self._by_slot.get(slot, ())):
                    return None
                await sleep(_GRACE_SECONDS)
        return self._take(self._by_slot.get(slot, ()), None)

    def claim_beyond(self, slot: Slot, digest: str, may_pass: Callable[[Node], bool]) -> Node | None:
        """The record of this request further along the lane, which then goes on from there."""
        for later in self._slots_beyond(slot, may_pass):
            if node := self._take(self._by_slot.get(later, ()), digest):
                self._move_to(later)
                return node
        return None

    def fork_from(self, slot: Slot, may_pass: Callable[[Node], bool]) -> Slot:
        """The slot that branches set out from: this one, unless the recorded ones are further along the lane."""
        found = next((later for later in self._slots_beyond(slot, may_pass) if later in self._forks), slot)
        self._move_to(found)
        return found

    def _slots_beyond(self, slot: Slot, may_pass: Callable[[Node], bool]) -> Iterator[Slot]:
        while (nodes := self._by_slot.get(slot)) and all(map(may_pass, nodes)):
            yield (slot := (slot[0], slot[1] + 1))

    def _move_to(self, slot: Slot) -> None:
        with self._lock:
            self._lane().position = slot[1]

    def _lane(self) -> Lane:
        worker = current_worker()
        if worker not in self._lanes:
            # One `asyncio.run` after another is still one thing at a time, so those go on in their thread's lane.
            owner = threading.current_thread() if self._is_root and _is_the_only_task(worker) else worker
            if owner not in self._lanes:
                self._lanes[owner] = Lane(str(next(self._lane_numbers)))
            self._lanes[worker] = self._lanes[owner]
        return self._lanes[worker]

    def _take(self, nodes: Iterable[Node], digest: str | None) -> Node | None:
        with self._lock:
            for node in nodes:
                if not node.claimed and digest in (None, node.start["digest"]):
                    node.claimed = True
                    return node
        return None


def _is_the_only_task(worker: object) -> bool:
    if isinstance(worker, threading.Thread):
        return False
    import asyncio

    return len(asyncio.all_tasks()) == 1
