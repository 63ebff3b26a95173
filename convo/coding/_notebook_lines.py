"""Lines such as `!pip install rich`, which models write in any block because notebooks allow them."""

import re
import shlex
from collections.abc import Iterator
from itertools import count

from convo.coding._languages import parse_or_raise

_PIP = r"(?:(?:python3?|\{sys\.executable\}) -m )?pip3?(?= |$)"
_PIP_INSTALL = re.compile(rf"^[ \t]*+[!%]? ?{_PIP} install(?= )", re.MULTILINE)
# With a space, `!` is the shell's own "not", though nobody means that of an install.
_PIP_LINE = re.compile(rf"(?P<indent>[ \t]*+)(?:[!%]|[!%] (?=.*install)){_PIP}(?P<arguments>.*)", re.DOTALL)
_COMMAND_MARK = re.compile(r"^([ \t]*+)!(?=[\w./])")
_OPENS_WITH_MAGIC = re.compile(r"(?:\s*+#.*+\n)*+\s*+(?:![^\s=]|%)")
_MAGIC_LINE = re.compile(r"^[ \t]*+[!%].*", re.MULTILINE)
_MOST_NOTEBOOK_LINES = 100  # of one block, since finding each takes a parse

# The pieces of a shell script within which a line break starts no command.
_SHELL_PIECE = re.compile(
    r"""\\. | '[^']*+'? | "(?:[^"\\]++|\\.)*+"? | (?<!\S)\#[^\n]*+ | \(\((?:(?!\)\)).)*+ | <<<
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


def quiet_pip(code: str) -> str:
    """Progress reports would fill the model's context."""
    return _PIP_INSTALL.sub(r"\g<0> -qq", code)


def opens_with_magic(code: str) -> bool:
    return _OPENS_WITH_MAGIC.match(code) is not None


def is_notebook_cell(code: str) -> bool:
    """Whether a block that is tagged as shell is really Python with magics, or a cell magic."""
    return opens_with_magic(code) and (_is_cell_magic(code) or not _error_line(_MAGIC_LINE.sub("", code)))


def for_shell(code: str, *, quiet: bool) -> str:
    """The script without notebook marks, and stopping at a marked pip line that fails. Quoted text stays as it is."""
    return "".join(_shell_command(command, quiet) + rest for command, rest in _commands(code))


def for_python(code: str, *, in_kernel: bool) -> str:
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
