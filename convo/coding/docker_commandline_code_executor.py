"""The executor that runs code in a Docker container."""

import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from convo.coding._docker import (
    DEFAULT_CPUS,
    DEFAULT_MAX_PROCESSES,
    Container,
    ContainerGoneError,
    container_spec,
    copy_output,
)
from convo.coding._executor import CommandLineExecutor, UserFunction
from convo.coding._memory_limit import DEFAULT_MEMORY_LIMIT, out_of_memory
from convo.coding._output import CodeOutput
from convo.coding._process import CHECK_SECONDS, check_time
from convo.runtime._drive import start_thread
from convo.runtime._errors import ExecutorError

__all__ = ["DockerCommandLineCodeExecutor"]

_KILLED_EXIT_CODE = 137
_LAST_OUTPUT_SECONDS = 3.0
_CONTAINER_LOST = (
    "The container stopped. The next block gets a new one, with the work folder but no installed packages."
)


class DockerCommandLineCodeExecutor(CommandLineExecutor):
    """Runs code in one container, which starts on first use and sees only the work folder.

    The image is pulled if need be, and the work folder is at `/workspace`. Blocks are saved and run as by
    `LocalCommandLineCodeExecutor`, one at a time. Running out of memory is reported as such. A timeout kills all of the
    code's processes, those of earlier blocks too, and keeps the container. If the container dies, or a file to hide
    appears, the next block gets a new one.

    Where the daemon enforces SELinux, the container gets no label, so that it can read the work folder. A daemon that
    cannot limit CPU, as some rootless ones cannot, runs without that limit and warns.

    Args:
        image: An image with `sh` and Python, or several to try in order. By default `CONVO_DOCKER_IMAGE`, or else
            "python:3-slim".
        container_name: A name for the container.
        timeout: The seconds that each block may take.
        work_dir: Where code is saved and run.
        bind_dir: The work folder's path as the daemon sees it, for when this program itself runs in a container.
        auto_remove: Whether the container is removed once it stops.
        stop_container: Whether the container stops when this program ends, even by SIGKILL.
        execution_policies: For each language, whether to run it (True) or only save it (False).
        network: Whether code can use the network. False leaves only the container's own loopback.
        memory_limit: In bytes, or as in "512m".
        cpus: How many processors' worth of time code may use.
        max_processes: How many processes and threads code may have at once.
        functions: Functions that the code can import from `functions_module`.
        functions_module: The name of the module that holds them.
        env: Variables to give the code. It gets none of this program's.
    """

    isolated: ClassVar[bool] = True

    def __init__(
        self,
        image: str | Sequence[str] | None = None,
        container_name: str | None = None,
        timeout: float = 60,
        work_dir: Path | str = Path(),
        bind_dir: Path | str | None = None,
        auto_remove: bool = True,
        stop_container: bool = True,
        execution_policies: Mapping[str, bool] | None = None,
        *,
        network: bool = True,
        memory_limit: int | str = DEFAULT_MEMORY_LIMIT,
        cpus: float = DEFAULT_CPUS,
        max_processes: int = DEFAULT_MAX_PROCESSES,
        functions: Sequence[UserFunction] = (),
        functions_module: str = "functions",
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            timeout=timeout,
            work_dir=work_dir,
            functions=functions,
            functions_module=functions_module,
            execution_policies=execution_policies,
            env=env,
        )
        self._spec = container_spec(
            image,
            container_name,
            bind_dir=bind_dir,
            auto_remove=auto_remove,
            stop_container=stop_container,
            network=network,
            memory_limit=memory_limit,
            cpus=cpus,
            max_processes=max_processes,
        )
        self._container: Container | None = None
        self._cleanup: weakref.finalize[[], Any] | None = None
        # Blocks take turns, because a timeout kills everything in the container.
        self._run_lock = threading.Lock()
        self._make_folders_unless_postponed()

    def _reset_for_copy(self) -> None:
        super()._reset_for_copy()
        self._container, self._cleanup, self._run_lock = None, None, threading.Lock()
        self._spec = replace(self._spec, name=None)  # two containers cannot share a name

    @property
    def bind_dir(self) -> Path:
        """The work folder's path as the Docker daemon sees it."""
        return self._spec.bind_dir or self.work_dir

    def restart(self) -> None:
        """Have the next block run in a new container."""
        self.stop()

    def stop(self) -> None:
        """Stop the container. Another starts if more code is run."""
        container, self._container = self._container, None
        if self._cleanup is not None:
            self._cleanup.detach()
        if container is not None:
            container.remove()
            self._functions_ready = not self._functions

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _describe_isolation(self) -> str:
        return f"docker, isolated in {self._spec.images[0]}"

    def _run(self, command: list[str], work_dir: Path, output: CodeOutput) -> int:
        with self._run_lock:
            container, run_id, stream = self._begin(command, work_dir)
            reading = start_thread(lambda: copy_output(stream, output))
            try:
                return self._outcome(container, run_id, reading, output)
            except ContainerGoneError:
                self.stop()
                output.write_on_new_line(_CONTAINER_LOST)
                return _KILLED_EXIT_CODE
            except BaseException:
                if not container.kill_code():
                    self.stop()
                wait([reading], _LAST_OUTPUT_SECONDS)
                raise
            finally:
                with suppress(OSError):
                    stream.close()

    def _begin(self, command: list[str], work_dir: Path) -> tuple[Container, str, Any]:
        if self._container is not None and self._container.is_up_to_date(work_dir):
            with suppress(ContainerGoneError):
                return self._container, *self._container.begin(command, self._env)
        self.stop()
        container = self._container = Container(self._spec, work_dir)
        if self._spec.ends_with_program:
            self._cleanup = weakref.finalize(self, container.remove)
        try:
            return container, *container.begin(command, self._env)
        except ContainerGoneError:
            self.stop()
            raise ExecutorError(f"A container of {self._spec.images[0]} stops at once. Use an image with sh.") from None

    def _outcome(self, container: Container, run_id: str, reading: Any, output: CodeOutput) -> int:
        deadline = time.monotonic() + self._timeout
        while not wait([reading], CHECK_SECONDS).done or (exit_code := container.exit_code(run_id)) is None:
            check_time(deadline)
            if reading.done():
                time.sleep(CHECK_SECONDS)
        if exit_code == _KILLED_EXIT_CODE and container.ran_out_of_memory():
            output.write_on_new_line(out_of_memory(self._spec.memory_bytes))
        return exit_code
