"""How a kernel's process is started, interrupted and stopped: on this machine, in the sandbox or in a container."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from convo.coding._docker import Container, ContainerGoneError, can_share_sockets, container_spec, copy_output
from convo.coding._environment import activation, code_environment
from convo.coding._languages import canonical
from convo.coding._output import CodeOutput
from convo.coding._process import ProcessTree, kill_all
from convo.coding._sandbox import Sandbox, back_end
from convo.coding._sandbox._process import SandboxProcess
from convo.runtime._drive import start_thread
from convo.runtime._errors import ConfigError, ExecutorError
from convo.runtime._imports import require

DEFAULT_KERNEL = "python3"
_IPYKERNEL_OPTIONS = ("--HistoryManager.enabled=False", "--IPKernelApp.capture_fd_output=False")
"""Generated code stays out of the user's IPython history, and `_in_kernel` does the capturing."""

_PURPOSE = "Running code in a Jupyter kernel"
# A watcher reads a pipe from this program, which the system closes however the program ends.
_WITH_LIFELINE = 'exec 3<&0 </dev/null; ( (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'

_PID_FILE = "/tmp/.kernel-pid"
_CONNECTION_IN_CONTAINER = "/tmp/.kernel.json"
_START_IN_CONTAINER = f"""
[ -z "$CONVO_CONNECTION" ] || printf %s "$CONVO_CONNECTION" >{_CONNECTION_IN_CONTAINER}
unset CONVO_CONNECTION
echo $$ >{_PID_FILE}
python=$(command -v python || command -v python3)
"$python" -c 'import importlib.util as u; exit(not u.find_spec("ipykernel"))' || "$python" -m pip install -qq ipykernel
exec "$python" -m ipykernel_launcher "$@"
"""
# /proc counts in hundredths of a second since boot. The 22nd field of stat, the 20th after the name, is the start.
_KILL_STARTED_SINCE = """
spared=" $$ $(cat {pid_file}) "
for process in /proc/[0-9]*; do
    read -r stat <"$process/stat" || continue
    set -- ${{stat##*) }}
    case $spared in *" ${{process#/proc/}} "*) continue ;; esac
    [ "${{20}}" -ge {hundredths} ] && kill -9 "${{process#/proc/}}"
done 2>/dev/null
"""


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

    def describe_isolation(self) -> str:
        """What keeps the kernel from the rest of the machine, in a few words for a person."""

    def can_share_sockets(self) -> bool:
        """Whether the kernel can be reached through socket files. If not, it is reached through loopback ports."""

    def start(self, connection_file: Path, work_dir: Path, env: Mapping[str, str], log: CodeOutput) -> KernelProcess:
        """Start a kernel that listens where `connection_file` says. Any socket files go in that file's folder.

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

    def can_share_sockets(self) -> bool:
        return sys.platform != "win32"

    def _command(self, python: str, connection_file: Path) -> list[str]:
        arguments = [
            word.replace("{connection_file}", str(connection_file)).replace("{resource_dir}", self._spec.resource_dir)
            for word in self._spec.argv[1:]
        ]
        program = python if self._program == self._python else self._program
        return [program, *arguments, *(_IPYKERNEL_OPTIONS if self._is_ipykernel else ())]

    def _variables(self, given: Mapping[str, str]) -> dict[str, str]:
        # Emptied, or a kernel would take the plotting backend and the parent of the notebook that convo runs in.
        return {"MPLBACKEND": "", "JPY_PARENT_PID": "0", **self._spec.env, **given}


class LocalLauncher(_InstalledKernel):
    isolated = False

    def describe_isolation(self) -> str:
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

    def describe_isolation(self) -> str:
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


class DockerLauncher:
    """Starts a kernel in a container. Where it can, it talks over sockets in a shared folder, which need no network."""

    isolated = True
    language = "python"

    def __init__(self, kernel_name: str, *, env: Mapping[str, str] | None, **settings: Any) -> None:
        if kernel_name != DEFAULT_KERNEL:
            raise ConfigError(f"In a container the kernel is {DEFAULT_KERNEL}, not {kernel_name}.")
        self._env = dict(env or {})
        self._spec = container_spec(**settings)

    def describe_isolation(self) -> str:
        return f"isolated in {self._spec.images[0]}"

    def can_share_sockets(self) -> bool:
        return can_share_sockets()

    def start(self, connection_file: Path, work_dir: Path, env: Mapping[str, str], log: CodeOutput) -> KernelProcess:
        connection = json.loads(connection_file.read_text())
        if connection["transport"] == "ipc":
            spec, path = replace(self._spec, shared_folders=[connection_file.parent]), str(connection_file)
        elif self._spec.network:
            ports = [port for name, port in connection.items() if name.endswith("_port")]
            spec, path = replace(self._spec, ports=ports), _CONNECTION_IN_CONTAINER
            env = {**env, "CONVO_CONNECTION": json.dumps(connection | {"ip": "0.0.0.0"})}
        else:
            raise ExecutorError(
                "Where Docker runs in a virtual machine, a kernel is reached through a port, which network=False "
                "rules out. Allow the network, or use DockerCommandLineCodeExecutor."
            )
        container = Container(spec, work_dir)
        command = ["sh", "-c", _START_IN_CONTAINER, "sh", "-f", path, *_IPYKERNEL_OPTIONS]
        try:
            uptime = float(container.capture("cat /proc/uptime").split()[0])
            booted = time.monotonic() - uptime  # by our clock: the daemon may be on another machine
            _, stream = container.begin(command, {**self._env, **env})
        except ContainerGoneError:
            container.remove()
            raise ExecutorError(f"A container of {self._spec.images[0]} stops at once. Use an image with sh.") from None
        return _ContainedKernel(container, work_dir, booted, stream, log)


class _ContainedKernel:
    def __init__(self, container: Container, work_dir: Path, booted: float, stream: Any, log: CodeOutput) -> None:
        self._container = container
        self._work_dir = work_dir
        self._booted = booted
        self._reading = start_thread(lambda: copy_output(stream, log))
        self._stop_once = threading.Lock()

    def interrupt(self) -> None:
        self._shell(f"kill -s INT -- -$(cat {_PID_FILE})")

    def kill_started_within(self, seconds: float) -> None:
        since = time.monotonic() - seconds - self._booted
        self._shell(_KILL_STARTED_SINCE.format(pid_file=_PID_FILE, hundredths=int(since * 100) - 1))

    def is_alive(self) -> bool:
        return not self._reading.done()

    def is_up_to_date(self) -> bool:
        return self._container.is_up_to_date(self._work_dir)

    def cell_ended(self, output: CodeOutput) -> None:
        pass

    def stop(self) -> None:
        if self._stop_once.acquire(blocking=False):
            self._container.remove()

    def _shell(self, script: str) -> None:
        with suppress(ContainerGoneError):
            self._container.capture(script)
