"""The back end that needs nothing installed, no root and no user namespace: Landlock and seccomp.

This is the program's side of it. `_warden` has the processes that do the work.
"""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from convo.coding._hidden import CONVO_FOLDER
from convo.coding._output import CodeOutput
from convo.coding._process import CHECK_SECONDS
from convo.coding._sandbox import _restrictions as restrictions
from convo.coding._sandbox._layout import Access, Layout
from convo.coding._sandbox._marks import note_files_made_by_code, users_private_paths
from convo.coding._sandbox._process import SandboxProcess
from convo.coding._sandbox._warden import OUT_OF_MEMORY, TEMPORARY_FOLDER, Order
from convo.runtime._errors import ExecutorError

if TYPE_CHECKING:
    import psutil

_SERVE = "import sys; sys.path.append(sys.argv[1]); from convo.coding._sandbox._warden import serve; serve()"
# A shell and pip pass over a folder that is absent, but stop at one that they can see and may not use.
_SEARCH_LISTS = {"PATH": os.pathsep, "PIP_FIND_LINKS": " "}
_REFUSED_IN_TMP = re.compile(r"Permission denied: '/tmp/[^/]*'|/tmp/[^/\s]*: Permission denied")
_OTHER_BACK_ENDS = "or install bubblewrap, or use Docker."


class LandlockProcess(SandboxProcess):
    name = "Landlock"

    @classmethod
    def layout_problem(cls, layout: Layout, *, network: bool) -> str | None:
        if problem := _nested_place_problem(layout):
            return problem
        if layout.shared and network and restrictions.landlock_version() < restrictions.LANDLOCK_WITH_SOCKET_FILES:
            return (
                "Before Linux 7.1, Landlock cannot give a Jupyter kernel the network and still keep it from this "
                f"machine's socket files. Set network=False, {_OTHER_BACK_ENDS}"
            )
        return None

    @classmethod
    def paths_to_hide(cls, work_dir: Path) -> list[Path]:
        return users_private_paths(work_dir)

    def block_ended(self, output: CodeOutput) -> None:
        note_files_made_by_code(self._layout.work_dir)
        if _REFUSED_IN_TMP.search(output.text()):
            output.write_on_new_line("/tmp is closed here. Use the current folder, or $TMPDIR.\n")

    def shows_something_private(self) -> bool:
        places = self._layout.private_places(self.paths_to_hide(self._layout.work_dir))
        return any(self._layout.around(place).source for place in places)

    def _adopter(self, first: "psutil.Process") -> "psutil.Process":
        import psutil

        return psutil.Process(first.ppid())

    def _run(self, command: list[str], cwd: Path, env: Mapping[str, str]) -> None:
        order = self._order(command, cwd, env)
        reports, theirs = socket.socketpair()
        reader, writer = os.pipe()
        self._reader.start(os.fdopen(reader, "rb", buffering=0))
        with reports:
            with theirs, os.fdopen(writer, "wb"):
                _fork_server().request_warden(theirs.fileno(), writer)
            reports.sendall(json.dumps(order).encode() + b"\n")
            for report in self._lines(reports):
                if report == OUT_OF_MEMORY:
                    self._ran_out_of_memory = True
                elif not self._pid.done():
                    self._pid.set_result(int(report))
                elif not self.exit_code.done():  # a process id can come round again
                    self.exit_code.set_result(int(report))

    def _lines(self, reports: socket.socket) -> Iterator[str]:
        """Until the warden has gone, which is after the last of the code."""
        reports.settimeout(CHECK_SECONDS)
        while True:
            if self._must_stop:
                reports.shutdown(socket.SHUT_WR)
            with suppress(TimeoutError):
                if not (received := reports.recv(1024)):
                    return
                yield from received.decode().splitlines()

    def _order(self, command: list[str], cwd: Path, env: Mapping[str, str]) -> Order:
        version = _usable_version()
        scratch = Path(os.path.realpath(tempfile.gettempdir()), f"convo-{secrets.token_hex(4)}")
        temporary = str(scratch / TEMPORARY_FOLDER)
        # Git stops at a settings file that exists and may not be read.
        variables = {"HOME": temporary, "TMPDIR": temporary, "GIT_CONFIG_NOSYSTEM": "1", **env}
        for name, separator in _SEARCH_LISTS.items():
            if name in env:
                variables[name] = _within_reach(self._layout, env[name], separator)
        return Order(
            command=command,
            cwd=str(cwd),
            env=variables,
            readable=_readable(self._layout),
            writable=[*map(str, self._layout.sources(Access.WRITABLE)), temporary],
            scratch=str(scratch),
            network=self._network,
            memory_limit=self._memory_limit,
            check_seconds=CHECK_SECONDS,
            landlock_version=version,
        )


