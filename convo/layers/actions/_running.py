"""Runs calls of actions in the engine's tool loop, and turns each recorded outcome into an `ActionReturn`."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self, cast

from convo.agents._conversable import ConversableAgent
from convo.agents._tool_calls import BadCall, call_of, call_tool, parse_arguments, perform_calls
from convo.layers._calls import acting_agent
from convo.layers.schema import ActionReturn, ActionStatusCode, ActionValidCode, _are_parts, _Data
from convo.runtime._effects import ToolOutcome
from convo.runtime._errors import Halt
from convo.runtime._messages import MessageDict
from convo.runtime._text import clip
from convo.tools._results import error_text, result_text
from convo.tools._tool import Tool


class ActionCall(NamedTuple):
    name: str
    arguments: Any
    tool: Tool | None  # None if no action has that name
    call_id: str | None = None
    problem: str | None = None  # why the action's parser refused the input


class ActionFailed(Exception):
    """Raised when an action returns a failure, so that it is retried and reported like any tool's error."""

    def __init__(self, problem: str, state: int) -> None:
        super().__init__(problem)
        self.state = state or ActionStatusCode.API_ERROR


class _TextOfParts(str):
    """A result in parts. It is plain text to an agent that uses the action as a tool."""

    parts: list[dict[str, str]]

    @classmethod
    def of(cls, returned: ActionReturn) -> Self:
        text = cls(returned.format_result())
        text.parts = [{"type": each["type"], "content": clip(result_text(each["content"]))} for each in returned.result]
        return text


class _Outcome(ToolOutcome, total=False):
    """A tool's outcome, with the extra fields needed to rebuild an `ActionReturn` from a journal."""

    state: int
    is_text: bool
    parts: list[dict[str, str]]


def result_or_raise(value: Any) -> Any:
    if not isinstance(value, ActionReturn):
        return value
    if value._problem:
        raise ActionFailed(value._problem, value.state)
    return _TextOfParts.of(value) if _are_parts(value.result) else value.result


def arguments_for(tool: Tool | None, given: Any) -> Any:
    """Read a dict or JSON text. For a tool that needs just one argument, the bare value will do."""
    arguments = {} if given in (None, "") else parse_if_json(given)
    schema = tool.schema["function"]["parameters"] if tool else {}
    wanted = schema.get("required") or list(schema.get("properties", ()))
    is_broken = isinstance(arguments, str) and arguments.startswith('{"')
    if not isinstance(arguments, dict) and len(wanted) == 1 and not is_broken:
        return {wanted[0]: arguments if isinstance(arguments, str) else given}
    return arguments


async def run_calls(calls: Sequence[ActionCall], known: Collection[str], runner: object) -> list[ActionReturn]:
    """Run `calls` for the acting agent, or else in the name of `runner`. A bad name is answered with the `known`."""
    agent = acting_agent.get() or ConversableAgent(type(runner).__name__, llm_config=False, silent=True)
    functions = [{"name": each.name, "arguments": each.arguments} for each in calls]  # which tool hooks may edit
    prepared = [
        call_of(agent, function, call.tool, partial(_attempt, agent, call, function, known), call.call_id)
        for call, function in zip(calls, functions, strict=True)
    ]
    outcomes = await perform_calls(prepared, agent.parallel_tools)
    return [
        _action_return(call._replace(arguments=function["arguments"]), cast("_Outcome", outcome))
        for call, function, outcome in zip(calls, functions, outcomes, strict=True)
    ]


def parse_if_json(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value, strict=False)
    return value


async def _attempt(agent: Any, call: ActionCall, function: MessageDict, known: Collection[str]) -> _Outcome:
    try:
        if call.problem is not None:
            raise BadCall(f"{call.name} did not run. {call.problem}")
        if translate := getattr(call.tool, "_from_lagent_arguments", None):
            function = function | {"arguments": translate(parse_arguments(call.name, function["arguments"]))}
        value = result_or_raise(await call_tool(agent, function, call.tool, known))
        output = clip(result_text(value))
    except Halt:
        raise
    except (Exception, SystemExit) as error:
        default = ActionStatusCode.ARGS_ERROR if isinstance(error, BadCall) else ActionStatusCode.API_ERROR
        state = error.state if isinstance(error, ActionFailed) else default
        return _Outcome(succeeded=False, output=clip(error_text(error)), next_speaker=None, state=state)
    outcome = _Outcome(succeeded=True, output=output, next_speaker=None, is_text=isinstance(value, str))
    # The parts must not keep what the limit has cut from the output, or what a hook is about to remove.
    if isinstance(value, _TextOfParts) and output == value and not agent.hook_lists.get("after_tool_call"):
        outcome["parts"] = value.parts
    return outcome


def _action_return(call: ActionCall, outcome: _Outcome) -> ActionReturn:
    """Build the result from the recorded outcome alone, so that a resumed run sees what the first run saw."""
    returned = ActionReturn(args=parse_if_json(call.arguments), type=call.name.partition(".")[0])
    if call.tool is None:
        returned.type, returned.valid = call.name, ActionValidCode.INVALID
    if outcome["succeeded"]:
        result = outcome["output"] if outcome.get("is_text") else parse_if_json(outcome["output"])
        returned.result = outcome.get("parts") or (_Data(result) if _are_parts(result) else result)
    else:
        returned.errmsg = outcome["output"].removeprefix("Error: ")
        returned.state = outcome.get("state", ActionStatusCode.API_ERROR)
        with suppress(ValueError):  # an action may have codes of its own
            returned.state = ActionStatusCode(returned.state)
    return returned
