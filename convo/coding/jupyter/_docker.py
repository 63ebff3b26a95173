"""A kernel in a container. It talks over sockets in a shared folder, so it needs no port and no network."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from convo.coding._docker_container import Container, ContainerGoneError, container_spec, copy_output
from convo.coding._output import CodeOutput
from convo.coding.jupyter._launchers import DEFAULT_KERNEL, IPYKERNEL_OPTIONS, KernelProcess
from convo.runtime._drive import start_thread
from convo.runtime._errors import ConfigError, ExecutorError

_PID_FILE = "/tmp/.kernel-pid"
_START = f"""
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


class DockerLauncher:
    isolated = True
    language = "python"

    def __init__(self, kernel_name: str, *, env: Mapping[str, str] | None, **settings: Any) -> None:
        if kernel_name != DEFAULT_KERNEL:
            raise ConfigError(f"In a container the kernel is {DEFAULT_KERNEL}, not {kernel_name}.")
        self._env = dict(env or {})
        self._spec = container_spec(**settings)

    def whereabouts(self) -> str:
        return f"isolated in {self._spec.images[0]}"

    def connection_parent(self) -> Path | None:
        return None

    def start(self, connection_file: Path, work_dir: Path, env: Mapping[str, str], log: CodeOutput) -> KernelProcess:
        container = Container(replace(self._spec, shared_folders=[connection_file.parent]), work_dir)
        command = ["sh", "-c", _START, "sh", "-f", str(connection_file), *IPYKERNEL_OPTIONS]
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
