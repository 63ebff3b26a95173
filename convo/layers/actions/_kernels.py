"""The kernels of an IPython action: one for each session, isolated as the default executor would be."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convo.coding._config import executor_from_settings, may_run_unattended, named_executor
from convo.coding._sandbox import SandboxCodeExecutor
from convo.coding.jupyter import DockerJupyterServer

_UNISOLATED_WARNING = (
    "Generated code is running in a kernel with your rights and no isolation (`convo doctor` says why). To accept "
    "that, pass executor=JupyterCodeExecutor(), or set AUTOGEN_USE_DOCKER=0."
)


def default_kernel(work_dir: Path, output_dir: Path) -> Any:
    """A Jupyter executor in the place that the default executor chooses: the sandbox, Docker or this machine."""
    chosen = executor_from_settings({"work_dir": work_dir})
    settings: dict[str, Any] = {"work_dir": work_dir, "output_dir": output_dir}
    if isinstance(chosen, SandboxCodeExecutor):
        settings["sandbox"] = True
    elif chosen.isolated:
        settings["jupyter_server"] = DockerJupyterServer()
    elif not may_run_unattended(chosen):
        warnings.warn(_UNISOLATED_WARNING, stacklevel=1)  # one location, so that Python shows it once
    return named_executor({"executor": "jupyter", "jupyter": settings})


@dataclass(eq=False)
class SessionKernel:
    executor: Any
    turn: threading.Lock = field(default_factory=threading.Lock)
    users: int = 0
    is_live: bool = False
    was_stopped: bool = False  # to make room, so its next user is told that variables are gone


class Kernels:
    """Keeps at most `limit` kernels running, besides those in use. The one that has been idle longest stops first."""

    def __init__(self, make_first: Callable[[], Any], limit: int | None) -> None:
        self._make_first = make_first
        self._limit = limit
        self._first: Any = None
        self._is_first_taken = False
        self._preparing = threading.Lock()
        self._lock = threading.Lock()
        self._by_session: dict[Any, SessionKernel] = {}  # in order of last use

    def __deepcopy__(self, memo: dict[int, Any]) -> "Kernels":
        return Kernels(copy.deepcopy(self._make_first, memo), self._limit)

    def prepare(self) -> None:
        """Choose where kernels run. The first time this blocks, to try the sandbox or Docker."""
        with self._preparing:
            if self._first is None:
                self._first = self._make_first()

    @contextmanager
    def of(self, session_id: Any) -> Iterator[SessionKernel]:
        with self._lock:
            kernel = self._by_session.pop(session_id, None) or SessionKernel(self._new_executor())
            self._by_session[session_id] = kernel
            kernel.users += 1
            kernel.is_live = True
            self._make_room()
        try:
            yield kernel
        finally:
            with self._lock:
                kernel.users -= 1
                self._make_room()

    def stop(self, session_id: Any) -> None:
        with self._lock:
            kernel = self._by_session.pop(session_id, None)
        if kernel is not None:
            kernel.executor.stop()

    def stop_all(self) -> None:
        for session_id in list(self._by_session):
            self.stop(session_id)

    def _new_executor(self) -> Any:
        if self._is_first_taken:
            return copy.deepcopy(self._first)  # which has the same settings, and starts a kernel of its own
        self._is_first_taken = True
        return self._first

    def _make_room(self) -> None:
        if self._limit is None:
            return
        live = [each for each in self._by_session.values() if each.is_live]
        for kernel in [each for each in live if not each.users][: max(len(live) - self._limit, 0)]:
            kernel.is_live, kernel.was_stopped = False, True
            kernel.executor.stop()
