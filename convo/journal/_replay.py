"""Answers each request of the program from the journal, or else performs and records it.

Within a chat, a tool or the run itself, each task or thread is a lane, and a record's slot is its lane and its position
there. A program that does one thing at a time meets every record in its slot. Concurrent work may land in other lanes
than last time, so a request whose digest identifies it may also take a record with that digest from another slot.
"""

import itertools
import shlex
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, TypeVar, cast
from weakref import WeakKeyDictionary

from convo.journal._errors import DriftError, InDoubtError, WaitingError
from convo.journal._failures import describe_failure, recorded_failure
from convo.journal._format import CHAT, Node, Record, Slot
from convo.journal._requests import difference
from convo.journal._run import Run
from convo.runtime._budget import active_budgets, check_time
from convo.runtime._chat import charge, noted_stop
from convo.runtime._drive import current_worker, sleep
from convo.runtime._effects import Action, Effect, Job, ModelCall, Question, Step, recorder
from convo.runtime._errors import BudgetExceeded, Halt
from convo.runtime._messages import copy_plain

# How long to wait for a record's own lane to claim it, before another lane may.
_GRACE_SECONDS = 0.01
_WAITS_BEFORE_DRIFT = 100

R = TypeVar("R")

_SAFE_TO_REPEAT = ("model", "question")  # asking again changes nothing in the world
_DETAIL_CHARACTERS = 200


@dataclass(slots=True)
class _Lane:
    name: str
    position: int = 0

    def next_slot(self) -> Slot:
        self.position += 1
        return self.name, self.position


class _Matcher:
    """Finds the record of a request among the children of one node."""

    def __init__(self, recorded: list[Node], *, is_root: bool) -> None:
        self._is_root = is_root
        self._lock = threading.Lock()
        self._lanes: WeakKeyDictionary[Any, _Lane] = WeakKeyDictionary()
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
            self._lanes[current_worker()] = _Lane(name)

    def went_on_after(self, node: Node) -> bool:
        return self._last_position[node.slot[0]] > node.slot[1]

    async def claim(self, slot: Slot, digest: str, *, distinctive: bool) -> Node | None:
        """The record of this request; failing that, the different one in its slot; failing that, None."""
        if node := self._take(self._by_slot.get(slot, ()), digest):
            return node
        # A branch's lane ("0.1.2") and a sole lane are the same in every run, so only the others look elsewhere.
        if "." not in slot[0] and (self._recorded_lanes > 1 or slot[0] != "0"):
            alike = self._by_digest.get(digest, ()) if distinctive else ()
            if any(not node.claimed for node in alike):
                await sleep(_GRACE_SECONDS)
                if node := self._take(alike, digest):
                    return node
            for _ in range(_WAITS_BEFORE_DRIFT):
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

    def _lane(self) -> _Lane:
        worker = current_worker()
        if worker not in self._lanes:
            # One `asyncio.run` after another is still one thing at a time, so those go on in their thread's lane.
            owner = threading.current_thread() if self._is_root and _is_the_only_task(worker) else worker
            if owner not in self._lanes:
                self._lanes[owner] = _Lane(str(next(self._lane_numbers)))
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


