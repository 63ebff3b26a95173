"""Finding out whether an executor works by having it run code."""

import os
import tempfile
from collections.abc import Callable
from functools import cache
from typing import Any

from convo.coding._docker_engine import default_image, docker_problem
from convo.coding.base import CodeBlock
from convo.coding.docker_commandline_code_executor import DockerCommandLineCodeExecutor
from convo.runtime._errors import ExecutorError

_TIMEOUT_SECONDS = 20


def trial(make_executor: Callable[..., Any]) -> str | None:
    """Why such an executor cannot run a line of Python in an empty folder, or None if it has just done so."""
    with tempfile.TemporaryDirectory(prefix="convo-") as folder:
        executor = make_executor(work_dir=folder, timeout=_TIMEOUT_SECONDS)
        try:
            output = executor.execute_code_blocks([CodeBlock("print(6 * 7)", "python")]).output.strip()
        except ExecutorError as error:
            return str(error)
        finally:
            if hasattr(executor, "stop"):
                executor.stop()
    return None if output.endswith("42") else f"A test block gave: {output}"


def docker_trial() -> str | None:
    """As `trial`, for the default image, which is pulled if need be. A daemon that answers is tried only once."""
    return docker_problem() or _image_trial(os.environ.get("DOCKER_HOST"), default_image())


@cache
def _image_trial(host: str | None, image: str) -> str | None:
    return trial(DockerCommandLineCodeExecutor)
