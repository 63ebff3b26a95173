"""A folder that a model's paths cannot leave, and in which private files stay out of reach."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from convo.coding._files import make_folder, read_file, write_file
from convo.coding._hidden import has_private_name, hidden_paths
from convo.documents._formats import document_text, is_document
from convo.documents._plain import plain_text
from convo.documents._refusals import naming
from convo.runtime._errors import ConfigError, LimitError
from convo.runtime._secrets import private_paths, redact

StrPath = str | os.PathLike[str]

_SIGNATURE_BYTES = 16


class Folder:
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
        with _about(name):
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
        with _about(name):
            path = self._locate(name, self._hidden())
            if path.is_dir():
                raise IsADirectoryError("it is a folder. Name a file")
            write_file(data, path)
        return path

    def _read_start(self, name: str, size: int) -> bytes:
        with _about(name):
            return read_file(self._locate(name, self._hidden()), size)

    def _hidden(self) -> list[Path]:
        """With the caches and journals that this process has named but not yet made."""
        return [*hidden_paths(self.root), *(path for path in private_paths() if self.root in path.parents)]

    def _locate(self, name: str, hidden: list[Path]) -> Path:
        """The real path. It holds no link, so whoever opens it can refuse to follow any."""
        asked = self.root / name
        path = Path(os.path.realpath(asked))
        if not path.is_relative_to(self.root):
            raise PermissionError("it is outside the folder. Give a path relative to the folder")
        if self._has_private_name(asked) or self._has_private_name(path) or any(map(path.is_relative_to, hidden)):
            raise PermissionError("it is private. Keys, settings, caches and journals are out of reach")
        return path

    def _has_private_name(self, path: Path) -> bool:
        """`hidden_paths` finds only what exists, and a model must not plant a config list either."""
        if self.root not in path.parents:
            return False
        relative = path.relative_to(self.root)
        # A repository's config may hold a token, and its hooks run as the user.
        return has_private_name(relative) or ".git" in map(str.casefold, relative.parts)


@contextmanager
def _about(name: str) -> Iterator[None]:
    """Errors name the path as the model gave it."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"Cannot use {name!r}: {error.strerror or error}.") from None
