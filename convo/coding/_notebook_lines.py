"""Lines such as `!pip install rich`, which models write in any block because notebooks allow them."""

import re
from itertools import count

from convo.coding._languages import parse_or_raise

_PIP = r"(?:python3? -m )?pip3?(?= |$)"
_PIP_INSTALL = re.compile(rf"^[ \t]*+[!%]? ?{_PIP} install(?= )", re.MULTILINE)
# With a space, `!` is the shell's own "not", though nobody means that of an install.
_PIP_LINE = re.compile(rf"(?P<indent>[ \t]*+)(?:[!%]|[!%] (?=.*install)){_PIP}(?P<arguments>.*)")
_COMMAND_MARK = re.compile(r"^([ \t]*+)!(?=[\w./])")
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?[ \t]*+['\"\\]?([A-Za-z_]\w*)")
_OPENS_WITH_MAGIC = re.compile(r"(?:\s*+#.*+\n)*+\s*+(?:![^\s=]|%)")
_MAGIC_LINE = re.compile(r"^[ \t]*+[!%].*", re.MULTILINE)

_PIP_IN_SHELL = '_pip() { pip "$@" || exit; }; _pip'
# The user's packages folder is on the path only if it was there when Python started.
_PIP_IN_PYTHON = """import importlib, shlex, site, subprocess, sys
subprocess.call(f"{shlex.quote(sys.executable)} -m pip{arguments}", shell=True) and sys.exit(1)
site.ENABLE_USER_SITE and site.addsitedir(site.getusersitepackages())
importlib.invalidate_caches()"""


def quiet_pip(code: str) -> str:
    """Progress reports would fill the model's context."""
    return _PIP_INSTALL.sub(r"\g<0> -qq", code)


def opens_with_magic(code: str) -> bool:
    return _OPENS_WITH_MAGIC.match(code) is not None


def is_notebook_cell(code: str) -> bool:
    """Whether a block that is tagged as shell is really Python with magics, or a cell magic."""
    return opens_with_magic(code) and (code.lstrip().startswith("%%") or not _error_line(_MAGIC_LINE.sub("", code)))


def for_shell(code: str, *, quiet: bool) -> str:
    """The script without notebook marks. It stops if a marked pip line fails. Here-documents stay as they are."""
    lines, document_end = code.split("\n"), None
    for index, line in enumerate(lines):
        if document_end:
            document_end = None if line.strip() == document_end else document_end
            continue
        line = quiet_pip(line) if quiet else line
        if pip := _PIP_LINE.fullmatch(line):
            line = f"{pip['indent']}{_PIP_IN_SHELL}{pip['arguments']}"
        lines[index] = _COMMAND_MARK.sub(r"\1", line)
        if document := _HERE_DOCUMENT.search(line):
            document_end = document[1]
    return "\n".join(lines)


def for_python(code: str) -> str:
    """The program with a statement in place of each pip line. Such a line inside a string is no error, and stays."""
    lines = code.split("\n")
    if not any(map(_PIP_LINE.fullmatch, lines)):
        return code
    while (number := _error_line("\n".join(lines))) and number <= len(lines):
        end = next(end for end in count(number) if end == len(lines) or not lines[end - 1].endswith("\\"))
        whole = " ".join(line.removesuffix("\\") for line in lines[number - 1 : end])
        if not (pip := _PIP_LINE.fullmatch(quiet_pip(whole))):
            break
        statement = f"{pip['indent']}exec({_PIP_IN_PYTHON!r}, {{'arguments': {pip['arguments']!r}}})"
        lines[number - 1 : end] = [statement, *[""] * (end - number)]  # tracebacks keep their line numbers
    return "\n".join(lines)


def _error_line(code: str) -> int | None:
    try:
        parse_or_raise(code)
    except SyntaxError as error:
        return error.lineno or 1
    return None
