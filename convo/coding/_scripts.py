"""A block as a file in the work folder: its name, its content and the command that runs it.

Models write notebook lines such as `!pip install rich` in any block, so those are rewritten for Python or the shell.
"""

import hashlib
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from convo.coding._files import read_file, write_file
from convo.coding._languages import LANGUAGES, SHELLS, canonical, guess_language, is_data_tag, parse_or_raise
from convo.coding.base import CodeBlock
from convo.runtime._drive import cancelled

UNNAMED_PREFIX = "tmp_code_"

_PIP = r"(?:(?:python3?|\{sys\.executable\}) -m )?pip3?(?= |$)"
_PIP_INSTALL = re.compile(rf"^[ \t]*+[!%]? ?{_PIP} install(?= )", re.MULTILINE)
# `! pip` with a space is the shell's negation, so it counts as a notebook line only before an install.
_PIP_LINE = re.compile(rf"(?P<indent>[ \t]*+)(?:[!%]|[!%] (?=.*install)){_PIP}(?P<arguments>.*)", re.DOTALL)
_COMMAND_MARK = re.compile(r"^([ \t]*+)!(?=[\w./])")
_OPENS_WITH_MAGIC = re.compile(r"(?>(?:\s*+#.*+\n)*)\s*+(?:![^\s=]|%)")
_MAGIC_LINE = re.compile(r"^[ \t]*+[!%].*", re.MULTILINE)
_MOST_NOTEBOOK_LINES = 100  # of one block, since finding each takes a parse

