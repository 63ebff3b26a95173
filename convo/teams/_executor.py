"""The `executor` section of a team file, as a `code_execution_config`."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

from convo import coding
from convo.coding._config import (
    DEFAULT_TIMEOUT,
    docker_switch,
    executor_from_settings,
    named_executor,
    refuse_to_fall_back,
)
from convo.runtime._errors import ExecutorError
from convo.teams._schema import ExecutorSection
from convo.teams._section import with_variables

_NAMES = {"sandbox": "commandline-sandbox", "docker": "commandline-docker", "jupyter": "jupyter"}

_BARE_KERNEL = (
    "The sandbox cannot be used here (`convo doctor` says why), so the Jupyter kernel has your rights and no "
    "isolation. To accept that, put `sandbox: false` under the team's executor, or set AUTOGEN_USE_DOCKER=0."
)


class CodeSetup(NamedTuple):
    config: dict[str, Any]
    needs_a_person: str | None = None  # why code may not run unless someone approves it


def code_setup(section: ExecutorSection, work_dir: Path) -> CodeSetup:
    """What the section asks for or an error, and never anything weaker. Nothing is started until code runs."""
    env = with_variables(section.env, "env")
    settings: dict[str, Any] = {"work_dir": work_dir, "timeout": section.timeout or DEFAULT_TIMEOUT, "env": env}
    limits: dict[str, Any] = {} if section.network else {"network": False}
    if section.memory_limit:
        limits["memory_limit"] = section.memory_limit
    kind = _default_kind(settings) if section.type == "default" and limits else section.type
    sandboxed = _is_sandboxed(kind, section, work_dir)
    if limits and not (sandboxed or kind == "docker"):
        raise ExecutorError(
            "Only the sandbox and Docker can keep code off the network or limit its memory, and this code would run "
            "in neither. Use one of those (see `convo doctor`), or say `network: true` and give no memory_limit."
        )
    if kind in ("default", "local"):
        return CodeSetup(settings | ({"use_docker": False} if kind == "local" else {}))
    own = {"docker": {"image": with_variables(section.image, "image")}, "jupyter": {"sandbox": sandboxed}}
    name = _NAMES[kind]
    config = {"executor": named_executor({"executor": name, name: settings | limits | own.get(kind, {})})}
    if kind == "jupyter" and not sandboxed and section.sandbox is None and docker_switch() is not False:
        warnings.warn(_BARE_KERNEL, stacklevel=1)
        return CodeSetup(config, _BARE_KERNEL)
    return CodeSetup(config)


def _default_kind(settings: dict[str, Any]) -> str:
    chosen = executor_from_settings(settings)
    if isinstance(chosen, coding.SandboxCodeExecutor):
        return "sandbox"
    return "docker" if getattr(chosen, "isolated", False) else "local"


def _is_sandboxed(kind: str, section: ExecutorSection, work_dir: Path) -> bool:
    if kind not in ("sandbox", "jupyter") or (kind == "jupyter" and section.sandbox is False):
        return False
    from convo.coding._sandbox import folder_problem, sandbox_problem

    problem = folder_problem(work_dir, network=bool(section.network), for_kernel=kind == "jupyter")
    if problem and (kind == "sandbox" or section.sandbox):
        raise ExecutorError(problem)  # now, before a model has been paid to write the code
    if problem and not sandbox_problem():
        refuse_to_fall_back(work_dir, problem)
    return problem is None
