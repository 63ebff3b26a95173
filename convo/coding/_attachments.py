"""Brings a user's file to the code, for the terminal, the page and the notebook alike.

Each of them takes the same three steps:

    name = attach(path_or_stream, work_dir)             copies it into the work folder
    message = with_attachments(text, [name], work_dir)  describes it to the model
    text, names = split_attachments(message)            gives a view what the user sent
"""

import io
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from convo.coding._executor import is_protected
from convo.coding._file_notes import with_file_notes, without_file_notes
from convo.coding._files import add_file, make_folder
from convo.coding._hidden import SANDBOX_FOLDER
from convo.documents._plain import PDF_SIGNATURE, plain_text
from convo.runtime._errors import MissingFileError, MisuseError
from convo.runtime._image_formats import image_format
from convo.runtime._limits import KB, MB, limits, past_limit

_HEADING = "\n\nAttached files, in the work folder:"
_ITEM = "\n- "
_UNNAMED = "data"
_SAMPLE_BYTES = 64 * KB
_SAMPLE_LINES = 50
_SUFFIX = re.compile(r"(?<=[^/])(\.tar)?\.\w+$|$")
_SIGNATURES = {
    PDF_SIGNATURE: ".pdf",
    b"\xd0\xcf\x11\xe0": ".xls",
    b"PAR1": ".parquet",
    b"SQLite format 3\0": ".sqlite",
    b"\x1f\x8b": ".gz",
}
_ZIP_MEMBERS = {
    "xl/workbook.xml": ".xlsx",
    "xl/workbook.bin": ".xlsb",
    "word/document.xml": ".docx",
    "ppt/presentation.xml": ".pptx",
    "content.xml": ".ods",
}
_DELIMITERS = {"\t": ".tsv", ",": ".csv", ";": ".csv", "|": ".csv"}


def attach(source: Path | BinaryIO, work_dir: Path, name: str | None = None) -> str:
    """Copy a file into the work folder, whole or not at all, and never through a link.

    Nothing is overwritten. If the name is taken by other data, the copy gets another, as in `sales-2.csv`. A file that
    is in the folder already is not copied.

    Args:
        source: A file, or a stream of bytes, which is read to its end and left open.
        work_dir: The folder in which code runs. It is made if missing.
        name: A path inside that folder. By default the file's own name, or for a stream one that suits its content.

    Returns:
        The path by which code finds it, from the work folder.

    Raises:
        MissingFileError: There is no such file.
        LimitError: It is larger than `limits.attachment_bytes`.
        MisuseError: It is a folder or cannot be read, the name cannot be used, or the copy cannot be written.
    """
    if not isinstance(source, str | os.PathLike):
        return _copy(source, work_dir, name)
    path, folder = Path(source).expanduser(), work_dir.expanduser().resolve()
    with _opened(path) as file:
        real = path.resolve()
        if Path(os.path.abspath(path)).is_relative_to(folder) and not real.is_relative_to(folder):  # noqa: PTH100
            raise MisuseError(f"{path} is a link out of the work folder. If you mean {real}, attach that.")
        if not path.is_file():  # a pipe, as from a shell's <(command)
            return _copy(file, work_dir, name)
        if name is None and real.is_relative_to(folder):
            return _checked_name(real.relative_to(folder).as_posix(), folder)
        _check_size(file, path)
        return _copy(file, work_dir, path.name if name is None else name)


def check_attachable(name: str, source: Path | None = None) -> None:
    """Raise now what `attach` would raise for this name, and for the file `source`, in a work folder yet to be made."""
    if source is not None:
        with _opened(source) as file:
            _check_size(file, source)
    with tempfile.TemporaryDirectory() as empty:
        _checked_name(name, Path(empty).resolve())


def with_attachments(text: str, names: Sequence[str], work_dir: Path) -> str:
    """The message for a model: `text`, then the `names` that `attach` gave, then notes on what those files hold."""
    if not names:
        return text
    folder = work_dir.expanduser().resolve()
    names = list(dict.fromkeys(_checked_name(name, folder) for name in names))
    listed = without_file_notes(text) + _HEADING + "".join(_ITEM + name for name in names)
    return with_file_notes(listed, folder, attached=names)


