"""One run of bubblewrap: starting it, watching its memory, and ending it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from convo.coding._memory import out_of_memory
from convo.coding._process import CHECK_SECONDS, OutputReader, result_within
from convo.coding._sandbox_mounts import SCRATCH_FOLDERS, Layout
from convo.runtime._clip import ClippedBuffer
from convo.runtime._drive import start_thread
from convo.runtime._errors import ExecutorError
from convo.runtime._limits import KB

if TYPE_CHECKING:
    import psutil

_KILLED = 128 + 9
_START_SECONDS = 30.0
_STOP_SECONDS = 3.0
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session", "--die-with-parent")

# Process 1, whose end is the end of the sandbox. On its stdin, a socket, it reports that it has started and then the
# command's exit code. It stays for as long as the command's background children do.
_INIT = """
echo >&0 || exit
trap : INT
(exec "$@") </dev/null
echo $? >&0
exec >&- 2>&-
while set -- /proc/[0-9]*; [ $# -gt 1 ]; do sleep 1; done
"""


class _Bubblewrap(NamedTuple):
    path: str
    options: frozenset[str]


@cache
def _bubblewrap() -> _Bubblewrap:
    path = shutil.which("bwrap")
    if path is None:
        raise ExecutorError("bubblewrap is not installed. Install it, as with `sudo apt install bubblewrap`.")
    usage = subprocess.run([path, "--help"], capture_output=True, text=True, check=False).stdout
    if "--bind-fd" not in usage:
        raise ExecutorError(f"{path} is too old to mount folders safely. Upgrade bubblewrap to 0.10 or later.")
    return _Bubblewrap(path, frozenset(re.findall(r"--[\w-]+", usage)))


class SandboxProcess:
    def __init__(self, layout: Layout, *, network: bool, memory_limit: int, output: ClippedBuffer) -> None:
        self._layout = layout
        self._network = network
        self._memory_limit = memory_limit
        self._output = output
        self._reader = OutputReader(output)
        self._init_pid: Future[int | None] = Future()  # None if the sandbox did not start
        self._ended: Future[None] | None = None
        self._must_stop = False
        self.exit_code: Future[int] = Future()
        self.ran_out_of_memory = False

    def start(self, command: list[str], cwd: Path, env: Mapping[str, str]) -> None:
        # --die-with-parent follows the thread that started the process, so that thread must last as long.
        self._ended = start_thread(partial(self._live, command, cwd, env))
        if result_within(_START_SECONDS, self._init_pid) is None:
            self._ended.result()
            self._reader.finish()
            raise ExecutorError(f"The sandbox did not start: {self._output.text().strip()}")

    def finish_output(self) -> None:
        self._reader.finish()
        if self.ran_out_of_memory:
            self._output.write_on_new_line(out_of_memory(self._memory_limit))

    def kill(self) -> None:
        self._must_stop = True
        if self._ended:
            wait([self._ended], _STOP_SECONDS)

    def interrupt(self) -> None:
        if pid := self._running_pid():
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGINT)

    def members(self) -> list["psutil.Process"]:
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(pid).children(recursive=True) if (pid := self._running_pid()) else []
        return []

    def shows_something_private(self) -> bool:
        """Mounts are fixed at the start. They do not cover a later file, nor one that an editor has saved anew."""
        root = f"/proc/{self._running_pid()}/root"
        for place, path in self._layout.private_places().items():
            with suppress(FileNotFoundError):
                if path.samefile(f"{root}{place}"):
                    return True
        return False

    def _running_pid(self) -> int | None:
        return self._init_pid.result() if self._init_pid.done() and not self.exit_code.done() else None

    def _live(self, command: list[str], cwd: Path, env: Mapping[str, str]) -> None:
        try:
            reports, theirs = socket.socketpair()
            with reports:
                with theirs:
                    bubblewrap, pid = self._spawn(command, cwd, env, theirs)
                try:
                    if pid and reports.recv(1):  # until then, its /proc is still the machine's
                        self._init_pid.set_result(pid)
                        self._watch(reports, pid)
                finally:
                    if pid and bubblewrap.poll() is None:
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
                    bubblewrap.wait()
        finally:
            if not self._init_pid.done():
                self._init_pid.set_result(None)
            if not self.exit_code.done():
                self.exit_code.set_result(_KILLED)

    def _spawn(
        self, command: list[str], cwd: Path, env: Mapping[str, str], reports: socket.socket
    ) -> tuple["subprocess.Popen[bytes]", int | None]:
        program = _bubblewrap()
        size = ["--size", str(self._memory_limit)] if "--size" in program.options else []
        information, writer = os.pipe()
        with os.fdopen(information, "rb") as pipe:
            with ExitStack() as opened:
                opened.callback(os.close, writer)
                options, descriptors = self._layout.options(size, opened)
                if self._network:
                    options.append("--share-net")
                if "--disable-userns" in program.options:  # in a new one, code would have capabilities again
                    options.append("--disable-userns")
                options += ["--info-fd", str(writer), "--chdir", str(cwd), "--as-pid-1"]
                bubblewrap = subprocess.Popen(
                    [program.path, *_ISOLATION, *options, "/bin/sh", "-c", _INIT, "sh", *command],
                    cwd="/",
                    env=env,
                    stdin=reports.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                    pass_fds=[writer, *descriptors],
                    start_new_session=True,
                )
            self._reader.start(bubblewrap.stdout)
            return bubblewrap, json.loads(pipe.read() or "{}").get("child-pid")

    def _watch(self, reports: socket.socket, pid: int) -> None:
        reports.settimeout(CHECK_SECONDS)
        while not self._must_stop:
            try:
                report = reports.recv(8).strip()
            except TimeoutError:
                if _uses_more_than(self._memory_limit, Path(f"/proc/{pid}/root")):
                    self.ran_out_of_memory = True
                    return
            else:
                if not report.isdigit() or self.exit_code.done():
                    return
                self.exit_code.set_result(int(report))


def _uses_more_than(limit: int, root: Path) -> bool:
    """Measured, because an ordinary user may have no cgroup, and an rlimit counts what a process merely reserves."""
    try:
        processes = [entry for entry in (root / "proc").iterdir() if entry.name.isdigit()]
        files = sum(
            shutil.disk_usage(f"{root}{folder}").used for folder in SCRATCH_FOLDERS if _is_in_memory(root, folder)
        )
    except OSError:  # it has just ended
        return False

    def total(report: str, private: str, shared: str) -> int:
        sizes = [_sizes(process / report) for process in processes]
        return sum(size.get(private, 0) for size in sizes) + max(files, sum(size.get(shared, 0) for size in sizes))

    # The quick figure counts a page once for each process that has it, as after a fork.
    return total("status", "RssAnon", "RssShmem") > limit and total("smaps_rollup", "Pss_Anon", "Pss_Shmem") > limit


def _is_in_memory(root: Path, folder: str) -> bool:
    """It is not if it is the work folder."""
    return not (Path(folder).exists() and Path(folder).samefile(f"{root}{folder}"))


def _sizes(report: Path) -> dict[str, int]:
    try:
        text = report.read_text(errors="replace")
    except OSError:
        return {}
    return {name: int(size) * KB for name, size in re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}
