"""What a client may do with a work folder: list, download and upload its files. No link is ever followed."""

import asyncio
import os
import stat
import unicodedata
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from starlette.requests import ClientDisconnect

from convo.coding._attachments import attach, with_attachments
from convo.coding._files import list_folder, open_regular_file
from convo.coding._hidden import hidden_paths
from convo.runtime._drive import run_blocking
from convo.runtime._errors import MisuseError
from convo.service._errors import Refusal
from convo.service._records import RunState
from convo.service._schemas import FileList, FileView, Upload

_MAX_DEPTH = 20
_CHUNK_BYTES = 256 * 1024
_MOST_FILES = 1000
_FILE_CLOCK_LAG_SECONDS = 0.02  # file times come from a coarser clock
_LONGEST_SILENCE_SECONDS = 60
_PLAIN_FORMS = {"Zs": " ", "Cf": ""}  # by Unicode category: spaces, and unseen marks


def listing(folder: Path, run: RunState) -> FileList:
    found = list(islice(visible_files(folder), _MOST_FILES + 1))
    start, end = (run.started or float("inf")) - _FILE_CLOCK_LAG_SECONDS, run.ended or float("inf")
    files = [
        FileView(path=path, size=status.st_size, modified=status.st_mtime, changed=start <= status.st_mtime <= end)
        for path, status in found[:_MOST_FILES]
    ]
    return FileList(files=files, truncated=len(found) > _MOST_FILES)


async def upload(folder: Path, path: str, chunks: AsyncIterator[bytes]) -> Upload:
    """Save a request's body as it arrives, whole or not at all."""
    # A Mac's screenshots have a narrow space in their names. No model would type that, and no listing shows it.
    path = "".join(_PLAIN_FORMS.get(unicodedata.category(character), character) for character in path)
    if not all(map(_is_visible, path.split("/"))) or path.count("/") > _MAX_DEPTH:
        raise Refusal(422, "Give the file a plain path such as data/sales.csv, in which no name starts with a dot.")
    body = _BlockingBody(chunks)
    try:
        saved = await run_blocking(lambda: attach(cast("BinaryIO", body), folder, path))
    except MisuseError as error:
        raise Refusal(422, str(error).replace(str(folder), "the work folder")) from None
    return Upload(path=saved, size=body.size)


class _BlockingBody:
    """A request's body, for a thread to read."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self.size = 0
        self._chunks = chunks
        self._loop = asyncio.get_running_loop()

    def read(self, _: int) -> bytes:
        chunk = asyncio.run_coroutine_threadsafe(self._next_chunk(), self._loop).result()
        self.size += len(chunk)
        return chunk

    async def _next_chunk(self) -> bytes:
        try:
            async with asyncio.timeout(_LONGEST_SILENCE_SECONDS):
                return await anext(self._chunks, b"")
        except (ClientDisconnect, TimeoutError):
            raise Refusal(408, "The upload broke off, and nothing was kept. Send the file again.") from None


def described(task: str, paths: list[str], folder: Path) -> str:
    """The task with notes on these files."""
    for path in paths:
        if (file := open_file(folder, path)) is None:
            advice = "Upload it with PUT /sessions/{id}/files/{path}, and give that session_id."
            raise Refusal(422, f"This session has no file {path!r}. {advice}")
        file.close()
    try:
        return with_attachments(task, paths, folder)
    except MisuseError as error:
        raise Refusal(422, str(error)) from None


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
