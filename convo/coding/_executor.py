"""What the built-in executors share: which blocks they take, how they save and run them, and the user's functions.

A subclass has only to start and stop a command, in `_run`.
"""

import ast
import copy
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from string import Template
from typing import Any, ClassVar, Self

from convo.coding._fences import scan_fences
from convo.coding._files import make_folder
from convo.coding._hidden import is_hidden
from convo.coding._host_guard import guarded
from convo.coding._languages import LANGUAGES, canonical, is_data_tag, is_plainly_not_code
from convo.coding._output import CodeOutput
from convo.coding._run_context import current_run
from convo.coding._sandbox._layout import program_parts_in
from convo.coding._scripts import BlockRefusedError, Script, declared_filename, reserved, save
from convo.coding.base import CodeBlock, CodeExecutor, CodeExtractor, CommandLineCodeResult
from convo.coding.func_with_reqs import Alias, Import, ImportFromModule, _syntax_tree, to_stub
from convo.coding.markdown_code_extractor import MarkdownCodeExtractor
from convo.runtime._drive import cancelled
from convo.runtime._errors import ConfigError, ExecutorError
from convo.runtime._jobs import Ambient

UserFunction = Callable[..., Any]

TIMEOUT_MESSAGE = "Timeout"
CANCELLED_MESSAGE = "Cancelled"
CANCELLED_EXIT_CODE = 130

_TIMEOUT_EXIT_CODE = 124

folders_postponed: Ambient[bool] = Ambient("convo_folders_postponed")


def _functions_source(functions: Sequence[UserFunction]) -> str:
    # Annotations may name types that only the user's program imports.
    header = ["from __future__ import annotations", *map(_import_statement, _requirements(functions, "global_imports"))]
    definitions = [ast.unparse(_syntax_tree(function)) for function in functions]
    return "\n\n\n".join(["\n".join(dict.fromkeys(header)), *definitions]) + "\n"


def _loader_source(functions: Sequence[UserFunction], module: str) -> str:
    """A program that installs the functions' packages, and fails unless their module then imports."""
    lines = ["import importlib, subprocess, sys"]
    if packages := _requirements(functions, "python_packages"):
        lines.append(f"subprocess.call([sys.executable, '-m', 'pip', 'install', '-qq', *{packages!r}]) and sys.exit(1)")
    return "\n".join([*lines, "importlib.invalidate_caches()", f"import {module}"])


def _requirements(functions: Sequence[UserFunction], requirement: str) -> list[Any]:
    return [item for function in functions for item in getattr(function, requirement, ())]


def _import_statement(item: Import) -> str:
    if isinstance(item, ImportFromModule):
        return f"from {item.module} import {', '.join(map(_imported_name, item.imports))}"
    return f"import {_imported_name(item)}"


def _imported_name(item: str | Alias) -> str:
    return item if isinstance(item, str) else f"{item.name} as {item.alias}"


class RunCancelledError(Exception):
    """The chat gave up on a run."""


