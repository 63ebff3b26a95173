"""The variables that code gets: this program's without its secrets, and a PATH with the right Python first."""

import atexit
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace

_SECRET_NAME = re.compile(
    r"""SECRET | PASSW(?:OR)?D | PASSPHRASE | CREDENTIAL | CONFIG_LIST | CONN(?:ECTION)?_?STR | WEBHOOK | APP_?ID
    | (?:KEY|TOKEN)(?![A-Z])
    | (?<![A-Z])(?:(?:API)?KEYS|PASS|PW|PAT|O?AUTH|AUTHORIZATION|BEARER|JWT|COOKIES?|CREDS|DSN|SAS)(?![A-Z])
    | (?:API|ACCESS|AUTH)_?TOKENS | _PWD
    | ^GIT_CONFIG_(?:COUNT|VALUE_)  # git fails if these come without their GIT_CONFIG_KEY_n""",
    re.VERBOSE | re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"""://[^\s/:@]*+:[^\s/@]++@ | ://[\w-]{20,}+@                      # a URL with a password or a token
    | (?i:api[-_]?key|secret|passw(?:or)?d|token|[?&;](?:key|sig|pwd))["']?\s?[:=]\s?["']?[^\s/:]  # a setting
    | PRIVATE\ KEY----- | \bBearer\ \S | \beyJ[\w-]{8,}+\.eyJ
    | (?<![\w/.-])(?:sk|gsk|hf|gh[opsur]|github_pat|glpat|xox[a-z]|xai|pplx|nvapi|tvly|pypi|npm)[-_][\w-]{20}
    | \b(?:AKIA|ASIA)[A-Z0-9]{16} | \bAIza[\w-]{30}""",
    re.VERBOSE,
)

# Unbuffered, so that the two streams stay in order and a killed program's output is not lost.
_PYTHON_SETTINGS = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
_PYTHON_ARGUMENTS_BY_COMMAND = {"python": "", "python3": "", "pip": "-m pip", "pip3": "-m pip"}


def environment_without_secrets() -> dict[str, str]:
    # Code that used convo itself would otherwise try to join the durable run that started it.
    return {name: value for name, value in os.environ.items() if name != "CONVO_RUN" and not is_secret(name, value)}


@lru_cache(maxsize=1024)  # every run asks about the same variables
def is_secret(name: str, value: str) -> bool:
    """Whether a variable holds a secret, judging by its name or by the shape of its value."""
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))


def chosen_python(virtual_env_context: SimpleNamespace | None) -> str:
    # Not resolved: a virtual environment's Python is a link out of it.
    return str(Path(virtual_env_context.env_exe).absolute()) if virtual_env_context else sys.executable


def code_environment(given: Mapping[str, str]) -> dict[str, str]:
    """This program's variables, less its secrets, and those that the user gave."""
    return {**environment_without_secrets(), **_PYTHON_SETTINGS, **given}


def activation(python: str, search_path: str) -> dict[str, str]:
    """The variables that put this interpreter's environment first."""
    variables = {"PATH": os.pathsep.join([*_command_folders(python), search_path])}
    prefix = Path(python).parent.parent
    if (prefix / "pyvenv.cfg").exists():
        variables["VIRTUAL_ENV"] = str(prefix)
    return variables


@cache
def _command_folders(python: str) -> list[str]:
    folder = Path(python).parent
    if sys.platform == "win32":
        return [str(folder), str(folder / "Scripts")]
    if all((folder / name).exists() for name in _PYTHON_ARGUMENTS_BY_COMMAND) and (folder / "python").samefile(python):
        return [str(folder)]
    # A system Python may have no `python`, and uv's environments have no `pip`. The shell would find someone else's.
    shims = tempfile.mkdtemp(prefix="convo-bin-")
    atexit.register(shutil.rmtree, shims, ignore_errors=True)
    for name, arguments in _PYTHON_ARGUMENTS_BY_COMMAND.items():
        shim = Path(shims, name)
        shim.write_text(f'#!/bin/sh\nexec {shlex.quote(python)} {arguments} "$@"\n')
        shim.chmod(0o700)
    return [shims, str(folder)]
