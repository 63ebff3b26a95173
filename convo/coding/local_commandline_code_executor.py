"""The executor that runs code directly on this machine."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

from convo.coding._environment import activation, chosen_python, code_environment
from convo.coding._executor import CommandLineExecutor, UserFunction
from convo.coding._languages import SHELLS, canonical
from convo.coding._output import CodeOutput
from convo.coding._process import LocalProcesses
from convo.coding._scripts import BlockRefusedError, Script
from convo.coding.base import CommandLineCodeResult

__all__ = ["CommandlineCodeResult", "LocalCommandLineCodeExecutor", "LocalCommandlineCodeExecutor"]

_SUBSTITUTES = {"pwsh": "powershell"}  # Windows comes with the older one only

_DESTRUCTIVE_COMMANDS = {
    "rm -rf": r"\brm[ \t]++(?:-(?=\w*[rR])(?=\w*f)|-[rR] -f|-f -[rR])",
    "mv to /dev/null": r"\bmv[ \t][^\n;&|>]{1,500}[ \t]/dev/null",
    "dd": r"\bdd[ \t][^\n;&|]{0,500}\b[io]f=",
    "writing to a disk device": r">[ \t]*+/dev/(?:[shv]d[a-z]|nvme|disk)",
    "a fork bomb": r":\(\)\s*+\{\s*+:\s*+\|\s*+:\s*+&",
}


class LocalCommandLineCodeExecutor(CommandLineExecutor):
    """Runs code on this machine, with your rights. It guards against accidents, but it is not a sandbox.

    It refuses a few shell commands: `rm -rf`, `dd`, `mv` to `/dev/null`, writing to a disk device, and a fork bomb. The
    sandbox and Docker refuse none, but share the following rules unless they say otherwise.

    **Languages.** `sh` and `shell` get bash where there is one. With `execution_policies={"javascript": True}`,
    JavaScript runs on `node`. Python blocks, and `python` and `pip` in shell blocks, use the same environment.
    `pip install` is made quiet, but still shows errors. `!pip` and `%pip` lines work in Python and shell blocks. If one
    fails, its block stops there and fails, unless it is a search such as `!pip list | grep rich`.

    **Files.** A first line of `# filename: NAME` names a block's file, as does the same in a `//`, `--`, `/* */` or
    `<!-- -->` comment. A shebang is honoured, before or after that line. A name that leads out of the work folder
    fails, even through a link. A named block in a language that cannot run is saved, and a data block is saved without
    that line. A block with no name is saved as `tmp_code_...`, which a team removes once the block has run. Chats of
    one user that save under the same name take turns, also across processes.

    **Output.** It is read as UTF-8. A line that is drawn again, such as a progress bar, keeps only its last state; text
    that shares no word with what is drawn over it stays. After a timeout the output ends with `Timeout`. After Ctrl-C
    it is a note on the `KeyboardInterrupt`.

    **Background processes.** One that a finished block left behind, such as a server, keeps running, and its later
    output is dropped. Closing a team ends those of its executor.

    **Secrets.** The variables that are withheld include `OAI_CONFIG_LIST`, `SSH_AUTH_SOCK`, and a proxy or package
    index whose URL holds a password. Without the last, pip uses its default index.

    Args:
        timeout: The seconds that each block may take.
        virtual_env_context: What `code_utils.create_virtual_env` returns. By default, code uses this program's Python.
        work_dir: Where code is saved and run. It is made if missing, with its parents, unless even the top folder of
            its path is missing.
        functions: Functions that the code can import from `functions_module`. `format_functions_for_prompt` describes
            them to a model, and `func_with_reqs.with_requirements` declares their packages and imports.
        functions_module: The name of the module that holds them.
        execution_policies: For each language, whether to run it (True) or only save it (False).
        env: Variables to give the code. This is the way to pass it a secret.

    Example:
        ```python
        executor = LocalCommandLineCodeExecutor(work_dir="coding")
        result = executor.execute_code_blocks([CodeBlock("print(6 * 7)", "python")])
        print(result.output)  # 42
        ```
    """

    isolated: ClassVar[bool] = False

    def __init__(
        self,
        timeout: float = 60,
        virtual_env_context: SimpleNamespace | None = None,
        work_dir: Path | str = Path(),
        functions: Sequence[UserFunction] = (),
        functions_module: str = "functions",
        execution_policies: Mapping[str, bool] | None = None,
        *,
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            timeout=timeout,
            work_dir=work_dir,
            functions=functions,
            functions_module=functions_module,
            execution_policies=execution_policies,
            env=env,
        )
        self._python = chosen_python(virtual_env_context)
        self._processes = LocalProcesses()
        self._make_folders_unless_postponed()

    @staticmethod
    def sanitize_command(lang: str, code: str) -> None:
        """Refuse a few well-known destructive commands, such as `rm -rf`. This is easy to evade.

        Args:
            lang: The block's language. Only shell code is checked.
            code: The block.

        Raises:
            ValueError: The code has such a command.
        """
        if canonical(lang) in SHELLS:
            for command, pattern in _DESTRUCTIVE_COMMANDS.items():
                if re.search(pattern, code):
                    raise ValueError(f"This block was not run, because {command} is not allowed on this machine.")

    def _reset_for_copy(self) -> None:
        super()._reset_for_copy()
        self._processes = LocalProcesses()

    def _end_processes(self) -> None:
        """Kill all that its blocks have started, in the background too."""
        self._processes.kill()

    def _check(self, script: Script) -> None:
        super()._check(script)
        try:
            self.sanitize_command(script.language, script.code)
        except ValueError as error:
            raise BlockRefusedError(str(error)) from error

    def _run(self, command: list[str], work_dir: Path, output: CodeOutput) -> int:
        env = code_environment(self._env)
        env |= activation(self._python, env.get("PATH", os.defpath))
        command = [self._locate(command[0], env["PATH"]), *command[1:]]
        try:
            return self._processes.run(command, cwd=work_dir, env=env, timeout=self._timeout, output=output)
        except TimeoutError:
            raise
        except (OSError, ValueError) as error:
            raise BlockRefusedError(f"Could not start {command[0]}: {error}") from error

    def _locate(self, program: str, search_path: str) -> str:
        if program == "python":
            return self._python
        name = Path(program).name  # a shebang's /bin/bash may be elsewhere on this system
        for candidate in (program, name, _SUBSTITUTES.get(name, name)):
            if found := shutil.which(candidate, path=search_path):
                return found
        raise BlockRefusedError(f"{name} is not installed here. Use another language.")


# AutoGen's older spellings, with a small l.
LocalCommandlineCodeExecutor = LocalCommandLineCodeExecutor
CommandlineCodeResult = CommandLineCodeResult
