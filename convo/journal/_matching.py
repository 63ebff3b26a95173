"""Finds the record of a request, among those made directly inside one run, chat or tool.

Each job there has a lane, which is named after it. A job that asks for what it asked before meets its records in order.
Work may also move between jobs, as when they share a queue. So an equal record in another lane is taken too, once that
lane's own job has had the chance to ask for it.
"""

import itertools
import math
import sys
import threading
import time
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from convo.journal import _order
from convo.journal._format import CHAT, MAIN_LANE, Node, branch_lane, is_in_a_branch, lanes_above
from convo.journal._requests import Key, Request, is_file_notes
from convo.journal._rules import causes_of, comes_after, has_results, is_binding
from convo.journal._run import Run
from convo.runtime._jobs import Job, current_job, current_worker


@dataclass(slots=True, eq=False)
class Lane:
    name: str
    since: list[int]  # the line that the program had come to when it started each job above it, and then its own
    records: list[Node] = field(default_factory=list)
    binding: deque[Node] = field(default_factory=deque)
    reached: int = -1  # the index of the latest record that it has taken
    forks: int = 0
    has_strayed: bool = False  # from what it asked before
    is_on_new_ground: bool = False  # past its records, and with nothing left to wait for
    lost: dict[Key, Node] = field(default_factory=dict)  # records that another job took before this one could ask


class Match(NamedTuple):
    """A request's record. With none, the request is new, and may take the number of a step that came to nothing."""

    record: Node | None = None
    replaces: Node | None = None


class Drift(Exception):
    """The request is new, and the program has not asked for this record."""


class Ambiguous(Exception):
    """This record may be the request's, or an equal request's."""


