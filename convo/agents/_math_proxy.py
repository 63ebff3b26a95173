"""`MathUserProxyAgent`, which makes separate runs of Python read like the cells of a notebook."""

import ast
import os
import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from convo.agents._user_proxy import UserProxyAgent
from convo.coding._gated import run_through_gate
from convo.coding._languages import LANGUAGES, canonical
from convo.coding.base import CodeBlock, CodeExecutor
from convo.coding.markdown_code_extractor import MarkdownCodeExtractor
from convo.math_utils import get_answer
from convo.runtime._drive import run_blocking, run_sync
from convo.runtime._effects import CodeOutcome, CodeRun, ToolCall, ToolOutcome
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._gate import perform
from convo.runtime._messages import MessageDict, Reply, content_text, has_calls
from convo.runtime._secrets import remember_secret
from convo.runtime._text import clip

_NOTEBOOK_LINE = re.compile(r"^[!%].*", re.MULTILINE)

# Errors are suppressed because the model has seen them already, when the step first ran.
_RERUN = """import contextlib as _contextlib, io as _io
for _step in {steps!r}:
    with _contextlib.redirect_stdout(_io.StringIO()), _contextlib.redirect_stderr(_io.StringIO()):
        with _contextlib.suppress(Exception, SystemExit):
            exec(_step, globals())
"""


def _with_last_value_printed(code: str) -> str:
    """The code, changed to print the value of its last statement if that is an expression, and is not None."""
    match _statements(code)[-1:]:
        case [ast.Expr(ast.Call(ast.Name("print")))]:
            return code
        case [ast.Expr() as last]:
            lines = code.encode(errors="backslashreplace").splitlines(keepends=True)  # columns count bytes
            before = b"".join(lines[: last.lineno - 1]) + lines[last.lineno - 1][: last.col_offset]
            return f"{before.decode()}_value = {ast.unparse(last.value)}\nif _value is not None: print(_value)"
        case _:
            return code


def _after_steps(steps: list[str], code: str) -> str:
    """A program that silently runs the earlier steps again, and then `code`."""
    return _RERUN.format(steps=steps) + code if steps else code


def _steps_to_keep(code: str, *, succeeded: bool) -> list[str]:
    """What later steps can build on: all of this one, or only its imports if it failed."""
    if succeeded:
        return [_NOTEBOOK_LINE.sub("", code)]
    return [ast.unparse(each) for each in _statements(code) if isinstance(each, ast.Import | ast.ImportFrom)]


