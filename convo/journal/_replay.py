"""Answers each request of the program from the journal, or else performs and records it, as `_rules` decides."""

import itertools
import json
import threading
from asyncio import CancelledError
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, NoReturn, TypeVar, cast
from weakref import WeakKeyDictionary

from convo.journal._errors import DriftError, doubt_error, drift_error, waiting_error
from convo.journal._failures import describe_failure, present_limits, recorded_failure
from convo.journal._format import CHAT, ROOT, Node, Record
from convo.journal._matching import Ambiguous, Drift, Lane, Match, Matcher
from convo.journal._requests import LastCalls, Request
from convo.journal._rules import Verdict, note_origin, verdict_on, verdict_without_setback
from convo.journal._run import Run, places
from convo.journal._timeouts import be_cancelled_again, hold_last_result, hold_new_work
from convo.runtime._budget import active_budgets, check_time
from convo.runtime._chat import charge, noted_stop
from convo.runtime._effects import Action, Branch, Effect, ModelCall, Question, Step, recorder
from convo.runtime._errors import BudgetExceeded, Halt, JournalError
from convo.runtime._events import is_withheld
from convo.runtime._jobs import Job, current_job, working_on
from convo.runtime._messages import copy_plain
from convo.runtime._secrets import restore

R = TypeVar("R")

_SAFE_TO_REPEAT = ("model", "question")  # asking again changes nothing in the world
_NO_RESULT: Any = object()

_making_a_part = threading.Lock()


