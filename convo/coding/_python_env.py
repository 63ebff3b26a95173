"""Makes `python` and `pip` in a shell block mean the environment that Python blocks run in."""

import atexit
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from convo.coding._secrets import environment_without_secrets

# Unbuffered, so that the two streams stay in order and a killed program's output is not lost.
_PYTHON_SETTINGS = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
_COMMANDS = {"python": "", "python3": "", "pip": "-m pip", "pip3": "-m pip"}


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
    if all((folder / name).exists() for name in _COMMANDS) and (folder / "python").samefile(python):
        return [str(folder)]
    # A system Python may have no `python`, and uv's environments have no `pip`. The shell would find someone else's.
    shims = tempfile.mkdtemp(prefix="convo-bin-")
    atexit.register(shutil.rmtree, shims, ignore_errors=True)
    for name, arguments in _COMMANDS.items():
        shim = Path(shims, name)
        shim.write_text(f'#!/bin/sh\nexec {shlex.quote(python)} {arguments} "$@"\n')
        shim.chmod(0o700)
    return [shims, str(folder)]
