"""The system calls of code under Landlock that its warden decides on, or makes for it.

Landlock does not cover a file's mode, owner or times, so those calls come here, and go through only for files in a
writable folder. Nor can it give code a /dev/shm of its own, which `multiprocessing` needs, so calls that name a file
there are pointed at a private folder. And code may change the limits and priority of its own processes only.

A call on a file is never checked and then let through, since code could change its path in between. The warden reads
the path once, and acts on the very file that it checked.
"""

import ctypes
import errno
import fcntl
import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from convo.coding._sandbox._restrictions import call_numbers, is_code, system_call

_RECEIVE, _SEND, _SEND_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103  # SECCOMP_IOCTL_NOTIF_*
_QUESTION = struct.Struct("QIIiIQ6Q")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_PATH_BYTES = 4096
_ADDRESS_BITS = 2**56 - 1  # the rest may be a tag
_SHARED_MEMORY = re.compile(rb"/dev/shm/([^/]+)")


class _LeftToKernel(Exception):
    """The kernel goes on with the call, under Landlock's rules."""


class _Call:
    """One call that a thread of the code is waiting in."""

    def __init__(self, listener: int, writable: Sequence[str], shared_memory: int) -> None:
        question = bytearray(_QUESTION.size)
        fcntl.ioctl(listener, _RECEIVE, question)
        self._id, self._thread, _, self._number, _, _, *self._arguments = _QUESTION.unpack(question)
        self._listener = listener
        self._writable = writable
        self._shared_memory = shared_memory

    def answer(self) -> None:
        name = next(name for name in _HANDLERS if call_numbers().get(name) == self._number)
        result, error, go_on = 0, 0, False
        try:
            result = _HANDLERS[name](self, *self._arguments) or 0
        except _LeftToKernel:
            go_on = True
        except OSError as failure:
            error = failure.errno or errno.EPERM
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, result, -error, go_on))

    def change_mode(self, folder: int, path: int | None, mode: int) -> None:
        with self._writable_file(folder, path, 0) as file:
            os.chmod(file, mode & 0o7777)  # noqa: PTH101

    def change_owner(self, folder: int, path: int | None, user: int, group: int, flags: int = 0) -> None:
        with self._writable_file(folder, path, flags) as file:
            os.chown(file, _signed(user), _signed(group))

    def change_times(self, folder: int, path: int, times: int, flags: int) -> None:
        with self._writable_file(folder, path or None, flags) as file:
            system_call("utimensat", _AT_FDCWD, file, self._read(times, 32).ljust(32, b"\xff") if times else None, 0)

    def open_shared(self, path: int, flags: int, mode: int) -> int:
        name = self._shared_name(path)
        file = os.open(name, _signed(flags) | os.O_NOFOLLOW, mode & 0o777, dir_fd=self._shared_memory)
        try:
            copy = bytearray(struct.pack("QIIII", self._id, 0, file, 0, flags & os.O_CLOEXEC))
            return int(fcntl.ioctl(self._listener, _SEND_DESCRIPTOR, copy))
        finally:
            os.close(file)

    def link_shared(self, old: int, new: int) -> None:
        names, folder = (self._shared_name(old), self._shared_name(new)), self._shared_memory
        os.link(*names, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)

    def unlink_shared(self, path: int) -> None:
        os.unlink(self._shared_name(path), dir_fd=self._shared_memory)

    def change_process(self, pid: int, kind: int = os.PRIO_PROCESS) -> None:
        """0 means the caller. Other kinds are a group, and all of a user's processes."""
        if _signed(kind) == os.PRIO_PROCESS and (_signed(pid) == 0 or is_code(_signed(pid))):
            raise _LeftToKernel
        raise OSError(errno.EPERM, "")

    def _shared_name(self, path: int) -> bytes:
        with suppress(OSError):
            if found := _SHARED_MEMORY.fullmatch(self._path(path)):
                return found[1]
        raise _LeftToKernel

    @contextmanager
    def _writable_file(self, folder: int, address: int | None, flags: int) -> Iterator[bytes]:
        """A name that stays with the file that the call means. With no `address`, `folder` is the file itself."""
        caller = b"/proc/%d/" % self._thread
        start = caller + (b"cwd" if _signed(folder) == _AT_FDCWD else b"fd/%d" % _signed(folder))
        path = b"" if address is None else re.sub(rb"^/proc/(?:thread-)?self/", caller, self._path(address))
        if path:
            no_follow = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
            file = os.open(os.path.join(start, path), os.O_PATH | no_follow)  # noqa: PTH118
        elif address is None or flags & _AT_EMPTY_PATH:
            file = os.open(start, os.O_PATH)
        else:
            raise OSError(errno.ENOENT, "")
        try:
            pinned = f"/proc/self/fd/{file}"
            if not f"{os.readlink(pinned)}/".startswith(tuple(f"{folder}/" for folder in self._writable)):  # noqa: PTH115
                raise OSError(errno.EACCES, "")
            yield pinned.encode()
        finally:
            os.close(file)

    def _path(self, address: int) -> bytes:
        path, end, _ = self._read(address, _PATH_BYTES).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "")
        return path

    def _read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes of the caller's memory: fewer if it ends there."""
        memory = os.open(f"/proc/{self._thread}/mem", os.O_RDONLY)  # Docker's profile may forbid process_vm_readv
        try:
            return os.pread(memory, size, address & _ADDRESS_BITS)
        finally:
            os.close(memory)


_HANDLERS: dict[str, Callable[..., int | None]] = {
    "openat": lambda call, _, path, flags, mode, *rest: call.open_shared(path, flags, mode),
    "link": lambda call, old, new, *rest: call.link_shared(old, new),
    "linkat": lambda call, _, old, __, new, *rest: call.link_shared(old, new),
    "unlink": lambda call, path, *rest: call.unlink_shared(path),
    "unlinkat": lambda call, _, path, *rest: call.unlink_shared(path),
    "chmod": lambda call, path, mode, *rest: call.change_mode(_AT_FDCWD, path, mode),
    "fchmod": lambda call, file, mode, *rest: call.change_mode(file, None, mode),
    "fchmodat": lambda call, *arguments: call.change_mode(*arguments[:3]),
    "chown": lambda call, *arguments: call.change_owner(_AT_FDCWD, *arguments[:3]),
    "lchown": lambda call, *arguments: call.change_owner(_AT_FDCWD, *arguments[:3], _AT_SYMLINK_NOFOLLOW),
    "fchown": lambda call, file, user, group, *rest: call.change_owner(file, None, user, group),
    "fchownat": lambda call, *arguments: call.change_owner(*arguments[:5]),
    "utimensat": lambda call, *arguments: call.change_times(*arguments[:4]),
    "setpriority": lambda call, kind, pid, *rest: call.change_process(pid, kind),
    **dict.fromkeys(
        ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler"),
        lambda call, pid, *rest: call.change_process(pid),
    ),
}
WARDEN_CALLS = tuple(_HANDLERS)


def answer_call(listener: int, writable: Sequence[str], shared_memory: int) -> None:
    """Answer the next call that is waiting.

    Args:
        listener: Where the seccomp filter's questions arrive.
        writable: The folders, resolved, in which code may change files.
        shared_memory: A descriptor of the folder that stands for /dev/shm.
    """
    with suppress(OSError):  # the caller has been killed or interrupted meanwhile
        _Call(listener, writable, shared_memory).answer()


def _signed(word: int) -> int:
    """An argument that is a C `int`."""
    return ctypes.c_int(word).value
