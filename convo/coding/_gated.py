"""Runs code through the gate, so that it is journalled and budgeted like any other effect."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from convo.runtime._drive import run_blocking
from convo.runtime._effects import CodeOutcome, CodeRun
from convo.runtime._gate import perform

_STATE_LOST_ON_RESUME = (
    "[The program was restarted, so the variables and imports of earlier blocks are gone. "
    "Files are still there. Define again whatever you need.]\n"
)

# Kernels that lack variables the model expects, because earlier blocks were replayed and not run.
_missing_state: WeakSet[Any] = WeakSet()


async def run_through_gate(effect: CodeRun, executor: Any, run: Callable[[], CodeOutcome]) -> CodeOutcome:
    keeps_state, replayed = getattr(executor, "keeps_state", False), True

    async def act() -> CodeOutcome:
        nonlocal replayed
        replayed = False
        outcome = await run_blocking(run, cancellable=True)
        if keeps_state and executor in _missing_state:
            _missing_state.discard(executor)
            outcome["output"] = _STATE_LOST_ON_RESUME + outcome["output"]
        return outcome

    outcome = await perform(effect, act)
    if keeps_state and replayed:
        _missing_state.add(executor)
    return outcome
