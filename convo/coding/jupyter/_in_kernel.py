"""Runs inside a Python kernel, which gets it as source: convo may not be installed there, and Python may be older."""

from __future__ import annotations

import builtins
import codecs
import importlib
import io
import os
import pickle
import select
import shutil
import subprocess
import sys
import threading
import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

_CHUNK_BYTES = 64 * 1024
_CHUNKS_AT_ONCE = 16  # the most that a pipe can hold; a child that never stops writing must not hold up a flush
_GATHER_SECONDS = 0.02
_WORK_DIR = Path.cwd()


def set_up(shell: Any) -> None:
    shell.events.register("pre_run_cell", lambda *_: importlib.invalidate_caches())  # for what pip has just installed
    shell.user_ns["exit"] = shell.user_ns["quit"] = sys.exit  # IPython's own would end the kernel
    warnings.filterwarnings("ignore", "To exit: use")
    sys.argv = [""]
    if os.name == "posix":
        _Capture(shell)
        shell.system = partial(_run_line, shell)


def _run_line(shell: Any, line: str) -> None:
    """Runs `!command`. IPython's own way needs a terminal device, which the sandbox may lack."""
    command = shell.var_expand(line, depth=1)
    status = subprocess.call(command, shell=True, executable=shutil.which("bash"), stdin=subprocess.DEVNULL)
    shell.user_ns["_exit_code"] = status


def run_command(command: list[str]) -> None:
    if command[0] == "python":
        command[0] = sys.executable
    elif not Path(command[0]).exists():  # a shebang's /bin/bash may be elsewhere on this system
        command[0] = Path(command[0]).name
    try:
        sys.exit(subprocess.call(command, cwd=_WORK_DIR, stdin=subprocess.DEVNULL))
    except OSError as error:
        sys.exit(f"Could not start {command[0]}: {error.strerror}.")


def note_saved(name: str) -> None:
    """Have `import` read this file again, and give the cell that follows its `__file__`."""
    path = str(_WORK_DIR / name)
    for module_name, module in list(sys.modules.items()):
        with suppress(Exception):  # not `getattr`, which makes a lazy module load
            if module_name != "__main__" and object.__getattribute__(module, "__dict__").get("__file__") == path:
                del sys.modules[module_name]
    vars(builtins)["get_ipython"]().user_ns["__file__"] = path


def load_values(name: str) -> None:
    """Define all the variables in a file from convo, or none."""
    values = {}
    for variable, data in pickle.loads((_WORK_DIR / name).read_bytes()).items():
        try:
            values[variable] = pickle.loads(data)
        except Exception as error:
            raise ValueError(f"{variable} cannot be rebuilt in the kernel ({error})") from None
    vars(builtins)["get_ipython"]().user_ns.update(values)


class _Capture:
    """Sends all output through one pipe, and from there in small messages.

    ipykernel buffers each stream apart and without bound, and a child's output may come after its cell has ended.
    """

    def __init__(self, shell: Any) -> None:
        self._kernel = shell.kernel
        self._cell = None
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._variables = shell.user_ns
        self._pipe, self._writer = os.pipe()
        os.set_blocking(self._pipe, False)
        os.dup2(self._writer, 1)
        os.dup2(self._writer, 2)
        send, writer = self._send, self._writer

        class Bytes(io.FileIO):
            """Code often wraps this in a stream of its own, which flushes it and in the end closes it."""

            def flush(self) -> None:  # the kernel asks for this before it shows a value
                send()

            def close(self) -> None:
                pass

            def write(self, data: Any) -> int:
                return os.write(writer, data)  # which stays open, whatever code does to descriptor 1

        sys.stdout, sys.stderr = (
            io.TextIOWrapper(Bytes(number, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
            for number in (1, 2)
        )
        # Kept, since one that code opened on our descriptor would close that when it was collected.
        self._streams: dict[int, Any] = {}
        shell.events.register("pre_run_cell", lambda *_: self._switch_to(self._kernel.get_parent()))
        shell.events.register("post_run_cell", lambda *_: self._switch_to(None))
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def _switch_to(self, cell: Any) -> None:
        variables = (each for each in list(self._variables.values()) if type(each) is io.TextIOWrapper)
        for stream in (sys.stdout, sys.stderr, *variables):
            with suppress(Exception):  # code may have put anything there
                if stream.fileno() in (1, 2):
                    self._streams[id(stream)] = stream
                    stream.flush()
        for number in (1, 2):
            try:
                os.fstat(number)
            except OSError:  # code has closed it
                os.dup2(self._writer, number)
        with self._lock:
            self._send()
            self._cell = cell

    def _keep_sending(self) -> None:
        while True:
            select.select([self._pipe], [], [])
            size = self._send()
            if size is None:
                return
            if size < _CHUNK_BYTES // 2:
                time.sleep(_GATHER_SECONDS)

    def _send(self) -> int | None:
        """Returns how much there was, or None once the pipe is closed. Between cells, output is dropped."""
        if os.getpid() != self._pid:  # a forked child only writes
            return 0
        size = 0
        with self._lock, suppress(BlockingIOError):
            for _ in range(_CHUNKS_AT_ONCE):
                data = os.read(self._pipe, _CHUNK_BYTES)
                if not data:
                    return None
                size += len(data)
                content = {"name": "stdout", "text": self._decoder.decode(data)}
                if self._cell:
                    self._kernel.session.send(self._kernel.iopub_socket, "stream", content, parent=self._cell)
                if len(data) < _CHUNK_BYTES // 16:
                    break
        return size
