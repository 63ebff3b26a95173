"""AutoGen's Jupyter servers. Here they start no server, and only say where an executor's kernel runs."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from convo.coding.jupyter._launchers import DockerLauncher, KernelLauncher, LocalLauncher


class _Stoppable(Protocol):
    def stop(self) -> None: ...


@dataclass
class JupyterConnectionInfo:
    """The address of a kernel gateway. convo does not connect to one, and says so if an executor is given this.

    Args:
        host: The gateway's host name.
        use_https: Whether it uses TLS.
        port: Its port.
        token: Its access token.
    """

    host: str
    use_https: bool
    port: int | None = None
    token: str | None = field(default=None, repr=False)


class JupyterServer(ABC):
    class GenerateToken:
        """Accepted as `token`. There is no port to guard."""

    def __init__(self) -> None:
        self._executors: weakref.WeakSet[_Stoppable] = weakref.WeakSet()

    def stop(self) -> None:
        """Stop the kernel of each executor that was given this server."""
        for executor in list(self._executors):
            executor.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @abstractmethod
    def _launcher(self, kernel_name: str) -> KernelLauncher: ...


class LocalJupyterServer(JupyterServer):
    """Has kernels run on this machine, as they do with no server. Stopping it stops them.

    Args:
        ip, port, token: The address of AutoGen's gateway. They have no effect, since none is started.
        log_file, log_level, log_max_bytes, log_backup_count: That gateway's log. They have no effect either.
    """

    def __init__(
        self,
        ip: str = "127.0.0.1",
        port: int | None = None,
        token: object = None,
        log_file: str = "jupyter_gateway.log",
        log_level: str = "INFO",
        log_max_bytes: int = 1048576,
        log_backup_count: int = 3,
    ) -> None:
        super().__init__()

    def _launcher(self, kernel_name: str) -> KernelLauncher:
        return LocalLauncher(kernel_name)


class DockerJupyterServer(JupyterServer):
    """Each kernel runs in a container of its own.

    The container is like that of `DockerCommandLineCodeExecutor`, and needs a daemon on this machine. The kernel talks
    over sockets in a shared folder. Those cannot reach into a virtual machine, so on macOS, Windows and Docker Desktop
    it uses loopback ports, and `network=False` is then an error.

    Args:
        custom_image_name: An image with Python. If it lacks ipykernel, that is installed.
        container_name: A name for the container.
        auto_remove: Whether the container is removed once it stops.
        stop_container: Whether the container stops when this program ends.
        docker_env: Variables to give the code.
        token: Has no effect.
        options: Further settings of the container.
    """

    def __init__(
        self,
        *,
        custom_image_name: str | None = None,
        container_name: str | None = None,
        auto_remove: bool = True,
        stop_container: bool = True,
        docker_env: Mapping[str, str] | None = None,
        token: object = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._settings: dict[str, Any] = {
            "image": custom_image_name,
            "container_name": container_name,
            "auto_remove": auto_remove,
            "stop_container": stop_container,
            "env": docker_env,
            **options,
        }

    def _launcher(self, kernel_name: str) -> KernelLauncher:
        return DockerLauncher(kernel_name, **self._settings)
