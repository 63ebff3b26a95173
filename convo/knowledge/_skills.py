"""Learned functions: offers them to the model as tools, and runs those that it calls.

Their code never runs in this process. It is parsed for its signature, and handed to a code executor.
"""

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from convo.agents._code_runner import code_runner_of
from convo.agents._conversable import ConversableAgent
from convo.agents._person import Person, person_behind
from convo.agents._protocols import Agent
from convo.agents._replies import PASS, Verdict
from convo.agents._tool_calls import BadCall, Call, parse_arguments, perform_calls
from convo.coding._config import executor_from_config, may_run_unattended
from convo.coding._gated import run_through_gate
from convo.coding.base import CodeBlock, CodeExecutor
from convo.io._transcript import is_silent, notice, show_message
from convo.knowledge._memories import Memory
from convo.runtime._chat import members_of
from convo.runtime._drive import run_blocking
from convo.runtime._effects import CodeOutcome, CodeRun, ToolOutcome
from convo.runtime._messages import MessageDict, as_prose, content_text, has_calls
from convo.runtime._text import clip
from convo.tools._tool import check_name

_LONGEST_CODE = 20_000
_JSON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
# The fields are filled with string literals. The function gets its own scope, to leave a kernel's variables alone.
_PROGRAM = """\
def _call_learned():
    import json

    scope = {{"__name__": "learned"}}
    exec(compile({code}, {name}, "exec"), scope)
    result = scope[{name}](**json.loads({arguments}))
    if result is not None:
        print(result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str))

_call_learned()
"""

_MAX_ROUNDS = 10


async def reply_with_skills(
    agent: ConversableAgent,
    messages: list[MessageDict],
    sender: Agent | None,
    functions: Sequence[Memory],
    code_config: Mapping[str, Any] | None,
) -> Verdict:
    """Ask the model for a reply, and run the learned functions that it calls. The sender never sees those calls."""
    if agent.client is None:
        return PASS
    regular = agent._borrowed_tools(sender) or agent._own_tools()
    taken = {tool.get("function", tool).get("name") for tool in regular}
    learned = {each.id: each for each in functions if each.id not in taken}  # a lesson never displaces a real tool
    if not learned:
        return await agent._model_reply(messages, sender, None)
    tools = [*regular, *map(function_schema, learned.values())]
    runner: _Runner | None = None
    calls_so_far: list[MessageDict] = []
    for _ in range(_MAX_ROUNDS):
        message = await agent._draft_with_model(agent.client, [*messages, *calls_so_far], sender, tools)
        if message is None:
            return PASS
        # Any other call beside these is dropped, and the model makes it again once it has their results.
        calls = [call for call in message.get("tool_calls") or () if call["function"]["name"] in learned]
        if not has_calls(message):
            return True, content_text(message.get("content"))
        if not calls:
            return True, _with_results(message, calls_so_far)
        if runner is None:
            runner = await run_blocking(partial(_choose_runner, agent, sender, code_config))
        calls_so_far.append(_print_message(agent, message | {"role": "assistant", "tool_calls": calls}))
        for call in calls:
            result = await runner.call(learned[call["function"]["name"]], call["function"].get("arguments"))
            calls_so_far.append(
                _print_message(agent, {"role": "tool", "tool_call_id": call.get("id"), "content": result})
            )
    notice(f"{agent.name} CALLED LEARNED FUNCTIONS {_MAX_ROUNDS} TIMES IN A ROW, AND MUST NOW ANSWER.", agent)
    return await agent._model_reply([*messages, *as_prose(calls_so_far)], sender, None)


def _with_results(message: MessageDict, calls_so_far: list[MessageDict]) -> MessageDict:
    """Add the learned functions' results to a reply that calls the sender's tool, since no history holds them."""
    if not calls_so_far:
        return message
    return message | {
        "content": "\n".join(content_text(each.get("content")) for each in (*as_prose(calls_so_far), message))
    }


def _choose_runner(agent: ConversableAgent, sender: Any, config: Mapping[str, Any] | None) -> "_Runner":
    """Use the executor and the approval rules of whoever runs this chat's code. `config` overrides the executor."""
    runs_code = list(filter(code_runner_of, (agent, *(members_of(sender) or [sender]))))
    theirs = runs_code[0].code_executor if config is None and runs_code else None
    candidates = [each for each in (*runs_code, sender) if isinstance(each, ConversableAgent)]
    return _Runner(agent, theirs or executor_from_config(config or {}), person_behind(next(iter(candidates), None)))