class BuiltInExecutor(CodeExecutor):
    """Checks, saves and runs blocks in order in a work folder, and says how the run ended."""

    SUPPORTED_LANGUAGES: ClassVar[list[str]] = list(LANGUAGES)
    DEFAULT_EXECUTION_POLICY: ClassVar[dict[str, bool]] = {
        name: name not in ("javascript", "html", "css") for name in LANGUAGES
    }
    FUNCTION_PROMPT_TEMPLATE: ClassVar[str] = (
        "The module `$module_name` is ready for your Python code. Import what you need from it, as in "
        "`from $module_name import some_function`. It defines:\n\n$functions"
    )

    keeps_state: ClassVar[bool] = False
    """Whether variables last from one block to the next."""

    def __init__(
        self,
        *,
        timeout: float,
        work_dir: Path | str,
        functions: Sequence[UserFunction],
        functions_module: str,
        execution_policies: Mapping[str, bool] | None,
        env: Mapping[str, str] | None,
    ) -> None:
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout >= 1:
            raise ConfigError(f"timeout must be a number of seconds, 1 or more, not {timeout!r}.")
        if not functions_module.isidentifier():
            raise ConfigError(f"functions_module must be a name that Python can import, not {functions_module!r}.")
        self._timeout = timeout
        self._work_dir = Path(work_dir).expanduser()
        self._env = _checked_env(env)
        self._functions = list(functions)
        self._functions_module = functions_module
        self._functions_ready = not functions
        self._functions_lock = threading.Lock()
        chosen = {canonical(language): allowed for language, allowed in (execution_policies or {}).items()}
        self.execution_policies = self.DEFAULT_EXECUTION_POLICY | chosen

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy has the same settings and work folder, and starts a kernel or a container of its own."""
        twin = memo[id(self)] = copy.copy(self)
        twin.execution_policies = dict(self.execution_policies)
        twin._reset_for_copy()
        return twin

    def _reset_for_copy(self) -> None:
        self._functions_ready = not self._functions
        self._functions_lock = threading.Lock()

    @property
    def timeout(self) -> float:
        """The seconds that each block may take."""
        return self._timeout

    @property
    def work_dir(self) -> Path:
        """The folder in which code is saved and run."""
        return self._work_dir

    @property
    def functions(self) -> list[UserFunction]:
        """The user's functions that code can import."""
        return self._functions

    @property
    def functions_module(self) -> str:
        """The name of the module from which code imports `functions`."""
        return self._functions_module

    @property
    def code_extractor(self) -> CodeExtractor:
        return MarkdownCodeExtractor()

    def format_functions_for_prompt(self, prompt_template: str = FUNCTION_PROMPT_TEMPLATE) -> str:
        """Describe the executor's functions, for a system message.

        Args:
            prompt_template: A `string.Template`, which may use `$module_name` and `$functions`.

        Returns:
            The template, filled in with each function's signature and docstring.
        """
        stubs = "\n\n".join(map(to_stub, self._functions))
        return Template(prompt_template).substitute(module_name=self._functions_module, functions=stubs)

    @abstractmethod
    def _run(self, command: list[str], work_dir: Path, output: CodeOutput) -> int:
        """Run a command in the work folder, write both of its streams to `output`, and return its exit code.

        The program "python" means this executor's Python. Raises `TimeoutError` or `RunCancelledError` when it
        stops the command early, and leaves none of its processes behind if it raises anything.
        """

    def _describe_isolation(self) -> str:
        """Where code runs, in a few words for a person."""
        return "local, with no isolation"

    def _check_can_run(self) -> None:
        """Raise `ExecutorError` now if code could not run, before a model is paid to write any."""
        output = CodeOutput()
        work_dir = self._make_work_dir()
        try:
            with guarded(work_dir) if self._is_isolated() else nullcontext():
                works = self._run(["python", "-c", ""], work_dir, output) == 0
        except TimeoutError:  # it did start
            return
        except BlockRefusedError as refusal:
            raise ExecutorError(str(refusal)) from None
        if not works:
            raise ExecutorError(f"Python does not run in this executor ({self._describe_isolation()}): {output.text()}")

    def _check(self, script: Script) -> None:
        """Raise `BlockRefusedError` for a script that should not even be saved."""
        if script.language not in self._languages() and script.filename is None:
            runnable = ", ".join(filter(self._runs, self._languages())) or "none"
            raise BlockRefusedError(f"unknown language {script.language or '(no tag)'}. These can run: {runnable}.")

    def _languages(self) -> Collection[str]:
        """Those that this executor can run or save."""
        return LANGUAGES

    def _runs(self, language: str) -> bool:
        return language in LANGUAGES and bool(LANGUAGES[language].command and self.execution_policies.get(language))

    def _make_folders_unless_postponed(self) -> None:
        """The last step of each constructor. Programs put their data there before the chat starts."""
        if not folders_postponed.get():
            self._make_folders()

    def _make_folders(self) -> None:
        self._make_work_dir()

    def _make_work_dir(self) -> Path:
        return make_folder(self._work_dir)

    def _execute(self, scripts: list[Script]) -> CommandLineCodeResult:
        work_dir = self._make_work_dir()
        with guarded(work_dir) if self._is_isolated() else nullcontext():
            with self._functions_lock:
                if not self._functions_ready:
                    self._set_up_functions(work_dir)
            return self._run_scripts(scripts, work_dir)

    def _is_isolated(self) -> bool:
        return bool(getattr(self, "isolated", False))

    def _set_up_functions(self, work_dir: Path) -> None:
        save(_functions_source(self._functions), work_dir / f"{self._functions_module}.py")
        output = CodeOutput()
        try:
            command = ["python", "-c", _loader_source(self._functions, self._functions_module)]
            self._functions_ready = self._run(command, work_dir, output) == 0
        except TimeoutError:
            output.write_on_new_line(f"This took more than the timeout of {self._timeout} seconds.")
        except RunCancelledError:
            return
        if not self._functions_ready:
            raise ConfigError(f"The executor's functions could not be installed and imported:\n{output.text()}")

    def _run_scripts(self, scripts: list[Script], work_dir: Path) -> CommandLineCodeResult:
        output = CodeOutput(current_run().live)
        saved: list[Path] = []
        exit_code = 0
        try:
            with reserved(script.path_in(work_dir) for script in scripts if script.filename):
                for script in scripts:
                    if cancelled():
                        raise RunCancelledError
                    self._check(script)
                    if exit_code := self._run_script(script, work_dir, output, saved):
                        break
        except BlockRefusedError as refusal:
            exit_code = 1
            output.write_on_new_line(str(refusal))
        except TimeoutError:
            exit_code = _TIMEOUT_EXIT_CODE
            output.write_on_new_line(TIMEOUT_MESSAGE)
        except RunCancelledError:
            exit_code = CANCELLED_EXIT_CODE
            output.write_on_new_line(CANCELLED_MESSAGE)
        except KeyboardInterrupt as interrupt:
            if text := output.text():
                interrupt.add_note(f"The code's output so far:\n{text}")
            raise
        return CommandLineCodeResult(exit_code, output.text(), str(saved[0]) if saved else None)

    def _run_script(self, script: Script, work_dir: Path, output: CodeOutput, saved: list[Path]) -> int:
        is_temporary = current_run().removes_scripts and not script.filename and self._runs(script.language)
        with _removed_afterwards(script.path_in(work_dir)) if is_temporary else nullcontext():
            saved.append(self._save(script, work_dir))
            return self._run_saved(script, saved[-1], work_dir, output)

    def _save(self, script: Script, work_dir: Path) -> Path:
        path = script.path_in(work_dir)  # checked again, because an earlier block may have made a link
        if script.filename and self._is_isolated() and is_protected(path, work_dir):
            raise BlockRefusedError(f"Code may not change {script.filename!r}. Give the file another name.")
        try:
            save(script.code, path)
        except OSError as error:
            raise BlockRefusedError(f"Could not save {path.relative_to(work_dir)}: {error.strerror}.") from error
        return path

    def _run_saved(self, script: Script, path: Path, work_dir: Path, output: CodeOutput) -> int:
        if not self._runs(script.language):
            output.write_on_new_line(f"Code saved to {path}\n")
            return 0
        # A relative path is right wherever the work folder is mounted, and "./" keeps it from reading as an option.
        relative = path.relative_to(work_dir).as_posix()
        argument = f"./{relative}" if relative.startswith(("-", "+")) else relative
        return self._run([*script.interpreter, argument], work_dir, output)


