"""AutoGen's function-style helpers for finding and running code. New programs are better served by `convo.coding`."""

import contextlib
import os
import re
import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from convo.coding._config import DEFAULT_TIMEOUT, DEFAULT_WORK_DIR, docker_switch, executor_from_settings
from convo.coding._docker import connect, docker_problem
from convo.coding._executor import TIMEOUT_MESSAGE
from convo.coding._fences import scan_fences
from convo.coding._languages import LANGUAGES, canonical, guess_language, parse_python
from convo.coding._scripts import BlockRefusedError, Script
from convo.coding.base import CodeBlock
from convo.runtime._imports import lazy_exports
from convo.runtime._messages import content_text

__all__ = [
    "CODE_BLOCK_PATTERN",
    "DEFAULT_MODEL",
    "DEFAULT_TIMEOUT",
    "FAST_MODEL",
    "PATH_SEPARATOR",
    "PYTHON_VARIANTS",
    "SENTINEL",
    "TIMEOUT_MSG",
    "UNKNOWN",
    "WIN32",
    "WORKING_DIR",
    "check_can_use_docker_or_throw",
    "content_str",
    "create_virtual_env",
    "decide_use_docker",
    "execute_code",
    "extract_code",
    "get_powershell_command",
    "in_docker_container",
    "infer_lang",
    "is_docker_running",
    "timeout_handler",
]

CODE_BLOCK_PATTERN = r"```[ \t]*(\w*)[^\n`]*\n([\s\S]*?)\r?\n[ \t]*```"
DEFAULT_MODEL = "gpt-4"
FAST_MODEL = "gpt-3.5-turbo"
PATH_SEPARATOR = os.sep
PYTHON_VARIANTS = ["python", "Python", "py"]
SENTINEL = None  # the `use_docker` that means "not chosen"
TIMEOUT_MSG = TIMEOUT_MESSAGE
UNKNOWN = "unknown"
WIN32 = sys.platform == "win32"
WORKING_DIR = DEFAULT_WORK_DIR

_FENCED_OR_INLINE = re.compile(r"(?<!`)(`++)(.+?)(?<!`)\1(?!`)", re.DOTALL)


def content_str(content: str | list[Any] | None) -> str:
    """The text of a message's `content`, with `<image>` for each image. None gives "".

    Raises:
        TypeError: It is not a string, a list of dictionaries or None.
        ValueError: A part is neither text nor an image.
    """
    if not isinstance(content, str | list | None):
        raise TypeError(f"Content must be a string, a list of parts or None, not {type(content).__name__}.")
    for part in content if isinstance(content, list) else ():
        if not isinstance(part, dict):
            raise TypeError(f"Each part of the content must be a dictionary, not {type(part).__name__}.")
        if part.get("type") not in ("text", "image_url"):
            raise ValueError(f"A part's type must be 'text' or 'image_url', not {part.get('type')!r}.")
    return content_text(content)


def infer_lang(code: str) -> str:
    """Guess the language of `code`: "sh", "python", or `UNKNOWN` if it is not a shell command and does not parse."""
    if guess_language(code) in ("sh", "bash"):
        return "sh"
    return "python" if parse_python(code) else UNKNOWN


def extract_code(
    text: str | list[Any] | None, pattern: str = CODE_BLOCK_PATTERN, detect_single_line_code: bool = False
) -> list[tuple[str, str]]:
    """Find the code blocks in a message.

    Args:
        text: A message's content.
        pattern: A regular expression with two groups, the language and the code, to replace the usual search.
        detect_single_line_code: Also find code in backticks within a sentence. `pattern` is then ignored.

    Returns:
        The `(language, code)` of each block. If there is none, `[(UNKNOWN, text)]`, or `[]` with
        `detect_single_line_code`.
    """
    text = content_str(text)
    if detect_single_line_code:
        blocks: list[tuple[str, str]] = []
        for span in _FENCED_OR_INLINE.finditer(text):
            blocks += _fenced_blocks(span[0]) or [("", span[2].strip())]
        return blocks
    blocks = _fenced_blocks(text) if pattern == CODE_BLOCK_PATTERN else re.findall(pattern, text, re.DOTALL)
    return blocks or [(UNKNOWN, text)]