def _print_message(agent: ConversableAgent, message: MessageDict) -> MessageDict:
    if not is_silent(agent):
        show_message(message, agent.name, agent.name)
    return message


def function_schema(function: Memory) -> dict[str, Any]:
    """The entry for a request's `tools`. Raises `ValueError` if the code does not define such a function."""
    name, code = check_name(function.id), function.code or ""
    if len(code) > _LONGEST_CODE:
        raise ValueError(f"its code is over {_LONGEST_CODE:,} characters long")
    try:
        statements = ast.parse(code).body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"its code is not valid Python ({error})") from None
    defined = [each.args for each in statements if isinstance(each, ast.FunctionDef) and each.name == name]
    if not defined or defined[-1].posonlyargs:
        raise ValueError(f"its code has no plain `def {name}` that takes its arguments by name")
    signature = defined[-1]
    required = signature.args[: len(signature.args) - len(signature.defaults)]
    required += [
        arg for arg, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if default is None
    ]
    parameters = {
        "type": "object",
        "properties": {each.arg: _json_type(each.annotation) for each in (*signature.args, *signature.kwonlyargs)},
        "required": [each.arg for each in required],
    }
    return {"type": "function", "function": {"description": function.text, "name": name, "parameters": parameters}}


@dataclass(frozen=True, slots=True)
class _Runner:
    """Runs learned functions for `agent`, after `person` has approved the code if that is required."""

    agent: Any
    executor: CodeExecutor
    person: Person

    async def call(self, function: Memory, arguments: Any) -> str:
        """The result, or what went wrong, for the model to read."""
        try:
            parse_arguments(function.id, arguments or "{}")
        except BadCall:
            return f"Error: {function.id} did not run: its arguments must be a JSON object."
        called = {"name": function.id, "arguments": arguments}
        run, refusal = partial(self._run, function, called), partial(self._refusal, function, called)
        # Idempotent because the code run inside is journalled too: after a crash, only that step is in doubt.
        [outcome] = await perform_calls([Call(self.agent, called, run, refusal, idempotent=True)], parallel=False)
        return outcome["output"]

    async def _refusal(self, function: Memory, called: MessageDict) -> str | None:
        arguments = called["arguments"]
        description = f"{self.agent.name} is about to call {function.id}({arguments}):\n{function.code}"
        reason = await self.person.refusal_of_code(
            description,
            may_run_unattended=may_run_unattended(self.executor),
            tool_calls=[{"name": function.id, "arguments": arguments}],
            code_blocks=[{"language": "python", "code": function.code}],
        )
        return reason and f"Error: {function.id} did not run: {reason}."

    async def _run(self, function: Memory, called: MessageDict) -> ToolOutcome:
        values = parse_arguments(function.id, called["arguments"] or "{}")
        program = _PROGRAM.format(
            code=ascii(function.code), name=ascii(function.id), arguments=ascii(json.dumps(values))
        )

        def execute() -> CodeOutcome:
            notice(f"EXECUTING FUNCTION {function.id}...", self.agent, "magenta")
            result = self.executor.execute_code_blocks([CodeBlock(program, "python")])
            return CodeOutcome(exit_code=result.exit_code, output=clip(result.output))

        outcome = await run_through_gate(CodeRun(self.agent, ["python"], [program]), self.executor, execute)
        output, succeeded = outcome["output"].removesuffix("\n"), outcome["exit_code"] == 0
        return ToolOutcome(succeeded=succeeded, output=output if succeeded else f"Error: {output}", next_speaker=None)


def _json_type(annotation: ast.expr | None) -> dict[str, Any]:
    item: ast.expr | None = None
    if isinstance(annotation, ast.Subscript):
        item, annotation = annotation.slice, annotation.value
    kind = _JSON_TYPES.get(annotation.id.lower()) if isinstance(annotation, ast.Name) else None
    if kind == "array":
        return {"type": kind, "items": _json_type(item)}
    return {"type": kind} if kind else {}
