"""The reply functions that answer tool calls. Whatever goes wrong in a tool is told to the model."""

import json
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from convo.agents._human_reply import ask
from convo.agents._messaging import MessagingAgent
from convo.agents._protocols import Agent
from convo.agents._reply_functions import PASS, Verdict
from convo.io._transcript import inert, notice, say
from convo.runtime._clip import clip
from convo.runtime._drive import blocking, call_method, is_replaced, is_sync
from convo.runtime._effects import ToolCall, ToolOutcome
from convo.runtime._errors import Halt
from convo.runtime._gate import perform, side_by_side
from convo.runtime._messages import MessageDict, Origin, content_text
from convo.tools._tool import Tool

if TYPE_CHECKING:
    from convo.agents._tool_user import ToolUser


async def answer_tool_calls(
    agent: "ToolUser", messages: list[MessageDict], sender: Agent | None, config: Any
) -> Verdict:
    calls = messages[-1].get("tool_calls") if messages else None
    if not calls:
        return PASS
    functions = [call.get("function") or {} for call in calls]
    outcomes = await run_calls(agent, sender, functions)
    responses = [
        {**({"tool_call_id": call["id"]} if call.get("id") else {}), "role": "tool", "content": outcome["output"]}
        for call, outcome in zip(calls, outcomes, strict=True)
    ]
    content = "\n\n".join(outcome["output"] for outcome in outcomes)
    _note_handoff(agent, sender, content, outcomes)
    return True, {"role": "tool", "tool_responses": responses, "content": content}


async def answer_function_call(
    agent: "ToolUser", messages: list[MessageDict], sender: Agent | None, config: Any
) -> Verdict:
    function = messages[-1].get("function_call") if messages else None
    if not function:
        return PASS
    [outcome] = await run_calls(agent, sender, [function])
    _note_handoff(agent, sender, outcome["output"], [outcome])
    return True, {"name": function.get("name", ""), "role": "function", "content": outcome["output"]}


class Call(NamedTuple):
    """A call that a model asked for: who answers for it, its tool if there is one, and how to run it."""

    agent: Any
    function: MessageDict
    tool: Tool | None
    run: Callable[[], Awaitable[ToolOutcome]]


async def run_calls(agent: "ToolUser", sender: Agent | None, functions: list[MessageDict]) -> list[ToolOutcome]:
    owned = ((_owner(agent, sender, function), function) for function in functions)
    calls = [Call(owner, each, owner._tool(each.get("name", "")), partial(_run, owner, each)) for owner, each in owned]
    return await perform_calls(calls, agent.parallel_tools)


async def perform_calls(calls: list[Call], parallel: bool | None) -> list[ToolOutcome]:
    """Approvals come first, and one at a time, so that nothing is running while a person thinks."""
    jobs = [partial(_outcome, call, await _refusal(call)) for call in calls]
    return await side_by_side(jobs) if _may_overlap(calls, parallel) else [await job() for job in jobs]


async def execute(agent: "ToolUser", function: MessageDict, verbose: bool = False) -> tuple[bool, MessageDict]:
    from convo.tools._results import error_text, result_text

    name = function.get("name", "")
    result: MessageDict = {"name": name, "role": "function"}
    try:
        value = await call_tool(agent, function, agent._tool(name), agent.function_map)
        if isinstance(value, MessagingAgent):
            result["next_speaker"], value = value.name, f"Handing over to {value.name}."
        succeeded, content = True, result_text(value)
    except Halt:
        raise
    except (Exception, SystemExit) as error:
        succeeded, content = False, error_text(error)
    if verbose:
        say(f"\nArguments: {function.get('arguments')}\nResult:\n{content}", "magenta")
    return succeeded, result | {"content": clip(content)}


async def call_tool(agent: Any, function: MessageDict, tool: Tool | None, known: Collection[str]) -> Any:
    """The tool's result. A call that is wrong raises `BadCall`."""
    from convo.tools._signature import BadArguments

    name, raw_arguments = function.get("name", ""), function.get("arguments", "{}")
    if tool is None:
        raise BadCall(f"Function {name} not found." + (f" These exist: {', '.join(known)}." if known else ""))
    try:
        arguments = json.loads(raw_arguments, strict=False) if isinstance(raw_arguments, str) else raw_arguments or {}
    except ValueError as error:
        raise BadCall(f"{name} did not run: its arguments are cut off or are not valid JSON ({error}).") from None
    if not isinstance(arguments, dict):
        raise BadCall(f"{name} did not run: its arguments must be a JSON object.")
    notice(f"EXECUTING FUNCTION {name}...", agent, "magenta")
    try:
        return await tool._run(arguments)
    except BadArguments as error:
        raise BadCall(f"{name} did not run. Correct its arguments. {error}.") from None


class BadCall(ValueError):
    """The tool did not run, as its name or its arguments are wrong. The message is for the model."""


async def _refusal(call: Call) -> str | None:
    agent, name = call.agent, call.function.get("name", "")
    if call.tool is None or not call.tool.requires_approval:
        return None
    prompt = inert(f"{agent.name} wants to call {name}({call.function.get('arguments')}). Type yes, or say why not: ")
    answer = await ask(agent, prompt, waits=True)
    if answer is None:
        return f"Error: {name} did not run. It needs a person's approval, and there is nobody to ask."
    if answer.strip().lower() in ("y", "yes"):
        return None
    return f"Error: {name} did not run. The person did not approve it." + (f" They said: {answer}" if answer else "")


async def _outcome(call: Call, refusal: str | None) -> ToolOutcome:
    if refusal is not None:
        return ToolOutcome(succeeded=False, output=refusal, next_speaker=None)
    name, arguments = call.function.get("name", ""), call.function.get("arguments")
    idempotent = call.tool is not None and call.tool.idempotent
    return await perform(ToolCall(call.agent, name, arguments, idempotent=idempotent), call.run)


async def _run(agent: "ToolUser", function: MessageDict) -> ToolOutcome:
    from convo.agents._tool_user import ToolUser

    if is_replaced(agent, ToolUser, "execute_function") and not is_replaced(agent, ToolUser, "a_execute_function"):
        # An override may be a guard, so it holds in async chats too.
        succeeded, result = await blocking(partial(agent.execute_function, function))
    else:
        succeeded, result = await call_method(agent, "execute_function", function)
    output = content_text(result.get("content"))
    return ToolOutcome(succeeded=succeeded, output=output, next_speaker=result.get("next_speaker"))


def _owner(agent: "ToolUser", sender: Any, function: MessageDict) -> "ToolUser":
    """In a group, one message may call the tools of several members. One member answers for them all."""
    name = function.get("name", "")
    fellows = sender._members() if name not in agent.function_map and hasattr(sender, "_members") else ()
    return next((each for each in fellows if name in getattr(each, "function_map", ())), agent)


def _may_overlap(calls: list[Call], parallel: bool | None) -> bool:
    exclusive = [call.function.get("name") for call in calls if call.tool is not None and call.tool._exclusive]
    if len(set(exclusive)) < len(exclusive):
        return False
    return not is_sync() if parallel is None else parallel


def _note_handoff(agent: "ToolUser", sender: Agent | None, content: str, outcomes: list[ToolOutcome]) -> None:
    if chosen := [outcome["next_speaker"] for outcome in outcomes if outcome["next_speaker"]]:
        agent._note_draft(sender, content, Origin(next_speaker=chosen[-1]))
