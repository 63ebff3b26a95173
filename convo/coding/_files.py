"""Reading and writing in a folder that untrusted code can change, even at the same moment."""

import hashlib
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

_CAN_REFUSE_LINKS = os.open in os.supports_dir_fd  # not on Windows, where a path is checked for links instead

_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | getattr(os, "O_DIRECTORY", 0) | _NO_FOLLOW
_FILE_FLAGS = _NO_FOLLOW | getattr(os, "O_NONBLOCK", 0)  # opening a FIFO would wait for ever


def make_folder(path: Path) -> Path:
    """Make the folder if it is missing, and return its resolved path."""
    folder = path.resolve()
    if not folder.is_dir():
        # A path of which not even the top folder exists is a typing mistake, or belongs to another machine.
        folder.mkdir(parents=any(parent.exists() for parent in folder.parents[:-1]), exist_ok=True)
    return folder


def write_file(data: bytes, path: Path) -> None:
    """Write to a resolved path in one step, so that no other chat reads half of it. No link is followed."""
    with _open_folder(path.parent, create=True) as folder:
        target = path if folder is None else Path(path.name)
        draft = target.with_name(_draft_name())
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
                    _inherit_mode_and_advance_time(previous, draft if folder is None else new.fileno())
            os.replace(draft, target, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
            raise


def add_file(chunks: Iterable[bytes], parent: Path, names: Iterable[str]) -> str:
    """Save data in a resolved folder, under the first of `names` that is free or already holds it. Returns that name.

    The file appears whole or not at all. No link is followed.
    """
    with _open_folder(parent, create=True) as folder:
        base = parent if folder is None else Path()
        draft, digest = base / _draft_name(), hashlib.sha256()
        try:
            with open(draft, "xb", opener=partial(_open, mode=0o666, folder=folder)) as new:
                for chunk in chunks:
                    new.write(chunk)
                    digest.update(chunk)
                size = new.tell()
            for name in names:
                if _give_name(draft, base / name, folder) or _holds(parent / name, size, digest.digest()):
                    return name
            raise FileExistsError("every name for it is taken")
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def _draft_name() -> str:
    return f".{secrets.token_hex(8)}.tmp"


def _give_name(draft: Path, target: Path, folder: int | None) -> bool:
    """False if the name is taken. Unlike a rename, this never replaces a file."""
    with suppress(FileExistsError):
        try:
            os.link(draft, target, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=folder is None)
        except OSError:  # the file system may have no hard links
            os.close(_open(str(target), os.O_CREAT | os.O_EXCL, mode=0o666, folder=folder))
            os.replace(draft, target, src_dir_fd=folder, dst_dir_fd=folder)
        return True
    return False


def _holds(path: Path, size: int, digest: bytes) -> bool:
    with suppress(OSError), open_regular_file(path) as file:
        return os.fstat(file.fileno()).st_size == size and hashlib.sha256(file.read(size)).digest() == digest
    return False


def read_file(path: Path, size: int) -> bytes:
    """Up to `size` bytes from a resolved path. No link is followed."""
    if not stat.S_ISREG(path.lstat().st_mode):
        raise OSError("it is not a regular file")
    with open_regular_file(path) as file:
        return file.read(size)


def open_regular_file(path: Path) -> BinaryIO:
    """Open a resolved path for reading. Raises `OSError` for a link anywhere in it, a FIFO or the like."""
    with _open_folder(path.parent) as folder, ExitStack() as on_failure:
        opener = partial(_open, mode=0, folder=folder)
        file = on_failure.enter_context(open(path if folder is None else path.name, "rb", opener=opener))
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError("it is not a regular file")
        if folder is None and not (path.resolve() == path and os.path.samestat(os.fstat(file.fileno()), path.lstat())):
            raise OSError("it is reached through a link")
        on_failure.pop_all()
        return file


def list_folder(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The name and status of each entry in a resolved folder, sorted. No link is followed."""
    with _open_folder(path) as folder:
        for name in sorted(_names_in(path, folder)):
            with suppress(OSError):  # code has just removed it
                yield name, os.stat(path / name if folder is None else name, dir_fd=folder, follow_symlinks=False)


def _names_in(path: Path, folder: int | None) -> list[str]:
    if folder is None:
        if path.resolve() != path:
            raise OSError("it is reached through a link")
        return [each.name for each in path.iterdir()]
    readable = os.open(".", os.O_RDONLY, dir_fd=folder)  # an O_PATH descriptor cannot be listed
    try:
        return os.listdir(readable)  # noqa: PTH208 - it is a descriptor
    finally:
        os.close(readable)


def _open(name: str, flags: int, *, mode: int, folder: int | None) -> int:
    return os.open(name, flags | _FILE_FLAGS, mode, dir_fd=folder)


def _inherit_mode_and_advance_time(previous: os.stat_result, file: Path | int) -> None:
    status = os.stat(file)  # noqa: PTH116 - it may be a descriptor
    os.chmod(file, previous.st_mode & 0o777 | status.st_mode & 0o111)  # noqa: PTH101
    # Python trusts cached bytecode if the source has the same size and the same time, in whole seconds.
    modified = max(status.st_mtime, int(previous.st_mtime) + 1)
    os.utime(file, (modified, modified))


@contextmanager
def _open_folder(folder: Path, *, create: bool = False) -> Iterator[int | None]:
    """Walk down to a resolved folder one name at a time, refusing links. Yields its descriptor, or None on Windows."""
    if not _CAN_REFUSE_LINKS:
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        yield None
        return
    current = os.open(folder.anchor, _FOLDER)
    try:
        for name in folder.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=current)
            parent, current = current, os.open(name, _FOLDER, dir_fd=current)
            os.close(parent)
        yield current
    finally:
        os.close(current)
