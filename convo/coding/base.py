"""What an executor takes and returns, and the protocols to implement for one of your own."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict, runtime_checkable

from pydantic import BaseModel

__all__ = [
    "CodeBlock",
    "CodeExecutionConfig",
    "CodeExecutor",
    "CodeExtractor",
    "CodeResult",
    "CommandLineCodeResult",
    "IPythonCodeResult",
]


class _Record(BaseModel):
    """A model whose fields may also be given by position."""

    def __init__(self, /, *values: Any, **named: Any) -> None:
        if values:
            fields = list(type(self).model_fields)
            if len(values) > len(fields) or not named.keys().isdisjoint(fields[: len(values)]):
                raise TypeError(f"{type(self).__name__} takes each of these once: {', '.join(fields)}.")
            named.update(zip(fields, values, strict=False))
        super().__init__(**named)


class CodeBlock(_Record):
    """A piece of `code` and its `language`, which is empty if unknown."""

    code: str
    language: str

    if TYPE_CHECKING:

        def __init__(self, code: str, language: str) -> None: ...


class CodeResult(_Record):
    """How a run ended: its `exit_code`, which is zero for success, and its `output`."""

    exit_code: int
    output: str

    if TYPE_CHECKING:

        def __init__(self, exit_code: int, output: str) -> None: ...


class CommandLineCodeResult(CodeResult):
    """A result with `code_file`, the path that the first block was saved to."""

    code_file: str | None = None

    if TYPE_CHECKING:

        def __init__(self, exit_code: int, output: str, code_file: str | None = None) -> None: ...


class IPythonCodeResult(CodeResult):
    """A result with `output_files`, the paths of the images and pages that the code displayed."""

    output_files: list[str] = []

    if TYPE_CHECKING:

        def __init__(self, exit_code: int, output: str, output_files: list[str] = ...) -> None: ...


@runtime_checkable
class CodeExtractor(Protocol):
    """Finds the code in a message."""

    def extract_code_blocks(self, message: str | list[Any] | None) -> list[CodeBlock]:
        """The code blocks in `message`, a message's content, in order."""


@runtime_checkable
class CodeExecutor(Protocol):
    """Runs code for an agent. One of your own also gets the blocks in languages that convo's executors cannot run."""

    @property
    def code_extractor(self) -> CodeExtractor:
        """How the agent finds code for this executor."""

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> CodeResult:
        """Run `code_blocks` in order, and return their exit code and output. Failing code is not an exception."""

    def restart(self) -> None:
        """Forget any state kept between runs."""


CodeExecutionConfig = TypedDict(
    "CodeExecutionConfig",
    {
        "executor": str | CodeExecutor,
        "last_n_messages": int | Literal["auto"],
        "work_dir": str | Path,
        "timeout": float,
        "use_docker": bool | str | list[str],
        "docker_image": str,
        "network": bool,
        "env": Mapping[str, str],
        "commandline-local": Mapping[str, Any],
        "commandline-sandbox": Mapping[str, Any],
        "commandline-docker": Mapping[str, Any],
        "jupyter": Mapping[str, Any],
        "ipython-embedded": Mapping[str, Any],
    },
    total=False,
)
"""The keys of an agent's `code_execution_config`, all of them optional.

Either give `executor`, as an object or as a name whose arguments are under that same name. The names are
"commandline-sandbox", "commandline-docker", "commandline-local" and "jupyter". Or describe an executor with these:

- `work_dir`: where code is saved and run ("coding"). It is made when code first runs.
- `timeout`: the seconds that each block may take (600).
- `env`: variables to give the code.
- `use_docker`: True, an image or a list of images for Docker, and False for no isolation. By default the variable
    AUTOGEN_USE_DOCKER decides. If that is unset too, convo tries the sandbox and then Docker with a line of code, and
    else runs code locally with a warning. A daemon that has no image and cannot pull one does not count.
- `docker_image`: an image, which implies Docker.
- `network`: False cuts it, and is an error if the code would not be isolated.

`last_n_messages`, which is how many messages back to look for code, goes with both forms.
"""
# The site reads the string above from the source. Python does not attach it.
CodeExecutionConfig.__doc__ = "The keys of an agent's `code_execution_config`, all of them optional."
