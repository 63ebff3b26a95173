"""A block as a file in the work folder: its name, its content and the command that runs it."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from convo.coding._files import read_file, write_file
from convo.coding._languages import LANGUAGES, SHELLS, canonical, guess_language, is_data_tag
from convo.coding._notebook_lines import for_python, for_shell, opens_with_magic
from convo.coding.base import CodeBlock
from convo.runtime._drive import cancelled

_FILENAME = re.compile(
    r"\s*+(?:#!.*+\n)?(?P<comment>[ \t]*+(?:#|//|--|/\*|<!--)[ \t]*+filename:(?P<name>.*+)\n?)", re.IGNORECASE
)
_SHEBANG = re.compile(r"\s*+(?P<line>#![ \t]*+(?P<command>\S.*+)\n?)")
_LOCK_POLL_SECONDS = 0.02


class BlockRefusedError(Exception):
    """A block cannot be saved or run. The message goes back to the model."""


@dataclass(frozen=True, slots=True)
class Script:
    language: str
    code: str
    filename: str | None

    @classmethod
    def from_block(cls, block: CodeBlock, *, for_kernel: bool = False) -> "Script":
        language = canonical(block.language) or guess_language(block.code)
        if not language and opens_with_magic(block.code) and not declared_filename(block.code):
            language = "sh"
        code = block.code.replace("\r\n", "\n")
        if header := _FILENAME.match(code):
            rest = code[header.end() :]
            if not language or is_data_tag(language):  # JSON and CSV have no comments
                code = rest + "\n"
            elif shebang := _SHEBANG.match(rest):  # the system only sees one on the first line
                code = shebang["line"] + header["comment"] + rest[shebang.end() :]
        if language in SHELLS:
            code = for_shell(code, quiet=not header)  # a named script may be the user's to keep
        elif language == "python":
            code = for_python(code, in_kernel=for_kernel)
        return cls(language, code, declared_filename(block.code))

    @classmethod
    def from_file(cls, filename: str, language: str, work_dir: Path) -> "Script":
        """A script that is in a resolved work folder already, where code may have left a link or a FIFO instead."""
        path = cls(language, "", filename).path_in(work_dir)
        try:
            return cls(language, read_file(path, -1).decode(), filename)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise BlockRefusedError(f"Cannot run {filename}: {error}.") from None
        except UnicodeDecodeError:  # a script is saved before it runs, so any other encoding would rewrite the file
            raise BlockRefusedError(f"Cannot run {filename}: it is not UTF-8 text. Save it as UTF-8.") from None

    @property
    def interpreter(self) -> list[str]:
        """The program that runs this script, with its options. Any Python is plain "python": the executor's own."""
        shebang = _SHEBANG.match(self.code)
        if shebang is None:
            return list(LANGUAGES[self.language].command)
        words = shebang["command"].split()
        if PurePosixPath(words[0]).name == "env" and len(words) > 1 and "=" not in words[1]:
            words = words[2:] if words[1] == "-S" and len(words) > 2 else words[1:]
        if re.fullmatch(r"python[\d.]*", PurePosixPath(words[0]).name):
            words[0] = "python"
        return words

    def path_in(self, work_dir: Path) -> Path:
        """Where this script belongs in a resolved work folder."""
        if self.filename is None:
            digest = hashlib.md5(_encode(self.code), usedforsecurity=False).hexdigest()
            return work_dir / f"tmp_code_{digest}.{LANGUAGES[self.language].suffix}"
        with suppress(ValueError, OSError):  # not a path at all
            path = Path(os.path.realpath(work_dir / self.filename))
            if work_dir in path.parents:
                return path
        raise BlockRefusedError(f"The filename {self.filename!r} is not in the workspace. Give a path inside it.")


def declared_filename(code: str) -> str | None:
    header = _FILENAME.match(code)
    if header is None:
        return None
    return header["name"].strip().removesuffix("-->").removesuffix("*/").strip(" \t\"'`") or None


def save(code: str, path: Path) -> None:
    write_file(_encode(code), path)


@contextmanager
def reserved(paths: Iterable[Path]) -> Iterator[None]:
    """Keep other chats, in any of this user's processes, from saving over these files."""
    with ExitStack() as held:
        for path in sorted(set(paths)):  # one order for everyone, so that nobody deadlocks
            _lock(path, held)
        yield


def _lock(path: Path, held: ExitStack) -> None:
    import filelock

    # Locks live outside the work folder, where code could delete them. The user is in the name because /tmp is shared.
    user = os.getuid() if hasattr(os, "getuid") else ""
    digest = hashlib.sha256(_encode(f"{user}:{path}")).hexdigest()[:32]
    file = Path(tempfile.gettempdir(), f"convo-{digest}.lock")
    lock = filelock.FileLock(file)
    while not cancelled():
        with suppress(filelock.Timeout):
            held.enter_context(lock.acquire(timeout=_LOCK_POLL_SECONDS, poll_interval=_LOCK_POLL_SECONDS))
            if os.name == "posix":  # while it is still held: filelock starts again if it has locked a deleted file
                held.callback(file.unlink, missing_ok=True)
            return


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # JSON from a model can hold half a surrogate pair
