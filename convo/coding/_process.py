"""Runs processes on this machine, and stops each with everything that it started."""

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


class LocalProcesses:
    """Runs one executor's commands, and can end whatever they have left running."""

    def __init__(self) -> None:
        self._mark = _new_mark()
        self._has_run = False
        self._left_behind: set[psutil.Process] = set()  # for those that have cleared their environment

    def run(self, command: list[str], *, cwd: Path, env: Mapping[str, str], timeout: float, output: CodeOutput) -> int:
        """Return the exit code, or kill the whole tree and raise. After a normal exit, background children live on."""
        tree = ProcessTree(output)
        _running.add(tree)
        self._has_run = True
        try:
            root = tree.start(command, cwd, {**env, self._mark: "1"})
            exit_code = result_within(timeout, start_thread(root.wait))  # since `Popen.wait(timeout)` polls
            if _has_members(root.pid):
                self._left_behind = {*self._still_running(), *_family(partial(_has_session, root.pid))}
            return exit_code
        except BaseException:
            tree.kill()
            raise
        finally:
            _running.discard(tree)
            tree.reader.finish()

    def kill(self) -> None:
        if self._has_run:
            known = self._still_running()
            kill_all(partial(_family, lambda process: process in known or _has_mark(self._mark, process)))

    def _still_running(self) -> set["psutil.Process"]:
        return {process for process in self._left_behind if process.is_running()}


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
        self._mark = _new_mark()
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
        root = self._root.pid if self._root and self._root.returncode is None else None
        return _family(lambda each: each.pid == root or _has_session(root, each) or _has_mark(self._mark, each))


def _new_mark() -> str:
    """A variable that descendants inherit, which identifies them after they leave the session and lose their parent."""
    return f"CONVO_RUN_{secrets.token_hex(8).upper()}"


def _family(is_member: Callable[["psutil.Process"], bool]) -> list["psutil.Process"]:
    """The live processes, younger than this one, that are members or descend from one. Parents first."""
    import psutil

    our_start = psutil.Process().create_time()
    members: list[psutil.Process] = []
    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.create_time() < our_start or process.status() == psutil.STATUS_ZOMBIE:
                continue
            if is_member(process):
                members.append(process)
            else:
                children.setdefault(process.ppid(), []).append(process)
    for member in members:  # grows as it goes
        members.extend(children.pop(member.pid, ()))
    return members


def _has_members(group: int) -> bool:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, 0)
            return True
    return False


def _has_session(leader: int | None, process: "psutil.Process") -> bool:
    with suppress(OSError):
        return sys.platform != "win32" and os.getsid(process.pid) == leader
    return False


def _has_mark(mark: str, process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.AccessDenied, OSError):
        return mark in process.environ()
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
