"""Reading and writing in a folder that untrusted code can change, even at the same moment."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | getattr(os, "O_DIRECTORY", 0) | _NO_FOLLOW
_NO_SURPRISES = _NO_FOLLOW | getattr(os, "O_NONBLOCK", 0)  # opening a FIFO would wait for ever


def make_folder(path: Path) -> Path:
    """Returns the resolved path."""
    folder = path.resolve()
    if not folder.is_dir():
        # A path of which not even the top folder exists is a typing mistake, or belongs to another machine.
        folder.mkdir(parents=any(parent.exists() for parent in folder.parents[:-1]), exist_ok=True)
    return folder


def write_file(data: bytes, path: Path) -> None:
    """Write to a resolved path in one step, so that no other chat reads half of it. No link is followed."""
    with _entered(path.parent) as folder:
        target = path if folder is None else Path(path.name)
        draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
        mode = 0o777 if data.startswith(b"#!") else 0o666
        opener = partial(_open, mode=mode, folder=folder)
        previous = None
        with suppress(OSError), open(target, "rb", opener=opener) as old:
            if stat.S_ISREG((status := os.fstat(old.fileno())).st_mode):
                previous = status
                if status.st_size == len(data) and old.read(len(data)) == data:
                    return
        try:
            with open(draft, "xb", opener=opener) as new:
                new.write(data)
                new.flush()
                if previous:
                    _succeed(previous, draft if folder is None else new.fileno())
            os.replace(draft, target, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
            raise


def read_file(path: Path, size: int) -> bytes:
    """Up to `size` bytes from a resolved path. No link is followed."""
    if not stat.S_ISREG(path.lstat().st_mode):
        raise OSError("it is not a regular file")
    with _entered(path.parent) as folder:
        opener = partial(_open, mode=0, folder=folder)
        with open(path if folder is None else path.name, "rb", opener=opener) as file:
            return file.read(size)


def _open(name: str, flags: int, *, mode: int, folder: int | None) -> int:
    return os.open(name, flags | _NO_SURPRISES, mode, dir_fd=folder)


def _succeed(previous: os.stat_result, file: Path | int) -> None:
    status = os.stat(file)  # noqa: PTH116 - it may be a descriptor
    os.chmod(file, previous.st_mode & 0o777 | status.st_mode & 0o111)  # noqa: PTH101
    # Python trusts cached bytecode if the source has the same size and the same time, in whole seconds.
    modified = max(status.st_mtime, int(previous.st_mtime) + 1)
    os.utime(file, (modified, modified))


@contextmanager
def _entered(folder: Path) -> Iterator[int | None]:
    """A descriptor of the folder, which is made if missing. None on Windows, which has no such thing."""
    if os.open not in os.supports_dir_fd:
        folder.mkdir(parents=True, exist_ok=True)
        yield None
        return
    current = os.open(folder.anchor, _FOLDER)
    try:
        for name in folder.parts[1:]:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=current)
            parent, current = current, os.open(name, _FOLDER, dir_fd=current)
            os.close(parent)
        yield current
    finally:
        os.close(current)
