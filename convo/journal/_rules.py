"""The rules of a durable run. docs/durable-runs.md has them under "What convo promises".

1. No finished effect happens again.
2. A recorded result goes only to the same request: the same function, receiver and arguments, by value.
3. A replayed value equals the first one, type included.
4. A run that ended in an error can go on once the cause is gone. A finished run replays as it ran, failures and
   timeouts included.
5. Where convo cannot tell two requests apart or cannot store a value faithfully, it says so at the first run, and
   never picks one.
6. A forked child is refused, unless it opens a run of its own.
7. Reading and replay need no lock and no write access.

This file decides what becomes of each record (1 and 4), and does no I/O. `_requests` and `_identity` say which requests
are the same and `_matching` finds their records (2 and 5). `_values` and `_failures` store what came back (3 and 5).
`_run` keeps 6, and `_store` 7.

A setback is a failure, a cancellation, or a question that found nobody. It *stands*, and is replayed, if the program
has built on it. Otherwise, or if it is what ended the run, the step is tried again. What the program did in reply to
such a fatal setback is its *aftermath*: that is never done twice, but need not be asked for again.
"""

from bisect import bisect
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from operator import itemgetter

from convo.journal._format import CHAT, ROOT, History, Node, Record, lanes_above
from convo.runtime._errors import Halt

_BUDGET_REFUSAL = "convo.runtime._errors:BudgetExceeded"
_RECORDS = "_convo_records"  # an attribute of an error


class Verdict(Enum):
    """What a request gets, once its record is found."""

    RESULT = auto()
    FAILURE = auto()
    CANCELLATION = auto()  # it waits until the program gives up on it again
    DOUBT = auto()
    SKIP = auto()
    PERFORM = auto()


def verdict_on(node: Node, *, replay_only: bool = False, idempotent: bool = False, limits: object = ()) -> Verdict:
    """The other arguments are about the present request: `limits` are those of the budgets around it."""
    stands = node.stands or replay_only
    if node.cancellation and stands:
        return Verdict.CANCELLATION
    if node.state == "failed" and (stands or node.end.get("limits") == limits):  # a budget's spending only grows
        return Verdict.FAILURE
    if node.state == "finished" and stands:
        return Verdict.RESULT
    return verdict_without_setback(node, idempotent=idempotent)


def verdict_without_setback(node: Node, *, idempotent: bool) -> Verdict:
    if node.state == "finished" and not _found_nobody(node):
        return Verdict.RESULT
    if node.state == "skip":
        return Verdict.SKIP
    return Verdict.DOUBT if node.may_have_taken_effect and not idempotent else Verdict.PERFORM


def has_results(node: Node) -> bool:
    """Whether it, or anything in it, has had an effect or may have."""
    has_own = node.may_have_taken_effect or (node.state == "finished" and not _found_nobody(node))
    return (has_own and node.kind != CHAT) or any(map(has_results, node.children))


def is_binding(node: Node) -> bool:
    """Whether the program has drifted if it asks for something new without first asking for this."""
    return not node.aftermath_of and has_results(node)


def is_in_doubt(node: Node) -> bool:
    return verdict_on(node) is Verdict.DOUBT


def judged_history(records: Iterable[Record]) -> History:
    """The history in `records`, with `stands` and `aftermath_of` set on its nodes."""
    history = History(records)
    fatal = set()
    for node, setback_line, line in history.taken_back:
        fatal.add((node, setback_line))
        for later in history.nodes[node.start["parent"]].children:
            if setback_line < later.line < line and comes_after(later, node.lane, setback_line):
                later.aftermath_of += (node.id,)
    for parent in history.nodes.values():  # each comes before its children
        if setbacks := list(filter(_is_setback, parent.children)):
            followers = _Followers(parent, history.attempts)
            for node in setbacks:
                is_built_on = followers.follow(node) or _is_settled(node, parent, history)
                node.stands = is_built_on and (node, node.end_line) not in fatal
    return history


def _is_setback(node: Node) -> bool:
    return node.state == "failed" or node.cancellation is not None or _found_nobody(node)


def _found_nobody(node: Node) -> bool:
    return node.kind == "question" and node.state == "finished" and node.end["result"] is None


def _is_settled(node: Node, parent: Node, history: History) -> bool:
    """Whether the chat, tool or run around a setback came to its end all the same."""
    if parent.id != ROOT:
        return parent.state == "finished" or parent.stands
    may_go_on = _found_nobody(node) or _BUDGET_REFUSAL in node.end.get("error", ())
    return history.finished_line > node.end_line and not may_go_on


def comes_after(node: Node, lane: str, line: int) -> bool:
    """Whether `node`'s job could know of what happened in `lane` at `line`. Jobs that ran beside it could not."""
    knowing = [lane, *lanes_above(lane)]
    return node.lane in knowing or any(since >= line for starter, since in node.since.items() if starter in knowing)


class _Followers:
    """Answers `comes_after` for all the results within one parent at once, since a pool may have many setbacks.

    Only the attempt in which a setback happened counts. A later one that had not replayed it cannot have built on it.
    """

    def __init__(self, parent: Node, attempts: list[int]) -> None:
        self._attempts = attempts
        self._last_message = parent.last_message_line
        # By attempt and lane: the last line at which a step was begun, and at which a job was started.
        self._last: dict[tuple[int, str], int] = {}
        self._last_binding: dict[tuple[int, str], int] = {}
        self._latest_job: dict[tuple[int, str], int] = {}
        starts = [(line, node) for node in filter(has_results, parent.children) for line in node.start_lines]
        for line, node in sorted(starts, key=itemgetter(0)):
            attempt = bisect(attempts, line)
            self._last[attempt, node.lane] = line
            if not node.aftermath_of:
                self._last_binding[attempt, node.lane] = line
                for lane, since in node.since.items():
                    self._latest_job[attempt, lane] = max(since, self._latest_job.get((attempt, lane), 0))

    def follow(self, setback: Node) -> bool:
        attempt = bisect(self._attempts, setback.end_line)
        own, above = (attempt, setback.lane), [(attempt, lane) for lane in lanes_above(setback.lane)]
        lines = [self._last.get(own, 0), self._last_message, *(self._last_binding.get(each, 0) for each in above)]
        latest_job = max(self._latest_job.get(each, 0) for each in (own, *above))
        return max(lines) > setback.end_line or latest_job >= setback.end_line


def note_origin(error: BaseException, run: str, node: Node) -> None:
    """Note on `error` that it has left this step or chat."""
    path = vars(error).setdefault(_RECORDS, {}).setdefault(run, [])
    if path and path[-1][1] != node.id:  # the same error object, raised anew
        path.clear()
    path.append((node.id, node.start["parent"]))


def causes_of(error: BaseException | None, run: str) -> list[int]:
    """The steps and chats whose setback is `error`, or was being handled when `error` was raised."""
    return sorted(set(_causes(error, run, set())))


def _causes(error: BaseException | None, run: str, seen: set[int]) -> Iterator[int]:
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    own = [node_id for node_id, _ in vars(error).get(_RECORDS, {}).get(run, ())]
    yield from own
    # A step's failure has its own cause. So has an interruption, whatever the program was handling at the time.
    if any(node_id > 0 for node_id in own):
        return
    earlier = error.__cause__ or error.__context__
    if isinstance(error, KeyboardInterrupt | Halt) and isinstance(earlier, Exception):
        return
    for inner in (earlier, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())):
        yield from _causes(inner, run, seen)


def is_note_of_origin(attribute: str) -> bool:
    return attribute == _RECORDS
