"""Runs one process on this machine, and stops it with everything that it started."""

import atexit
import codecs
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from convo.coding._command_line import RunCancelledError
from convo.runtime._clip import ClippedBuffer
from convo.runtime._drive import cancelled, start_thread

if TYPE_CHECKING:
    import psutil

_READ_BYTES = 64 * 1024
_CANCEL_CHECK_SECONDS = 0.05
_LAST_OUTPUT_SECONDS = 0.5  # only spent if a background child keeps the pipe open
_KILL_SECONDS = 3.0

_running: set["_ProcessTree"] = set()


def run_process(command: list[str], *, cwd: Path, env: Mapping[str, str], timeout: float, output: ClippedBuffer) -> int:
    """Return the exit code, or kill the whole tree and raise. After a normal exit, background children live on."""
    tree = _ProcessTree(output)
    _running.add(tree)
    try:
        return tree.run(command, cwd, env, timeout)
    except BaseException:
        tree.kill()
        raise
    finally:
        tree.stop_listening()
        _running.discard(tree)


@atexit.register
def _kill_running() -> None:
    """Code that a daemon thread is running would otherwise outlive the program."""
    for tree in list(_running):
        if tree.owner == os.getpid():  # a forked child inherits this set
            tree.kill()


class _ProcessTree:
    def __init__(self, output: ClippedBuffer) -> None:
        self.owner = os.getpid()
        # Descendants inherit this variable, which identifies them after they leave the session and lose their parent.
        self._mark = f"CONVO_RUN_{secrets.token_hex(8).upper()}"
        self._root: subprocess.Popen[bytes] | None = None
        self._output: ClippedBuffer | None = output
        self._output_lock = threading.Lock()
        self._drained = threading.Event()

    def run(self, command: list[str], cwd: Path, env: Mapping[str, str], timeout: float) -> int:
        deadline = time.monotonic() + timeout
        self._root = subprocess.Popen(
            command,
            cwd=cwd,
            env={**env, self._mark: "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,  # no terminal to prompt on, and one group to kill; ignored on Windows
        )
        # Threads, because Windows cannot select on a pipe and `Popen.wait(timeout)` polls.
        start_thread(self._drain)
        exited = start_thread(self._root.wait)
        while not wait([exited], _CANCEL_CHECK_SECONDS).done:
            if cancelled():
                raise RunCancelledError
            if time.monotonic() >= deadline:
                raise TimeoutError
        self._drained.wait(_LAST_OUTPUT_SECONDS)
        return exited.result()

    def stop_listening(self) -> None:
        with self._output_lock:
            self._output = None

    def kill(self) -> None:
        import psutil

        deadline = time.monotonic() + _KILL_SECONDS
        try:
            # Repeated, because a process can fork between being listed and being killed.
            while time.monotonic() < deadline and (members := self._members()):
                for member in members:
                    with suppress(psutil.Error):
                        member.kill()
        finally:
            if self._root and sys.platform != "win32":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._root.pid, signal.SIGKILL)
        if self._root:
            self._drained.wait(_LAST_OUTPUT_SECONDS)

    def _members(self) -> list["psutil.Process"]:
        """The live processes that are the root, carry the mark, or descend from one of those. Parents come first."""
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
                if pid == root_pid or self._is_marked(process):
                    members.append(process)
                else:
                    children.setdefault(process.ppid(), []).append(process)
        for member in members:  # grows as it goes
            members.extend(children.pop(member.pid, ()))
        return members

    def _is_marked(self, process: "psutil.Process") -> bool:
        import psutil

        try:
            return self._mark in process.environ()
        except (psutil.AccessDenied, OSError):
            return False

    def _drain(self) -> None:
        """Read until every writer is gone, even once nobody listens: a closed pipe would kill a background server."""
        assert self._root and self._root.stdout
        with self._root.stdout as pipe:
            for text in codecs.iterdecode(iter(partial(pipe.read, _READ_BYTES), b""), "utf-8", errors="replace"):
                with self._output_lock:
                    if self._output:
                        self._output.write(text.replace("\r\n", "\n"))
        self._drained.set()
