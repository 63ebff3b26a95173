"""The two sockets to a kernel. Jupyter's own client would follow whatever link isolated code left in their place."""

import os
import secrets
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from convo.runtime._errors import ExecutorError

Message = dict[str, Any]

_LONGEST_PARENT = 70  # a socket's whole path must fit in about 100 bytes


class Connection:
    def __init__(self, parent: Path | None) -> None:
        import zmq
        from jupyter_client.connect import write_connection_file
        from jupyter_client.session import Session

        over_ipc = zmq.has("ipc") and sys.platform != "win32"
        if parent is None and over_ipc and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_PARENT:
            parent = Path("/tmp")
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
