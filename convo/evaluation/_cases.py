"""Reads cases from JSON Lines, a JSON array, a table or a program's own list, and names every one that is bad."""

import hashlib
import json
import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from convo.coding._attachments import check_attachable
from convo.documents._cells import Row, Sheet, quoted
from convo.documents._columns import Column
from convo.documents._numbers import is_number, read_number
from convo.documents._plain import plain_text
from convo.documents._refusals import UnreadableError
from convo.documents._tables import read_sheets
from convo.documents._workbooks import TooManyCellsError, is_workbook
from convo.runtime._errors import ConfigError, ConvoError, MissingFileError
from convo.runtime._limits import limits, past_limit
from convo.runtime._text import encodable

CaseSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

# The names that a field goes by, in any letter case. If a case has several, the first counts.
_NAMES = {
    "task": ("task", "question", "prompt", "problem", "input"),
    "answer": ("answer", "expected", "expected answer", "expected output", "target"),
    "files": ("files", "file"),
}
_RESULT_OF_A_SOLUTION = re.compile(r"\n#### *(\S.*)\Z")  # how GSM8K and its kin end a worked solution
_BETWEEN_PATHS = re.compile(r"[;,|\n]")
_LINE_END = re.compile(r"\r\n?")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_TO_DECIMAL_POINT = str.maketrans({",": ".", ".": None})


@dataclass(frozen=True, kw_only=True)
class Case:
    """One task and what is expected of it, as a judge function gets it.

    Attributes:
        id: A digest of the task and its files, which is the same in every evaluation. A repeat gets one of its own.
        line: Its line in the cases file, or its place in the list, counted from 1.
        task: What is asked.
        answer: The expected answer, or None if the case has none.
        files: By its name in the work folder, the path or the content of each file.
        fields: The whole row as it was read, with any columns of your own.
        work_dir: The folder in which its code ran.
    """

    id: str = ""
    line: int
    task: str
    answer: str | None
    files: Mapping[str, Path | bytes] = field(default_factory=dict, repr=False)
    fields: Mapping[str, Any] = field(default_factory=dict, repr=False)
    work_dir: Path = Path()


class _BadCase(ValueError):
    pass


# A line's number, and what it holds or why it cannot be read.
_Line = tuple[int, Any]


class _Lines(NamedTuple):
    place: str  # the word for what the numbers count
    lines: list[_Line]
    delimiter: str = ""  # only a CSV file has one


def read_cases(source: CaseSource, *, limit: int | None = None, needs_answers: bool = True) -> list[Case]:
    """The first `limit` cases. Raises `ConfigError`, with a line of text for each bad case in the whole source."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        subject, folder, (place, lines, delimiter) = str(path), path.absolute().parent, _lines_of_file(path)
    else:
        subject, folder, place, delimiter = "The list of cases", Path.cwd(), "case", ""
        lines = list(enumerate(source, 1))
    cases, problems = [], []
    for number, row in lines:
        try:
            cases.append(_case(number, row, folder, needs_answers))
        except (_BadCase, ConvoError) as error:
            problems.append(f"  {place} {number}: {str(error).rstrip('.')}.")
    if problems:
        raise ConfigError("\n".join([f"{subject} needs mending, so nothing was run:", *problems]))
    if not cases:
        raise ConfigError(f'{subject} has no cases. Add one such as {{"task": "What is 6 times 7?", "answer": "42"}}.')
    if delimiter:
        cases = _with_decimal_points(cases, subject, delimiter)
    return list(_with_ids(cases[:limit]))


def digest(*parts: Any) -> str:
    """A short name for JSON data. Stored runs are found by it, so it must not change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def _with_decimal_points(cases: list[Case], subject: str, delimiter: str) -> list[Case]:
    """A judge sees one answer, and takes 1,250 for 1250. Only the rest of its column can show that it means 1.25."""
    column = Column("answer", "line")
    for case in cases:
        if is_number(case.answer):  # or a column that is mostly words would prove nothing
            column.add(case.answer, case.line)
    if (reading := column.numbers()) is None:
        return cases
    if reading.ambiguity and delimiter == ";":  # which spreadsheets use where the comma is the decimal mark
        warnings.warn(
            f"In {subject}, {reading.ambiguity}. The first is assumed. Write such answers with no mark between "
            "thousands, and not with exactly three decimals.",
            stacklevel=1,
        )
    if reading.proved != ",":
        return cases
    misread = {cell for cell, number in reading.values.items() if read_number(cell, ".") not in (None, number)}
    return [
        replace(case, answer=case.answer.translate(_TO_DECIMAL_POINT))
        if case.answer and case.answer in misread
        else case
        for case in cases
    ]


