"""Records and replays what happens directly inside one run, chat or tool."""

import itertools
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

from convo.journal._errors import DriftError, InDoubtError, WaitingError
from convo.journal._failures import describe_failure, recorded_failure
from convo.journal._format import Record
from convo.journal._history import CHAT, Node, Slot
from convo.journal._matching import Matcher
from convo.journal._requests import difference
from convo.journal._run import Run
from convo.runtime._budget import active_budgets, check_time
from convo.runtime._chat import charge, noted_stop
from convo.runtime._effects import Action, Effect, Job, ModelCall, Question, Step, recorder
from convo.runtime._errors import BudgetExceeded, Halt
from convo.runtime._messages import copy_plain

R = TypeVar("R")

_HARMLESS = ("model", "question")  # asking again changes nothing in the world
_SHOWN = 200


class Scope:
    def __init__(
        self, run: Run, node: Node, around: tuple[Node, ...] = (), *, failure_was_caught: bool = False
    ) -> None:
        self.prompt_edition = run.history.prompt_edition
        self._run = run
        self._node = node
        self._path = (*around, node)
        self._failure_was_caught = failure_was_caught
        self._matcher = Matcher(node.children, is_root=not around)
        self._messages = itertools.count(1)

    async def perform(self, effect: Effect[R], action: Action[R]) -> R:
        async with self._run.stopping_gently(self._path):
            return await self._perform(effect, action)

    @asynccontextmanager
    async def chat(self, sender: Any, recipient: Any, opening: Any) -> AsyncIterator[bool]:
        async with self._run.stopping_gently(self._path):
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
                self._drifted(left, f"the chat between {sender.name} and {recipient.name} now ends before it")
            if node.state != "finished" and noted_stop() not in ("budget", "no_human"):  # those may go on next time
                self._run.end(node, "finished")

    def message(self, sender: str, recipient: str, message: dict[str, Any]) -> bool:
        if next(self._messages) <= self._node.messages:
            return True
        record = {"type": "message", "parent": self._node.id, "from": sender, "to": recipient, "message": message}
        self._run.write(record)
        return False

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
        if isinstance(effect, Question) and effect.optional and self._went_on_without(digest):
            return cast("R", None)
        # Calls of one function with no arguments look alike, and need not be.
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
        start["idempotent"] = effect.idempotent or effect.kind in _HARMLESS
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
        # A chat that has changed still takes its old place, where its first step will tell how.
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
        # A step that came to nothing may have been dropped since. What followed it must not be done again in its place.
        differs = node is not None and node.start["digest"] != digest
        if differs and (later := self._matcher.claim_beyond(slot, digest, _has_no_result)):
            return later.slot, later
        return slot, node

    def _went_on_without(self, digest: str) -> bool:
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
        if node.state == "finished" and (went_on or not _found_nobody(node)):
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
            self._in_doubt(node)
        if decision == "skip":
            run.end(node, "finished", result=effect.skipped())
            return (effect.skipped(),)
        return None

    async def _act(self, node: Node, effect: Effect[R], action: Action[R]) -> R:
        run = self._run
        if effect.kind not in _HARMLESS and not effect.idempotent:
            await run.sync()
        try:
            with recorder.using(Scope(run, node, self._path)):
                result = await action()
        except Exception as error:
            if not isinstance(error, Halt) or (isinstance(error, BudgetExceeded) and effect.kind in _HARMLESS):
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
        """A record that holds no result and leaves no doubt gives way to whatever is asked now."""
        if not _has_no_result(node):
            same_kind = node.kind == kind
            asked = f"the program now asks for a {kind} ({request['name']}) instead"
            self._drifted(node, difference(node.start["request"], request) if same_kind else asked)

    def _drifted(self, node: Node, how: str) -> NoReturn:
        step, name = node if node.kind != CHAT else next(node.steps_within()), shlex.quote(self._run.name)
        self._run.stop(
            DriftError(
                f"The program has changed at step {step.id} of the run {name} ({step.title}): {how}. Undo the change, "
                f"use a new name, or keep the earlier steps with: convo runs fork {name} --at {step.id - 1} NEW_NAME"
            )
        )

    def _in_doubt(self, node: Node) -> NoReturn:
        name, request = shlex.quote(self._run.name), node.start["request"]
        detail = str(request.get("code") or request.get("arguments") or "")[:_SHOWN]
        command = f"convo runs answer {name} --step {node.id}"
        problem = (
            f"Step {node.id} of the run {name} is in doubt: the {node.title}, began and never finished, so it may or "
            f"may not have taken effect{f': {detail!r}' if detail else ''}. To retry it: {command} retry. "
            f"To skip it: {command} skip. To decide for every such step, set CONVO_IN_DOUBT to retry or skip."
        )
        self._run.stop(InDoubtError(problem, self._run.name, node.id))


def _found_nobody(node: Node) -> bool:
    return node.kind == "question" and node.end.get("result") is None


def _has_no_result(node: Node) -> bool:
    return not _has_results(node) and not node.is_in_doubt


def _has_results(node: Node) -> bool:
    steps = node.steps_within() if node.kind == CHAT else (node, *node.steps_within())
    return any(each.is_in_doubt or (each.state == "finished" and not _found_nobody(each)) for each in steps)
