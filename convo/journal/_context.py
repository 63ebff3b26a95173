"""What a tool did to the context variables, stored with its result, since a replayed tool does not run."""

import json
import warnings
from typing import Any

from convo.journal._values import Unstorable, from_stored, to_stored
from convo.runtime._context import ContextVariables
from convo.runtime._effects import Action, ToolCall, ToolOutcome
from convo.runtime._errors import JournalError
from convo.runtime._gate import perform

_STORABLE = "Keep plain values, dataclasses or pydantic models in context variables"


async def perform_with_context(effect: ToolCall, action: Action[ToolOutcome], context: ContextVariables) -> ToolOutcome:
    has_run = False

    async def run_and_compare() -> ToolOutcome:
        nonlocal has_run
        has_run, values, before = True, context.to_dict(), _stored(context)
        outcome = await action()
        after = _stored(context)
        for key in [key for key in context.data if key not in after]:
            _check_unstorable(effect.tool, key, context[key], is_new=values.get(key) is not context[key])
        changed = [[to_stored(key), json.loads(text)] for key, text in after.items() if before.get(key) != text]
        removed = [to_stored(key) for key in values if key not in context]
        return outcome | {"context": {"set": changed, "removed": removed}} if changed or removed else outcome

    outcome = await perform(effect, run_and_compare)
    if not has_run:
        apply_context_changes(outcome, context)
    return outcome


def apply_context_changes(outcome: ToolOutcome, context: ContextVariables) -> None:
    """Do to `context` what the tool with this stored outcome did."""
    if changes := outcome.get("context"):
        for key in from_stored(changes["removed"]):
            context.remove(key)
        context.update(dict(from_stored(changes["set"])))


def _stored(context: ContextVariables) -> dict[str, str]:
    """The variables that can be stored, each as JSON text, in which 1, 1.0 and True differ."""
    stored = {}
    for key, value in list(context):
        try:
            stored[key] = json.dumps(to_stored(value))
        except Unstorable:
            continue
    return stored


def _check_unstorable(tool: str, key: str, value: Any, *, is_new: bool) -> None:
    """One that the program put there, such as a connection, is there again in a resumed run."""
    what = f"the context variable {key!r}, a {type(value).__name__}"
    if is_new:
        raise JournalError(
            f"The tool {tool!r} has run, but it set {what}, which cannot be stored. {_STORABLE}. The step is in doubt "
            "until you say to retry or skip it."
        )
    warnings.warn(f"A resumed run will not restore what tools do to {what}. {_STORABLE}.", stacklevel=1)
