"""Turns an agent's `code_execution_config` into an executor."""

import inspect
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from convo.coding.base import CodeExecutor
from convo.coding.local_commandline_code_executor import LocalCommandLineCodeExecutor
from convo.runtime._clip import ClippedBuffer
from convo.runtime._errors import ConfigError, ExecutorError

DEFAULT_TIMEOUT = 600
DEFAULT_WORK_DIR = "coding"

_LOCAL = "commandline-local"
_UNAVAILABLE = ("commandline-docker", "jupyter", "ipython-embedded")
_DICTIONARY_KEYS = ("work_dir", "timeout", "use_docker", "docker_image", "env")
_KNOWN_KEYS = (*_DICTIONARY_KEYS, "last_n_messages", "executor")
_DOCKER_SWITCH = {
    **dict.fromkeys(("1", "true", "yes", "y", "t"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f"), False),
    **dict.fromkeys(("", "none"), None),
}


class _ConfiguredExecutor(LocalCommandLineCodeExecutor):
    """Leaves the disk alone until code runs, because many agents never run any."""

    _makes_work_dir_at_once: ClassVar[bool] = False


class _FallbackExecutor(_ConfiguredExecutor):
    """Local execution that nobody asked for, which says so the first time."""

    _has_warned = False

    def _run(self, command: list[str], work_dir: Path, output: ClippedBuffer) -> int:
        if not self._has_warned:
            warnings.warn(
                "Generated code is running on this machine, with your rights and no isolation. "
                'To accept that, put "use_docker": False in code_execution_config, or set AUTOGEN_USE_DOCKER=0.',
                stacklevel=1,  # one location, so that Python shows it once for all agents
            )
            self._has_warned = True
        return super()._run(command, work_dir, output)


def executor_from_config(config: Mapping[str, Any]) -> CodeExecutor:
    """The executor that either form of `code_execution_config` describes. This touches no disk."""
    if not isinstance(config, Mapping):
        raise ConfigError(f"code_execution_config must be a dictionary or False, not a {type(config).__name__}.")
    _check_last_n_messages(config.get("last_n_messages", "auto"))
    if config.get("executor") is None:
        return executor_from_settings(config)
    if misplaced := [key for key in _DICTIONARY_KEYS if key in config]:
        raise ConfigError(
            f"code_execution_config has both 'executor' and {misplaced[0]!r}. "
            f"Remove {misplaced[0]!r}, and give such settings to the executor itself."
        )
    return named_executor(config)


def may_run_unattended(config: Mapping[str, Any], executor: CodeExecutor) -> bool:
    """Whether code may run with nobody to approve it: it is isolated, or the user chose where it runs."""
    if getattr(executor, "isolated", False) or config.get("executor") is not None:
        return True
    return not isinstance(executor, _FallbackExecutor)


def named_executor(config: Mapping[str, Any]) -> CodeExecutor:
    """The executor that `config["executor"]` is, or names."""
    choice = config.get("executor")
    if isinstance(choice, type):
        raise ConfigError(f"'executor' must be an object, not a class. Write {choice.__name__}(...).")
    if isinstance(choice, CodeExecutor):
        return choice
    if choice in _UNAVAILABLE:
        raise ExecutorError(f"This version of convo has no {choice!r} executor. Use {_LOCAL!r}, or one of your own.")
    if choice != _LOCAL:
        raise ConfigError(
            f"Unknown code executor {choice!r}. Set 'executor' to {_LOCAL!r}, "
            "or to an object with code_extractor, execute_code_blocks and restart."
        )
    arguments = config.get(_LOCAL) or {}
    try:
        return _ConfiguredExecutor(**arguments)
    except TypeError as error:
        accepted = ", ".join(inspect.signature(LocalCommandLineCodeExecutor).parameters)
        raise ConfigError(f"{_LOCAL!r} must be a dictionary with some of these keys: {accepted}.") from error


def executor_from_settings(config: Mapping[str, Any]) -> LocalCommandLineCodeExecutor:
    """The executor for the form that has no 'executor' key."""
    if unknown := [key for key in config if key not in _KNOWN_KEYS]:  # AutoGen lets them pass
        warnings.warn(f"code_execution_config ignores {unknown}. Its keys are: {', '.join(_KNOWN_KEYS)}.", stacklevel=2)
    work_dir, timeout = config.get("work_dir"), config.get("timeout")
    if not isinstance(work_dir, str | os.PathLike | None):
        raise ConfigError(f"'work_dir' must be the path of a folder, not {work_dir!r}.")
    use_docker = _wants_docker(config)
    if use_docker:
        raise ExecutorError(
            "Docker was asked for (by use_docker, docker_image or AUTOGEN_USE_DOCKER), but this version of convo "
            'has no Docker executor. To run code on this machine with no isolation, set "use_docker": False.'
        )
    executor_class = _FallbackExecutor if use_docker is None else _ConfiguredExecutor
    return executor_class(
        work_dir=Path(DEFAULT_WORK_DIR if work_dir is None else work_dir),
        timeout=DEFAULT_TIMEOUT if timeout is None else timeout,
        env=config.get("env"),
    )


def docker_switch() -> bool | None:
    """What AUTOGEN_USE_DOCKER says, if anything."""
    value = os.environ.get("AUTOGEN_USE_DOCKER", "")
    try:
        return _DOCKER_SWITCH[value.strip().lower()]
    except KeyError:
        raise ConfigError(f"AUTOGEN_USE_DOCKER must be 1 or 0, not {value!r}.") from None


def _wants_docker(config: Mapping[str, Any]) -> bool | None:
    use_docker, image = config.get("use_docker"), config.get("docker_image")
    if not isinstance(use_docker, int | str | list | tuple | None):
        raise ConfigError(f"'use_docker' must be True, False or the name of an image, not {use_docker!r}.")
    if use_docker is None:
        return True if image else docker_switch()
    if image and not use_docker:
        raise ConfigError("code_execution_config names a 'docker_image', but 'use_docker' is off. Remove one of them.")
    return bool(use_docker)


def _check_last_n_messages(count: object) -> None:
    if count != "auto" and not (isinstance(count, int | float) and count >= 0):
        raise ConfigError(f"'last_n_messages' must be \"auto\" or a number, 0 or more, not {count!r}.")
