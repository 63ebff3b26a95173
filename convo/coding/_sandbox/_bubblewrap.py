"""The back end that gives code namespaces of its own, in which only the layout's places are mounted."""

import errno
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from convo.coding._hidden import MOST_MOUNTS, too_much_to_hide
from convo.coding._process import CHECK_SECONDS
from convo.coding._sandbox._layout import SCRATCH_FOLDERS, Access, Layout, Place, system_links
from convo.coding._sandbox._process import SandboxProcess
from convo.coding._sandbox._usage import uses_more_than
from convo.runtime._errors import ExecutorError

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
        raise ExecutorError("It is not installed. Install it, as with `sudo apt install bubblewrap`.")
    usage = subprocess.run([path, "--help"], capture_output=True, text=True, check=False).stdout
    if "--bind-fd" not in usage:
        raise ExecutorError(f"{path} is too old to mount folders safely. Upgrade bubblewrap to 0.10 or later.")
    return _Bubblewrap(path, frozenset(re.findall(r"--[\w-]+", usage)))


class BubblewrapProcess(SandboxProcess):
    name = "bubblewrap"

    @classmethod
    def layout_problem(cls, layout: Layout, *, network: bool) -> str | None:
        return too_much_to_hide(layout.work_dir) if len(_mounts(layout)) > MOST_MOUNTS else None

    def shows_something_private(self) -> bool:
        """Mounts are fixed at the start. They do not cover a later file, nor one that an editor has saved anew."""
        root = f"/proc/{self._running_pid()}/root"
        for place, path in self._layout.private_places(self.paths_to_hide(self._layout.work_dir)).items():
            with suppress(FileNotFoundError):
                if path.samefile(f"{root}{place}"):
                    return True
        return False

    def _run(self, command: list[str], cwd: Path, env: Mapping[str, str]) -> None:
        # --die-with-parent follows the thread that started the process. This one lasts as long as the sandbox.
        reports, theirs = socket.socketpair()
        with reports:
            with theirs:
                bubblewrap, pid = self._spawn(command, cwd, env, theirs)
            try:
                if pid and reports.recv(1):  # until then, its /proc is still the machine's
                    self._pid.set_result(pid)
                    self._watch(reports, pid)
            finally:
                if pid and bubblewrap.poll() is None:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                bubblewrap.wait()

    def _spawn(
        self, command: list[str], cwd: Path, env: Mapping[str, str], reports: socket.socket
    ) -> tuple["subprocess.Popen[bytes]", int | None]:
        program = _bubblewrap()
        size = ["--size", str(self._memory_limit)] if "--size" in program.options else []
        information, writer = os.pipe()
        with os.fdopen(information, "rb") as pipe:
            with ExitStack() as opened:
                opened.callback(os.close, writer)
                options, descriptors = _mount_options(self._layout, size, opened)
                if self._network:
                    options.append("--share-net")
                if "--disable-userns" in program.options:  # in a new one, code would have capabilities again
                    options.append("--disable-userns")
                options += ["--info-fd", str(writer), "--chdir", str(cwd), "--as-pid-1"]
                bubblewrap = subprocess.Popen(
                    [program.path, *_ISOLATION, *options, "/bin/sh", "-c", _INIT, "sh", *command],
                    cwd="/",
                    env={"HOME": "/tmp", **env},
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
                    self._ran_out_of_memory = True
                    return
            else:
                if not report.isdigit() or self.exit_code.done():
                    return
                self.exit_code.set_result(int(report))


def _mounts(layout: Layout) -> dict[Path, Place]:
    """A mount point cannot be renamed. Otherwise code could move a secret's folder to where nobody looks."""
    inside = (place for place in layout.places if layout.work_dir in place.parents)
    folders = {folder for place in inside for folder in place.parents if layout.work_dir in folder.parents}
    pinned = (folder for folder in folders if layout.around(folder).access is Access.WRITABLE)
    return layout.places | {folder: Place(Access.WRITABLE, folder) for folder in pinned}


def _mount_options(layout: Layout, scratch_options: Sequence[str], opened: ExitStack) -> tuple[list[str], list[int]]:
    """The options, and the descriptors that they refer to."""
    options = ["--proc", "/proc", "--dev", "/dev"]
    for link, target in system_links().items():
        options += ["--symlink", str(target), str(link)]
    sealed, descriptors = ["/dev", "/proc", "/"], []  # root needs no capability to write much of /proc/sys
    for place, (access, source) in sorted(_mounts(layout).items(), key=lambda item: len(item[0].parts)):
        bind = "--bind" if access is Access.WRITABLE else "--ro-bind"
        if source and source.is_relative_to(layout.work_dir):
            descriptors.append(_open_exactly(source, layout.work_dir, opened))
            options += [f"{bind}-fd", str(descriptors[-1]), str(place)]
        elif source:
            options += [bind, str(source), str(place)]
        elif access is Access.SCRATCH:
            options += [*scratch_options, "--tmpfs", str(place)]
        elif place.is_dir():
            options += ["--tmpfs", str(place)]
            sealed.append(str(place))  # last, since a Python environment may be mounted inside
        else:
            options += [bind, os.devnull, str(place)]
    return [*options, *(word for place in sealed for word in ("--remount-ro", place))], descriptors


def _open_exactly(path: Path, work_dir: Path, opened: ExitStack) -> int:
    """Code that is still running could swap this path for a link, and so choose what gets mounted."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError as error:
        if error.errno == errno.EMFILE and path != work_dir:
            raise ExecutorError(too_much_to_hide(work_dir)) from None
        raise
    opened.callback(os.close, descriptor)
    if Path(f"/proc/self/fd/{descriptor}").readlink() != path:
        raise OSError(f"{path} has been replaced by a link")
    return descriptor


def _uses_more_than(limit: int, root: Path) -> bool:
    try:
        processes = [entry for entry in (root / "proc").iterdir() if entry.name.isdigit()]
        scratch = [f"{root}{folder}" for folder in SCRATCH_FOLDERS if _is_in_memory(root, folder)]
        scratch_bytes = sum(shutil.disk_usage(folder).used for folder in scratch)
    except OSError:  # it has just ended
        return False
    return uses_more_than(limit, processes, scratch_bytes)


def _is_in_memory(root: Path, folder: str) -> bool:
    """It is not if it is the work folder."""
    return not (Path(folder).exists() and Path(folder).samefile(f"{root}{folder}"))
