"""One kernel, from its start to its end: its sockets, and the cells that it runs."""

import inspect
import os
import secrets
import shutil
import stat
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from convo.coding._output import CodeOutput
from convo.coding._process import CHECK_SECONDS, check_time
from convo.coding.jupyter._launchers import KernelLauncher, KernelProcess
from convo.runtime._errors import ExecutorError

Message = dict[str, Any]

_LONGEST_SOCKET_FOLDER = 70  # a socket's whole path must fit in about 100 bytes

_START_SECONDS = 60.0
_INTERRUPT_SECONDS = 3.0
_LAST_OUTPUT_SECONDS = 1.0
_HELPER_MODULE = "_convo"


class _Connection:
    """The two sockets to a kernel. Jupyter's own client would follow a link that isolated code put in their place."""

    def __init__(self, can_share_sockets: bool) -> None:
        import zmq
        from jupyter_client.connect import write_connection_file
        from jupyter_client.session import Session

        over_ipc = zmq.has("ipc") and can_share_sockets
        parent = "/tmp" if over_ipc and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_SOCKET_FOLDER else None
        self.file = Path(tempfile.mkdtemp(prefix="convo-", dir=parent)).resolve() / "kernel.json"
        key = secrets.token_hex(32).encode()
        transport, address = ("ipc", str(self.file.with_name("k"))) if over_ipc else ("tcp", "127.0.0.1")
        self._info = write_connection_file(str(self.file), ip=address, key=key, transport=transport)[1]
        self._session = Session(key=key)
        self._poller = zmq.Poller()
        self._sockets: dict[str, Any] = {}
        self._descriptors: list[int] = []

    def connect(self) -> bool:
        """False if the kernel is not listening yet."""
        import zmq

        for channel, kind in (("iopub", zmq.SUB), ("shell", zmq.DEALER)):
            if channel not in self._sockets:
                if (address := self._address(channel)) is None:
                    return False
                socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
                self._sockets[channel] = socket
                socket.linger = 0
                if kind == zmq.SUB:
                    socket.subscribe(b"")
                socket.connect(address)
                self._poller.register(socket, zmq.POLLIN)
        return True

    def send(self, kind: str, content: Message) -> str:
        """Returns the request's id."""
        message = self._session.msg(kind, content)
        self._session.send(self._sockets["shell"], message)
        return str(message["msg_id"])

    def receive(self, request: str, seconds: float) -> list[Message] | None:
        """What has come in answer to a request, or None if nothing at all came in that time."""
        ready = self._poller.poll(int(seconds * 1000))
        messages = []
        for socket, _ in ready:
            with suppress(ValueError, TypeError, KeyError, AttributeError):  # code can send anything
                message = self._session.deserialize(self._session.feed_identities(socket.recv_multipart())[1])
                if message["parent_header"].get("msg_id") == request and isinstance(message["content"], dict):
                    messages.append(message)
        return messages if ready else None

    def close(self) -> None:
        while self._sockets:
            self._sockets.popitem()[1].close()
        while self._descriptors:
            os.close(self._descriptors.pop())

    def remove_files(self) -> None:
        shutil.rmtree(self.file.parent, ignore_errors=True)

    def _address(self, channel: str) -> str | None:
        host, port = self._info["ip"], self._info.get(f"{channel}_port")
        if self._info["transport"] == "tcp":
            return f"tcp://{host}:{port}"
        path = f"{host}-{port}"
        if not os.path.lexists(path):
            return None
        if sys.platform != "linux":
            return f"ipc://{path}"
        self._descriptors.append(descriptor := os.open(path, os.O_PATH | os.O_NOFOLLOW))
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            raise ExecutorError(f"The kernel left something other than a socket at {path}.")
        return f"ipc:///proc/self/fd/{descriptor}"


class KernelDiedError(Exception):
    """The kernel's process has ended."""


def helper_call(function: str, argument: object) -> str:
    """A cell that calls a function of `_in_kernel`."""
    return f"__import__({_HELPER_MODULE!r}).{function}({argument!r})"


class Kernel:
    def __init__(self, launcher: KernelLauncher, work_dir: Path, env: Mapping[str, str]) -> None:
        self.log = CodeOutput()
        self._folder = _path_and_inode(work_dir)
        self._connection = connection = _Connection(launcher.can_share_sockets())
        try:
            self.process = launcher.start(connection.file, work_dir, env, self.log)
        except BaseException:
            connection.remove_files()
            raise
        self.kill = weakref.finalize(self, _stop_and_clean_up, self.process, connection, os.getpid())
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
        return _path_and_inode(work_dir) == self._folder and self.process.is_up_to_date()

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
        last_message_at = time.monotonic()
        while cell.reply is None or not cell.idle:
            check()
            if (messages := self._connection.receive(cell.request, CHECK_SECONDS)) is not None:
                last_message_at = time.monotonic()
                for message in messages:
                    cell.take(message)
            elif not self.process.is_alive():
                raise KernelDiedError
            elif cell.reply is not None and time.monotonic() - last_message_at > _LAST_OUTPUT_SECONDS:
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

        module = (
            f"__import__('sys').modules.setdefault({_HELPER_MODULE!r}, type(__import__('sys'))({_HELPER_MODULE!r}))"
        )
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
        elif not (kind == "error" and self.interrupted):  # our own interrupt caused that traceback
            self._show(message)


def _path_and_inode(folder: Path) -> tuple[Path, int]:
    return folder, folder.stat().st_ino


def _stop_and_clean_up(process: KernelProcess, connection: _Connection, owner: int) -> None:
    if owner == os.getpid():  # a forked child inherits finalizers
        process.stop()
        connection.remove_files()
