"""The processes that start code under Landlock and watch over it.

Starting Python would double the cost of a block, so one small process stays, and keeps a warden forked and waiting. A
warden serves one block. It starts the code, answers some of its system calls, measures its memory, and kills all of it
when told to or when the program ends.

It is given a socket, on which it reads one line of JSON, an `Order`. It writes back a line with the code's process id,
and later one with its exit code or `OUT_OF_MEMORY`. Shutting the socket down ends the code.
"""

import json
import os
import select
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from convo.coding._sandbox import _restrictions as restrictions
from convo.coding._sandbox._calls import WARDEN_CALLS, answer_call
from convo.coding._sandbox._usage import uses_more_than

OUT_OF_MEMORY = "out of memory"
TEMPORARY_FOLDER = "tmp"  # in an order's scratch folder

_NOT_FOUND, _NOT_STARTED = 127, 126  # as a shell reports them
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_MACHINE_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/uptime", "/proc/loadavg")


class Order(NamedTuple):
    command: list[str]
    cwd: str
    env: dict[str, str]
    readable: list[str]
    writable: list[str]
    scratch: str  # a new folder, which the warden removes
    network: bool
    memory_limit: int
    check_seconds: float
    landlock_version: int


def serve() -> None:
    """Have a warden ready for each request that arrives on standard input, until the program ends."""
    program = os.pidfd_open(os.getppid())  # its sockets may stay open after it, in a child that it forked
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that wardens need no waiting for
    for network in (False, True):  # built here once, not in each warden
        restrictions.call_filter(WARDEN_CALLS, network=network, version=restrictions.landlock_version())
    while True:
        ours, theirs = socket.socketpair()
        _fork(partial(_live_as_warden, program, theirs), closing=ours)
        theirs.close()
        with ours:
            if not ours.recv(1):
                return


def _fork(life: Callable[[], None], closing: socket.socket) -> int:
    """The child closes the parent's end of their socket, so that it notices if the parent goes."""
    if pid := os.fork():
        return pid
    try:
        closing.close()
        life()
    except Exception as error:
        os.write(2, f"{error}\n".encode(errors="backslashreplace"))
    finally:
        os._exit(_NOT_STARTED)  # never back into the parent's code


def _live_as_warden(program: int, server: socket.socket) -> None:
    restrictions.give_up_privileges()
    restrictions.system_call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become our children
    restrictions.confine_signals()
    if restrictions.is_code(os.getppid()):
        raise OSError("Landlock did not confine signals.")
    signal.signal(signal.SIGCHLD, lambda *_: None)
    code, theirs = socket.socketpair()
    first_process = _fork(partial(_live_as_code, theirs), closing=code)
    theirs.close()
    with socket.socket(fileno=0) as requests:
        if program in select.select([requests.fileno(), program], [], [])[0]:
            return
        descriptors = socket.recv_fds(requests, 1, 2)[1]
    if descriptors:
        reports, output = socket.socket(fileno=descriptors[0]), descriptors[1]
        os.dup2(output, 2)
        os.close(output)
        order = _line(reports)
        socket.send_fds(code, [b"."], [2])
        code.sendall(order)  # which it reads while we do
        _Warden(program, reports, Order(*json.loads(order)), first_process).run(code, server)


def _live_as_code(warden: socket.socket) -> None:
    """Wait for the order, give up all that it does not allow, and become its command."""
    os.setsid()
    restrictions.system_call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A rule for a folder of /proc holds only while the kernel keeps that folder, so the warden keeps it open.
    own_folder = f"/proc/{os.getpid()}"
    kept_open = os.open(own_folder, os.O_PATH)
    if not (descriptors := socket.recv_fds(warden, 1, 1)[1]):
        return
    (output,) = descriptors
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    order = Order(*json.loads(_line(warden)))
    for folder in (order.scratch, f"{order.scratch}/{TEMPORARY_FOLDER}"):
        os.mkdir(folder, 0o700)  # noqa: PTH102 - in a fresh fork, pathlib costs more than the call
    os.chdir(order.cwd)
    readable = [*order.readable, *_MACHINE_FACTS, own_folder]
    restrictions.confine_files(readable, [*order.writable, *_DEVICES], order.landlock_version)
    program = restrictions.call_filter(WARDEN_CALLS, network=order.network, version=order.landlock_version)
    socket.send_fds(warden, [b"."], [restrictions.filter_calls(program), kept_open])
    try:
        os.execvpe(order.command[0], order.command, order.env)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        os.write(2, os.fsencode(f"{order.command[0]}: {'not found' if missing else error.strerror}\n"))
        os._exit(_NOT_FOUND if missing else _NOT_STARTED)


class _Warden:
    def __init__(self, program: int, reports: socket.socket, order: Order, first_process: int) -> None:
        self._program = program
        self._reports = reports
        self._first_process = first_process
        self._order = order

    def run(self, code: socket.socket, server: socket.socket) -> None:
        scratch = Path(self._order.scratch)
        try:
            descriptors = socket.recv_fds(code, 1, 2)[1]
            server.send(b".")  # it forks the next warden, which sooner would have slowed this start
            if descriptors:  # or it could not be confined, and has said why
                (scratch / "shm").mkdir()
                os.dup2(1, 2)  # the program waits for the output to be closed
                self._report(self._first_process)
                self._watch(descriptors[0], os.open(scratch / "shm", os.O_PATH))
        finally:
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)  # all that we can signal, which is exactly the code, in one step
            with suppress(ChildProcessError):
                while True:
                    os.wait()
            _remove(scratch)

    def _watch(self, listener: int, shared_memory: int) -> None:
        order = self._order
        child_ended, wake = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        os.write(wake, b".")  # it may have ended already
        events = select.poll()
        for source in (self._program, self._reports.fileno(), child_ended, listener):
            events.register(source, select.POLLIN)
        next_check = time.monotonic() + order.check_seconds
        while True:
            ready = dict(events.poll(max(0, next_check - time.monotonic()) * 1000))
            if self._program in ready or self._reports.fileno() in ready:
                return
            if child_ended in ready and os.read(child_ended, 4096) and not self._collect_children():
                return
            if ready.get(listener, 0) & select.POLLIN:
                answer_call(listener, order.writable, shared_memory)
            elif listener in ready:  # no caller is left
                events.unregister(listener)
            if time.monotonic() >= next_check:
                if uses_more_than(order.memory_limit, _code_processes(), _size_of(order.scratch)):
                    self._report(OUT_OF_MEMORY)
                    return
                next_check = time.monotonic() + order.check_seconds

    def _collect_children(self) -> bool:
        """Report the exit code once there is one. Returns whether any of the code is still running."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._first_process:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self._report(code if code >= 0 else 128 - code)
        except ChildProcessError:
            return False
        return True

    def _report(self, news: int | str) -> None:
        self._reports.sendall(f"{news}\n".encode())


def _line(source: socket.socket) -> bytes:
    line = b""
    while not line.endswith(b"\n") and (more := source.recv(64 * 1024)):
        line += more
    return line


def _code_processes() -> Iterator[Path]:
    return (
        entry for entry in Path("/proc").iterdir() if entry.name.isdigit() and restrictions.is_code(int(entry.name))
    )


def _size_of(folder: str) -> int:
    size, waiting = 0, [folder]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:  # the code is changing them
            for entry in entries:
                size += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
    return size


def _remove(scratch: Path) -> None:
    for parent, folders, _ in os.walk(scratch):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)  # code may have locked it
    shutil.rmtree(scratch, ignore_errors=True)