def execute_code(
    code: str | None = None,
    timeout: float | None = None,
    filename: str | None = None,
    work_dir: str | Path | None = None,
    use_docker: list[str] | str | bool | None = None,
    lang: str = "python",
) -> tuple[int, str, str | None]:
    """Run a piece of code, or a file, and wait for it to end.

    A timeout gives exit code 124, and keeps the output so far. A file that is run by its name must be in UTF-8.

    Args:
        code: What to run. Without it, the file `filename` is run.
        timeout: The seconds that it may take. By default 600.
        filename: The file in `work_dir` to save the code as, or to run.
        work_dir: Where it runs. By default "coding".
        use_docker: True or an image for Docker, and False for no isolation. None follows AUTOGEN_USE_DOCKER, or else
            takes the first of the sandbox, Docker and no isolation that works.
        lang: "python", a shell, "powershell" or "javascript".

    Returns:
        The exit code, the output, and None where AutoGen gives the name of an image.

    Raises:
        NotImplementedError: `lang` cannot be run.
        AssertionError: Neither `code` nor `filename` was given.
        FileNotFoundError: There is no code, and no such file.

    Example:
        ```python
        exit_code, output, _ = execute_code("print(6 * 7)", use_docker=False)
        ```
    """
    language = canonical(lang)
    if language not in LANGUAGES or not LANGUAGES[language].command:
        raise NotImplementedError(f"Cannot run {lang!r}. Use python, sh, bash, powershell or javascript.")
    executor = executor_from_settings({"work_dir": work_dir, "timeout": timeout, "use_docker": use_docker})
    executor.execution_policies[language] = True
    if code is not None:
        script = Script.from_block(CodeBlock(code, language))
        script = replace(script, filename=filename or script.filename)
    elif filename is not None:
        try:
            script = Script.from_file(filename, language, executor.work_dir.resolve())
        except BlockRefusedError as refusal:
            return 1, str(refusal), None
    else:
        raise AssertionError("Give execute_code some code, or the filename of some.")  # the type that AutoGen raises
    result = executor._execute([script])
    output = result.output
    if result.exit_code and result.code_file:  # tracebacks name the file as the caller did, if at all
        output = output.replace(result.code_file, script.filename or "")
    return result.exit_code, output, None


def create_virtual_env(dir_path: str | Path, **env_args: Any) -> SimpleNamespace:
    """Make a virtual environment for an executor to run code in.

    Args:
        dir_path: The folder to make it in.
        **env_args: Arguments for `venv.EnvBuilder`. `with_pip` is True by default.

    Returns:
        The environment's paths, to pass as an executor's `virtual_env_context`.
    """
    builder = venv.EnvBuilder(**{"with_pip": True, **env_args})
    builder.create(dir_path)
    builder.clear = False  # or asking for the paths would empty it again
    return builder.ensure_directories(os.fspath(dir_path))


def decide_use_docker(use_docker: bool | None) -> bool | None:
    """`use_docker`, or else what AUTOGEN_USE_DOCKER says. None means that nobody chose."""
    return docker_switch() if use_docker is None else use_docker


def is_docker_running() -> bool:
    """Whether the Docker daemon that the environment names answers this user."""
    return docker_problem() is None


def check_can_use_docker_or_throw(use_docker: list[str] | str | bool | None) -> None:
    """Check that Docker answers, if it is asked for. Being inside a container does not count as having Docker.

    Args:
        use_docker: As in `code_execution_config`. True or an image asks for Docker; False and None do not.

    Raises:
        ExecutorError: Docker is asked for and does not answer. This is a `RuntimeError`.
    """
    if use_docker:
        connect()


def in_docker_container() -> bool:
    """Whether this program is itself running in a Docker container."""
    return Path("/.dockerenv").exists()


def get_powershell_command() -> str:
    """The first of "powershell" and "pwsh" that starts.

    Raises:
        FileNotFoundError: Neither does.
        PermissionError: This user may not run the one that was found.
    """
    for command in ("powershell", "pwsh"):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            trial = [command, "-NoProfile", "-Command", "exit"]
            if subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0:
                return command
    raise FileNotFoundError("PowerShell is not installed: neither powershell nor pwsh starts from the PATH.")


def timeout_handler(signum: int, frame: object) -> NoReturn:
    """A handler for `signal.signal` that raises `TimeoutError`. It ignores `signum` and `frame`."""
    raise TimeoutError(TIMEOUT_MSG)


def _cmd(lang: str) -> str:
    """The program that runs `lang`. Executors written for AutoGen import this."""
    if re.fullmatch(r"python\d[\d.]*", lang):
        return lang
    language = LANGUAGES.get(canonical(lang))
    if language is None or not language.command:
        raise NotImplementedError(f"No program is known to run {lang!r}.")
    return get_powershell_command() if language.command[0] == "pwsh" else language.command[0]


def _fenced_blocks(text: str) -> list[tuple[str, str]]:
    return [(tag, code) for tag, code in scan_fences(text).closed]


if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, {})  # explains what is left out
