"""The one loop that runs a model's calls: of registered tools, layers' actions and learned functions alike.

Whatever goes wrong in a tool is told to the model.
"""

import json
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from convo.agents._person import person_behind
from convo.io._transcript import notice
from convo.runtime._context import context_of
from convo.runtime._drive import await_if_needed, is_sync
from convo.runtime._effects import ToolCall, ToolOutcome
from convo.runtime._errors import RefuseCall, StopRun
from convo.runtime._gate import current_recorder, perform, side_by_side
from convo.runtime._messages import MessageDict, arguments_as_dict, copy_plain
from convo.runtime._text import clip
from convo.tools._tool import Tool

_WITHHELD = "Error: the call ran, but its result is withheld."
_STRING_OR_NEWLINE = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"?|\n', re.DOTALL)

_lent: ContextVar[tuple[Any, str, Tool | None]] = ContextVar("convo_lent_tool", default=(None, "", None))


class BadCall(ValueError):
    """The tool did not run, as its name or its arguments are wrong. The message is for the model."""


class ToolUse(NamedTuple):
    """A call, as the "before_tool_call" and "after_tool_call" hooks see it.

    Attributes:
        name: The tool's name.
        arguments: What it is given, by name, before they are checked against its signature.
        agent: The agent whose model made the call.
        call_id: The id that the model gave it, if any.
    """

    name: str
    arguments: dict[str, Any]
    agent: Any
    call_id: str | None


class Call(NamedTuple):
    """A call that a model asked for."""

    agent: Any  # who answers for it
    function: MessageDict  # its name and arguments, which a hook may change until `refusal` and `run` read them
    run: Callable[[], Awaitable[ToolOutcome]]
    refusal: Callable[[], Awaitable[str | None]] | None = None  # asks why it may not run
    idempotent: bool = False
    exclusive: bool = False  # whether two calls of this name must take turns
    call_id: str | None = None
    caller: Any = None  # whose model made it, if that is known and is not `agent`
    takes_context: bool = False
    manager: Any = None  # of the group in which it was made


def call_of(
    agent: Any, function: MessageDict, tool: Tool | None, run: Callable[[], Awaitable[ToolOutcome]], call_id: str | None
) -> Call:
    """A call with its tool's options. With no tool, `run` is left to say that there is none."""
    if tool is None:
        return Call(agent, function, run, call_id=call_id)

    async def ask() -> str | None:
        return await person_behind(agent).refusal_of_call(function.get("name", ""), function.get("arguments"))

    refusal = ask if tool.requires_approval else None
    return Call(agent, function, run, refusal, tool.idempotent, tool._exclusive, call_id, None, tool._takes_context)


async def perform_calls(calls: list[Call], parallel: bool | None) -> list[ToolOutcome]:
    """Hooks and approvals come first, and one at a time, so that nothing is running while a person thinks."""
    outcomes: list[ToolOutcome] = []
    try:
        jobs = [partial(_outcome, call, await _refusal(call)) for call in calls]
        outcomes = await side_by_side(jobs) if _may_overlap(calls, parallel) else await _in_order(jobs)
        for outcome in outcomes:
            if "stops" in outcome:  # only now, so that no other call is cut short
                raise StopRun(outcome["stops"])
    except StopRun as stop:
        not_run = [_failure("Error: the run was stopped before this call.") for _ in calls[len(outcomes) :]]
        stop._outcomes = outcomes + not_run
        raise
    return outcomes


@contextmanager
def lend(agent: Any, name: str, tool: Tool | None) -> Iterator[None]:
    """Let an agent run, for one call, a tool that is not in its map. `execute_function` has no parameter for that."""
    token = _lent.set((agent, name, tool))
    try:
        yield
    finally:
        _lent.reset(token)


def lent_tool(agent: Any, name: str) -> Tool | None:
    borrower, lent_name, tool = _lent.get()
    return tool if borrower is agent and lent_name == name else None


async def call_tool(agent: Any, function: MessageDict, tool: Tool | None, known: Collection[str]) -> Any:
    """The tool's result. A call that is wrong raises `BadCall`."""
    from convo.tools._signature import BadArguments

    name = function.get("name", "")
    if tool is None:
        raise BadCall(f"Function {name} not found." + (f" These exist: {', '.join(known)}." if known else ""))
    arguments = parse_arguments(name, function.get("arguments", "{}"))
    notice(f"EXECUTING FUNCTION {name}...", agent, "magenta")
    try:
        return await Tool._run(tool, arguments, agent)  # a program's subclass may have a _run of its own
    except BadArguments as error:
        raise BadCall(f"{name} did not run. Correct its arguments. {error}.") from None


def parse_arguments(name: str, raw: Any) -> dict[str, Any]:
    try:
        arguments = json.loads(raw, strict=False) if isinstance(raw, str) else raw or {}
    except ValueError as error:
        raise BadCall(f"{name} did not run: its arguments are cut off or are not valid JSON ({error}).") from None
    if not isinstance(arguments, dict):
        raise BadCall(f"{name} did not run: its arguments must be a JSON object.")
    return arguments


