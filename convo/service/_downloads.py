"""Reading a work folder, which untrusted code can change even at the same moment. No link is ever followed."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from convo.coding._hidden import hidden_paths

_READ = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)  # a FIFO would wait for ever
_FOLDER = _READ | getattr(os, "O_DIRECTORY", 0)
_DEEPEST = 20
_PIECE_BYTES = 256 * 1024


def visible_files(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError), ExitStack() as opened:
        yield from _files_in(_enter(folder, None, opened), PurePosixPath(), _private_in(folder))


def open_file(folder: Path, path: str) -> BinaryIO | None:
    """None for anything but a visible, regular file inside the folder."""
    *parents, name = parts = path.split("/")
    private = _private_in(folder)
    if not all(_is_visible(part) and PurePosixPath(*parts[: at + 1]) not in private for at, part in enumerate(parts)):
        return None
    with suppress(OSError), ExitStack() as opened:
        current = _enter(folder, None, opened)
        for parent in parents:
            current = _enter(parent, current, opened)
        descriptor = os.open(name, _READ, dir_fd=current)
        opened.callback(os.close, descriptor)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return os.fdopen(os.dup(descriptor), "rb")
    return None


def pieces_of(file: BinaryIO) -> Iterator[bytes]:
    """No more than it holds now, though code may go on writing."""
    with file:
        left = os.fstat(file.fileno()).st_size
        while piece := file.read(min(left, _PIECE_BYTES)):
            left -= len(piece)
            yield piece


def _files_in(folder: int, path: PurePosixPath, private: set[PurePosixPath]) -> Iterator[tuple[str, os.stat_result]]:
    for name in sorted(os.listdir(folder)):
        if _is_visible(name) and path / name not in private:
            with suppress(OSError), ExitStack() as opened:
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                if stat.S_ISREG(status.st_mode):
                    yield str(path / name), status
                elif stat.S_ISDIR(status.st_mode) and len(path.parts) < _DEEPEST:
                    yield from _files_in(_enter(name, folder, opened), path / name, private)


def _enter(name: Path | str, parent: int | None, opened: ExitStack) -> int:
    descriptor = os.open(name, _FOLDER, dir_fd=parent)
    opened.callback(os.close, descriptor)
    return descriptor


def _is_visible(name: str) -> bool:
    return bool(name) and name.isprintable() and not name.startswith(".") and name != "__pycache__"


def _private_in(folder: Path) -> set[PurePosixPath]:
    """What is hidden from code is hidden from clients too."""
    return {PurePosixPath(path.relative_to(folder.resolve())) for path in hidden_paths(folder)}
