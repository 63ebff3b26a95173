"""The executor that runs code in a bubblewrap sandbox, on Linux."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

from convo.coding._command_line import CommandLineExecutor
from convo.coding._hidden import SANDBOX_FOLDER
from convo.coding._memory import DEFAULT_MEMORY_LIMIT, memory_bytes
from convo.coding._process import result_within
from convo.coding._python_env import chosen_python, code_environment
from convo.coding._sandbox_mounts import Layout, user_packages
from convo.coding._sandbox_process import SandboxProcess
from convo.coding._scripts import BlockRefusedError, reserved
from convo.coding._user_functions import UserFunction
from convo.runtime._clip import ClippedBuffer
from convo.runtime._errors import ConfigError, ExecutorError

_SET_UP_SECONDS = 60.0
_PLACES_OUTSIDE = ("XDG_", "DBUS_", "TMP", "TEMP", "PYTHONPYCACHEPREFIX", "MPLCONFIGDIR", "IPYTHONDIR", "DISPLAY")

# The user's environment is read-only, so code gets a virtual one that adds to it. This runs in the sandbox.
_MAKE_LAYER = """
import pathlib, site, sys, venv
layer, *user_packages = sys.argv[1:]
venv.create(layer, symlinks=True)
layer = pathlib.Path(layer)
beneath = "; ".join(f"site.addsitedir({folder!r})" for folder in user_packages + site.getsitepackages())
for packages in layer.glob("lib/*/site-packages"):
    (packages / "zz-beneath.pth").write_text(f"import site; {beneath}")
for name in ("pip", "pip3"):
    (layer / "bin" / name).write_text('#!/bin/sh\\nexec "${0%/*}/python" -m pip "$@"\\n')
    (layer / "bin" / name).chmod(0o755)
(layer.parent / ".gitignore").write_text("*\\n")
(layer / "ready").touch()
"""


@dataclass(frozen=True)
class Sandbox:
    """Starts commands in isolation. The program "python" means the given one, with what code has installed."""

    python: str
    network: bool
    memory_limit: int

    def __post_init__(self) -> None:
        if not isinstance(self.network, bool):
            raise ConfigError(f"network must be True or False, not {self.network!r}.")

    def start(
        self,
        command: list[str],
        work_dir: Path,
        given_env: Mapping[str, str],
        output: ClippedBuffer,
        shared: Sequence[Path] = (),
    ) -> SandboxProcess:
        if problem := sandbox_problem():
            raise ExecutorError(problem)
        layer = self._layer(work_dir)
        env = _environment(work_dir, given_env)
        env["VIRTUAL_ENV"] = str(layer)
        env["PATH"] = os.pathsep.join([str(layer / "bin"), str(Path(self.python).parent), env.get("PATH", os.defpath)])
        return self._start(command, work_dir, env, output, shared)

    def check_call(self, arguments: list[str], work_dir: Path) -> None:
        """Run the user's Python itself, with none of the work folder's modules."""
        output = ClippedBuffer()
        process = self._start([self.python, "-I", *arguments], work_dir, _environment(work_dir, {}), output, ())
        if outcome(process, _SET_UP_SECONDS):
            raise ExecutorError(f"{self.python} does not work in the sandbox: {output.text().strip()}")

    def _layer(self, work_dir: Path) -> Path:
        layer = work_dir / SANDBOX_FOLDER / f"python-{hashlib.sha256(os.fsencode(self.python)).hexdigest()[:8]}"
        if not os.path.lexists(layer / "ready"):
            with reserved([layer]):
                if not os.path.lexists(layer / "ready"):
                    extra = user_packages() if self.python == sys.executable else []
                    try:
                        self.check_call(["-c", _MAKE_LAYER, str(layer), *extra], work_dir)
                    except ExecutorError as error:
                        raise ExecutorError(
                            f"{error}\nCheck that {layer.parent} can be written, or delete it."
                        ) from None
        return layer

    def _start(
        self, command: list[str], work_dir: Path, env: Mapping[str, str], output: ClippedBuffer, shared: Sequence[Path]
    ) -> SandboxProcess:
        layout = Layout(self.python, work_dir, env, shared)
        process = SandboxProcess(layout, network=self.network, memory_limit=self.memory_limit, output=output)
        try:
            process.start(command, work_dir, env)
        except BaseException:
            process.kill()
            raise
        return process


def outcome(process: SandboxProcess, timeout: float) -> int:
    """Return the exit code, or end the sandbox and raise. After a normal exit, background children live on."""
    try:
        return result_within(timeout, process.exit_code)
    except BaseException:
        process.kill()
        raise
    finally:
        process.finish_output()


def _environment(work_dir: Path, given: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in code_environment({}).items() if not name.startswith(_PLACES_OUTSIDE)}
    # Caches outlast the block, or matplotlib would index the fonts every time.
    return {**inherited, "HOME": "/tmp", "XDG_CACHE_HOME": str(work_dir / SANDBOX_FOLDER / "cache"), **given}


@cache
def sandbox_problem() -> str | None:
    """Why the sandbox cannot be used here and what to do about it, or None. This really starts it, once."""
    if sys.platform != "linux":
        return "The sandbox needs Linux. Use Docker here."
    try:
        with tempfile.TemporaryDirectory(prefix="convo-") as folder:
            sandbox = Sandbox(sys.executable, network=False, memory_limit=memory_bytes(DEFAULT_MEMORY_LIMIT))
            sandbox.check_call(["-c", "import venv"], Path(folder).resolve())
    except (ExecutorError, OSError) as error:
        if "bwrap:" not in str(error):
            return str(error) or "The sandbox did not start in time. Check that bwrap works, or use Docker."
        return (
            f"{error}\nbubblewrap needs unprivileged user namespaces. Allow them (on Ubuntu 24.04 and later, with an "
            "AppArmor profile for bwrap; most containers forbid them), or use Docker."
        )
    return None


class SandboxCodeExecutor(CommandLineExecutor):
    """Runs code in a sandbox that can write only to the work folder, and sees little else. It needs bubblewrap.

    The arguments are those of `LocalCommandLineCodeExecutor`, and:

    Args:
        network: Whether code can use the network, which includes this machine's own ports.
        memory_limit: For all the processes of a block together. In bytes, or as in "512m".
    """

    isolated: ClassVar[bool] = True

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
        network: bool = True,
        memory_limit: int | str = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        super().__init__(
            timeout=timeout,
            work_dir=work_dir,
            functions=functions,
            functions_module=functions_module,
            execution_policies=execution_policies,
            env=env,
        )
        self._sandbox = Sandbox(chosen_python(virtual_env_context), network, memory_bytes(memory_limit))
        self._make_folders_unless_postponed()

    def _run(self, command: list[str], work_dir: Path, output: ClippedBuffer) -> int:
        program = command[0] if os.path.lexists(command[0]) else Path(command[0]).name  # /bin/bash may be elsewhere
        try:
            return outcome(self._sandbox.start([program, *command[1:]], work_dir, self._env, output), self._timeout)
        except TimeoutError:
            raise
        except (OSError, ValueError) as error:
            raise BlockRefusedError(f"Could not start {program}: {error}") from error