def _statements(code: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about the model's escapes, such as "\pi"
            return ast.parse(_NOTEBOOK_LINE.sub("", code)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # running it will tell the model
        return []


_PYTHON = (
    "I run Python that you put in a fenced block tagged python, and send you what it prints. What one block defines "
    "is still there in the next. Keep values exact, as fractions and roots, with the fractions module or with sympy "
    "if it is installed."
)
_WOLFRAM = "I also put a block tagged wolfram to Wolfram Alpha. Write one short question in each such block."
_IN_STEPS = (
    "Work in a few steps. When a step needs a calculation, send its block and stop: never guess what it will give. "
    "If a result looks wrong, check both the block and your reasoning."
)
_ANY_WAY = (
    "Begin with the idea of your solution in a sentence or two. Then take the shortest sound way: one program, "
    "reasoning alone, or a mix of the two. After a block, stop and wait for its result."
)
_ENDING = "When you are sure, send a reply with no block, and write the final answer in \\boxed{}.\n\nProblem: "

PROMPTS = {
    "default": f"Solve the mathematics problem below.\n\n{_PYTHON}\n\n{_ANY_WAY}\n\n{_ENDING}",
    "python": f"Solve the mathematics problem below.\n\n{_PYTHON}\n\n{_IN_STEPS}\n\n{_ENDING}",
    "two_tools": f"Solve the mathematics problem below.\n\n{_PYTHON} {_WOLFRAM}\n\n{_IN_STEPS}\n\n{_ENDING}",
}

_NO_OUTPUT = "The code ran and printed nothing. Print what you want to see."
_TOO_LONG = "The code printed too much to be an answer. Print only what you need."
_CODE_IS_OFF = "Error: I cannot run code in this chat. Work this step out yourself."
_REPEATED = "That is the same result as last time. Try another way."
_STUCK = "This step keeps failing. Read the problem again, then either correct the step or work it out without code."

_LONGEST_OUTPUT = 2000
_WOLFRAM_URL = "https://api.wolframalpha.com/v1/result"
_WOLFRAM_SECONDS = 30


def _has_final_answer(message: MessageDict | str) -> bool:
    """An answer beside a query is a guess, since the model has not seen the result yet."""
    text = message if isinstance(message, str) else content_text(message.get("content"))
    languages = {canonical(block.language) for block in MarkdownCodeExtractor().extract_code_blocks(text)}
    return bool(get_answer(text)) and languages.isdisjoint({"python", "wolfram"})


class MathUserProxyAgent(UserProxyAgent):
    r"""Sets a model a mathematics problem, runs its calculations, and ends the chat at an answer in `\boxed{}`.

    Python runs where `code_execution_config` says, as for any `UserProxyAgent`. No other language runs. Semicolons are
    left alone. With `code_execution_config=False`, the model is told that code is off. The proxy also runs its tools.

    Args:
        name: The agent's name.
        is_termination_msg: Whether a message ends the chat. By default, one with a boxed answer and no query does.
        human_input_mode: When a person is asked: "ALWAYS", "TERMINATE" or "NEVER".
        default_auto_reply: The reply to a message with neither a query nor an answer.
        max_invalid_q_per_step: How many replies in a row may report a failure before the model is told to think again.
        **kwargs: For `UserProxyAgent`.

    Example:
        ```python
        proxy = MathUserProxyAgent()
        result = proxy.initiate_chat(assistant, message=proxy.message_generator, problem="What is 17 choose 5?")
        convo.math_utils.get_answer(result.summary)
        ```
    """

    MAX_CONSECUTIVE_AUTO_REPLY = 15
    DEFAULT_REPLY = "Go on. Send a block if you need a calculation, or write the final answer in \\boxed{}."

    def __init__(
        self,
        name: str = "MathChatAgent",
        is_termination_msg: Callable[[MessageDict], Any] | None = _has_final_answer,
        human_input_mode: Literal["ALWAYS", "TERMINATE", "NEVER"] = "NEVER",
        default_auto_reply: Reply = DEFAULT_REPLY,
        max_invalid_q_per_step: int = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            name,
            is_termination_msg=is_termination_msg,
            human_input_mode=human_input_mode,
            default_auto_reply=default_auto_reply,
            **kwargs,
        )
        self._reply_to_prose = default_auto_reply
        self._max_invalid_q_per_step = max_invalid_q_per_step
        self._reset()
        # Position 2 is just after the person, who may have to approve the code.
        self.register_reply(_anyone, MathUserProxyAgent._generate_math_reply, 2)
        self.register_reply(_anyone, MathUserProxyAgent._a_generate_math_reply, 2, ignore_async_in_sync_chat=True)

    @staticmethod
    def message_generator(sender: "MathUserProxyAgent", recipient: Any, context: Mapping[str, Any]) -> str:
        """Start a new problem. Give this to `initiate_chat` as its `message`.

        Args:
            sender: The proxy, which forgets the code of its last problem.
            recipient: The agent that is to solve it.
            context: The other keywords of `initiate_chat`. `problem` is its text. `prompt_type` is "default" (the model
                chooses a method), "python" (step by step) or "two_tools" (with Wolfram Alpha too).
                `customized_prompt` is text to put before the problem in place of any of those.

        Returns:
            The opening message.
        """
        problem, prompt = context.get("problem"), context.get("customized_prompt")
        if not isinstance(problem, str):
            raise MisuseError('Give initiate_chat the text of the problem, as in problem="What is 3 times 4?".')
        if prompt is None:
            if (kind := context.get("prompt_type", "default")) not in PROMPTS:
                raise MisuseError(f"prompt_type is one of {', '.join(map(repr, PROMPTS))}; not {kind!r}.")
            prompt = PROMPTS[kind]
        sender._reset()
        return f"{prompt}{problem}"

    def execute_one_python_code(self, pycode: str) -> tuple[str, bool]:
        """Run one step of the solution. If it ends with an expression, that value is printed.

        It can use what earlier steps defined. Unless the executor is a kernel, those steps run again first, silently.

        Args:
            pycode: The step's Python.

        Returns:
            The text for the model, and whether the step gave a usable result.
        """
        if (executor := self.code_executor) is None:
            return _CODE_IS_OFF, False
        earlier = [] if getattr(executor, "keeps_state", False) else self._earlier_steps
        program = _after_steps(earlier, _with_last_value_printed(pycode))
        effect = CodeRun(self, ["python"], [program])
        outcome = run_sync(run_through_gate(effect, executor, partial(_run_python, executor, program)))
        succeeded, output = outcome["exit_code"] == 0, outcome["output"]
        self._earlier_steps += _steps_to_keep(pycode, succeeded=succeeded)
        if not succeeded:
            return f"Error: {output[-_LONGEST_OUTPUT:]}", False
        if len(output) > _LONGEST_OUTPUT:
            return _TOO_LONG, False
        return (output, True) if output.strip() else (_NO_OUTPUT, False)

    def execute_one_wolfram_query(self, query: str) -> tuple[str, bool]:
        """Ask Wolfram Alpha's Short Answers API, with the app id in the variable WOLFRAM_ALPHA_APPID.

        Args:
            query: One question.

        Returns:
            The text for the model, and whether there was an answer.

        Raises:
            ConfigError: The variable is not set.
        """
        if not (app_id := os.environ.get("WOLFRAM_ALPHA_APPID")):
            raise ConfigError('To ask Wolfram Alpha, set WOLFRAM_ALPHA_APPID. Without it, use prompt_type="python".')
        remember_secret(app_id)
        ask = partial(run_blocking, partial(_ask_wolfram, query, app_id))
        outcome = run_sync(perform(ToolCall(self, "wolfram", {"query": query}), ask))
        return outcome["output"], outcome["succeeded"]

    def reset(self) -> None:
        """Forget every conversation, and the code of the present problem."""
        super().reset()
        self._reset()

    def _reset(self) -> None:
        self._earlier_steps: list[str] = []
        self._failures_in_a_row = 0
        self.last_reply: str | None = None

    def _generate_math_reply(
        self, messages: list[MessageDict] | None = None, sender: Any = None, config: Any = None
    ) -> tuple[bool, Reply]:
        messages = self.chat_messages[sender] if messages is None else messages
        if not messages or has_calls(messages[-1]):
            return False, None
        results = [self._answer(block) for block in self._queries_in(messages[-1])]
        if not results:
            return True, self._reply_to_prose
        reply = "\n".join(text.strip() for text, _ in results)
        is_repeat, self.last_reply = reply == self.last_reply, reply
        self._failures_in_a_row = 0 if all(usable for _, usable in results) else self._failures_in_a_row + 1
        if self._failures_in_a_row > self._max_invalid_q_per_step:
            self._failures_in_a_row = 0
            return True, _STUCK
        return True, f"{reply}\n{_REPEATED}" if is_repeat else reply

    async def _a_generate_math_reply(
        self, messages: list[MessageDict] | None = None, sender: Any = None, config: Any = None
    ) -> tuple[bool, Reply]:
        """In a thread, since the `execute_one_` methods block, and subclasses override them."""
        return await run_blocking(partial(self._generate_math_reply, messages, sender, config), cancellable=True)

    def _queries_in(self, message: MessageDict) -> list[CodeBlock]:
        """The blocks that ask for something to be run. Others hold formulas, or output that the model is quoting."""
        executor = self.code_executor
        extractor = MarkdownCodeExtractor() if executor is None else executor.code_extractor
        blocks = extractor.extract_code_blocks(content_text(message.get("content")))
        return [block for block in blocks if canonical(block.language) in (*LANGUAGES, "wolfram")]

    def _answer(self, block: CodeBlock) -> tuple[str, bool]:
        if canonical(block.language) == "python":
            return self.execute_one_python_code(block.code)
        if block.language == "wolfram":
            return self.execute_one_wolfram_query(block.code)
        return f"Error: I do not run {block.language}. Use Python.", False


def _anyone(sender: Any) -> bool:
    return True


def _run_python(executor: CodeExecutor, program: str) -> CodeOutcome:
    result = executor.execute_code_blocks([CodeBlock(program, "python")])
    return CodeOutcome(exit_code=result.exit_code, output=clip(result.output))


def _ask_wolfram(query: str, app_id: str) -> ToolOutcome:
    import httpx2

    try:
        response = httpx2.get(_WOLFRAM_URL, params={"appid": app_id, "i": query}, timeout=_WOLFRAM_SECONDS)
    except httpx2.HTTPError as error:
        cause = type(error).__name__  # its message may hold the URL, and so the app id
    else:
        if response.is_success and response.text.strip():
            return ToolOutcome(succeeded=True, output=clip(response.text), next_speaker=None)
        cause = f"status {response.status_code}"
    output = f"Error: Wolfram Alpha gave no answer ({cause}). Ask it another way, or use Python."
    return ToolOutcome(succeeded=False, output=output, next_speaker=None)
