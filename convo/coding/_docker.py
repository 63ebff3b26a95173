"""Docker: reaching the daemon, getting an image, and a locked-down container that ends when this program does."""

import os
import secrets
import socket
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from convo.coding._hidden import MOST_MOUNTS, hidden_paths, too_much_to_hide
from convo.coding._memory_limit import DEFAULT_MEMORY_LIMIT, memory_bytes
from convo.coding._output import CodeOutput, text_pieces
from convo.coding._sandbox._layout import program_parts_in
from convo.runtime._errors import ConfigError, ExecutorError

_NO_DAEMON = (
    "Docker is not answering ({cause}). Start or install it (https://docs.docker.com/get-docker/), and check that "
    "`docker ps` works for this user. Without it, use SandboxCodeExecutor on Linux, "
    'or set "use_docker": False to run code with no isolation.'
)
_NO_IMAGE = (
    "The Docker image is not here and could not be pulled ({cause}). "
    "Check its name, pull or build it yourself, or choose another with image= or CONVO_DOCKER_IMAGE."
)

WORKSPACE = PurePosixPath("/workspace")
DEFAULT_CPUS = 2
DEFAULT_MAX_PROCESSES = 512

_HOME = "/tmp"  # writable for any user, so pip can install there
_CONTAINER_ENV = {
    "HOME": _HOME,
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}
_NOBODY = "65534:65534"
# One stream, since Docker does not keep two in order. Some images have python3 but no python.
_LAUNCHER = '[ "$1" != python ] || command -v python >/dev/null || { shift; set -- python3 "$@"; }; exec "$@" 2>&1'
_OOM_KILLS = "cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control 2>/dev/null"


def default_image() -> str:
    return os.environ.get("CONVO_DOCKER_IMAGE") or "python:3-slim"


def docker_problem() -> str | None:
    """Why Docker cannot be used here, and what to do about it; or None if it can."""
    try:
        connect()
    except ExecutorError as error:
        return str(error)
    return None


def connect() -> Any:
    """The low-level client of the daemon that the environment names."""
    import docker

    try:
        api = _client(os.getpid(), os.environ.get("DOCKER_HOST")).api
        api.ping()
    except (docker.errors.DockerException, OSError) as error:
        cause = "permission denied" if "Permission" in str(error) else "nothing is listening"
        raise ExecutorError(_NO_DAEMON.format(cause=cause)) from None
    return api


def first_image(api: Any, names: Sequence[str]) -> dict[str, Any]:
    """The details of the first of these images that is here already, or else of the first that can be pulled."""
    import docker

    failures = []
    for must_pull in (False, True):
        for name in names:
            try:
                if must_pull:
                    _pull(api, name)
                details: dict[str, Any] = api.inspect_image(name)
            except (docker.errors.DockerException, OSError) as error:
                failures += [_failure(name, error)] * must_pull
            else:
                return details
    raise ExecutorError(_NO_IMAGE.format(cause="; ".join(failures)))


def pull_problem(name: str) -> str | None:
    """Why the daemon could not pull this image, found without downloading it; or None."""
    import docker

    try:
        connect().inspect_distribution(name)
    except (docker.errors.DockerException, OSError) as error:
        return _NO_IMAGE.format(cause=_failure(name, error))
    return None


def _failure(name: str, error: Exception) -> str:
    return f"{name}: {getattr(error, 'explanation', None) or error}"


@lru_cache(maxsize=4)
def _client(process: int, host: str | None) -> Any:
    import docker

    return docker.from_env()


def _pull(api: Any, name: str) -> None:
    import docker
    from tqdm import tqdm

    layers: dict[str, tuple[int, int]] = {}
    reports = api.pull(name, stream=True, decode=True)
    with tqdm(desc=f"Pulling {name}", unit="B", unit_scale=True, file=sys.stderr) as bar:
        for report in reports:
            if "error" in report:  # a failure in mid-pull still has the status 200
                raise docker.errors.DockerException(report["error"])
            if report.get("status") == "Downloading" and "total" in (progress := report.get("progressDetail") or {}):
                layers[report["id"]] = progress.get("current", 0), progress["total"]
            elif report.get("status") == "Download complete" and report.get("id") in layers:
                layers[report["id"]] = (layers[report["id"]][1],) * 2
            bar.total = sum(total for _, total in layers.values()) or None
            bar.update(sum(done for done, _ in layers.values()) - bar.n)


class ContainerGoneError(Exception):
    """The container has stopped or been removed."""


@dataclass(frozen=True)
class ContainerSpec:
    images: Sequence[str]
    network: bool
    memory_bytes: int
    cpus: float
    max_processes: int
    name: str | None = None
    bind_dir: Path | None = None
    auto_remove: bool = True
    ends_with_program: bool = True
    shared_folders: Sequence[Path] = field(default_factory=tuple)  # mounted at the same path inside
    ports: Sequence[int] = ()  # published on this machine's loopback address


