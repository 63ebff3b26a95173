"""How a kernel's process is started, interrupted, checked and stopped."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from convo.coding._languages import canonical
from convo.coding._output import CodeOutput
from convo.coding._process import ProcessTree, kill_all
from convo.coding._python_env import activation, code_environment
from convo.coding._sandbox import Sandbox, back_end
from convo.coding._sandbox._process import SandboxProcess
from convo.runtime._errors import ConfigError
from convo.runtime._imports import require

DEFAULT_KERNEL = "python3"
IPYKERNEL_OPTIONS = ("--HistoryManager.enabled=False", "--IPKernelApp.capture_fd_output=False")
"""Generated code stays out of the user's IPython history, and `_in_kernel` does the capturing."""

_PURPOSE = "Running code in a Jupyter kernel"
# A watcher reads a pipe from this program, which the system closes however the program ends.
_WITH_LIFELINE = 'exec 3<&0 </dev/null; ( (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'


class KernelProcess(Protocol):
    """A running kernel. It must end when this program does."""

    def interrupt(self) -> None:
        """Send it SIGINT."""

    def kill_started_within(self, seconds: float) -> None:
        """Kill the processes that a cell of this age has started. The kernel is older, and stays."""

    def is_alive(self) -> bool:
        """Asked before each cell, and many times a second while one is silent."""

    def is_up_to_date(self) -> bool:
        """Asked before each cell. False has the kernel replaced, because it can see something that is now hidden."""

    def cell_ended(self, output: CodeOutput) -> None:
        """Told after each cell, with that cell's output."""

    def stop(self) -> None:
        """Kill it with all that it started, and complete its log. This may be called twice, and from any thread."""


class KernelLauncher(Protocol):
    isolated: bool
    language: str

    def whereabouts(self) -> str:
        """What keeps the kernel from the rest of the machine, in a few words for a person."""

    def connection_parent(self) -> Path | None:
        """Where to make the private folder of the connection file and the sockets. None is the temporary folder."""

    def start(self, connection_file: Path, work_dir: Path, env: Mapping[str, str], log: CodeOutput) -> KernelProcess:
        """Start a kernel that sees the folder of `connection_file` at the same path, and can write there.

        `env` is what the user gave. `log` takes the process's own output, which is shown if it dies.
        """


class _InstalledKernel:
    """A kernel that Jupyter knows by name on this machine."""

    def __init__(self, name: str) -> None:
        kernelspec = require("jupyter_client.kernelspec", extra="jupyter", purpose=_PURPOSE)
        specs = kernelspec.KernelSpecManager()
        try:
            self._spec = specs.get_kernel_spec(name)
        except kernelspec.NoSuchKernel:
            if name == DEFAULT_KERNEL:
                require("ipykernel", extra="jupyter", purpose=_PURPOSE)
            known = ", ".join(sorted(specs.find_kernel_specs())) or "none"
            raise ConfigError(f"Kernel {name} is not installed. These are: {known}.") from None
        self.language = canonical(self._spec.language)
        program = self._spec.argv[0]
        own_names = ("python", "python3", "python{}.{}".format(*sys.version_info))  # as Jupyter reads them
        self._program: str = sys.executable if program in own_names else program
        self._is_ipykernel = self._spec.argv[1:3] == ["-m", "ipykernel_launcher"]
        self._python = self._program if self._is_ipykernel and Path(self._program).is_absolute() else sys.executable
        if self._is_ipykernel and self._program == sys.executable and find_spec("ipykernel") is None:
            require("ipykernel", extra="jupyter", purpose=_PURPOSE)

    def connection_parent(self) -> Path | None:
        return None

    def _command(self, python: str, connection_file: Path) -> list[str]:
        arguments = [
            word.replace("{connection_file}", str(connection_file)).replace("{resource_dir}", self._spec.resource_dir)
            for word in self._spec.argv[1:]
        ]
        program = python if self._program == self._python else self._program
        return [program, *arguments, *(IPYKERNEL_OPTIONS if self._is_ipykernel else ())]

    def _variables(self, given: Mapping[str, str]) -> dict[str, str]:
        # Emptied, or a kernel would take the plotting backend and the parent of the notebook that convo runs in.
        return {"MPLBACKEND": "", "JPY_PARENT_PID": "0", **self._spec.env, **given}


class LocalLauncher(_InstalledKernel):
    isolated = False

    def whereabouts(self) -> str:
        return "with no isolation"

    def start(self, connection_file: Path, work_dir: Path, env: Mapping[str, str], log: CodeOutput) -> KernelProcess:
        variables = code_environment(self._variables(env))
        variables |= activation(self._python, variables.get("PATH", os.defpath))
        return _LocalKernel(self._command(self._python, connection_file), work_dir, variables, log)


class _LocalKernel:
    def __init__(self, command: list[str], work_dir: Path, env: Mapping[str, str], log: CodeOutput) -> None:
        self._tree = ProcessTree(log)
        self._stopped = False
        if sys.platform == "win32":
            from jupyter_client.launcher import launch_kernel  # with the handles for interrupts and for the parent

            self._root = self._tree.start(command, work_dir, env, subprocess.PIPE, launch_kernel)
        else:
            launch = ["/bin/sh", "-c", _WITH_LIFELINE, "sh", *command]
            self._root = self._tree.start(launch, work_dir, env, subprocess.PIPE)

    def interrupt(self) -> None:
        if sys.platform == "win32":
            from jupyter_client.win_interrupt import send_interrupt

            send_interrupt(self._root.win32_interrupt_event)
        elif self.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self._root.pid, signal.SIGINT)

    def kill_started_within(self, seconds: float) -> None:
        kill_all(self._tree.members, seconds)

    def is_alive(self) -> bool:
        return self._root.poll() is None

    def is_up_to_date(self) -> bool:
        return True

    def cell_ended(self, output: CodeOutput) -> None:
        pass

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._tree.kill()
            self._root.wait()
            if self._root.stdin:
                self._root.stdin.close()
            self._tree.reader.finish()


class SandboxLauncher(_InstalledKernel):
    isolated = True

    def __init__(self, name: str, *, network: bool, memory_limit: int) -> None:
        super().__init__(name)
        self._sandbox = Sandbox(self._python, network, memory_limit)

    def whereabouts(self) -> str:
        return f"isolated by {back_end().name}"

    def start(self, connection_file: Path, work_dir: Path, env: Mapping[str, str], log: CodeOutput) -> KernelProcess:
        command = self._command("python", connection_file)
        return _SandboxedKernel(
            self._sandbox.start(command, work_dir, self._variables(env), log, [connection_file.parent])
        )


class _SandboxedKernel:
    def __init__(self, process: SandboxProcess) -> None:
        self._process = process
        self._stopped = False

    def interrupt(self) -> None:
        self._process.interrupt()

    def kill_started_within(self, seconds: float) -> None:
        kill_all(self._process.members, seconds)

    def is_alive(self) -> bool:
        return not self._process.exit_code.done()

    def is_up_to_date(self) -> bool:
        return not self._process.shows_something_private()

    def cell_ended(self, output: CodeOutput) -> None:
        self._process.block_ended(output)

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._process.kill()
            self._process.finish_output()