def _with_ids(cases: list[Case]) -> Iterator[Case]:
    """An id leaves out the place and the expected answer, so that neither moving nor mending a case costs anything."""
    seen: Counter[str] = Counter()
    for case in cases:
        asked = digest(case.task, {name: _content_digest(source) for name, source in case.files.items()})
        seen[asked] += 1
        yield replace(case, id=digest(asked, seen[asked]))


def _content_digest(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _lines_of_file(path: Path) -> _Lines:
    try:
        data = path.read_bytes()
        if not is_workbook(data):
            text = _LINE_END.sub("\n", plain_text(data)).rstrip("\x1a")
            if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r"\s*(\[\s*)?\{", text):
                return _json_lines(text)
        return _table_lines(read_sheets(data, limits.attachment_bytes))
    except FileNotFoundError:
        raise MissingFileError(f"There is no cases file at {path.absolute()}.") from None
    except TooManyCellsError:
        raise past_limit(str(path), "attachment_bytes") from None
    except (OSError, UnreadableError) as error:
        raise ConfigError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _json_lines(text: str) -> _Lines:
    if re.match(r"\s*(\[\s*(\{|\]\s*\Z)|\{\s*\n\s*\")", text):
        lines = list(_spread_json(text))
        if len(dict(lines)) < len(lines):  # some share a line
            return _Lines("case", [(place, row) for place, (_, row) in enumerate(lines, 1)])
        return _Lines("line", lines)
    return _Lines("line", [(number, _parsed(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip()])


def _parsed(line: str) -> Any:
    try:
        return json.loads(line.strip().lstrip("\ufeff").removesuffix(","), strict=False)
    except json.JSONDecodeError as error:
        return _not_json(error)


def _spread_json(text: str) -> Iterator[_Line]:
    """The items of an array, or objects that each take several lines. Nothing can be read after a mistake."""
    body, decoder = text.rstrip(), json.JSONDecoder(strict=False)
    if body.lstrip().startswith("["):
        body = body.replace("[", " ", 1).removesuffix("]")
    line, counted, end = 1, 0, 0
    while (gap := _BETWEEN_ITEMS.match(body, end)) and (start := gap.end()) < len(body):
        line, counted = line + body.count("\n", counted, start), start
        try:
            row, end = decoder.raw_decode(body, start)
        except json.JSONDecodeError as error:
            yield error.lineno, _not_json(error)
            return
        yield line, row


def _not_json(error: json.JSONDecodeError) -> _BadCase:
    return _BadCase(f"this is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})")


def _table_lines(sheets: list[Sheet]) -> _Lines:
    """The header is known by its names. `find_table` would drop a task that looks like a total or a footnote."""
    headers = [(sheet, row) for sheet in sheets if not sheet.is_hidden and (row := _header_of(sheet))]
    if not headers:
        raise UnreadableError("no row names the columns. Put task and answer above the cases")
    if len(headers) > 1:
        names = " and ".join(quoted(sheet.name) for sheet, _ in headers)
        raise UnreadableError(f"the sheets {names} all hold cases. Save one of them as a file of its own")
    sheet, header = headers[0]
    names_used = Counter(map(_plain_name, header.filled))
    if twice := [name for name, count in names_used.items() if count > 1 and any(name in n for n in _NAMES.values())]:
        raise UnreadableError(f"{sheet.place} {header.line} has the column {twice[0]} twice. Rename or remove one")
    rows = [row for row in sheet.rows if row.line > header.line and row.cells != header.cells]
    return _Lines(sheet.place, [(row.line, _named_cells(row, header)) for row in rows], sheet.delimiter)


def _header_of(sheet: Sheet) -> Row | None:
    """The first row that names a task and an answer; or else a task, since a judge function may need no answer."""
    rows = [(row, dict.fromkeys(map(_plain_name, row.filled), True)) for row in sheet.rows]
    with_task = [(row, names) for row, names in rows if _field(names, "task")]
    return next((row for row, names in with_task if _field(names, "answer")), with_task[0][0] if with_task else None)


def _named_cells(row: Row, header: Row) -> dict[str, Any] | _BadCase:
    if any(cell != "" for cell in row.cells[len(header.cells) :]):
        return _BadCase("it has more cells than the header. A value that holds the separator needs quotes")
    return {str(name): row.at(column) for column, name in enumerate(header.cells) if name != ""}


def _plain_name(name: object) -> str:
    return " ".join(re.findall(r"[^\W_]+", str(name).casefold()))


def _field(named: Mapping[str, Any], wanted: str) -> Any:
    return next((named[name] for name in _NAMES[wanted] if name in named), None)


def _case(line: int, row: Any, folder: Path, needs_answer: bool) -> Case:
    if isinstance(row, _BadCase):
        raise row
    if not isinstance(row, Mapping):
        raise _BadCase('a case is an object, such as {"task": "...", "answer": "..."}')
    named = {_plain_name(name): value for name, value in row.items()}
    task, answer = _field(named, "task"), _expected(_field(named, "answer"))
    if not isinstance(task, str) or not task.strip():
        raise _BadCase("it has no task" if task is None or isinstance(task, str) else "its task must be text")
    if answer is None and needs_answer:
        raise _BadCase("it has no answer")
    files = _files(_field(named, "files"), folder)
    return Case(line=line, task=_tidy(task), answer=answer, files=files, fields=dict(row))


def _tidy(text: str) -> str:
    return encodable(_LINE_END.sub("\n", text).strip())


def _expected(value: Any) -> str | None:
    if isinstance(value, Mapping | list | tuple | set):
        raise _BadCase("its answer must be text or a number. For anything else, use another field and a judge function")
    if isinstance(value, float):  # NaN is how a data frame says that a cell is empty
        return None if math.isnan(value) else f"{Decimal(str(value)).normalize():f}"
    text = "" if value is None else _tidy(str(value))
    return (found[1] if (found := _RESULT_OF_A_SOLUTION.search(text)) else text) or None


def _files(value: Any, folder: Path) -> dict[str, Path | bytes]:
    if isinstance(value, Mapping):
        return {name: _content(name, content) for name, content in value.items()}
    if isinstance(value, str):
        value = _paths_in(value, folder)
    paths = [value] if isinstance(value, os.PathLike) else value or []
    if not isinstance(paths, list | tuple) or not all(isinstance(each, str | os.PathLike) for each in paths):
        raise _BadCase("its files must be a list of paths, or an object that gives the text of each file")
    files: dict[str, Path | bytes] = {}
    for path in (folder / Path(each).expanduser() for each in paths):
        check_attachable(path.name, path)
        if files.setdefault(path.name, path) != path:
            raise _BadCase(f"two of its files are named {path.name}, and they go into one folder. Rename one")
    return files


def _paths_in(cell: str, folder: Path) -> Any:
    if cell.startswith("["):
        return _parsed(cell)
    is_one = os.path.isfile(folder / cell)  # noqa: PTH113 - Path raises on a very long name
    return [cell] if is_one else list(filter(None, map(str.strip, _BETWEEN_PATHS.split(cell))))


def _content(name: Any, content: Any) -> bytes:
    if not isinstance(name, str) or not isinstance(content, str | bytes):
        raise _BadCase(f"the content of its file {quoted(name)} must be text")
    check_attachable(name)
    return content.encode(errors="replace") if isinstance(content, str) else content