class CommandLineExecutor(BuiltInExecutor):
    """Saves each block as a file in the work folder, and runs it as a process of its own."""

    isolated: ClassVar[bool]
    """Whether the code is kept away from the rest of the machine."""

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> CommandLineCodeResult:
        """Save and run `code_blocks` in order, up to the first that fails.

        Returns:
            The last exit code (124 after a timeout), the output of all the blocks, and the first block's file.

        Raises:
            ExecutorError: The executor itself cannot work, as when Docker does not answer.
            ConfigError: The executor's `functions` could not be installed and imported.
        """
        return self._execute([Script.from_block(block) for block in code_blocks])

    def restart(self) -> None:
        """Only warn: each block runs in a new process, so there is no state to forget."""
        warnings.warn("Each block runs in a new process, so this executor has nothing to restart.", stacklevel=2)


@contextmanager
def _removed_afterwards(path: Path) -> Iterator[None]:
    with reserved([path]):  # another chat may be running the same code, under the same name
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def is_protected(path: Path, work_dir: Path) -> bool:
    """Whether isolated code may not write here. convo saves named blocks with its own rights, so it must check."""
    return is_hidden(path, work_dir) or any(map(path.is_relative_to, program_parts_in(work_dir)))


def _checked_env(env: Mapping[str, str] | None) -> dict[str, str]:
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise ConfigError(f"env must be a dictionary of names and values, not a {type(env).__name__}.")
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise ConfigError(f"env must map strings to strings, but {name!r} is set to a {type(value).__name__}.")
    return dict(env)


def runnable_blocks(blocks: list[CodeBlock], executor: CodeExecutor) -> list[CodeBlock]:
    """The blocks that a chat hands to the executor.

    Beside code that can run, a block in another language is an illustration. Alone, it is handed over, so that the
    executor tells the model which languages it has.
    """
    supported = supported_blocks(blocks, executor)
    if supported or not isinstance(executor, BuiltInExecutor):
        return supported
    return [block for block in blocks if block.language and not _is_data(block)]


def supported_blocks(blocks: list[CodeBlock], executor: CodeExecutor) -> list[CodeBlock]:
    """The blocks that the executor can run or save, as far as we can tell."""
    if isinstance(executor, BuiltInExecutor):
        languages = executor._languages()
        return [block for block in blocks if canonical(block.language) in languages or declared_filename(block.code)]
    if type(executor.code_extractor) is not MarkdownCodeExtractor:  # a user's extractor has already chosen
        return blocks
    return [block for block in blocks if not _is_data(block) or declared_filename(block.code)]


def ends_in_open_block(text: str) -> bool:
    """Whether the reply stops inside a block of code, as one cut off at the token limit does."""
    block = scan_fences(text).unclosed
    if block is None or not (block.tag or block.code.strip()):
        return False
    return not _is_data(CodeBlock(code=block.code, language=block.tag))


def _is_data(block: CodeBlock) -> bool:
    return is_data_tag(block.language) if block.language else is_plainly_not_code(block.code)