def split_attachments(message: str) -> tuple[str, list[str]]:
    """The user's own words in a message, and the names of the files attached to it. Any notes on files are dropped."""
    message = without_file_notes(message)
    text, heading, listed = message.rpartition(_HEADING + _ITEM)
    names = listed.split(_ITEM)
    return (text, names) if heading and all(map(str.isprintable, names)) else (message, [])


def _opened(path: Path) -> BinaryIO:
    if os.path.isdir(path):  # noqa: PTH112 - Path raises on a very long name
        raise MisuseError(f"{path} is a folder. Attach the files in it, or an archive of it.")
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise MissingFileError(f"There is no file {path}. Check its name and folder.") from None
    except (OSError, ValueError) as error:
        raise MisuseError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _check_size(file: BinaryIO, path: Path) -> None:
    if os.fstat(file.fileno()).st_size > limits.attachment_bytes:
        raise past_limit(str(path), "attachment_bytes")


def _copy(stream: BinaryIO, work_dir: Path, name: str | None) -> str:
    chunks = _chunks(stream, name or "The piped data")
    try:
        if name is None:
            if not (data := b"".join(chunks)):
                raise MisuseError("The piped data is empty. Check the command that writes it.")
            name, chunks = _UNNAMED + _suffix_for(data), iter([data])
        folder = make_folder(work_dir.expanduser())
        path = folder / _checked_name(name, folder)
        return path.with_name(add_file(chunks, path.parent, _names_like(path.name))).relative_to(folder).as_posix()
    except NotADirectoryError:
        raise MisuseError(f"{name} lies behind a link or a file in the work folder. Give it another name.") from None
    except OSError as error:
        raise MisuseError(
            f"{name or 'The data'} could not be copied to {work_dir}: {error.strerror or error}."
        ) from None


def _chunks(stream: BinaryIO, subject: str) -> Iterator[bytes]:
    size = 0
    for chunk in iter(partial(stream.read, MB), b""):
        if (size := size + len(chunk)) > limits.attachment_bytes:
            raise past_limit(subject, "attachment_bytes")
        yield chunk


def _checked_name(name: str, folder: Path) -> str:
    path = PurePosixPath(name)
    leaves = ".." in path.parts or "\\" in name or folder not in (folder / path).parents or path.is_absolute()
    if leaves or not re.fullmatch(r"[^\0-\x1f\x7f-\x9f\ud800-\udfff]+", name):
        raise MisuseError(f"{name!r} cannot name a file in the work folder. Give a plain name, such as sales.csv.")
    if SANDBOX_FOLDER in path.parts or is_protected(folder / path, folder):
        raise MisuseError(f"Code is kept from {name}, as such a file may hold keys or programs. Give it another name.")
    return path.as_posix()


def _names_like(name: str) -> Iterator[str]:
    yield name
    for number in count(2):
        yield _SUFFIX.sub(rf"-{number}\g<0>", name, count=1)


def _suffix_for(data: bytes) -> str:
    if known := next((suffix for start, suffix in _SIGNATURES.items() if data.startswith(start)), None):
        return known
    if image := image_format(data):
        return f".{image}"
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(io.BytesIO(data)) as archive:
        return next((_ZIP_MEMBERS[name] for name in archive.namelist() if name in _ZIP_MEMBERS), ".zip")
    try:
        lines = [line for line in plain_text(data[:_SAMPLE_BYTES]).splitlines()[:_SAMPLE_LINES] if line.strip()]
    except ValueError:
        return ".bin"
    if lines and _is_json(data, lines[0]):
        return ".json"
    if lines and _is_json(lines[0], lines[0]):
        return ".jsonl"
    # Most lines, since a table may have a title above it and notes below.
    shared = (suffix for mark, suffix in _DELIMITERS.items() if 2 * sum(mark in line for line in lines) > len(lines))
    return next(shared, ".txt")


def _is_json(data: bytes | str, first_line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return first_line.lstrip().startswith(("{", "[")) and json.loads(data) is not None
    return False
