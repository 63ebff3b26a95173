"""What a data file holds, in words for a model, and its clean copy if a plain program would misread it.

Small models do better with a description than with sample rows, from which they invent filters.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from convo.coding._files import read_file
from convo.documents._cells import Sheet, is_value, quoted
from convo.documents._clean_table import CleanTable, clean_table
from convo.documents._plain import plain_text
from convo.documents._tables import Table, find_table, read_sheets
from convo.documents._workbooks import TooManyCellsError, is_workbook
from convo.runtime._limits import KB, limits, past_limit
from convo.runtime._secrets import redact
from convo.runtime._text import decode

LIST_OF_OBJECTS = "holds a list of objects"

_TEXT_SUFFIXES = (".txt", ".log", ".json", ".jsonl")
_MOST_NAMES = 40
_MOST_SHEETS = 12
_LONGEST_LINE = 100
_OPENING_BYTES = 64 * KB


class Part(NamedTuple):
    """A file, or one sheet of it."""

    description: str  # follows its name, as in "has the columns ..."
    copy: bytes = b""  # empty if the original can be read as it is
    path: str = ""  # of the copy, once that is saved
    sheet: str = ""  # given only where there are several
    source: str = ""  # the sheets that it comes from, in words
    is_combined: bool = False
    table: CleanTable | None = None  # without its rows


class Contents(NamedTuple):
    parts: list[Part]
    is_table: bool = False
    original: str = ""  # why it needs a copy, as in "is a workbook"
    opening: str = ""  # its first lines, to go by if the copy cannot be saved
    omitted: Sequence[str] = ()  # a line for each sheet that has no copy


def examine(path: Path) -> Contents:
    """`path` is resolved. Whatever is wrong with the file is described, and not raised."""
    try:
        data = read_file(path, limits.table_bytes + 1)
        if len(data) > limits.table_bytes:
            return Contents([Part(f"was not examined: {past_limit('it', 'table_bytes')}{_opening(data)}")])
        return _examine(data, path.suffix.lower(), limits.table_bytes)
    except TooManyCellsError:
        cause = str(past_limit("its unpacked size", "table_bytes"))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    return Contents([Part(f"could not be read: {cause.rstrip('.')}.")])


@lru_cache(maxsize=4)  # a small model's request is put together anew at each turn
def _examine(data: bytes, suffix: str, max_bytes: int) -> Contents:
    if suffix not in _TEXT_SUFFIXES or is_workbook(data):
        sheets = read_sheets(data, max_bytes)
        return _workbook(sheets) if is_workbook(data) else _csv(find_table(sheets[0]), data)
    text = plain_text(data)
    if suffix == ".txt":  # Excel gives this name to what it saves with tabs
        with suppress(ValueError):
            if _is_regular(table := find_table(read_sheets(data, max_bytes)[0])):
                return _csv(table, data)
    description = _json(text) if suffix == ".json" else _text(text)
    copy = text.encode(errors="replace")
    part = Part(description if text.strip() else "is empty.", b"" if copy == data else copy)
    return Contents([part], original=f"is text, read as {decode(data).encoding}", opening=_first_lines(text))


def _is_regular(table: Table) -> bool:
    """Prose and logs have commas too."""
    if table.may_lack_header or len(table.names) < 2 or 2 * len(table.rows) < len(table.sheet.rows):
        return False
    is_even = len({len(row.cells) for row in table.sheet.rows[-len(table.rows) :]}) == 1
    return is_even and (table.sheet.delimiter == "\t" or any(map(is_value, table.rows[0].cells)))


def _csv(table: Table, data: bytes) -> Contents:
    clean = clean_table(table)
    if clean.is_same_as(data):
        return Contents([_table_part(clean)], is_table=True)
    original = f"is a table with the delimiter {table.sheet.delimiter!r}, read as {decode(data).encoding}"
    return Contents([_table_part(clean)._replace(copy=clean.as_csv())], True, original, _opening(data))


def _workbook(sheets: list[Sheet]) -> Contents:
    tables = [find_table(sheet) for sheet in sheets]
    # A cover page or a sheet of notes has no second column or no rows, and a hidden sheet is not what people mean.
    shown = [each for each in tables if not each.sheet.is_hidden] or tables
    chosen = ([each for each in shown if len(each.names) > 1 and each.rows] or shown)[:_MOST_SHEETS]
    cleaned = {table.sheet.name: clean_table(table) for table in chosen}
    parts = [
        _table_part(clean)._replace(copy=clean.as_csv(), sheet=name * (len(chosen) > 1), source=f"sheet {quoted(name)}")
        for name, clean in cleaned.items()
    ]
    others = [each for each in tables if each.sheet.name not in cleaned]
    names = next(iter(cleaned.values())).names
    if len(chosen) > 1 and all(each.names == names for each in chosen) and all(each.names != names for each in others):
        parts.append(_combined(cleaned, names))
    left = [f"{quoted(each.sheet.name)}{' (hidden)' * each.sheet.is_hidden}" for each in others]
    return Contents(parts, True, "is a workbook", omitted=[f"Sheets with no copy: {_listed(left)}."] if left else [])


def _combined(sheets: dict[str, CleanTable], names: list[str]) -> Part:
    """One table of sheets that have the same columns, such as one for each month."""
    label = "sheet"
    while label in names:
        label += "_"
    whole = CleanTable([label, *names], [[name, *row] for name, each in sheets.items() for row in each.rows])
    for each in sheets.values():
        whole.ambiguous |= each.ambiguous
        whole.with_gaps += [name for name in each.with_gaps if name not in whole.with_gaps]
        whole.labels |= each.labels
        whole.unconverted += each.unconverted
    source = "the rows of all these sheets"
    return _table_part(whole)._replace(copy=whole.as_csv(), sheet="all sheets", source=source, is_combined=True)


def _table_part(clean: CleanTable) -> Part:
    description = f"has the columns {_listed(clean.names)}."
    if not clean.rows:
        description += " It has no rows."
    elif not clean.unconverted:
        description += " Convert numbers with float()."
    return Part(description, table=replace(clean, rows=[]))


def _text(text: str) -> str:
    lines = text[:_OPENING_BYTES].splitlines()[:3]
    may_be_csv = any(all(delimiter in line for line in lines) for delimiter in ",;\t")
    return f"is plain text{'' if may_be_csv else ', not CSV'}.{_first_lines(text)}"


def _json(text: str) -> str:
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case [dict(), *_] as items if all(isinstance(item, dict) for item in items):
                keys = dict.fromkeys(key for item in items for key in item)
                uneven = " Some lack some of the keys." * any(len(item) < len(keys) for item in items)
                return f"{LIST_OF_OBJECTS} with the keys {_listed(keys)}.{uneven}"
            case dict(whole) if whole:
                return f"holds an object with the keys {_listed(whole)}."
    return f"starts with {redact(text)[:_LONGEST_LINE]!r}."


def _listed(names: Iterable[str]) -> str:
    shown = [
        name if name.isprintable() and "," not in name and len(name) < _LONGEST_LINE else quoted(name) for name in names
    ]
    more = f" and {len(shown) - _MOST_NAMES} more" if len(shown) > _MOST_NAMES else ""
    return ", ".join(shown[:_MOST_NAMES]) + more


def _opening(data: bytes) -> str:
    with suppress(ValueError):
        return "" if is_workbook(data) else _first_lines(plain_text(data[:_OPENING_BYTES]))
    return ""


def _first_lines(text: str) -> str:
    lines = redact(text[:_OPENING_BYTES]).splitlines()[:3]
    verb = "begin with" if any(len(line) > _LONGEST_LINE for line in lines) else "are"
    return f" Its first lines {verb} {[line[:_LONGEST_LINE] for line in lines]}."