class Matcher:
    def __init__(self, run: Run, parent: Node, place: int, job: Job) -> None:
        """`job` is the one that entered `parent`, and the jobs that it starts there have this `place`."""
        self._run, self._place, self._job = run, place, job
        self._lock = threading.RLock()
        self._as_first_begun = parent.children
        self._nodes = sorted(parent.children, key=lambda node: node.line)
        self._indexes = {node: index for index, node in enumerate(self._nodes)}
        self._taken: set[Node] = set()
        self._by_key: defaultdict[Key, dict[str, deque[Node]]] = defaultdict(dict)
        self._with_facts: defaultdict[str, deque[Node]] = defaultdict(deque)  # by digest
        self._lasting_facts: set[str] = set()
        self._recorded: dict[str, Lane] = {}
        self._lanes: WeakKeyDictionary[object, Lane] = WeakKeyDictionary()
        self._strangers = itertools.count(0 if run.is_version_1 else 1)
        self._first_new: dict[Key, tuple[str, int]] = {}
        for node in self._nodes:
            lane = self._recorded.setdefault(node.lane, Lane(node.lane, list(node.since.values())))
            lane.records.append(node)
            self._by_key[run.fingerprints.key(node.start)].setdefault(node.lane, deque()).append(node)
            if "facts" in node.start and has_results(node):
                self._with_facts[node.start["digest"]].append(node)
            if is_binding(node):
                lane.binding.append(node)

    def lane(self) -> Lane:
        with self._lock:
            return self._lane_in_version_1() if self._run.is_version_1 else self._lane_of(current_job())

    def fork(self, branches: int) -> list[Lane]:
        lane = self.lane()
        lane.forks += 1
        names = [branch_lane(lane.name, lane.forks - 1, number) for number in range(branches)]
        line = self._run.line_at(time.perf_counter())
        return [self._named(name, [*lane.since, line, line]) for name in names]

    def enter(self, lane: Lane) -> None:
        with self._lock:
            self._lanes[current_worker() if self._run.is_version_1 else current_job()] = lane

    async def match(self, lane: Lane, request: Request) -> Match:
        """Raises `Drift` or `Ambiguous`."""
        if not self._nodes:
            return Match()
        key = self._run.fingerprints.key(request.fields)
        if node := self._take_own(lane, key) or await self._take_from_others(lane, key, request):
            return Match(node)
        if node := self._take_edited(lane, request):
            return Match(node)
        if self._is_concurrent():  # other jobs may yet ask for what this one did
            await _order.wait_until(lambda: self._expected(lane) is None, _order.PATIENCE_SECONDS)
        if self._expected(lane) is None:
            await self._rule_out_changed_objects(request)
        with self._lock:
            kind, expected = request.fields["kind"], self._expected(lane)
            if expected is None:
                return Match(replaces=self._take_fruitless(lane, is_chat=kind == CHAT))
            if kind == expected.kind == CHAT:  # a changed chat is entered, so that the error can name a step in it
                return Match(self._take(lane, expected))
        raise Drift(expected)

    def pass_over_file_notes(self, lane: Lane, request: Request) -> bool:
        """In an edited fork, only one of the old and the new model may take notes on files before a kept call.

        Drops such notes from what is expected. Returns whether `request` is for such notes, which need no record.
        """
        with self._lock:
            expected = self._expected(lane)
            if expected is None or not 0 < expected.id <= self._run.history.edited:
                return False
            if is_file_notes(expected.start) and request.fields["kind"] == "model":
                self._take(lane, expected)
            return expected.kind == "model" and is_file_notes(request.fields)

    def upcoming(self, lane: Lane) -> Node | None:
        """What this lane, or a job that it started, asked for next."""
        later = (self._nodes[index] for index in range(lane.reached + 1, len(self._nodes)))
        free = (node for node in later if node not in self._taken)
        return next((node for node in free if lane.name in (node.lane, *lanes_above(node.lane))), None)

    def left_out(self) -> Node | None:
        """The first record that the program should have asked for, and has not."""
        return next((node for node in self._nodes if node not in self._taken and is_binding(node)), None)

    def is_taken(self, node: Node) -> bool:
        return node in self._taken

    def overtaker(self, lane: Lane, before_line: float) -> Node | None:
        """A step that the program began without waiting for this lane, as after a timeout, and has yet to ask for."""
        if not lane.records or lane.name == MAIN_LANE or lane.is_on_new_ground or self._expected(lane):
            return None
        began = min(node.first_line for node in lane.records)
        nodes = self._as_first_begun
        for index in range(bisect(nodes, began, key=attrgetter("first_line")), len(nodes)):
            if (node := nodes[index]).first_line >= before_line:
                return None
            will_come = has_results(node) and node.aftermath_of in ((), lane.records[0].aftermath_of)
            if will_come and node not in self._taken and comes_after(node, lane.name, began):
                return node
        lane.is_on_new_ground = before_line == math.inf
        return None

    def has_a_twin(self, lane: Lane, request: Request) -> bool:
        """Note a new request. Returns whether a job beside this one has made an equal one."""
        if not self._job.has_started_any(self._place) and len(self._lanes) < 2:
            return False
        key = self._run.fingerprints.key(request.fields)
        other, line = self._first_new.setdefault(key, (lane.name, self._run.lines))
        are_related = other == lane.name or other in lanes_above(lane.name) or lane.name in lanes_above(other)
        return not are_related and max(lane.since, default=0) <= line and not is_in_a_branch(lane.name)

    def _take_own(self, lane: Lane, key: Key) -> Node | None:
        with self._lock:
            own, expected = self._first_free(self._by_key.get(key, {}).get(lane.name)), self._expected(lane)
            if own is not None and (expected is None or own.line <= expected.line):
                return self._take(lane, own)
            if key in lane.lost and not lane.has_strayed:
                raise Ambiguous(lane.lost[key])
            lane.has_strayed |= any(node not in self._taken for node in lane.records[-1:]) or expected is not None
            # Where jobs run side by side, the order in which their starter deals with them may differ.
            return self._take(lane, own) if own is not None and self._is_concurrent() else None

    async def _take_from_others(self, lane: Lane, key: Key, request: Request) -> Node | None:
        lanes = self._by_key.get(key, {})
        # An equal request of another job is not this one, if each job may well make its own.
        is_one_of_a_kind = len(lanes) == 1 and not request.is_bare

        def offers() -> list[Node]:
            with self._lock:
                found = (self._first_free(nodes) for name, nodes in lanes.items() if name != lane.name)
                return [node for node in found if node and (is_one_of_a_kind or _will_be_replayed(node))]

        def owners_have_spoken() -> bool:
            return not any(map(self._may_yet_ask, offers()))

        if self._run.is_version_1:  # its lanes were numbered as jobs came, so they prove little
            if request.is_bare:
                return None
            await _order.wait_until(lambda: not offers(), _order.MOMENT_SECONDS / 5)
            with self._lock:
                return next((self._take(lane, node) for node in offers()), None)
        if any(map(_will_be_replayed, offers())):
            await self._run.order.wait_for_others(owners_have_spoken)
        else:
            await _order.wait_until(owners_have_spoken, _order.MOMENT_SECONDS)
        with self._lock:
            return self._take_offer(lane, key, offers(), is_one_of_a_kind=is_one_of_a_kind)

    def _take_offer(self, lane: Lane, key: Key, offers: list[Node], *, is_one_of_a_kind: bool) -> Node | None:
        free = [node for node in offers if not self._may_yet_ask(node)]
        if not free and is_one_of_a_kind and offers:
            free = offers  # rather than do it twice; but should its own job still ask for its result, the run stops
            if _will_be_replayed(free[0]):
                self._recorded[free[0].lane].lost[key] = free[0]
        if not free:
            return None
        if not _are_interchangeable(free):
            raise Ambiguous(free[0])
        lane.has_strayed = True
        return self._take(lane, free[0])

    async def _rule_out_changed_objects(self, request: Request) -> None:
        """A step that differs from a record only in its objects is new if another job asks for that record."""
        alike = self._with_facts.get(request.fields["digest"], deque())
        if self._first_free(alike) is None:
            return
        handling = set(causes_of(sys.exception(), self._run.name))  # whose aftermath may be under way again

        def unclaimed() -> Iterator[Node]:
            with self._lock:
                nodes = [
                    node for node in alike if node not in self._taken and not self._is_about_another(node, request)
                ]
            return (node for node in nodes if not node.aftermath_of or handling.intersection(node.aftermath_of))

        await self._run.order.wait_for_others(lambda: not any(unclaimed()))
        if node := next((node for node in unclaimed() if node.aftermath_of or not self._may_yet_ask(node)), None):
            raise Drift(node)

    def _is_about_another(self, node: Node, request: Request) -> bool:
        """Whether they differ in a fact that has matched in other steps, and so does not just vary from run to run."""
        facts = request.fields.get("facts", {})
        return any(facts.get(path) != fact for path, fact in node.start["facts"].items() if path in self._lasting_facts)

    def _take_edited(self, lane: Lane, request: Request) -> Node | None:
        """In a fork for a changed program, a kept call or chat is known by its topic, or else by its place."""
        fields = request.fields

        def is_kept(node: Node) -> bool:
            first_step = next(node.steps_within(), node) if node.kind == CHAT else node
            is_alike = (node.kind, node.start["agent"]) == (fields["kind"], fields["agent"])
            return is_alike and node not in self._taken and 0 < first_step.id <= self._run.history.edited

        if "topic" not in fields or not self._run.history.edited:
            return None
        with self._lock:
            in_place = [node for node in [self._expected(lane)] if node and is_kept(node)]
            if not self._is_concurrent():
                return next((self._take(lane, node) for node in in_place), None)
            on_topic = (node for node in (*in_place, *self._nodes) if node.start.get("topic") == fields["topic"])
            if node := next(filter(is_kept, on_topic), None):
                return self._take(lane, node)
            if in_place:
                self._run.warn(
                    "The tasks of jobs that run side by side have changed, so each job gets the kept replies of the "
                    "one that was started in its place. That is wrong if the jobs now get other work than before."
                )
            return next((self._take(lane, node) for node in in_place), None)

    def _take_fruitless(self, lane: Lane, *, is_chat: bool) -> Node | None:
        index = bisect(lane.records, lane.reached, key=self._indexes.__getitem__)
        node = next((each for each in lane.records[index:] if each not in self._taken), None)
        if node is None or (node.kind == CHAT) != is_chat or node.stands or has_results(node):
            return None
        return self._take(lane, node)

    def _take(self, lane: Lane, node: Node) -> Node:
        self._taken.add(node)
        if "facts" in node.start and has_results(node):
            self._lasting_facts.update(self._run.identities.counted(node.start["facts"]))
        if lane.since and lane.reached < 0:
            self._run.order.welcome_job()
        if node.lane == lane.name:
            lane.reached = max(lane.reached, self._indexes[node])
        self._run.order.pass_line(node.line)
        return node

    def _first_free(self, nodes: deque[Node] | None) -> Node | None:
        with self._lock:
            while nodes and nodes[0] in self._taken:
                nodes.popleft()
            return nodes[0] if nodes else None

    def _expected(self, lane: Lane) -> Node | None:
        return self._first_free(lane.binding)

    def _may_yet_ask(self, node: Node) -> bool:
        start, *names = node.lane.split("/")
        has_ended = start == MAIN_LANE and self._job.is_over(self._place, names)
        return not (has_ended or self._recorded[node.lane].has_strayed)

    def _is_concurrent(self) -> bool:
        if self._job.has_started_any(self._place):
            return True
        return any(name != MAIN_LANE and not is_in_a_branch(name) for name in self._recorded)

    def _lane_of(self, job: Job) -> Lane:
        if job not in self._lanes:
            if job is self._job:
                self._lanes[job] = self._named(MAIN_LANE, [])
            elif job.starter is not None and job.place == self._place:
                above = self._lane_of(job.starter)
                since = [*above.since, self._run.line_at(job.began)]
                self._lanes[job] = self._named(f"{above.name}/{job.name}", since)
            else:  # started before the run, or by an event loop that is not Python's own
                self._lanes[job] = self._named(str(next(self._strangers)), [])
        return self._lanes[job]

    def _lane_in_version_1(self) -> Lane:
        """Tasks and threads were numbered as they came. At the top, a task that ran alone counted as its thread."""
        import asyncio

        worker = current_worker()
        if worker not in self._lanes:
            is_alone = isinstance(worker, asyncio.Task) and len(asyncio.all_tasks()) == 1
            owner = threading.current_thread() if is_alone and self._place == self._run.place else worker
            if owner not in self._lanes:
                self._lanes[owner] = self._named(str(next(self._strangers)), [])
            self._lanes[worker] = self._lanes[owner]
        return self._lanes[worker]

    def _named(self, name: str, since: list[int]) -> Lane:
        return self._recorded.get(name) or Lane(name, since)


def _will_be_replayed(node: Node) -> bool:
    return is_binding(node) or (node.stands and not node.aftermath_of)


def _are_interchangeable(nodes: Iterable[Node]) -> bool:
    first, *others = nodes
    return all(
        not (node.children or first.children)
        and (node.state, node.end.get("result")) == (first.state, first.end.get("result"))
        for node in others
    )
