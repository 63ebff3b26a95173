"""Finds the table in a CSV file or a workbook as people save it: under a title, above a total or a footnote."""

import re
from typing import NamedTuple

from convo.documents._cells import Row, Sheet, is_value, is_word, quoted
from convo.documents._csv import csv_sheet
from convo.documents._plain import plain_text
from convo.documents._refusals import UnreadableError
from convo.documents._table_header import column_names, header_index, holds_data, is_caption, is_units_row
from convo.documents._table_totals import find_totals, has_total_label
from convo.documents._workbooks import is_workbook, workbook_sheets

_MOST_NOTES = 5
_MARKUP = re.compile(r"\s*<(?:!doctype|\?xml|html|head|meta|table)\b", re.IGNORECASE)


class UnevenRowError(UnreadableError):
    """A row has more cells than the header, so nobody can say which column each is in."""


class Table(NamedTuple):
    sheet: Sheet
    names: list[str]  # none is empty, and no two are the same
    rows: list[Row]  # each has a cell for each name
    notes: list[str]  # every choice that was made, so that none is silent
    may_lack_header: bool  # its first row holds numbers or dates, and was taken as data


def read_sheets(data: bytes, max_bytes: int, encoding: str | None = None, delimiter: str | None = None) -> list[Sheet]:
    """The sheets of a workbook that hold something, or the one of a CSV file. Raises `UnreadableError`."""
    if is_workbook(data):
        sheets = workbook_sheets(data, max_bytes)
    elif _MARKUP.match(text := plain_text(data, [encoding] if encoding else (), strict=bool(encoding))):
        raise UnreadableError("it holds HTML or XML. Save it as CSV or XLSX")
    else:
        sheets = [csv_sheet(text, delimiter)]
    if not any(sheet.rows for sheet in sheets):
        raise UnreadableError("it is empty")
    return [sheet for sheet in sheets if sheet.rows]


def find_table(sheet: Sheet, header_line: int | None = None) -> Table:
    """`header_line` overrides the search for the header, and 0 says that there is none. Raises `ValueError`."""
    rows, place = sheet.rows, sheet.place
    index = header_index(rows) if header_line is None else _index_of(rows, header_line) if header_line else 0
    may_lack_header = header_line is None and holds_data(rows, index)
    left_out = [(row, "above the header") for row in rows[:index]]
    if may_lack_header or header_line == 0:
        names = [""] * max(len(row.cells) for row in rows[index:])
        body = _data_rows(rows[index:], Row(0, list(names), False), left_out)
    else:
        names = column_names(rows[index], rows[index - 1] if index else None)
        body = _data_rows(rows[index + 1 :], rows[index], left_out)
    totals = find_totals(body)
    left_out += [(body[at], "a total") for at in totals.certain]
    notes = _listed(
        [f"Left out {_cite(sheet, row, why)}" for row, why in sorted(left_out, key=lambda each: each[0].line)]
    )
    notes += _listed([f"Kept {_cite(sheet, body[at], 'which may be a total')}" for at in totals.doubtful])
    dropped = set(totals.certain)
    body = [row for at, row in enumerate(body) if at not in dropped]
    if long := next((row for row in body if any(cell != "" for cell in row.cells[len(names) :])), None):
        raise UnevenRowError(
            f"line {long.line} has {len(long.cells)} cells, and the header has {len(names)}. "
            "A value that holds the delimiter needs quotes"
        )
    if short := [row.line for row in body if any(names[len(row.cells) :])]:
        notes.append(f"Rows that end early, whose last values count as missing: {len(short)}, from {place} {short[0]}.")
    used = [at for at, name in enumerate(names) if name or any(row.at(at) != "" for row in body)]
    if len(used) < len(names) or any(len(row.cells) != len(names) for row in body):
        body = [row._replace(cells=[row.at(at) for at in used]) for row in body]
    distinct = _distinct([names[at] or f"column {number}" for number, at in enumerate(used, 1)])
    return Table(sheet, distinct, body, notes, may_lack_header)


def _index_of(rows: list[Row], line: int) -> int:
    if line not in (lines := [row.line for row in rows]):
        raise ValueError(f"No row starts on line {line}. Give another header_line, or 0 for no header.")
    return lines.index(line)


def _data_rows(rows: list[Row], header: Row, left_out: list[tuple[Row, str]]) -> list[Row]:
    if len(rows) > 1 and is_units_row(rows[0], rows[1]):
        left_out.append((rows[0], "units"))
        rows = rows[1:]
    end = _start_of_footer(rows) if len(header.filled or header.cells) > 1 else len(rows)
    left_out += [(row, "a footnote") for row in rows[end:]]
    left_out += [(row, "the header again") for row in rows[:end] if row.cells == header.cells]
    return [row for row in rows[:end] if row.cells != header.cells]


def _start_of_footer(rows: list[Row]) -> int:
    """Rows at the end that hold only a remark. One word may also be a row of data, so it takes a further sign."""
    footer = len(rows)
    for at in range(len(rows) - 1, 0, -1):
        row, first = rows[at], rows[0]
        is_remark = is_caption(row) and not has_total_label(row) and not is_caption(first)
        if len(row.filled) == 1 and is_word(row.filled[0]):
            if row.follows_gap or (has_total_label(rows[at - 1]) and len(rows[at - 1].filled) > 1):
                footer = at
            is_remark = is_remark or len(row.cells) == 1 or is_value(first.at(row.cells.index(row.filled[0])))
        elif not is_remark or (len(row.filled) >= len(first.filled) and not str(row.filled[0]).endswith(":")):
            break
        if is_remark and footer == at + 1:
            footer = at
    return footer


def _distinct(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for name in names:
        free = name
        while free in taken:
            repeats[name] = repeats.get(name, 1) + 1
            free = f"{name} {repeats[name]}"
        taken[free] = None
    return list(taken)


def _cite(sheet: Sheet, row: Row, why: str) -> str:
    return f"{sheet.place} {row.line}, {why}: {quoted(' | '.join(map(str, row.filled)))}."


def _listed(notes: list[str]) -> list[str]:
    more = len(notes) - _MOST_NOTES
    return notes if more <= 0 else [*notes[:_MOST_NOTES], f"The same goes for {more} more rows."]
