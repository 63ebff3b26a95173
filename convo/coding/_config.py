"""Turns a `code_execution_config` into an executor. If the config names none, finds one that works here.

`kernel_or_usual_config` gives the config for a conversation with a person: a sandboxed kernel where there is one.
"""

import inspect
import os
import pkgutil
import tempfile
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from convo.coding._executor import CommandLineExecutor, folders_postponed
from convo.coding._output import CodeOutput
from convo.coding.base import CodeBlock, CodeExecutor
from convo.coding.local_commandline_code_executor import LocalCommandLineCodeExecutor
from convo.runtime._errors import ConfigError, ExecutorError

E = TypeVar("E")

DEFAULT_TIMEOUT = 600
DEFAULT_WORK_DIR = "coding"

# By path, so that each is imported only if it is used.
_CLASS_NAMES = {
    "commandline-local": "convo.coding.local_commandline_code_executor:LocalCommandLineCodeExecutor",
    "commandline-sandbox": "convo.coding._sandbox:SandboxCodeExecutor",
    "commandline-docker": "convo.coding.docker_commandline_code_executor:DockerCommandLineCodeExecutor",
    "jupyter": "convo.coding.jupyter:JupyterCodeExecutor",
    "ipython-embedded": "convo.coding.jupyter:EmbeddedIPythonCodeExecutor",
}
_EXECUTOR_SETTINGS = ("work_dir", "timeout", "use_docker", "docker_image", "network", "env")
_KNOWN_KEYS = (*_EXECUTOR_SETTINGS, "last_n_messages", "executor")
_NOTHING_WORKS = "Neither the sandbox nor Docker works here (`convo doctor` says why)."
_DOCKER_SWITCH = {
    **dict.fromkeys(("1", "true", "yes", "y", "t"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f"), False),
    **dict.fromkeys(("", "none"), None),
}

_TRIAL_SECONDS = 20


class _FallbackExecutor(LocalCommandLineCodeExecutor):
    """Runs code locally because no isolation is available, and warns the first time."""

    reason = _NOTHING_WORKS
    _has_warned = False

    def _run(self, command: list[str], work_dir: Path, output: CodeOutput) -> int:
        if not self._has_warned:
            warnings.warn(
                f"Generated code is running with your rights and no isolation. {self.reason} To accept that, put "
                '"use_docker": False in code_execution_config, or set AUTOGEN_USE_DOCKER=0.',
                stacklevel=1,  # one location, so that Python shows it once for all agents
            )
            self._has_warned = True
        return super()._run(command, work_dir, output)


def executor_if_chosen(config: Mapping[str, Any]) -> CodeExecutor | None:
    """Check a config cheaply. None if the executor depends on what works here, which takes a while to find out."""
    if config.get("executor") is None and _wants_docker(config) is None:
        last_n_messages(config)
        _without_making_folders(LocalCommandLineCodeExecutor, _common_settings(config))
        return None
    return executor_from_config(config)


def executor_from_config(config: Mapping[str, Any]) -> CodeExecutor:
    """The executor that either form of `code_execution_config` describes. Its work folder is made when code runs."""
    last_n_messages(config)
    if config.get("executor") is None:
        return executor_from_settings(config)
    if misplaced := [key for key in _EXECUTOR_SETTINGS if key in config]:
        raise ConfigError(
            f"code_execution_config has both 'executor' and {misplaced[0]!r}. "
            f"Remove {misplaced[0]!r}, and give such settings to the executor itself."
        )
    return named_executor(config)


def kernel_or_usual_config(
    work_dir: Path, *, timeout: float = DEFAULT_TIMEOUT, network: bool = True, env: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """A `code_execution_config` with a sandboxed kernel as its "executor", or else the usual one. It starts none."""
    settings = {"work_dir": work_dir, "timeout": timeout, "network": network, "env": env}
    if not has_sandboxed_kernel(work_dir, network=network):
        return settings
    return {"executor": named_executor({"executor": "jupyter", "jupyter": settings | {"sandbox": True}})}


def has_sandboxed_kernel(work_dir: Path, *, network: bool = True) -> bool:
    """Whether a kernel is installed and can run in the sandbox in this folder, unless the user asks for Docker."""
    from convo.coding._sandbox import folder_problem

    if docker_switch() or not (find_spec("ipykernel") and find_spec("jupyter_client")):
        return False
    return folder_problem(work_dir, network=network, for_kernel=True) is None


def may_run_unattended(executor: CodeExecutor) -> bool:
    """Whether code may run with nobody to approve it: it is isolated, or the user chose where it runs."""
    return not isinstance(executor, _FallbackExecutor)


def named_executor(config: Mapping[str, Any]) -> CodeExecutor:
    """The executor that `config["executor"]` is, or names."""
    choice = config.get("executor")
    if isinstance(choice, type):
        raise ConfigError(f"'executor' must be an object, not a class. Write {choice.__name__}(...).")
    if isinstance(choice, CodeExecutor):
        return choice
    if not isinstance(choice, str) or choice not in _CLASS_NAMES:
        raise ConfigError(
            f"Unknown code executor {choice!r}. Set 'executor' to one of {', '.join(_CLASS_NAMES)}; "
            "or to an object with code_extractor, execute_code_blocks and restart."
        )
    kind = pkgutil.resolve_name(_CLASS_NAMES[choice])
    try:
        executor: CodeExecutor = _without_making_folders(kind, config.get(choice) or {})
    except TypeError as error:
        accepted = ", ".join(inspect.signature(kind).parameters)
        raise ConfigError(f"{choice!r} must be a dictionary with some of these keys: {accepted}.") from error
    return executor


def executor_from_settings(config: Mapping[str, Any]) -> CommandLineExecutor:
    """The executor for the form that has no 'executor' key."""
    settings, use_docker = _common_settings(config), _wants_docker(config)
    isolating = settings | {"network": config.get("network", True)}
    obstacle = None
    if use_docker is None and _sandbox_works():
        obstacle = _sandbox_obstacle(settings["work_dir"])
        if obstacle is None:
            from convo.coding._sandbox import SandboxCodeExecutor

            return _without_making_folders(SandboxCodeExecutor, isolating)
    if use_docker or (use_docker is None and _docker_works()):
        from convo.coding.docker_commandline_code_executor import DockerCommandLineCodeExecutor

        named = config.get("use_docker")
        image = config.get("docker_image") or (None if isinstance(named, int) else named)
        return _without_making_folders(DockerCommandLineCodeExecutor, isolating | {"image": image})
    if not isolating["network"]:
        raise ExecutorError(
            obstacle
            or "Only the sandbox and Docker can keep code off the network, and this code would run in neither. "
            "See `convo doctor`; unset use_docker and AUTOGEN_USE_DOCKER; or allow the network."
        )
    if use_docker is False:
        return _without_making_folders(LocalCommandLineCodeExecutor, settings)
    if obstacle:
        refuse_to_fall_back(settings["work_dir"], obstacle)
    fallback = _without_making_folders(_FallbackExecutor, settings)
    fallback.reason = obstacle or _NOTHING_WORKS
    return fallback


def refuse_to_fall_back(work_dir: Path, obstacle: str) -> None:
    """Raise if sandboxed code has run in this folder. It could have created the obstacle to escape the sandbox."""
    from convo.coding._sandbox._marks import has_held_sandboxed_code

    if has_held_sandboxed_code(work_dir):
        raise ExecutorError(obstacle)


def docker_switch() -> bool | None:
    """What AUTOGEN_USE_DOCKER says, if anything."""
    value = os.environ.get("AUTOGEN_USE_DOCKER", "")
    try:
        return _DOCKER_SWITCH[value.strip().lower()]
    except KeyError:
        raise ConfigError(f"AUTOGEN_USE_DOCKER must be 1 or 0, not {value!r}.") from None


def _without_making_folders(kind: type[E], arguments: Mapping[str, Any]) -> E:
    """An executor that leaves the disk alone until code runs, because many agents never run any."""
    with folders_postponed.using(True):
        return kind(**arguments)


def _sandbox_works() -> bool:
    from convo.coding._sandbox import sandbox_problem

    return sandbox_problem() is None


def _sandbox_obstacle(work_dir: Path) -> str | None:
    from convo.coding._sandbox import folder_problem

    return folder_problem(work_dir)


def _docker_works() -> bool:
    return docker_trial() is None


def _common_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := [key for key in config if key not in _KNOWN_KEYS]:  # AutoGen lets them pass
        warnings.warn(
            f"code_execution_config ignores {unknown}. Its keys are: {', '.join(_KNOWN_KEYS)}. "
            "For any other setting, make an executor, and pass that as 'executor'.",
            stacklevel=1,
        )
    work_dir, timeout = config.get("work_dir"), config.get("timeout")
    if not isinstance(work_dir, str | os.PathLike | None):
        raise ConfigError(f"'work_dir' must be the path of a folder, not {work_dir!r}.")
    return {
        "work_dir": Path(DEFAULT_WORK_DIR if work_dir is None else work_dir),
        "timeout": DEFAULT_TIMEOUT if timeout is None else timeout,
        "env": config.get("env"),
    }


def _wants_docker(config: Mapping[str, Any]) -> bool | None:
    use_docker, image = config.get("use_docker"), config.get("docker_image")
    if not isinstance(use_docker, int | str | list | tuple | None):
        raise ConfigError(f"'use_docker' must be True, False or the name of an image, not {use_docker!r}.")
    if use_docker is None:
        return True if image else docker_switch()
    if image and not use_docker:
        raise ConfigError("code_execution_config names a 'docker_image', but 'use_docker' is off. Remove one of them.")
    return bool(use_docker)


def last_n_messages(config: Mapping[str, Any]) -> Any:
    """How far back an agent looks for code: "auto" or a number. Anything else raises."""
    count = config.get("last_n_messages", "auto")
    if count != "auto" and not (isinstance(count, int | float) and count >= 0):
        raise ConfigError(f"'last_n_messages' must be \"auto\" or a number, 0 or more, not {count!r}.")
    return count


def trial(make_executor: Callable[..., Any]) -> str | None:
    """Why such an executor cannot run a line of Python in an empty folder, or None if it has just done so."""
    with tempfile.TemporaryDirectory(prefix="convo-") as folder:
        executor = make_executor(work_dir=folder, timeout=_TRIAL_SECONDS)
        try:
            output = executor.execute_code_blocks([CodeBlock("print(6 * 7)", "python")]).output.strip()
        except ExecutorError as error:
            return str(error)
        finally:
            if hasattr(executor, "stop"):
                executor.stop()
    return None if output.endswith("42") else f"A test block gave: {output}"


def docker_trial() -> str | None:
    """As `trial`, for the default image, which is pulled if need be. A daemon that answers is tried only once."""
    from convo.coding._docker import default_image, docker_problem

    return docker_problem() or _image_trial(os.environ.get("DOCKER_HOST"), default_image())


@cache
def _image_trial(host: str | None, image: str) -> str | None:
    from convo.coding.docker_commandline_code_executor import DockerCommandLineCodeExecutor

    return trial(DockerCommandLineCodeExecutor)