def container_spec(
    image: str | Sequence[str] | None,
    container_name: str | None,
    *,
    auto_remove: bool,
    stop_container: bool,
    bind_dir: Path | str | None = None,
    network: bool = True,
    memory_limit: int | str = DEFAULT_MEMORY_LIMIT,
    cpus: float = DEFAULT_CPUS,
    max_processes: int = DEFAULT_MAX_PROCESSES,
) -> ContainerSpec:
    """Check the user's settings, and fill in the defaults."""
    if cpus <= 0 or max_processes < 1:
        raise ConfigError(f"cpus and max_processes must be above 0; they are {cpus} and {max_processes}.")
    if not isinstance(network, bool):
        raise ConfigError(f"network must be True or False, not {network!r}.")
    return ContainerSpec(
        images=[image] if isinstance(image, str) else list(image or [default_image()]),
        network=network,
        memory_bytes=memory_bytes(memory_limit),
        cpus=cpus,
        max_processes=max_processes,
        name=container_name,
        bind_dir=None if bind_dir is None else Path(bind_dir).absolute(),
        auto_remove=auto_remove,
        ends_with_program=stop_container,
    )


class Container:
    def __init__(self, spec: ContainerSpec, work_dir: Path) -> None:
        import docker

        self._api = api = connect()
        self._spec = spec
        self._work_dir = work_dir
        self._layout = _layout(work_dir)
        self._lifeline: Any = None
        self._oom_kills = 0
        self.id = ""
        image, daemon = first_image(api, spec.images), api.info()
        # Under a rootless daemon, the container's root already is the calling user.
        rootless = _has_option(daemon, "rootless")
        self._user = "0:0" if rootless or not hasattr(os, "getuid") else f"{os.getuid()}:{os.getgid()}"
        settings = dict(line.partition("=")[::2] for line in image["Config"].get("Env") or ())
        self._path = f"{_HOME}/.local/bin:{settings.get('PATH', os.defpath)}"
        try:
            self._start(image["Id"], daemon)
        except BaseException as error:
            self.remove()
            if isinstance(error, docker.errors.APIError):
                raise ExecutorError(
                    f"Docker could not start a container from {spec.images[0]}: {error.explanation}. "
                    "The image needs sh and Python. If convo itself runs in a container, set bind_dir."
                ) from None
            raise

    def is_up_to_date(self, work_dir: Path) -> bool:
        """Mounts are fixed at the start, so a new secret or a replaced folder calls for a new container."""
        return work_dir == self._work_dir and _layout(work_dir) == self._layout

    def begin(self, command: Sequence[str], env: Mapping[str, str]) -> tuple[str, Any]:
        """Start a command. Returns its id, and its output as a stream of bytes that can be closed."""
        settings = {**_CONTAINER_ENV, "PATH": self._path, **env}
        with self._raising_if_gone():
            launch = ["sh", "-c", _LAUNCHER, "sh", *command]
            run = self._api.exec_create(self.id, launch, environment=settings, workdir=str(WORKSPACE), user=self._user)
            return run["Id"], self._api.exec_start(run["Id"], stream=True)

    def exit_code(self, run_id: str) -> int | None:
        """None while the command is running."""
        with self._raising_if_gone():
            state = self._api.exec_inspect(run_id)
        return None if state["Running"] else int(state["ExitCode"] or 0)

    def capture(self, script: str) -> str:
        _, stream = self.begin(["sh", "-c", script], {})
        return b"".join(stream).decode(errors="replace")

    def ran_out_of_memory(self) -> bool:
        """Whether the kernel has killed a process for that since this was last asked."""
        counts = dict(line.partition(" ")[::2] for line in self.capture(_OOM_KILLS).splitlines())
        before, self._oom_kills = self._oom_kills, int(counts.get("oom_kill") or 0)
        return self._oom_kills > before

    def kill_code(self) -> bool:
        """Kill every process that code has started. False if that cannot be done, as when it has used them all up."""
        with suppress(ContainerGoneError):
            return self.capture("kill -9 -1 2>/dev/null; echo done").strip() == "done"
        return False

    def remove(self) -> None:
        import docker

        with suppress(docker.errors.DockerException, OSError):
            if self.id and self._spec.auto_remove:
                with suppress(docker.errors.APIError):  # the daemon may be removing it already
                    self._api.remove_container(self.id, v=True, force=True)
                self._api.wait(self.id, condition="removed")
            elif self.id:
                self._api.kill(self.id)
        if self._lifeline is not None:
            self._lifeline.close()

    def _start(self, image: str, daemon: Mapping[str, Any]) -> None:
        spec, api = self._spec, self._api
        # SELinux would keep the work folder from the container, and relabelling it would change the user's files.
        no_label = ["label=disable"] if _has_option(daemon, "selinux") else []
        limits = api.create_host_config(
            auto_remove=spec.auto_remove,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges", *no_label],
            init=True,
            mem_limit=spec.memory_bytes,
            memswap_limit=spec.memory_bytes,
            nano_cpus=_nano_cpus(spec.cpus, daemon),
            pids_limit=spec.max_processes,
            network_mode="bridge" if spec.network else "none",
            mounts=list(self._mounts()),
            port_bindings={port: ("127.0.0.1", port) for port in spec.ports},
        )
        # The main process reads a connection from this program, which the system closes however the program ends.
        # It is another user than the code, which therefore cannot stop or kill it.
        self.id = api.create_container(
            image,
            name=spec.name or f"convo-{secrets.token_hex(6)}",
            entrypoint=["sh", "-c", "while read -r line; do :; done"],
            command=[],
            user=_NOBODY,
            stdin_open=True,
            detach=not spec.ends_with_program,
            labels={"convo": "executor"},
            healthcheck={"test": ["NONE"]},
            ports=list(spec.ports),
            host_config=limits,
            use_config_proxy=False,  # a proxy's address may hold a password
        )["Id"]
        if spec.ends_with_program:
            self._lifeline = _closable_socket(api.attach_socket(self.id, params={"stdin": 1, "stream": 1}))
        api.start(self.id)

    def _mounts(self) -> Iterator[Any]:
        from docker.types import Mount

        source = self._spec.bind_dir or self._work_dir
        hidden = [path.relative_to(self._work_dir) for path in self._layout if path != self._work_dir]
        parts = (path.relative_to(self._work_dir) for path in program_parts_in(self._work_dir))
        read_only = {part for part in parts if not any(map(part.is_relative_to, hidden))}
        # A mount point cannot be renamed, so code cannot move a secret to where the next container would not hide it.
        bound = {Path(), *read_only, *(parent for path in (*hidden, *read_only) for parent in path.parents)}
        if len(bound) + len(hidden) > MOST_MOUNTS:
            raise ExecutorError(too_much_to_hide(self._work_dir))
        for path in bound:
            is_read_only = any(map(path.is_relative_to, read_only))
            yield Mount(str(WORKSPACE / path.as_posix()), str(source / path), type="bind", read_only=is_read_only)
        for folder in self._spec.shared_folders:
            yield Mount(str(folder), str(folder), type="bind")
        for path in hidden:
            target = str(WORKSPACE / path.as_posix())
            if (self._work_dir / path).is_dir():
                yield Mount(target, None, type="tmpfs", read_only=True)
            else:
                yield Mount(target, "/dev/null", type="bind", read_only=True)

    @contextmanager
    def _raising_if_gone(self) -> Iterator[None]:
        import docker

        try:
            yield
        except (docker.errors.APIError, OSError) as error:
            raise ContainerGoneError from error


