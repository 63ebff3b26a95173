"""Makes a recorded timeout happen again. Only the program can fire it, so the replay waits until the program does."""

import logging
import math
import time
from asyncio import CancelledError
from collections.abc import Callable

from convo.journal import _order
from convo.journal._format import CHAT, ROOT, Node
from convo.journal._matching import Lane, Matcher
from convo.journal._rules import note_origin
from convo.journal._run import Run
from convo.runtime._drive import is_sync


async def be_cancelled_again(run: Run, node: Node) -> None:
    """Returns if that takes much longer than the run had taken by then: the program has dropped its timeout."""
    assert node.cancellation is not None
    seconds = node.cancellation["after"] + _order.PATIENCE_SECONDS - _seconds_waited_within(run, node)
    try:
        await _wait(run, node, lambda: False, seconds)
    except CancelledError as error:
        note_origin(error, run.name, node)
        run.replayed_setbacks.append(node.id)
        raise
    finally:
        run.reach(node.end_line)
    run.check_not_stopped()


def _seconds_waited_within(run: Run, node: Node) -> float:
    """The time since the first wait in this step or chat. A timeout around it has been running for at least as long."""
    now, around = time.monotonic(), node
    while around.id != ROOT:
        run.first_waits.setdefault(around.id, now)
        around = run.history.nodes[around.start["parent"]]
    return now - run.first_waits[node.id]


async def hold_last_result(run: Run, matcher: Matcher, lane: Lane, node: Node) -> None:
    """A thread cannot be cancelled. If the program went on without it, it ends only once that has happened again."""
    if is_sync():
        await _be_overtaken_again(run, matcher, lane, node.end_line)


async def hold_new_work(run: Run, matcher: Matcher, lane: Lane, parent: Node) -> None:
    """A job may come to something new only because a replay is quick, where a timeout had stopped it between steps."""
    if parent.cancellation and (parent.stands or run.replay_only):
        await be_cancelled_again(run, parent)
    await _be_overtaken_again(run, matcher, lane, math.inf)
    if lane.records and lane.since and parent.id == ROOT and run.history.finished_line == run.history.lines:
        await run.order.wait_for_others(lambda: run.halt)  # the program may have ended without waiting for this job


async def _be_overtaken_again(run: Run, matcher: Matcher, lane: Lane, before_line: float) -> None:
    if node := matcher.overtaker(lane, before_line):
        steps = (step for each in lane.records for step in (each.steps_within() if each.kind == CHAT else [each]))
        seconds = sum(step.seconds for step in steps) + max(run.order.patience, 0)
        await _wait(run, lane.records[-1], lambda: matcher.is_taken(node), seconds)


async def _wait(run: Run, node: Node, has_gone_on: Callable[[], bool], seconds: float) -> None:
    def is_over() -> bool:
        return has_gone_on() or run.halt is not None

    quietly = min(seconds, _order.PATIENCE_SECONDS)
    if not await _order.wait_until(is_over, quietly) and seconds > quietly:
        logging.getLogger("convo").warning(
            "The program did not wait for the %s when it was recorded. Waiting up to %.0f s for it to go on again.",
            node.title if node.kind != CHAT else "chat",
            seconds - quietly,
        )
        await _order.wait_until(is_over, seconds - quietly)