class Scope:
    """Records and replays what happens directly inside one run, chat or tool."""

    def __init__(self, run: Run, node: Node, around: tuple[Node, ...] = (), job: Job | None = None) -> None:
        self.prompt_edition = run.history.prompt_edition
        self.parks = run.always_waits
        self.place = run.place if node.id == ROOT else next(places)
        self._run = run
        self._node = node
        self._path = (*around, node)
        self._job = job or current_job()
        self._messages = itertools.count(1)
        self._last_message = 0
        self._budgets: dict[str, int] = {}
        self._made_last_calls: LastCalls | None = None
        self._made_matcher: Matcher | None = None

    @property
    def _matcher(self) -> Matcher:
        """Made on first use, since most steps have nothing inside."""
        if self._made_matcher is None:
            with _making_a_part:
                self._made_matcher = self._made_matcher or Matcher(self._run, self._node, self.place, self._job)
        return self._made_matcher

    @property
    def _last_calls(self) -> LastCalls:
        if self._made_last_calls is None:
            with _making_a_part:
                if self._made_last_calls is None:
                    self._made_last_calls = WeakKeyDictionary()
        return self._made_last_calls

    async def perform(self, effect: Effect[R], action: Action[R]) -> R:
        try:
            return await self._perform(effect, action)
        except JournalError:
            await self._run.let_others_finish(self._path)
            raise

    @asynccontextmanager
    async def chat(self, sender: Any, recipient: Any, opening: Any) -> AsyncIterator[bool]:
        run = self._run
        try:
            lane = self._lane()
            node = await self._chat_node(lane, run.fingerprints.of_chat(sender, recipient, opening))
            scope = Scope(run, node, self._path)
            try:
                with recorder.using(scope, inherited=not run.is_version_1):
                    yield node.state == "finished"
            except (Exception, CancelledError) as error:
                self._note_setback(node, error, is_recorded=node.stands or node.state == "finished")
                raise
            if left := scope._matcher.left_out():
                self._stop_for_drift(left, f"the chat between {sender.name} and {recipient.name} now ends before it")
            if node.state == "finished":
                await hold_last_result(self._run, self._matcher, lane, node)
            elif noted_stop() not in ("budget", "no_human"):  # such a chat may go on in the next run
                run.note("finished", node)
        except JournalError:
            await run.let_others_finish(self._path)
            raise

    def message(self, sender: str, recipient: str, message: dict[str, Any]) -> bool:
        self._last_message = number = next(self._messages)
        if number <= self._node.messages:
            return True
        record = {"type": "message", "parent": self._node.id, "from": sender, "to": recipient, "message": message}
        self._run.write(record | _withheld_mark())
        return False

    def has_next_message(self) -> bool:
        return self._last_message < self._node.messages

    def branches(self, branches: Sequence[Branch[R]]) -> Sequence[Branch[R]]:
        if len(branches) == 1:
            return branches

        async def in_lane(lane: Lane, branch: Branch[R]) -> R:
            with working_on(Job()):
                self._matcher.enter(lane)
                return await branch()

        return [partial(in_lane, *pair) for pair in zip(self._matcher.fork(len(branches)), branches, strict=True)]

    def note_spending(self) -> None:
        self._run.note("spent", self._node)

    def budget_tag(self) -> str:
        lane = self._matcher.lane().name
        self._budgets[lane] = self._budgets.get(lane, 0) + 1
        return f"{self._node.id}:{lane}:{self._budgets[lane]}"

    def covers_this_process(self) -> bool:
        if not self._run.is_inherited:
            return True
        if any(node.kind != CHAT for node in self._path):
            return False
        raise JournalError(
            f"This process was forked inside the run {self._run.name!r}, and cannot share its journal. Open a run of "
            "its own in it, with convo.durable(name); or use threads; or make the whole pool one convo.step."
        )

    def _lane(self) -> Lane:
        self._run.check_not_stopped()
        return self._matcher.lane()

    async def _perform(self, effect: Effect[R], action: Action[R]) -> R:
        run, lane = self._run, self._lane()
        request = run.fingerprints.of(effect, self._last_calls)
        if isinstance(effect, Question) and effect.optional and self._was_skipped_before(lane, request):
            return cast("R", None)
        if run.history.edited and self._matcher.pass_over_file_notes(lane, request):
            return await action()
        record, replaces = await self._match(lane, request)
        known_budgets = run.restore_budgets(record)
        if record is not None and (result := await self._replay(lane, record, effect, known_budgets)) is not _NO_RESULT:
            return cast("R", result)
        await self._before_new_work(lane, request, is_new=record is None)
        if run.replay_only:
            name = request.whole["name"]
            run.stop(DriftError(f"The run {run.name!r} has no result for this {effect.kind} step: {name}."))
        if not isinstance(effect, Step):
            check_time(active_budgets())  # before it is on record as started
        idempotent = effect.idempotent or effect.kind in _SAFE_TO_REPEAT
        node = run.start(self._start_record(lane, request) | {"idempotent": idempotent}, record or replaces)
        is_in_doubt = record is None and isinstance(effect, Step) and effect.may_have_begun and not idempotent
        if is_in_doubt and self._resolve_doubt(node) is Verdict.SKIP:
            return cast("R", self._skip(node, effect))
        run.under_way.add(node)
        try:
            return await self._act(node, effect, action, request, needs_sync=not idempotent)
        finally:
            run.under_way.discard(node)

    async def _chat_node(self, lane: Lane, request: Request) -> Node:
        run = self._run
        node, replaces = await self._match(lane, request)
        run.restore_budgets(node)
        if node is None:
            await self._before_new_work(lane, request, is_new=True)
            return run.start(self._start_record(lane, request), replaces)
        verdicts = (verdict_on(step, limits=present_limits()) for step in node.steps_within())
        is_open = node.state != "finished" and not node.stands
        if node.lane != lane.name and is_open and all(each is Verdict.PERFORM for each in verdicts):
            return run.start(self._start_record(lane, request), node)  # it came to nothing, and is now this job's
        if (node.state == "failed" or node.cancellation) and not node.stands:
            run.note("resumed", node)
        return node

    async def _match(self, lane: Lane, request: Request) -> Match:
        try:
            return await self._matcher.match(lane, request)
        except Drift as drift:
            node = drift.args[0]
            self._stop_for_drift(node, self._run.fingerprints.difference(node, request))
        except Ambiguous as ambiguous:
            self._stop_for_drift(
                ambiguous.args[0],
                "jobs that run side by side make equal requests, and have not come to them as they did before, so "
                "convo cannot tell whose result this is",
                remedy="Run it again, or tell the requests apart",
            )

    def _start_record(self, lane: Lane, request: Request) -> Record:
        since = {"since": lane.since} if lane.since else {}
        return {**request.fields, "parent": self._node.id, "lane": lane.name, **since, **_withheld_mark()}

    def _was_skipped_before(self, lane: Lane, request: Request) -> bool:
        """Whether the recorded run passed this point without asking this optional question."""
        if (upcoming := self._matcher.upcoming(lane)) is not None:
            return bool(upcoming.start["digest"] != request.fields["digest"])
        return self._run.replay_only or self._node.state == "finished"

    async def _replay(self, lane: Lane, node: Node, effect: Effect[Any], known_budgets: int) -> Any:
        """The recorded result, or `_NO_RESULT` if the effect is to be done now."""
        run = self._run
        verdict = verdict_on(node, replay_only=run.replay_only, idempotent=effect.idempotent, limits=present_limits())
        if verdict is Verdict.CANCELLATION:
            await be_cancelled_again(run, node)
            verdict = verdict_without_setback(node, idempotent=effect.idempotent)
        if verdict is Verdict.DOUBT:
            verdict = self._resolve_doubt(node)
        if verdict is Verdict.PERFORM:
            return _NO_RESULT
        if verdict is Verdict.SKIP:
            return self._skip(node, effect)
        await self._take_turn(lane, node)
        if verdict is Verdict.FAILURE:
            note_origin(error := recorded_failure(node.end), run.name, node)
            run.replayed_setbacks.append(node.id)
            raise error
        if node.cancellation:
            run.note("resumed", node)
        _count_usage(node, effect, known_budgets)
        return self._result_of(node, effect)

    async def _take_turn(self, lane: Lane, node: Node) -> None:
        try:
            await self._run.order.turn_to_end(node)
            await hold_last_result(self._run, self._matcher, lane, node)
        except CancelledError:
            self._run.withheld.append(node)
            raise
        finally:
            self._run.reach(node.end_line)

    async def _before_new_work(self, lane: Lane, request: Request, *, is_new: bool) -> None:
        run = self._run
        await hold_new_work(run, self._matcher, lane, self._node)
        await run.order.replay_to_settle()
        run.check_not_stopped()
        name = request.whole["name"]
        if request.identity is not None:
            for doubt in run.identities.doubts_about(name, request.identity, run.fingerprints.key(request.fields)):
                run.warn(doubt)
        if is_new and self._matcher.has_a_twin(lane, request):
            run.warn(
                f"Jobs that run side by side make equal requests ({name!r}), which convo can tell apart only by the "
                "order in which the jobs were started. If that may vary, or they take their work from a queue, give "
                "each step a key=, or each chat a keyword of your own such as sample=3."
            )

    def _result_of(self, node: Node, effect: Effect[Any]) -> Any:
        if "keys" not in node.end:
            return copy_plain(node.end["result"])
        text, is_whole = restore(json.dumps(node.end["result"]), node.end["keys"])
        if not is_whole and isinstance(effect, Step) and effect.call is not None:
            self._stop_for_drift(
                node, "its result holds a key, which is not stored, and which this process lacks", remedy="Set that key"
            )
        return json.loads(text)

    def _skip(self, node: Node, effect: Effect[R]) -> R | None:
        self._run.note("finished", node, result=effect.skipped())
        return effect.skipped()

    async def _act(self, node: Node, effect: Effect[R], action: Action[R], request: Request, *, needs_sync: bool) -> R:
        run, began = self._run, False
        try:
            if needs_sync:
                await run.sync()
            began = True
            watching = run.identities.watching(request.identity) if request.identity else nullcontext()
            with watching, recorder.using(Scope(run, node, self._path), inherited=not run.is_version_1):
                result = await action()
        except (Exception, CancelledError) as error:
            self._note_setback(node, error, began=began, **self._changes(request))
            raise
        if result is None and isinstance(effect, Question) and (effect.waits or run.always_waits):
            run.note("waiting", node, approval=effect.approval)
            await run.sync()
            run.stop(waiting_error(run.name, node, effect.prompt))
        try:
            await run.finish(node, result=result, **self._changes(request))
        except CancelledError as error:  # it is finished, but the program never learns so
            self._note_setback(node, error)
            raise
        return result

    def _changes(self, request: Request) -> Record:
        changed = request.identity and self._run.identities.changed_by(request.identity)
        return {"began_as": changed} if changed else {}

    def _note_setback(
        self, node: Node, error: BaseException, *, is_recorded: bool = False, began: bool = True, **fields: Any
    ) -> None:
        """A `Halt` is none: it stops the run, and says nothing about the step that it passes through."""
        is_refusal = isinstance(error, BudgetExceeded) and node.kind in _SAFE_TO_REPEAT
        if (isinstance(error, Halt) and not is_refusal) or self._run.is_inherited:
            return
        note_origin(error, self._run.name, node)
        if is_recorded:
            return
        if isinstance(error, Exception):
            self._run.note("failed", node, **describe_failure(error), **fields)
        else:
            self._run.note_cancellation(node, began=began)

    def _stop_for_drift(self, node: Node, how: str, remedy: str = "Undo the change") -> NoReturn:
        self._run.stop(drift_error(self._run.name, node, how, remedy, edited=self._run.history.edited))

    def _resolve_doubt(self, node: Node) -> Verdict:
        if self._run.in_doubt == "stop":
            self._run.stop(doubt_error(self._run.name, node))
        return Verdict.SKIP if self._run.in_doubt == "skip" else Verdict.PERFORM


def _withheld_mark() -> Record:
    """Tells those who show a journal to others that a guardrail or a hook may have replaced what the record holds."""
    return {"withheld": True} if is_withheld() else {}


def _count_usage(node: Node, effect: Effect[Any], known_budgets: int) -> None:
    """Count a replayed call in the budgets that are new. A tool is not entered again, so its calls count here."""
    for each in (node, *node.steps_within()):
        if each.kind == "model" and each.state == "finished":
            for budget in active_budgets()[known_budgets:]:
                budget._charge(each.end["result"]["usage"])
            if node.kind != "model":
                charge(each.end["result"]["usage"])
    if isinstance(effect, ModelCall):
        for budget in active_budgets():
            budget._learn(effect, node.end["result"]["usage"])
