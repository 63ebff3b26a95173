"""The one loop that runs a model's calls: of registered tools, layers' actions and learned functions alike.

Whatever goes wrong in a tool is told to the model.
"""

import json
import re
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, NamedTuple

from convo.agents._person import person_behind
from convo.io._transcript import notice
from convo.runtime._drive import is_sync
from convo.runtime._effects import ToolCall, ToolOutcome
from convo.runtime._gate import perform, side_by_side
from convo.runtime._messages import MessageDict
from convo.tools._tool import Tool

_STRING_OR_NEWLINE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|\n', re.DOTALL)


class BadCall(ValueError):
    """The tool did not run, as its name or its arguments are wrong. The message is for the model."""


class Call(NamedTuple):
    """A call that a model asked for."""

    agent: Any  # who answers for it
    function: MessageDict  # its name and arguments
    run: Callable[[], Awaitable[ToolOutcome]]
    refusal: Callable[[], Awaitable[str | None]] | None = None  # asks why it may not run
    idempotent: bool = False
    exclusive: bool = False  # whether two calls of this name must take turns
    call_id: str | None = None


def call_of(
    agent: Any, function: MessageDict, tool: Tool | None, run: Callable[[], Awaitable[ToolOutcome]], call_id: str | None
) -> Call:
    """A call with its tool's options. With no tool, `run` is left to say that there is none."""
    if tool is None:
        return Call(agent, function, run, call_id=call_id)
    refusal = partial(person_behind(agent).refusal_of_call, function.get("name", ""), function.get("arguments"))
    return Call(
        agent, function, run, refusal if tool.requires_approval else None, tool.idempotent, tool._exclusive, call_id
    )


async def perform_calls(calls: list[Call], parallel: bool | None) -> list[ToolOutcome]:
    """Approvals come first, and one at a time, so that nothing is running while a person thinks."""
    jobs = [partial(_outcome, call, await call.refusal() if call.refusal else None) for call in calls]
    return await side_by_side(jobs) if _may_overlap(calls, parallel) else [await job() for job in jobs]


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


async def _outcome(call: Call, refusal: str | None) -> ToolOutcome:
    if refusal is not None:
        return ToolOutcome(succeeded=False, output=refusal, next_speaker=None)
    name, arguments = call.function.get("name", ""), call.function.get("arguments")
    return await perform(ToolCall(call.agent, name, arguments, call.call_id, idempotent=call.idempotent), call.run)


def _may_overlap(calls: list[Call], parallel: bool | None) -> bool:
    exclusive = [call.function.get("name") for call in calls if call.exclusive]
    if len(set(exclusive)) < len(exclusive):
        return False
    return not is_sync() if parallel is None else parallel