class Scope:
    """Records and replays what happens directly inside one run, chat or tool."""

    def __init__(
        self, run: Run, node: Node, around: tuple[Node, ...] = (), *, failure_was_caught: bool = False
    ) -> None:
        self.prompt_edition = run.history.prompt_edition
        self._run = run
        self._node = node
        self._path = (*around, node)
        self._failure_was_caught = failure_was_caught
        self._matcher = _Matcher(node.children, is_root=not around)
        self._messages = itertools.count(1)

    async def perform(self, effect: Effect[R], action: Action[R]) -> R:
        async with self._run.deferring_stop(self._path):
            return await self._perform(effect, action)

    @asynccontextmanager
    async def chat(self, sender: Any, recipient: Any, opening: Any) -> AsyncIterator[bool]:
        async with self._run.deferring_stop(self._path):
            node = await self._chat_node(sender, recipient, opening)
            caught = node.state == "failed" and self._went_on_after(node)
            try:
                with recorder.using(Scope(self._run, node, self._path, failure_was_caught=caught)):
                    yield node.state == "finished"
            except Exception as error:
                if not isinstance(error, Halt) and node.state != "failed":
                    self._run.end(node, "failed", **describe_failure(error))
                raise
            if left := next((each for each in node.children if not each.claimed and _has_results(each)), None):
                self._stop_for_drift(left, f"the chat between {sender.name} and {recipient.name} now ends before it")
            if node.state != "finished" and noted_stop() not in (
                "budget",
                "no_human",
            ):  # such a chat may go on in the next run
                self._run.end(node, "finished")

    def message(self, sender: str, recipient: str, message: dict[str, Any]) -> bool:
        if next(self._messages) <= self._node.messages:
            return True
        record = {"type": "message", "parent": self._node.id, "from": sender, "to": recipient, "message": message}
        self._run.write(record)
        return False

    def note_spending(self) -> None:
        pass

    def branches(self, jobs: Sequence[Job[R]]) -> Sequence[Job[R]]:
        if len(jobs) == 1:
            return jobs
        lane, position = self._matcher.fork_from(self._next_slot(), _has_no_result)

        async def in_lane(number: int, job: Job[R]) -> R:
            self._matcher.enter_lane(f"{lane}.{position}.{number}")
            return await job()

        return [partial(in_lane, number, job) for number, job in enumerate(jobs)]

    async def _perform(self, effect: Effect[R], action: Action[R]) -> R:
        run, request = self._run, effect.request()
        digest, outline = run.fingerprints.of(effect.agent, request)
        if isinstance(effect, Question) and effect.optional and self._was_skipped_before(digest):
            return cast("R", None)
        # Two calls with no arguments have the same digest but may return different values, so match them by position.
        distinctive = not isinstance(effect, Step) or bool(effect.arguments)
        slot, earlier = await self._claim(digest, distinctive=distinctive)
        if earlier is not None:
            known_budgets = run.restore_budgets(earlier)
            if earlier.start["digest"] != digest:
                self._check_replaceable(earlier, effect.kind, request)
            elif (replay := self._replay(earlier, effect, known_budgets)) is not None:
                result: R = replay[0]
                return result
        if run.replay_only:
            run.stop(DriftError(f"The run {run.name!r} has no result for this {effect.kind} step: {request['name']}."))
        start = self._start_record(effect.kind, effect.agent, slot, digest, outline)
        start["idempotent"] = effect.idempotent or effect.kind in _SAFE_TO_REPEAT
        if not isinstance(effect, Step):
            check_time(active_budgets())  # before it is on record as started
        node = run.start(start, earlier if earlier and earlier.kind != CHAT else None)
        run.under_way.add(node)
        try:
            return await self._act(node, effect, action)
        finally:
            run.under_way.discard(node)

    async def _chat_node(self, sender: Any, recipient: Any, opening: Any) -> Node:
        run = self._run
        parties = [(each.name, getattr(each, "system_message", None)) for each in (sender, recipient)]
        digest, _ = run.fingerprints.of(None, {"parties": parties, "opening": opening})
        outline = {"name": recipient.name}
        # A changed chat still takes its old slot, so that the drift error can name the step in it that differs.
        slot, node = await self._claim(digest, distinctive=True)
        if node is not None and node.kind != CHAT:
            self._check_replaceable(node, CHAT, outline)
            node = None
        if node is None:
            return run.start(self._start_record(CHAT, sender, slot, digest, outline), None)
        run.restore_budgets(node)
        return node

    async def _claim(self, digest: str, *, distinctive: bool) -> tuple[Slot, Node | None]:
        slot = self._next_slot()
        node = await self._matcher.claim(slot, digest, distinctive=distinctive)
        # The program may have dropped a step that left no result. Look past it, so that later steps do not run twice.
        differs = node is not None and node.start["digest"] != digest
        if differs and (later := self._matcher.claim_beyond(slot, digest, _has_no_result)):
            return later.slot, later
        return slot, node

    def _was_skipped_before(self, digest: str) -> bool:
        """Whether the recorded run passed this point without asking this optional question."""
        if (ahead := self._matcher.ahead()) is not None:
            return all(node.start["digest"] != digest for node in ahead)
        return self._run.replay_only or self._node.state == "finished"

    def _next_slot(self) -> Slot:
        if self._run.halt is not None:
            raise self._run.halt
        return self._matcher.next_slot()

    def _went_on_after(self, node: Node) -> bool:
        """Whether what the program did next is on record, here or outside a chat that this step's failure ended."""
        return self._failure_was_caught or self._run.replay_only or self._matcher.went_on_after(node)

    def _start_record(self, kind: str, agent: Any, slot: Slot, digest: str, outline: Record) -> Record:
        place = {"parent": self._node.id, "lane": slot[0], "position": slot[1]}
        return {"kind": kind, **place, "agent": getattr(agent, "name", None), "digest": digest, "request": outline}

    def _replay(self, node: Node, effect: Effect[Any], known_budgets: int) -> tuple[Any] | None:
        """The recorded result, or None if the effect is to be done now."""
        run = self._run
        went_on = self._went_on_after(node)
        if node.state == "finished" and (went_on or not _is_unanswered_question(node)):
            # A tool that is not run again does not repeat its own chats, so their cost is counted here.
            for each in (node, *node.steps_within()):
                each.claimed = True
                if each.kind == "model" and each.state == "finished":
                    for budget in active_budgets()[known_budgets:]:
                        budget._charge(each.end["result"]["usage"])
                    if each is not node and node.kind != "model":
                        charge(each.end["result"]["usage"])
            if isinstance(effect, ModelCall):
                for budget in active_budgets():
                    budget._learn(effect, node.end["result"]["usage"])
            return (copy_plain(node.end["result"]),)
        if node.state == "failed" and went_on:  # the program caught the error, and what it did next is on record
            raise recorded_failure(node.end)
        decision = run.in_doubt if node.is_in_doubt and not effect.idempotent else node.state
        if decision == "stop":
            self._stop_in_doubt(node)
        if decision == "skip":
            run.end(node, "finished", result=effect.skipped())
            return (effect.skipped(),)
        return None

    async def _act(self, node: Node, effect: Effect[R], action: Action[R]) -> R:
        run = self._run
        if effect.kind not in _SAFE_TO_REPEAT and not effect.idempotent:
            await run.sync()
        try:
            with recorder.using(Scope(run, node, self._path)):
                result = await action()
        except Exception as error:
            if not isinstance(error, Halt) or (isinstance(error, BudgetExceeded) and effect.kind in _SAFE_TO_REPEAT):
                run.end(node, "failed", **describe_failure(error))
            raise
        if result is None and isinstance(effect, Question) and (effect.waits or run.always_waits):
            run.end(node, "waiting")
            await run.sync()
            command = f"convo runs answer {shlex.quote(run.name)} --step {node.id}"
            problem = (
                f"The run {run.name!r} is waiting for a person. {effect.prompt.strip()} Answer with: {command} ANSWER"
            )
            run.stop(WaitingError(problem, run.name, node.id))
        run.end(node, "finished", result=result)
        await run.sync()
        return result

    def _check_replaceable(self, node: Node, kind: str, request: Record) -> None:
        """Stop for drift, unless the record has no result and is not in doubt: a new request may replace that."""
        if not _has_no_result(node):
            same_kind = node.kind == kind
            asked = f"the program now asks for a {kind} ({request['name']}) instead"
            self._stop_for_drift(node, difference(node.start["request"], request) if same_kind else asked)

    def _stop_for_drift(self, node: Node, how: str) -> NoReturn:
        step, name = node if node.kind != CHAT else next(node.steps_within()), shlex.quote(self._run.name)
        self._run.stop(
            DriftError(
                f"The program has changed at step {step.id} of the run {name} ({step.title}): {how}. Undo the change, "
                f"use a new name, or keep the earlier steps with: convo runs fork {name} --at {step.id - 1} NEW_NAME"
            )
        )

    def _stop_in_doubt(self, node: Node) -> NoReturn:
        name, request = shlex.quote(self._run.name), node.start["request"]
        detail = str(request.get("code") or request.get("arguments") or "")[:_DETAIL_CHARACTERS]
        command = f"convo runs answer {name} --step {node.id}"
        problem = (
            f"Step {node.id} of the run {name} is in doubt: the {node.title}, began and never finished, so it may or "
            f"may not have taken effect{f': {detail!r}' if detail else ''}. To retry it: {command} retry. "
            f"To skip it: {command} skip. To decide for every such step, set CONVO_IN_DOUBT to retry or skip."
        )
        self._run.stop(InDoubtError(problem, self._run.name, node.id))


def _is_unanswered_question(node: Node) -> bool:
    return node.kind == "question" and node.end.get("result") is None


def _has_no_result(node: Node) -> bool:
    return not _has_results(node) and not node.is_in_doubt


def _has_results(node: Node) -> bool:
    steps = node.steps_within() if node.kind == CHAT else (node, *node.steps_within())
    return any(each.is_in_doubt or (each.state == "finished" and not _is_unanswered_question(each)) for each in steps)