def can_share_sockets() -> bool:
    """Whether a Unix socket works across a bind mount. It does not if the daemon runs in a virtual machine."""
    return sys.platform == "linux" and "Docker Desktop" not in connect().info().get("OperatingSystem", "")


def _has_option(daemon: Mapping[str, Any], name: str) -> bool:
    return any(name in option for option in daemon.get("SecurityOptions") or ())


def _nano_cpus(cpus: float, daemon: Mapping[str, Any]) -> int | None:
    if daemon.get("CpuCfsQuota") is False:  # it would refuse to start the container
        warnings.warn(
            "This Docker daemon cannot limit CPU, so code may use every core. "
            "If it is rootless, delegate the cpu controller to your user in systemd.",
            stacklevel=1,
        )
        return None
    return int(min(cpus, daemon["NCPU"]) * 1e9)


def copy_output(stream: Iterable[bytes], output: CodeOutput) -> None:
    for text in text_pieces(stream):
        output.write(text)


def _layout(work_dir: Path) -> dict[Path, int]:
    """The inode of each mounted path. An editor that saves a file anew changes it, and the old mount hides nothing."""
    layout = {}
    for path in (work_dir, *hidden_paths(work_dir)):
        with suppress(OSError):
            layout[path] = path.stat().st_ino
    return layout


def _closable_socket(connection: Any) -> Any:
    """The SDK wraps a Unix socket in a file object, and closing that leaves the socket open."""
    raw = getattr(connection, "_sock", None)
    if not isinstance(raw, socket.socket):
        return connection
    owned = raw.dup()
    connection._response.close()
    raw.close()
    return owned
