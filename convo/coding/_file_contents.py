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
from convo.documents._clean_table import CleanTable, as_text, clean_table
from convo.documents._combined_sheets import combined, periods
from convo.documents._plain import plain_decoded, plain_text
from convo.documents._tables import Table, find_table, read_sheets, text_sheet
from convo.documents._workbooks import TooManyCellsError, is_workbook
from convo.runtime._limits import KB, limits, past_limit
from convo.runtime._secrets import redact
from convo.runtime._text import Decoded

LIST_OF_OBJECTS = "holds a list of objects"

_TEXT_SUFFIXES = (".txt", ".log", ".json", ".jsonl")
_MOST_NAMES = 40
_LONGEST_LINE = 100
_OPENING_BYTES = 64 * KB


class Part(NamedTuple):
    """A file, or one sheet of it."""

    description: str  # follows its name, as in "has the columns ..."
    copy: bytes = b""  # empty if the original can be read as it is
    path: str = ""  # of the copy, once that is saved
    sheets: tuple[str, ...] = ()  # of a workbook, that it comes from
    table: CleanTable | None = None  # with its rows only if it may yet be combined with others


class Contents(NamedTuple):
    parts: list[Part]
    is_table: bool = False
    original: str = ""  # why it needs a copy, as in "is a workbook"
    opening: str = ""  # its first lines, to go by if the copy cannot be saved
    sheets: Sequence[Sheet] = ()  # all of a workbook, without their rows
    is_encoding_guessed: bool = False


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
    if is_workbook(data):
        return _workbook(read_sheets(data, max_bytes))
    text, _ = decoded = plain_decoded(data)
    copy = text.encode(errors="replace")
    if suffix not in _TEXT_SUFFIXES:
        return _csv(find_table(text_sheet(text)), decoded, is_utf_8=copy == data)
    if suffix == ".txt":  # Excel gives this name to what it saves with tabs
        with suppress(ValueError):
            if _is_regular(table := find_table(text_sheet(text))):
                return _csv(table, decoded, is_utf_8=copy == data)
    description = _json(text) if suffix == ".json" else _text(text)
    part = Part(description if text.strip() else "is empty.", b"" if copy == data else copy)
    return Contents([part], original=f"is text, {_read_as(decoded)}", opening=_first_lines(text))


def _read_as(decoded: Decoded) -> str:
    return f"read as {decoded.encoding}{'' if decoded.is_unicode else ' (a guess: letters outside ASCII may be wrong)'}"


def _is_regular(table: Table) -> bool:
    """Prose and logs have commas too."""
    if table.may_lack_header or len(table.names) < 2 or 2 * len(table.rows) < len(table.sheet.rows):
        return False
    is_even = len({len(row.cells) for row in table.sheet.rows[-len(table.rows) :]}) == 1
    return is_even and (table.sheet.delimiter == "\t" or any(map(is_value, table.rows[0].cells)))


def _csv(table: Table, decoded: Decoded, *, is_utf_8: bool) -> Contents:
    clean = clean_table(table)
    if is_utf_8 and clean.is_same_as(decoded.text):
        return Contents([Part(_columns(clean, clean.names), table=replace(clean, rows=[]))], is_table=True)
    original = f"is a table with the delimiter {table.sheet.delimiter!r}, {_read_as(decoded)}"
    return Contents(
        [_copied(clean)], True, original, _first_lines(decoded.text), is_encoding_guessed=not decoded.is_unicode
    )


def _workbook(sheets: list[Sheet]) -> Contents:
    tables = [find_table(sheet) for sheet in sheets]
    # A cover page or a sheet of notes has no second column or no rows, and a hidden sheet is not what people mean.
    shown = [each for each in tables if not each.sheet.is_hidden] or tables
    chosen = [each for each in shown if len(each.names) > 1 and each.rows] or shown
    parts = [_copied(clean_table(table), table.sheet.name, keeps_rows=len(chosen) > 1) for table in chosen]
    series = periods(table.sheet.name for table in chosen)
    if whole := combined_part([part for part in parts if part.sheets[0] in series]):
        parts.append(whole)
    return Contents(parts, True, "is a workbook", sheets=[sheet._replace(rows=[]) for sheet in sheets])


def combined_part(parts: list[Part]) -> Part | None:
    """One part from those of single sheets, if they can be combined."""
    tables = {part.sheets[0]: part.table for part in parts if part.table}
    whole = combined(tables)
    return _copied(whole, *tables) if whole else None


def other_sheets(contents: Contents, parts: Iterable[Part]) -> str:
    """A list of the sheets that are in none of `parts`."""
    used = {name for part in parts for name in part.sheets}
    others = [sheet for sheet in contents.sheets if sheet.name not in used]
    return _first_few([f"{quoted(sheet.name)}{' (hidden)' * sheet.is_hidden}" for sheet in others])


def source_of(part: Part) -> str:
    """The sheets that it comes from, in words."""
    return f"{'sheet' if len(part.sheets) == 1 else 'the rows of sheets'} {_first_few([*map(quoted, part.sheets)])}"


def _copied(clean: CleanTable, *sheets: str, keeps_rows: bool = False) -> Part:
    table = replace(clean, rows=clean.rows if keeps_rows else [], notes=[*clean.notes, *clean.escapes()])
    return Part(_columns(clean, map(as_text, clean.names)), clean.as_csv(), sheets=sheets, table=table)


def _columns(clean: CleanTable, names: Iterable[str]) -> str:
    description = f"{'may have' if clean.is_header_in_doubt else 'has'} the columns {_listed(names)}."
    if not clean.rows:
        return f"{description} It has no rows."
    return description if clean.unconverted else f"{description} Convert numbers with float()."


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
    return _first_few(shown)


def _first_few(shown: list[str]) -> str:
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
