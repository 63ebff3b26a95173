"""The tools that list, read and write files, and the `Folder` that keeps a model's paths inside one folder."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from convo.coding._files import make_folder
from convo.coding._files import read_file as read_without_links
from convo.coding._files import write_file as write_without_links
from convo.coding._hidden import has_private_name, hidden_paths
from convo.documents._formats import document_text, is_document
from convo.documents._plain import plain_text
from convo.documents._refusals import naming
from convo.runtime._errors import ConfigError, LimitError
from convo.runtime._limits import MB
from convo.runtime._secrets import private_paths, redact
from convo.tools._tool import Tool
from convo.tools.builtin._sizes import check_limits, lines_that_fit, slice_that_fits

StrPath = str | os.PathLike[str]

_SIGNATURE_BYTES = 16


def file_tools(folder: StrPath, *, read_only: bool = False, max_bytes: int = 50 * MB) -> list[Tool]:
    """Make the tools `list_files`, `read_file` and, unless `read_only`, `write_file`. None of them can leave `folder`.

    `read_file` reads text, and gives the text of PDF, Word and PowerPoint files. Config lists, `.env` files,
    credentials, caches and journals are hidden.

    `read_file` detects a text's encoding unless the model names it. A long text or list comes in parts, each with the
    `start` of the next. `write_file` replaces a file in one step, but refuses to put text in place of a PDF, Office or
    ZIP file.

    Args:
        folder: The top folder. Unless `read_only`, it is made if it is missing.
        read_only: Whether to leave out `write_file`.
        max_bytes: The largest file to read. The default is 50 MB.

    Raises:
        ConfigError: If the folder does not exist and is not made, or `max_bytes` is not above 0.

    Example:
        ```python
        for tool in file_tools("./notes"):
            assistant.register_for_llm()(tool)
            user.register_for_execution()(tool)
        ```
    """
    check_limits(max_bytes=max_bytes)
    files = Folder(folder, create=not read_only)

    def list_files(path: str = ".", start: int = 0) -> str:
        """List the files and subfolders of a folder.

        Args:
            path: The folder, relative to the top one.
            start: How many entries to skip, to go on with a list that was cut.
        """
        entries, start = files.entries(path), max(start, 0)
        lines, more = lines_that_fit(
            f"{name}/" if stat.S_ISDIR(status.st_mode) else f"{name} ({status.st_size} bytes)"
            for name, status in entries[start:]
        )
        if more:
            end = start + len(lines)
            lines.append(f"[Cut after {end} of {len(entries)} entries. For more, call again with start={end}.]")
        return "\n".join(lines) or "[No entries.]"

    def read_file(path: str, start: int = 0, encoding: str | None = None) -> str:
        """Read a text file.

        Args:
            path: The file, relative to the top folder.
            start: The character to start at, to go on with a text that was cut.
            encoding: Needed only if the file is not Unicode.
        """
        return slice_that_fits(files.read_text(path, encoding, max_bytes), start) or "[The file is empty.]"

    def write_file(path: str, content: str) -> str:
        """Write a text file, replacing any of that name. Missing folders are made.

        Args:
            path: The file, relative to the top folder.
            content: All of its text.
        """
        if files.holds_document(path):  # a model that has read its text may take it for a text file
            raise FileExistsError(f"{path} is a PDF, Office or ZIP file, which text would destroy. Use another name.")
        data = content.encode(errors="replace")
        files.write(path, data)
        return f"Wrote {len(data)} bytes to {path}."

    readers = [Tool(list_files, idempotent=True), Tool(read_file, idempotent=True)]
    return readers if read_only else [*readers, Tool(write_file)]


class Folder:
    """A folder that a model's paths cannot leave, and in which private files stay out of reach."""

    def __init__(self, path: StrPath, *, create: bool = False) -> None:
        self.root = Path(path).expanduser().resolve()
        if create:
            with suppress(OSError):
                make_folder(self.root)
        if not self.root.is_dir():
            raise ConfigError(f"There is no folder at {self.root}. Make it, or name another.")

    def entries(self, name: str) -> list[tuple[str, os.stat_result]]:
        """What a subfolder holds that is within reach, in order of name."""
        hidden, found = self._hidden(), []
        with _naming_path_in_errors(name):
            for entry in sorted(self._locate(name, hidden).iterdir()):
                with suppress(OSError):
                    found.append((entry.name, self._locate(str(entry), hidden).stat()))
        return found

    def read_bytes(self, name: str, max_bytes: int) -> bytes:
        data = self._read_start(name, max_bytes + 1)
        if len(data) > max_bytes:
            raise LimitError(f"{name} is past this tool's limit of {max_bytes:,} bytes (max_bytes).")
        return data

    def read_text(self, name: str, encoding: str | None, max_bytes: int) -> str:
        """A text file as it is, or the text of a PDF, Word or PowerPoint file."""
        data = self.read_bytes(name, max_bytes)
        with naming(name):
            if is_document(data):
                return redact(document_text(data))
            return redact(plain_text(data, [encoding], strict=True) if encoding else plain_text(data))

    def holds_document(self, name: str) -> bool:
        with suppress(OSError):
            return is_document(self._read_start(name, _SIGNATURE_BYTES))
        return False

    def write(self, name: str, data: bytes) -> Path:
        with _naming_path_in_errors(name):
            path = self._locate(name, self._hidden())
            if path.is_dir():
                raise IsADirectoryError("it is a folder. Name a file")
            write_without_links(data, path)
        return path

    def _read_start(self, name: str, size: int) -> bytes:
        with _naming_path_in_errors(name):
            return read_without_links(self._locate(name, self._hidden()), size)

    def _hidden(self) -> list[Path]:
        """List the private paths, including caches and journals that this process has named but not yet created."""
        return [*hidden_paths(self.root), *(path for path in private_paths() if self.root in path.parents)]

    def _locate(self, name: str, hidden: list[Path]) -> Path:
        """Return the real path of `name`, if it is allowed. It holds no link, so opening it need follow none."""
        asked = self.root / name
        path = Path(os.path.realpath(asked))
        if not path.is_relative_to(self.root):
            raise PermissionError("it is outside the folder. Give a path relative to the folder")
        if self._has_private_name(asked) or self._has_private_name(path) or any(map(path.is_relative_to, hidden)):
            raise PermissionError("it is private. Keys, settings, caches and journals are out of reach")
        return path

    def _has_private_name(self, path: Path) -> bool:
        """Check the name too, since `hidden_paths` finds only existing files and a model could create a config list."""
        if self.root not in path.parents:
            return False
        relative = path.relative_to(self.root)
        # A repository's config may hold a token, and its hooks run as the user.
        return has_private_name(relative) or ".git" in map(str.casefold, relative.parts)


@contextmanager
def _naming_path_in_errors(name: str) -> Iterator[None]:
    """Errors name the path as the model gave it."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"Cannot use {name!r}: {error.strerror or error}.") from None