def on_one_line(json_text: str) -> str:
    """JSON as a model writes it, with line breaks and tabs escaped inside its strings, and no line breaks outside."""

    def mend(piece: re.Match[str]) -> str:
        return "" if piece[0] == "\n" else piece[0].replace("\n", "\\n").replace("\t", "\\t")

    return _STRING_OR_NEWLINE.sub(mend, json_text)


async def _in_order(jobs: Iterable[Callable[[], Awaitable[ToolOutcome]]]) -> list[ToolOutcome]:
    outcomes = []
    for job in jobs:
        outcomes.append(await job())
        if "stops" in outcomes[-1]:
            break
    return outcomes


async def _refusal(call: Call) -> str | None:
    """Why the call may not run. A person is asked about it as the hooks have left it."""
    if hooks := _hooks(call, "before_tool_call"):
        name = call.function.get("name", "")
        try:
            for hook in hooks:
                shown = _shown_to_hook(call, parse_arguments(name, call.function.get("arguments", "{}")))
                _take_arguments(call, hook, await await_if_needed(hook(shown)), shown)
        except BadCall as error:  # what a hook cannot read must not get past it
            return f"Error: {error}"
        except RefuseCall as refusal:
            return f"Error: {name} did not run. It was refused. {refusal}".strip()
    return await call.refusal() if call.refusal else None


def _take_arguments(call: Call, hook: object, returned: Any, shown: ToolUse) -> None:
    if not (returned is None or isinstance(returned, dict)):
        raise TypeError(f"{hook!r} must return None or a dict of arguments, not {returned!r}. Or raise RefuseCall.")
    arguments, before = shown.arguments if returned is None else returned, call.function.get("arguments", "{}")
    if arguments != parse_arguments(shown.name, before):
        from pydantic_core import to_json

        call.function["arguments"] = to_json(arguments).decode() if isinstance(before, str) else arguments


async def _outcome(call: Call, refusal: str | None) -> ToolOutcome:
    if refusal is not None:
        return _failure(refusal)
    name, arguments = call.function.get("name", ""), call.function.get("arguments")
    effect = ToolCall(call.agent, name, arguments, call.call_id, idempotent=call.idempotent)
    hook_errors: list[Exception] = []
    action = partial(_run_and_review, call, hook_errors)
    if current_recorder() is None:
        outcome = await perform(effect, action)
    else:
        from convo.journal._context import perform_with_context

        outcome = await perform_with_context(effect, action, context_of(call.agent))
    if hook_errors:
        raise hook_errors[0]
    return outcome


async def _run_and_review(call: Call, hook_errors: list[Exception]) -> ToolOutcome:
    """This is inside the step, so no event or journal has a result before the hooks have had it.

    The tool has run whatever they raise, so the step must finish all the same. Their errors are for afterwards.
    """
    try:
        return await _reviewed(call, await call.run(), hook_errors)
    except StopRun as stop:
        return _failure(f"Error: the run was stopped. {stop}".strip()) | {"stops": str(stop)}


async def _reviewed(call: Call, outcome: ToolOutcome, hook_errors: list[Exception]) -> ToolOutcome:
    try:
        for hook in _hooks(call, "after_tool_call"):
            from convo.tools._results import result_text

            shown = _shown_to_hook(call, arguments_as_dict(call.function.get("arguments")))
            if (returned := await await_if_needed(hook(shown, outcome["output"]))) is not None:
                outcome["output"] = clip(result_text(returned))
    except StopRun:
        raise
    except RefuseCall as refusal:
        return _failure(f"{_WITHHELD} {refusal}".strip())
    except Exception as error:
        hook_errors.append(error)
        return _failure(_WITHHELD)
    return outcome


def _hooks(call: Call, moment: str) -> list[Callable[..., Any]]:
    """Those of the agent that made the call, of the one that runs it, and of their group's manager; each once."""
    hooks: list[Callable[..., Any]] = []
    for agent in (call.caller, call.agent, call.manager):
        hooks += [hook for hook in getattr(agent, "hook_lists", {}).get(moment, ()) if hook not in hooks]
    return hooks


def _shown_to_hook(call: Call, arguments: dict[str, Any]) -> ToolUse:
    return ToolUse(call.function.get("name", ""), copy_plain(arguments), call.caller or call.agent, call.call_id)


def _failure(output: str) -> ToolOutcome:
    return ToolOutcome(succeeded=False, output=output, next_speaker=None)


def _may_overlap(calls: list[Call], parallel: bool | None) -> bool:
    exclusive = [call.function.get("name") for call in calls if call.exclusive]
    if len(set(exclusive)) < len(exclusive) or any(call.takes_context for call in calls):
        return False
    return not is_sync() if parallel is None else parallel
