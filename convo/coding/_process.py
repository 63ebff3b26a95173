"""Runs one process on this machine, and stops it with everything that it started."""

import atexit
import math
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from convo.coding._executor import RunCancelledError
from convo.coding._output import CodeOutput, text_pieces
from convo.runtime._drive import cancelled, start_thread

if TYPE_CHECKING:
    import psutil

T = TypeVar("T")

CHECK_SECONDS = 0.05

_READ_BYTES = 64 * 1024
_LAST_OUTPUT_SECONDS = 0.5  # only spent if a background child keeps the pipe open
_KILL_SECONDS = 3.0
_START_TIME_STEP = 0.01  # the system rounds down the time at which a process started

_running: set["ProcessTree"] = set()


def run_process(command: list[str], *, cwd: Path, env: Mapping[str, str], timeout: float, output: CodeOutput) -> int:
    """Return the exit code, or kill the whole tree and raise. After a normal exit, background children live on."""
    tree = ProcessTree(output)
    _running.add(tree)
    try:
        # A thread, because `Popen.wait(timeout)` polls.
        return result_within(timeout, start_thread(tree.start(command, cwd, env).wait))
    except BaseException:
        tree.kill()
        raise
    finally:
        _running.discard(tree)
        tree.reader.finish()


def result_within(timeout: float, future: Future[T]) -> T:
    deadline = time.monotonic() + timeout
    while not wait([future], CHECK_SECONDS).done:
        check_time(deadline)
    return future.result()


def check_time(deadline: float) -> None:
    """Raise if it is time to give up on a run."""
    if cancelled():
        raise RunCancelledError
    if time.monotonic() >= deadline:
        raise TimeoutError


@atexit.register
def _kill_running() -> None:
    """Code that a daemon thread is running would otherwise outlive the program."""
    for tree in list(_running):
        if tree.owner == os.getpid():  # a forked child inherits this set
            tree.kill()


class OutputReader:
    """Copies a pipe into a buffer, on a thread because Windows cannot select on a pipe."""

    def __init__(self, output: CodeOutput) -> None:
        self._output: CodeOutput | None = output
        self._lock = threading.Lock()
        self._reading: list[Future[None]] = []

    def start(self, pipe: IO[bytes] | None) -> None:
        assert pipe
        self._reading.append(start_thread(partial(self._drain, pipe)))

    def finish(self) -> None:
        """Take the last of the output, and drop whatever comes later."""
        try:
            wait(self._reading, _LAST_OUTPUT_SECONDS)
        finally:
            with self._lock:
                self._output = None

    def _drain(self, pipe: IO[bytes]) -> None:
        """Read until every writer is gone, even once nobody listens: a closed pipe would kill a background server."""
        with pipe:
            for text in text_pieces(iter(partial(pipe.read, _READ_BYTES), b"")):
                with self._lock:
                    if self._output:
                        self._output.write(text)


class ProcessTree:
    def __init__(self, output: CodeOutput) -> None:
        self.owner = os.getpid()
        self.reader = OutputReader(output)
        # Descendants inherit this variable, which identifies them after they leave the session and lose their parent.
        self._mark = f"CONVO_RUN_{secrets.token_hex(8).upper()}"
        self._root: subprocess.Popen[bytes] | None = None

    def start(
        self,
        command: list[str],
        cwd: Path,
        env: Mapping[str, str],
        stdin: int = subprocess.DEVNULL,
        launch: Callable[..., Any] = subprocess.Popen,
    ) -> "subprocess.Popen[bytes]":
        root: subprocess.Popen[bytes] = launch(
            command,
            cwd=cwd,
            env={**env, self._mark: "1"},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,  # no terminal to prompt on, and one group to kill; ignored on Windows
        )
        self._root = root
        self.reader.start(root.stdout)
        return root

    def kill(self) -> None:
        try:
            kill_all(self.members)
        finally:
            if self._root and sys.platform != "win32":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._root.pid, signal.SIGKILL)

    def members(self) -> list["psutil.Process"]:
        """The live processes that are the root, have its session or mark, or descend from those. Parents first."""
        import psutil

        root_pid = self._root.pid if self._root and self._root.returncode is None else None
        our_start = psutil.Process().create_time()
        members: list[psutil.Process] = []
        children: dict[int, list[psutil.Process]] = {}
        for pid in psutil.pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.create_time() < our_start or process.status() == psutil.STATUS_ZOMBIE:
                    continue
                if pid == root_pid or self._has_our_session_or_mark(process, root_pid):
                    members.append(process)
                else:
                    children.setdefault(process.ppid(), []).append(process)
        for member in members:  # grows as it goes
            members.extend(children.pop(member.pid, ()))
        return members

    def _has_our_session_or_mark(self, process: "psutil.Process", root_pid: int | None) -> bool:
        import psutil

        try:
            return (sys.platform != "win32" and os.getsid(process.pid) == root_pid) or self._mark in process.environ()
        except (psutil.AccessDenied, OSError):
            return False


def kill_all(members: Callable[[], list["psutil.Process"]], younger_than: float = math.inf) -> None:
    """Kill the processes that `members` lists, or those of them that started within so many seconds."""
    import psutil

    # On Linux, psutil counts from a boot time in whole seconds, so its clock is not quite the system's.
    now = psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.time()
    earliest = now - younger_than - _START_TIME_STEP
    deadline = time.monotonic() + _KILL_SECONDS
    found = True
    while found and time.monotonic() < deadline:  # a process can fork between being listed and being killed
        found = False
        for member in members():
            with suppress(psutil.Error):
                if member.create_time() >= earliest and member.status() != psutil.STATUS_ZOMBIE:
                    found = True
                    member.kill()
