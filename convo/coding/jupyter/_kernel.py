"""One kernel, from its start to its end, and the cells that it runs."""

import inspect
import os
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from convo.coding._output import CodeOutput
from convo.coding._process import CHECK_SECONDS, check_time
from convo.coding.jupyter._connection import Connection, Message
from convo.coding.jupyter._launchers import KernelLauncher, KernelProcess
from convo.runtime._errors import ExecutorError

_START_SECONDS = 60.0
_INTERRUPT_SECONDS = 3.0
_LAST_OUTPUT_SECONDS = 1.0
_HELPER = "_convo"


class KernelDiedError(Exception):
    """The kernel's process has ended."""


def helper_call(function: str, argument: object) -> str:
    """A cell that calls a function of `_in_kernel`."""
    return f"__import__({_HELPER!r}).{function}({argument!r})"


class Kernel:
    def __init__(self, launcher: KernelLauncher, work_dir: Path, env: Mapping[str, str]) -> None:
        self.log = CodeOutput()
        self._folder = _identity(work_dir)
        self._connection = connection = Connection(launcher.connection_parent())
        try:
            self.process = launcher.start(connection.file, work_dir, env, self.log)
        except BaseException:
            connection.remove_files()
            raise
        self.kill = weakref.finalize(self, _end, self.process, connection, os.getpid())
        # Not at exit, when a daemon thread may still be using the sockets.
        weakref.finalize(self, connection.close).atexit = False
        try:
            self._await_ready(time.monotonic() + _START_SECONDS)
            if launcher.language == "python":
                self._set_up()
        except BaseException as error:
            self.stop()
            if isinstance(error, KernelDiedError | TimeoutError):
                raise ExecutorError(f"The kernel did not start. It said:\n{self.log.text().strip()}") from None
            raise

    def is_up_to_date(self, work_dir: Path) -> bool:
        return _identity(work_dir) == self._folder and self.process.is_up_to_date()

    def stop(self) -> None:
        self.kill()
        self._connection.close()

    def run(self, code: str, timeout: float, show: Callable[[Message], None], *, silent: bool = False) -> Message:
        """The kernel's reply to a cell. If this raises, the cell has ended, or else the kernel has."""
        started = time.monotonic()
        options = {"silent": silent, "store_history": not silent, "allow_stdin": False, "stop_on_error": False}
        cell = _Cell(self._connection.send("execute_request", {"code": code, "user_expressions": {}, **options}), show)
        try:
            return self._follow(cell, lambda: check_time(started + timeout))
        except KernelDiedError:
            self.kill()
            raise
        except BaseException:
            self._interrupt(cell, started)
            raise

    def _interrupt(self, cell: "_Cell", started: float) -> None:
        deadline = time.monotonic() + _INTERRUPT_SECONDS

        def check() -> None:
            if time.monotonic() >= deadline:
                raise TimeoutError

        cell.interrupted, stopped = True, False
        try:
            with suppress(TimeoutError, KernelDiedError):
                self.process.interrupt()
                self._follow(cell, check)
                self.process.kill_started_within(time.monotonic() - started)
                stopped = True
        finally:
            if not stopped:
                self.kill()

    def _follow(self, cell: "_Cell", check: Callable[[], None]) -> Message:
        heard = time.monotonic()
        while cell.reply is None or not cell.idle:
            check()
            if (messages := self._connection.receive(cell.request, CHECK_SECONDS)) is not None:
                heard = time.monotonic()
                for message in messages:
                    cell.take(message)
            elif not self.process.is_alive():
                raise KernelDiedError
            elif cell.reply is not None and time.monotonic() - heard > _LAST_OUTPUT_SECONDS:
                break  # in a flood of output, the kernel drops messages
        return cell.reply

    def _await_ready(self, deadline: float) -> None:
        """Ask until a broadcast comes back, since those that precede our subscription are lost."""
        request, ask = "", True
        while self.process.is_alive():
            check_time(deadline)
            if not self._connection.connect():
                time.sleep(CHECK_SECONDS)
                continue
            if ask:
                request, ask = self._connection.send("kernel_info_request", {}), False
            for message in self._connection.receive(request, CHECK_SECONDS) or ():
                if message["msg_type"] == "status":
                    return
                ask = True
        raise KernelDiedError

    def _set_up(self) -> None:
        from convo.coding.jupyter import _in_kernel

        module = f"__import__('sys').modules.setdefault({_HELPER!r}, type(__import__('sys'))({_HELPER!r}))"
        source = f"{inspect.getsource(_in_kernel)}\nset_up(get_ipython())"
        reply = self.run(f"exec({source!r}, vars({module}))", _START_SECONDS, lambda message: None, silent=True)
        if reply.get("status") != "ok":
            raise ExecutorError(f"The kernel could not be set up ({reply.get('evalue')}). Use ipykernel 6 or later.")


class _Cell:
    def __init__(self, request: str, show: Callable[[Message], None]) -> None:
        self.request = request
        self.reply: Message | None = None
        self.idle = False
        self.interrupted = False
        self._show = show

    def take(self, message: Message) -> None:
        kind, content = message["msg_type"], message["content"]
        if kind == "execute_reply":
            self.reply = content
        elif kind == "status":
            self.idle = content.get("execution_state") == "idle"
        elif not (kind == "error" and self.interrupted):  # that traceback is our doing
            self._show(message)


def _identity(folder: Path) -> tuple[Path, int]:
    return folder, folder.stat().st_ino


def _end(process: KernelProcess, connection: Connection, owner: int) -> None:
    if owner == os.getpid():  # a forked child inherits finalizers
        process.stop()
        connection.remove_files()
