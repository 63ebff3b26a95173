"""Learned functions. Here their code is only ever text: it is parsed for its signature, and run by an executor."""

import ast
import json
from dataclasses import dataclass
from functools import partial
from typing import Any

from convo.agents._person import Person
from convo.agents._tool_calls import BadCall, Call, parse_arguments, perform_calls
from convo.coding._config import may_run_unattended
from convo.coding._gated import run_through_gate
from convo.coding.base import CodeBlock, CodeExecutor
from convo.io._transcript import notice
from convo.knowledge._memories import Memory
from convo.runtime._effects import CodeOutcome, CodeRun, ToolOutcome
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
# The fields are filled with string literals. The function gets a scope of its own, since a kernel's is the user's.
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


def schema_of(function: Memory) -> dict[str, Any]:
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
    required += [each for each, usual in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if usual is None]
    parameters = {
        "type": "object",
        "properties": {each.arg: _json_type(each.annotation) for each in (*signature.args, *signature.kwonlyargs)},
        "required": [each.arg for each in required],
    }
    return {"type": "function", "function": {"description": function.text, "name": name, "parameters": parameters}}


@dataclass(frozen=True, slots=True)
class Runner:
    """Calls learned functions for `agent`. `person` is whoever has a say in running code."""

    agent: Any
    executor: CodeExecutor
    person: Person

    async def call(self, function: Memory, arguments: Any) -> str:
        """The result, or what went wrong, for the model to read."""
        try:
            values = parse_arguments(function.id, arguments or "{}")
        except BadCall:
            return f"Error: {function.id} did not run: its arguments must be a JSON object."
        called = {"name": function.id, "arguments": arguments}
        run, refusal = partial(self._run, function, values), partial(self._refusal, function, arguments)
        # Idempotent, because after a crash it is the code inside that is in doubt.
        [outcome] = await perform_calls([Call(self.agent, called, run, refusal, idempotent=True)], parallel=False)
        return outcome["output"]

    async def _refusal(self, function: Memory, arguments: Any) -> str | None:
        description = f"{self.agent.name} is about to call {function.id}({arguments}):\n{function.code}"
        reason = await self.person.refusal_of_code(description, may_run_unattended=may_run_unattended(self.executor))
        return reason and f"Error: {function.id} did not run: {reason}."

    async def _run(self, function: Memory, values: dict[str, Any]) -> ToolOutcome:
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
