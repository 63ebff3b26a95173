"""The actions that run a model's code in an IPython kernel, which keeps its variables."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from convo.agents.capabilities._transforms import checked_count
from convo.coding._config import DEFAULT_WORK_DIR, docker_switch
from convo.coding._gated import run_through_gate
from convo.coding.base import CodeBlock
from convo.layers._calls import acting_agent, current_session
from convo.layers.actions._action import AsyncActionMixin, BaseAction
from convo.layers.actions._python import unfenced
from convo.layers.actions._running import parse_if_json
from convo.layers.actions.parser import BaseParser, JsonParser
from convo.layers.schema import ActionReturn, ActionStatusCode
from convo.runtime._drive import run_async, run_blocking, run_sync
from convo.runtime._effects import CodeOutcome, CodeRun
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._gate import side_by_side
from convo.runtime._imports import require
from convo.runtime._jobs import Ambient
from convo.runtime._text import clip

_DEFAULT_MAX_KERNELS = 32
_STOPPED_NOTE = "[This session's kernel was stopped to make room for others. Define again whatever you need.]\n"
_IMAGE_SUFFIXES = (".png", ".jpg", ".gif", ".svg")

_in_tool_call: Ambient[bool] = Ambient("convo_kernel_tool_call")


class _KernelAction(BaseAction):
    """What the IPython actions share. `IPythonInteractive` explains each setting.

    Args:
        timeout, description, parser, max_out_len, work_dir, executor, max_kernels: As for `IPythonInteractive`.
        output_dir: The folder in which plots are saved. The default is `work_dir`.
    """

    desc = (
        "Run Python code in an IPython kernel, and get what it prints and the value of its last expression. "
        "Variables last from one call to the next."
    )
    idempotent = True  # the code run inside is journalled too, so after a crash only that step is in doubt
    _exclusive = True
    _keeps_class_name = True

    def __init__(
        self,
        timeout: float,
        description: Any,
        parser: type[BaseParser],
        *,
        max_out_len: int = -1,
        work_dir: str | os.PathLike[str] = DEFAULT_WORK_DIR,
        output_dir: str | os.PathLike[str] | None = None,
        executor: Any = None,
        max_kernels: int | None = _DEFAULT_MAX_KERNELS,
        **options: Any,
    ) -> None:
        from convo.coding.jupyter import JupyterCodeExecutor
        from convo.layers.actions._kernels import Kernels

        super().__init__(description, parser, exclude_arguments="session_id", **options)
        if executor is None and not docker_switch() and find_spec("ipykernel") is None:
            require("ipykernel", extra="jupyter", purpose=type(self).__name__)
        if not isinstance(executor, JupyterCodeExecutor | None):
            raise ConfigError(
                f"executor must be a JupyterCodeExecutor. Give {executor!r} to PythonInterpreter instead."
            )
        self._given_executor = executor
        self._cell_seconds = _checked_seconds(timeout) if executor is None else executor.timeout
        self._max_out_len = max_out_len
        self._folders = Path(work_dir).expanduser().absolute(), Path(output_dir or work_dir).expanduser().absolute()
        self._kernels = Kernels(self._first_executor, checked_count("max_kernels", max_kernels))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def run(self, command: str, timeout: float | None = None, session_id: Any = None) -> ActionReturn:
        """Run code as a cell, and return its output, or its error in `errmsg`.

        Args:
            command: The Python code.
            timeout: A time limit for this code, in seconds.
            session_id: Whose kernel runs it. The default is the session of the agent or the executor, or else 0.
        """
        return run_sync(self._run_cell(command, timeout, session_id))

    def reset(self, session_id: Any = None) -> Any:
        """Forget the variables of the session `session_id` by stopping its kernel. By default, of every session."""
        if session_id is None:
            self.stop()
        else:
            self._kernels.stop(session_id)

    def stop(self) -> None:
        """Stop every kernel. Another starts if more code is run."""
        self._kernels.stop_all()

    async def _invoke(self, call: Callable[[], Any]) -> Any:
        with _in_tool_call.using(True):
            return await super()._invoke(call)

    def _first_executor(self) -> Any:
        from convo.layers.actions._kernels import default_kernel

        return self._given_executor or default_kernel(*self._folders)

    async def _run_cell(self, command: str, timeout: float | None, session_id: Any) -> ActionReturn:
        session, code = current_session.get(), _code_in(command)
        seconds = _checked_seconds(timeout) if timeout else self._cell_seconds
        if session is not None:  # a model may shorten the limit, but not lift it
            seconds = min(seconds, self._cell_seconds)
        if session_id is None or (session is not None and _in_tool_call.get()):  # nor may it enter another session
            session_id = 0 if session is None else session.id
        files: list[str] = []
        await run_blocking(self._kernels.prepare)
        with self._kernels.of(session_id) as kernel:

            def execute() -> CodeOutcome:
                with kernel.turn:
                    note, kernel.was_stopped = _STOPPED_NOTE if kernel.was_stopped else "", False
                    usual, kernel.executor._timeout = kernel.executor.timeout, seconds
                    try:
                        result = kernel.executor.execute_code_blocks([CodeBlock(code, "python")])
                    finally:
                        kernel.executor._timeout = usual
                files.extend(result.output_files)
                return CodeOutcome(exit_code=result.exit_code, output=clip(note + result.output))

            outcome = await run_through_gate(CodeRun(acting_agent.get(), ["python"], [code]), kernel.executor, execute)
        return self._returned(command, outcome, files)

    def _returned(self, command: str, outcome: CodeOutcome, files: list[str]) -> ActionReturn:
        returned, output = ActionReturn(args={"command": command}, type=self.name), outcome["output"].rstrip()
        excess = max(len(output) - self._max_out_len, 0) if self._max_out_len >= 0 else 0
        if outcome["exit_code"] == 0:
            images = [{"type": "image", "content": each} for each in files if each.endswith(_IMAGE_SUFFIXES)]
            returned.result = [{"type": "text", "content": output[: len(output) - excess]}, *images]
        else:  # a traceback ends with what matters
            returned.errmsg = output[excess:] or f"The code failed with exit code {outcome['exit_code']}."
            returned.state = ActionStatusCode.API_ERROR
        return returned


class _AsyncKernelAction(AsyncActionMixin, _KernelAction):
    async def run(self, command: str, timeout: float | None = None, session_id: Any = None) -> ActionReturn:  # type: ignore[override]
        """Run code as a cell, and return its output, or its error in `errmsg`.

        Args:
            command: The Python code.
            timeout: A time limit for this code, in seconds.
            session_id: Whose kernel runs it. The default is the session of the agent or the executor, or else 0.
        """
        return await run_async(self._run_cell(command, timeout, session_id))


class IPythonInteractive(_KernelAction):
    """An action that runs Python in a kernel: in the sandbox, else in Docker, else on this machine with a warning.

    Each session has a kernel of its own, which starts on first use. It needs the `jupyter` extra.

    The kernel never shares your process, so put the data that it needs in its folder. A model can neither pick another
    session nor raise the time limit. When a kernel is stopped to keep within `max_kernels` (32), its session's next
    output says so. `reset(session_id)` stops one kernel, and `stop()` stops all.

    The result's text is all that the cell printed, and the value of its last expression. Each image that it displayed
    is a part with the file's path. After an error or a timeout, `errmsg` has the output, and variables are kept.

    Args:
        timeout: The seconds that each cell may take. After that it is interrupted, and variables are kept.
        max_out_len: The most characters of output to return. A negative number leaves only convo's own limit.
        use_signals: Has no effect, since the time limit holds in any thread.
        description, parser: As for `BaseAction`.
        **options: Those of `BaseAction`; `work_dir`, where code runs; `max_kernels`, past which the kernel that has
            been idle longest is stopped; and `executor`, a `JupyterCodeExecutor` whose settings replace the default's.

    Example:
        ```python
        with IPythonInteractive() as shell:
            shell({"command": "crates = 6"})
            print(shell({"command": "crates * 7"}).format_result())  # 42
        ```
    """

    def __init__(
        self,
        timeout: float = 30,
        max_out_len: int = 8192,
        use_signals: bool = True,
        description: Any = None,
        parser: type[BaseParser] = JsonParser,
        **options: Any,
    ) -> None:
        super().__init__(timeout, description, parser, max_out_len=max_out_len, **options)


class AsyncIPythonInteractive(_AsyncKernelAction, IPythonInteractive):
    """An `IPythonInteractive` whose call and `run` are awaited."""


class IPythonInterpreter(_KernelAction):
    """As `IPythonInteractive`, with the arguments that Lagent gives this class.

    Args:
        timeout: The seconds that each cell may take.
        user_data_dir: The folder in which code runs. "ENV" means USER_DATA_DIR, or `work_dir` if that is not set.
        work_dir: The folder in which plots are saved.
        description, parser: As for `BaseAction`.
        **options: As for `IPythonInteractive`.
    """

    def __init__(
        self,
        timeout: float = 20,
        user_data_dir: str | os.PathLike[str] | None = "ENV",
        work_dir: str | os.PathLike[str] = DEFAULT_WORK_DIR,
        description: Any = None,
        parser: type[BaseParser] = JsonParser,
        **options: Any,
    ) -> None:
        data_dir = os.environ.get("USER_DATA_DIR") if user_data_dir == "ENV" else user_data_dir
        super().__init__(timeout, description, parser, work_dir=data_dir or work_dir, output_dir=work_dir, **options)


class AsyncIPythonInterpreter(_AsyncKernelAction, IPythonInterpreter):
    """An `IPythonInterpreter` whose call, `run` and `reset` are awaited.

    `await close_session(session_id)` stops that session's kernel.

    Args:
        *args, **options: As for `IPythonInterpreter`.
        reuse_kernel, startup_rate, connection_dir: Have no effect. No kernel passes from one session to another.
    """

    def __init__(
        self, *args: Any, reuse_kernel: bool = True, startup_rate: int = 32, connection_dir: Any = None, **options: Any
    ) -> None:
        super().__init__(*args, **options)

    async def reset(self, session_id: Any = None) -> None:
        """Forget the variables of the session `session_id` by stopping its kernel. By default, of every session."""
        await run_async(run_blocking(partial(super().reset, session_id)))

    close_session = shutdown = reset


class IPythonInteractiveManager(_KernelAction):
    """Runs several pieces of code side by side, each in the kernel of its own session.

    Args:
        max_workers: The most kernels to keep, and to use at once.
        timeout: The seconds that each cell may take.
        ci_lock: Has no effect.
        description, parser: As for `BaseAction`.
        **options: As for `IPythonInteractive`.
    """

    def __init__(
        self,
        max_workers: int = 50,
        timeout: float = 20,
        ci_lock: Any = None,
        description: Any = None,
        parser: type[BaseParser] = JsonParser,
        **options: Any,
    ) -> None:
        super().__init__(timeout, description, parser, max_kernels=max_workers, **options)
        self._width = max_workers or 1

    def __call__(self, commands: str | Sequence[str], session_ids: Any = None) -> Any:
        """Run `commands`, a piece of code or a list, in `session_ids`, which by default count from 0.

        Returns:
            An `ActionReturn`, or a list of them for a list.

        Raises:
            MisuseError: Unless each command has a session of its own.
        """
        codes = [commands] if isinstance(commands, str) else list(commands)
        given = range(len(codes)) if session_ids is None else session_ids
        sessions = list(given) if isinstance(given, list | tuple | range) else [given]
        if not len(codes) == len(sessions) == len(set(sessions)):
            raise MisuseError(f"Give each of the {len(codes)} commands a different session, not {session_ids!r}.")
        jobs = [partial(self._run_cell, code, None, session) for code, session in zip(codes, sessions, strict=True)]
        groups = (jobs[start : start + self._width] for start in range(0, len(jobs), self._width))
        returns = [each for group in groups for each in run_sync(side_by_side(group))]
        return returns[0] if isinstance(commands, str) else returns

    def clear(self) -> None:
        """Lagent's name for `stop`."""
        self.stop()


def _checked_seconds(timeout: Any) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
        raise ConfigError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    return timeout


def _code_in(command: str) -> str:
    """Models also put their code in a fence, or in {"code": ...}."""
    wrapped = parse_if_json(command)
    if isinstance(wrapped, Mapping) and wrapped.keys() == {"code"} and isinstance(wrapped["code"], str):
        command = wrapped["code"]
    return unfenced(command)
