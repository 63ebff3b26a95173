"""The action that runs a model's Python code on one of convo's executors."""

import os
import re
from functools import cached_property, partial
from typing import Annotated, Any

from convo.coding._config import executor_from_config, executor_if_chosen
from convo.coding._fences import scan_fences
from convo.coding._gated import run_through_gate
from convo.coding.base import CodeBlock, CodeExecutor
from convo.layers._calls import acting_agent
from convo.layers.actions._action import AsyncActionMixin, BaseAction
from convo.layers.schema import ActionReturn, ActionStatusCode
from convo.runtime._drive import run_async, run_blocking, run_sync
from convo.runtime._effects import CodeOutcome, CodeRun
from convo.runtime._text import clip

_DEFAULT_TIMEOUT = 60
_NO_OUTPUT = "The code ran, and showed nothing. To see a value, print it or end with it."

# Runs in the executor, so that this process never parses a model's code.
_AS_A_CELL = """\
def _run_cell(source, name="<code>"):
    import ast, linecache, sys, traceback

    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    try:
        tree = compile(source, name, "exec", ast.PyCF_ONLY_AST)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec"), globals())
        if last:
            sys.displayhook(eval(compile(ast.Expression(last.value), name, "eval"), globals()))
    except Exception as error:
        sys.stdout.flush()
        traceback.print_exception(type(error), error, error.__traceback__.tb_next)
        sys.exit(1)


_run_cell({!r})
"""


class PythonInterpreter(BaseAction):
    """An action that runs Python: by default in the sandbox, else in Docker, else on this machine with a warning.

    Args:
        executor: Runs the code in place of the default. A Jupyter executor keeps variables from call to call.
        timeout: The seconds that the default executor allows each run. The default is 60.
        work_dir: The folder in which the default executor runs code.
        **options: Passed to `BaseAction`.
    """

    idempotent = True  # the code run inside is journalled too, so after a crash only that step is in doubt
    _exclusive = True
    _other_argument_names = ("command",)

    def __init__(
        self,
        executor: CodeExecutor | None = None,
        *,
        timeout: float | None = None,
        work_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        given = {"executor": executor, "timeout": timeout, "work_dir": work_dir}
        self._config: dict[str, Any] = {"timeout": _DEFAULT_TIMEOUT} if executor is None else {}
        self._config |= {key: value for key, value in given.items() if value is not None}
        self._chosen = executor_if_chosen(self._config)
        state = "Variables last" if getattr(executor, "keeps_state", False) else "Files, but no variables, last"
        self.desc = (
            "Run Python code, and get what it prints and the value of its last expression. "
            f"{state} from one call to the next."
        )

    def run(self, code: Annotated[str, "The Python source to run."]) -> ActionReturn:
        """Run `code`, and return what it prints and the value of its last expression, or its error in `errmsg`."""
        return run_sync(self._run_code(code))

    def _from_lagent_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Lagent calls the argument `command`, and expects the value of a function named `solution`."""
        if arguments.keys() == {"command"} and isinstance(arguments["command"], str):
            code = unfenced(arguments["command"])
            is_never_called = re.search(r"^def solution\(", code, re.MULTILINE) and code.count("solution(") == 1
            arguments = {"code": f"{code}\nsolution()" if is_never_called else code}
        return arguments

    async def _run_code(self, code: str) -> ActionReturn:
        code, executor = unfenced(code), await run_blocking(lambda: self._executor)
        effect = CodeRun(acting_agent.get(), ["python"], [code])
        outcome = await run_through_gate(effect, executor, partial(self._execute, code))
        returned, output = ActionReturn(args={"code": code}, type=self.name), outcome["output"].rstrip()
        if outcome["exit_code"] == 0:
            returned.result = output or _NO_OUTPUT
        else:
            returned.errmsg = f"The code failed with exit code {outcome['exit_code']}.\n{output}".rstrip()
            returned.state = ActionStatusCode.API_ERROR
        return returned

    @cached_property
    def _executor(self) -> CodeExecutor:
        return self._chosen or executor_from_config(self._config)

    def _execute(self, code: str) -> CodeOutcome:
        source = code if getattr(self._executor, "keeps_state", False) else _AS_A_CELL.format(code)
        result = self._executor.execute_code_blocks([CodeBlock(source, "python")])
        return CodeOutcome(exit_code=result.exit_code, output=clip(result.output))


class AsyncPythonInterpreter(AsyncActionMixin, PythonInterpreter):
    """A `PythonInterpreter` whose call and `run` are awaited."""

    async def run(self, code: Annotated[str, "The Python source to run."]) -> ActionReturn:  # type: ignore[override]
        """Run `code`, and return what it prints and the value of its last expression, or its error in `errmsg`."""
        return await run_async(self._run_code(code))


def unfenced(code: str) -> str:
    blocks = scan_fences(code).closed if code.lstrip().startswith("```") else ()
    return blocks[0].code if blocks else code