@lru_cache(maxsize=32)
def _nested_place_problem(layout: Layout) -> str | None:
    """A rule allows all that is beneath a folder, so no place inside can have less."""
    for place, (access, _) in layout.places.items():
        around = layout.around(place.parent).access
        if access is Access.HIDDEN and around in (Access.WRITABLE, Access.READ_ONLY):
            if around is Access.WRITABLE or place not in layout.applications:
                return (
                    f"Landlock cannot hide {place} from code, since that is in a folder that code may read. "
                    f"Move it, or choose another work folder, {_OTHER_BACK_ENDS}"
                )
        elif access is Access.READ_ONLY and around is Access.WRITABLE:
            return (
                f"Landlock cannot keep code from changing {place}, which this program runs, since that is in the "
                f"work folder. Choose another work folder, {_OTHER_BACK_ENDS}"
            )
    return None


@lru_cache(maxsize=32)
def _readable(layout: Layout) -> list[str]:
    def parts(folder: Path) -> Iterator[Path]:
        """All of a folder but the applications in it. Landlock has no way to say "except"."""
        if folder in layout.applications:
            return
        if any(application.is_relative_to(folder) for application in layout.applications):
            for child in folder.iterdir():
                yield from parts(child)
        else:
            yield folder

    return [str(part) for source in layout.sources(Access.READ_ONLY) for part in parts(source)]


@lru_cache(maxsize=64)
def _within_reach(layout: Layout, search_list: str, separator: str) -> str:
    return separator.join(filter(layout.shows, search_list.split(separator)))


def _usable_version() -> int:
    processor = os.uname().machine
    if processor not in restrictions.PROCESSORS or sys.maxsize < 2**32:
        raise ExecutorError(f"It needs 64-bit Python on {' or '.join(restrictions.PROCESSORS)}. This is {processor}.")
    version = restrictions.landlock_version()
    if version == 0:
        raise ExecutorError("This kernel lacks it or has it turned off, or a container's profile forbids it.")
    if version < restrictions.OLDEST_LANDLOCK:
        raise ExecutorError(
            f"It needs Linux 6.12 or later to keep code from signalling other processes. This is {os.uname().release}."
        )
    return version


class _ForkServer:
    """The process that forks wardens. It ends with this program."""

    def __init__(self) -> None:
        self._owner = _identity()
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _SERVE, str(CONVO_FOLDER.parent)],
                cwd="/",
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the program to handle
            )
        weakref.finalize(self, _stop, self._requests, self._process)

    def is_usable(self) -> bool:
        return self._owner == _identity() and self._process.poll() is None

    def request_warden(self, reports: int, output: int) -> None:
        socket.send_fds(self._requests, [b"."], [reports, output])


def _identity() -> tuple[int, int, int]:
    """A forked child needs a server of its own, and so does a program that has given up root."""
    return os.getpid(), os.geteuid(), os.getegid()


def _stop(requests: socket.socket, server: "subprocess.Popen[bytes]") -> None:
    requests.close()
    with suppress(PermissionError):  # it sees the socket close in any case
        server.kill()  # in a forked child this does nothing, as the server is not that one's child
    server.wait()


_server: _ForkServer | None = None
_server_lock = threading.Lock()


def _fork_server() -> _ForkServer:
    global _server
    with _server_lock:
        if _server is None or not _server.is_usable():
            _server = _ForkServer()
        return _server