# The pieces of a shell script within which a line break starts no command.
_SHELL_PIECE = re.compile(
    r"""\\. | '[^']*+'? | "(?>(?:[^"\\]++|\\.)*)"? | (?<!\S)\#[^\n]*+ | \(\((?>(?:(?!\)\)).)*) | <<<
    | <<-?[ \t]*+['"\\]?(?P<document>[A-Za-z_]\w*)['"]? | (?P<end>\n|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_FAIL_IN_A_PIPE = '[ -z "$BASH" ] || set -o pipefail; '

# `{name}` is filled in as a notebook would. The user's packages are on the path only if they were there at the start.
_PIP_IN_PYTHON = """import importlib, re, shlex, shutil, site, subprocess, sys
def fill_in(field):
    try: return str(eval(field[1] or field[2], scope))
    except Exception: return field[0]
arguments = re.sub(r"{([^{}]+)}|[$]([a-z_]\\w*)", fill_in, arguments)
command = f"{before}{shlex.quote(sys.executable)} -m pip{arguments}"
status = subprocess.call(command, shell=True, executable=shutil.which("bash"), stdin=subprocess.DEVNULL)
if status and must_succeed: sys.exit(status)
if site.ENABLE_USER_SITE: site.addsitedir(site.getusersitepackages())
importlib.invalidate_caches()"""

_FILENAME = re.compile(
    r"\s*+(?:#!.*+\n)?(?P<comment>[ \t]*+(?:#|//|--|/\*|<!--)[ \t]*+filename:(?P<name>.*+)\n?)", re.IGNORECASE
)
_SHEBANG = re.compile(r"\s*+(?P<line>#![ \t]*+(?P<command>\S.*+)\n?)")
_LOCK_POLL_SECONDS = 0.02


def quiet_pip(code: str) -> str:
    """Add `-qq` to each `pip install`, whose progress reports would fill the model's context."""
    return _PIP_INSTALL.sub(r"\g<0> -qq", code)


def _opens_with_magic(code: str) -> bool:
    return _OPENS_WITH_MAGIC.match(code) is not None


def is_notebook_cell(code: str) -> bool:
    """Whether a block that is tagged as shell is really Python with magics, or a cell magic."""
    return _opens_with_magic(code) and (_is_cell_magic(code) or not _error_line(_MAGIC_LINE.sub("", code)))


def _rewrite_for_shell(code: str, *, quiet: bool) -> str:
    """The script without notebook marks, and stopping at a marked pip line that fails. Quoted text stays as it is."""
    return "".join(_shell_command(command, quiet) + rest for command, rest in _commands(code))


def _rewrite_for_python(code: str, *, in_kernel: bool) -> str:
    """The program with a statement in place of each pip line. Such a line inside a string is no error, and stays."""
    lines = code.split("\n")
    if _is_cell_magic(code) or not any(map(_PIP_LINE.fullmatch, lines)):
        return code
    still_to_parse = lines.copy()
    for _ in range(_MOST_NOTEBOOK_LINES):
        if (number := _error_line("\n".join(still_to_parse))) is None or number > len(lines):
            break
        end = next(end for end in count(number) if end == len(lines) or not lines[end - 1].endswith("\\"))
        whole = " ".join(line.removesuffix("\\") for line in lines[number - 1 : end])
        padding = [""] * (end - number)  # tracebacks keep their line numbers
        if pip := _PIP_LINE.fullmatch(quiet_pip(whole)):
            lines[number - 1 : end] = [pip["indent"] + _python_statement(pip["arguments"]), *padding]
        elif not in_kernel:  # which has other magics, and reads those itself
            break
        still_to_parse[number - 1 : end] = [whole.removesuffix(whole.lstrip()) + "pass", *padding]
    return "\n".join(lines)


def _must_succeed(arguments: str) -> bool:
    """A search such as `pip list | grep rich` has not failed when it finds nothing."""
    return arguments.lstrip().startswith("install") or "|" not in arguments


def _python_statement(arguments: str) -> str:
    given = {"arguments": arguments, "before": _FAIL_IN_A_PIPE, "must_succeed": _must_succeed(arguments)}
    return f"exec({_PIP_IN_PYTHON!r}, dict({given!r}, scope={{**globals(), **locals()}}))"


def _shell_command(command: str, quiet: bool) -> str:
    if quiet and _PIP_INSTALL.match(command):
        command = _PIP_INSTALL.sub(r"\g<0> -qq", command, count=1)
    if not (pip := _PIP_LINE.fullmatch(command)):
        return _COMMAND_MARK.sub(r"\1", command)
    line = f"pip{pip['arguments']}"
    checked = f"({_FAIL_IN_A_PIPE}eval {shlex.quote(line)}) || exit"
    return pip["indent"] + (checked if _must_succeed(pip["arguments"]) else line)


def _commands(script: str) -> Iterator[tuple[str, str]]:
    """Each command line of a shell script, with what follows it: the line break, and any here-documents."""
    start = position = 0
    documents: list[str] = []
    while start < len(script) and (piece := _SHELL_PIECE.search(script, position)):
        position = piece.end()
        if piece["document"]:
            documents.append(piece["document"])
        elif piece["end"] is not None:
            for word in documents:
                last_line = re.compile(rf"^\t*{word}$\n?", re.MULTILINE).search(script, position)
                position = last_line.end() if last_line else len(script)
            yield script[start : piece.start()], script[piece.start() : position]
            start, documents = position, []


def _is_cell_magic(code: str) -> bool:
    return code.lstrip().startswith("%%")


def _error_line(code: str) -> int | None:
    try:
        parse_or_raise(code)
    except SyntaxError as error:
        return error.lineno or 1
    return None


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
        if not language and _opens_with_magic(block.code) and not declared_filename(block.code):
            language = "sh"
        code = block.code.replace("\r\n", "\n")
        if header := _FILENAME.match(code):
            rest = code[header.end() :]
            if not language or is_data_tag(language):  # JSON and CSV have no comments
                code = rest + "\n"
            elif shebang := _SHEBANG.match(rest):  # the system only sees one on the first line
                code = shebang["line"] + header["comment"] + rest[shebang.end() :]
        if language in SHELLS:
            code = _rewrite_for_shell(code, quiet=not header)  # a named script may be the user's to keep
        elif language == "python":
            code = _rewrite_for_python(code, in_kernel=for_kernel)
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
            return work_dir / f"{UNNAMED_PREFIX}{digest}.{LANGUAGES[self.language].suffix}"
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
