"""What a fence's tag means, and what an untagged block is likely to be."""

import ast
import re
from typing import NamedTuple


class Language(NamedTuple):
    suffix: str
    command: tuple[str, ...] = ()  # empty if it can only be saved


_POWERSHELL = Language("ps1", ("pwsh", "-NoProfile", "-NonInteractive", "-File"))
# Models write bash under any of these tags. Whether there is one is known only where the code runs.
_ANY_SHELL = Language("sh", ("sh", "-c", 'command -v bash >/dev/null && exec bash "$0"; exec sh "$0"'))

LANGUAGES = {
    "bash": Language("bash", ("bash",)),
    "shell": _ANY_SHELL,
    "sh": _ANY_SHELL,
    "pwsh": _POWERSHELL,
    "powershell": _POWERSHELL,
    "ps1": _POWERSHELL,
    "python": Language("py", ("python",)),
    "javascript": Language("js", ("node",)),
    "html": Language("html"),
    "css": Language("css"),
}
SHELLS = frozenset({"bash", "shell", "sh"})

_ALIASES = {"py": "python", "py3": "python", "python3": "python", "js": "javascript", "zsh": "bash"}
_DATA_TAG = re.compile(
    r"""json\w*|ndjson|ya?ml|toml|ini|cfg|conf(ig)?|properties|(dot)?env|xml|svg|[ct]sv|table|requirements|gitignore
    |te?xt|plain(text)?|none|raw|markdown|md|rst|(la)?tex|math|mermaid|diff|patch|tree|http|pseudo(code)?
    |(\w+[-_])?outputs?|out|results?|answer|std(out|err)|logs?|error|traceback|pytb
    |console|terminal|pycon|(ba)?sh(ell)?-?session""",
    re.VERBOSE,
)

# Guesses look only this far, which keeps them quick however long the block is.
_SAMPLE_LENGTH = 20_000

_FIRST_STATEMENT = re.compile(r"^[ \t]*+([^#\s].*)", re.MULTILINE)
_SHEBANG = re.compile(r"^#!.{0,40}?\b(python|bash|sh)[\d.]*\b", re.MULTILINE)
_PYTHON_OPENING = re.compile(
    r"import [\w.]+(?:$|[,;]| as )|from [\w.]+ import |(?:async )?def \w+\(|class \w+[(:]|print\(|for \w+ in \w+\("
)
_SHELL_OPENING = re.compile(
    r"""(?:
        (?:pip3?|uv|conda|npm|apt|apt-get|brew)\ (?:-|install|uninstall|update|list|show|freeze|pip|run|add|create)
        | (?:python[\d.]*|node|bash|sh)\ (?:-|\S+\.[a-z]+\b)
        | (?:ls|pwd|pytest)$
        | (?:ls|pytest|cd|cat|echo|printf|mkdir|touch|cp|mv|chmod|grep|sed|awk|wc|curl|wget|tar|unzip|git)\ (?![=(])
        | (?:find|head|tail|sort|source|du|df)\ (?:[-./~]|\S+\.\w)
        | export\ \w+= | \./[\w/-]+\.(?:sh|py)\b
    )""",
    re.VERBOSE,
)
_NOT_CODE = re.compile(
    r"""Traceback\ \(most | [\w.]*(?:Error|Exception|Warning): | >>>\  | \$\   # a traceback or a transcript
    | [-+]?\d | [\[{|] | (?:True|False|None)$                                 # a value or a table
    | [A-Z][a-z]*[,:!]?(?:\ [^=;(){}*]*)?$ | [^\x00-\x7f]                     # a sentence
    | \S*/$""",
    re.VERBOSE,
)
_TREE = re.compile(r"[├└│]|[|`+]-- ")
_CALL_LIKE_VALUE = re.compile(r"[A-Z]\w*|array|tensor|datetime\.\w+|np\.\w+\d|dict_\w+|defaultdict|deque")


def canonical(tag: str) -> str:
    tag = tag.strip().lower()
    return _ALIASES.get(tag, tag)


def is_data_tag(tag: str) -> bool:
    return _DATA_TAG.fullmatch(canonical(tag)) is not None


def is_known_tag(tag: str) -> bool:
    return canonical(tag) in LANGUAGES or is_data_tag(tag)


def guess_language(code: str) -> str:
    """The language of an untagged block, or "" without good evidence: a wrong guess runs what was meant to be read."""
    sample = code[:_SAMPLE_LENGTH]
    if shebang := _SHEBANG.search(sample, 0, 300):
        return shebang[1]
    if _does_something(parse_python(sample)):
        return "python"
    return language_of_line(_first_statement(sample))


def language_of_line(line: str) -> str:
    """The language that a program opening with this line is in, even if the rest of it is broken."""
    if _PYTHON_OPENING.match(line):
        return "python"
    return "sh" if _SHELL_OPENING.match(line) else ""


def is_plainly_not_code(text: str) -> bool:
    """Whether this is prose, a tree, a traceback or a value, as opposed to code in some language unknown to us."""
    sample = text[:_SAMPLE_LENGTH]
    return bool(_NOT_CODE.match(_first_statement(sample)) or _TREE.search(sample))


def parse_python(code: str) -> ast.Module | None:
    try:
        return parse_or_raise(code)
    except SyntaxError:
        return None


def parse_or_raise(code: str) -> ast.Module:
    try:
        return ast.parse(re.sub(r"\\.", "_", code))  # without escapes, of which the parser would warn
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error


def _first_statement(code: str) -> str:
    match = _FIRST_STATEMENT.search(code)
    return match[1].rstrip() if match else ""


def _does_something(module: ast.Module | None) -> bool:
    return module is not None and not all(map(_could_be_output, module.body))


def _could_be_output(statement: ast.stmt) -> bool:
    """Much output is valid Python: `42`, `total: 3`, `x = 5`, `Counter({'a': 2})`."""
    match statement:
        case ast.Expr(ast.Call(ast.Name() | ast.Attribute(ast.Name()) as function)):
            return _CALL_LIKE_VALUE.fullmatch(ast.unparse(function)) is not None
        case ast.Expr(value) | ast.Assign(value=value) | ast.AnnAssign(value=value):
            return not isinstance(value, ast.Call)
    return False
