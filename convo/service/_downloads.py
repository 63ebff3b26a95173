"""Which files of a work folder a client may list and download. No link is ever followed."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from convo.coding._files import list_folder, open_regular_file
from convo.coding._hidden import hidden_paths

_MAX_DEPTH = 20
_CHUNK_BYTES = 256 * 1024


def visible_files(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The relative path and the status of each visible, regular file under a resolved folder."""
    with suppress(OSError):
        yield from _files_in(folder, PurePosixPath(), _private_in(folder))


def open_file(folder: Path, path: str) -> BinaryIO | None:
    """None for anything but a visible, regular file inside the resolved folder."""
    parts = path.split("/")
    private = _private_in(folder)
    if not all(_is_visible(part) and PurePosixPath(*parts[: at + 1]) not in private for at, part in enumerate(parts)):
        return None
    with suppress(OSError):
        return open_regular_file(folder / path)
    return None


def read_in_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Read up to the file's present size, since code may go on writing to it, and then close it."""
    with file:
        left = os.fstat(file.fileno()).st_size
        while chunk := file.read(min(left, _CHUNK_BYTES)):
            left -= len(chunk)
            yield chunk


def _files_in(root: Path, path: PurePosixPath, private: set[PurePosixPath]) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError):
        for name, status in list_folder(root / path):
            if not _is_visible(name) or path / name in private:
                continue
            if stat.S_ISREG(status.st_mode):
                yield str(path / name), status
            elif stat.S_ISDIR(status.st_mode) and len(path.parts) < _MAX_DEPTH:
                yield from _files_in(root, path / name, private)


def _is_visible(name: str) -> bool:
    return bool(name) and name.isprintable() and not name.startswith(".") and name != "__pycache__"


def _private_in(folder: Path) -> set[PurePosixPath]:
    """What is hidden from code is hidden from clients too."""
    return {PurePosixPath(path.relative_to(folder.resolve())) for path in hidden_paths(folder)}
