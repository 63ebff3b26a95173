"""Reaching the Docker daemon, and getting an image from it."""

import os
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from convo.runtime._errors import ExecutorError

_NO_DAEMON = (
    "Docker is not answering ({cause}). Start or install it (https://docs.docker.com/get-docker/), and check that "
    "`docker ps` works for this user. Without it, use SandboxCodeExecutor on Linux, "
    'or set "use_docker": False to run code with no isolation.'
)
_NO_IMAGE = (
    "The Docker image is not here and could not be pulled ({cause}). "
    "Check its name, pull or build it yourself, or choose another with image= or CONVO_DOCKER_IMAGE."
)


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
