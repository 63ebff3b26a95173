"""Runs code through the gate, so that it is journalled, budgeted and reported like any other effect.

It also tells the model when a kernel lacks the variables of earlier blocks:

    mark_state_lost(executor)   they are gone, as after a restart: the output of the next run says so
    mark_state_kept(executor)   this very kernel ran the steps that are about to be replayed, so say nothing
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from convo.coding._live_output import LiveOutput
from convo.coding._run_context import RunContext, run_context, view_draws_charts
from convo.runtime._drive import run_blocking
from convo.runtime._effects import CodeOutcome, CodeRun
from convo.runtime._events import CodeOutputDelta, emit
from convo.runtime._gate import current_recorder, perform, prompt_edition, reported_step

_STATE_LOST = (
    "[The program was restarted, so the variables and imports of earlier blocks are gone. "
    "Files are still there. Define again whatever you need.]\n"
)

_missing_state: WeakSet[Any] = WeakSet()  # kernels that lack variables which the model expects
_kept_state: WeakSet[Any] = WeakSet()


def mark_state_lost(executor: Any) -> None:
    """Have the model told, at its next run of code, that its variables are gone. This stops no kernel.

    It does nothing for an executor that keeps no variables.
    """
    if keeps_state(executor):
        _missing_state.add(executor)


def mark_state_kept(executor: Any) -> None:
    """From now on, do not take a replayed step for lost variables. It does not undo `mark_state_lost`."""
    if keeps_state(executor):
        _kept_state.add(executor)


async def run_through_gate(
    effect: CodeRun, executor: Any, run: Callable[[], CodeOutcome], *, in_team: bool = False
) -> CodeOutcome:
    """Code that is run `in_team` leaves no scripts, and its outcome has its charts."""
    replayed = True
    is_recorded = current_recorder() is not None

    async def act() -> CodeOutcome:
        nonlocal replayed
        replayed = False
        context, work = RunContext(removes_scripts=in_team, finds_charts=in_team and prompt_edition() >= 4), run
        if (step_id := reported_step(effect)) is not None:
            context.live = LiveOutput(
                lambda text: emit(CodeOutputDelta(agent=effect.agent, step_id=step_id, text=text))
            )
        if context.live or context.finds_charts or is_recorded:
            work = partial(_noting_files, run, effect, executor, context)
        outcome = await run_blocking(partial(_run_in, context, work), cancellable=True)
        if keeps_state(executor) and executor in _missing_state:
            _missing_state.discard(executor)
            outcome["output"] = _STATE_LOST + outcome["output"]
        return outcome

    outcome = await perform(effect, act)
    if keeps_state(executor) and replayed and executor not in _kept_state:
        mark_state_lost(executor)
    return outcome


def keeps_state(executor: Any) -> bool:
    return bool(getattr(executor, "keeps_state", False))


def _run_in(context: RunContext, run: Callable[[], CodeOutcome]) -> CodeOutcome:
    token = run_context.set(context)
    try:
        return run()
    finally:
        run_context.reset(token)
        if context.live:
            context.live.close()


def _noting_files(run: Callable[[], CodeOutcome], effect: CodeRun, executor: Any, context: RunContext) -> CodeOutcome:
    from convo.coding._new_files import FolderWatch, charts_among, named_scripts

    if not isinstance(work_dir := getattr(executor, "work_dir", None), str | os.PathLike):
        return run()
    watch = FolderWatch(Path(work_dir))
    context.drawn_folder = watch.folder if view_draws_charts.get() else None
    outcome = run()
    scripts = list(named_scripts(effect.languages, effect.code))
    if getattr(executor, "functions", None):
        scripts.append(f"{getattr(executor, 'functions_module', '')}.py")
    outcome["files"] = watch.changes(displayed=context.displayed, scripts=scripts)
    outcome["folder"] = str(watch.folder)
    if context.finds_charts and (charts := charts_among(outcome["files"], watch.folder)):
        outcome["charts"] = charts
    return outcome
