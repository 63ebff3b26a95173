"""Finds the table in a CSV file or a workbook as people save it: under a title, above a total or a footnote.

It goes by content, so a CSV file that is called .xls is read, and a web page or a PDF that is called .csv is refused.
So is a CSV file with an unclosed quote, or with a row that has too many cells. Excel's `sep=` line is heeded.

Where the header's place holds numbers or dates, a clean copy takes that row as data and says so, and the table tool
asks for `header_line`.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from convo.documents._cells import Row, Sheet, is_value, is_word, quoted
from convo.documents._csv import csv_sheet
from convo.documents._plain import plain_text
from convo.documents._refusals import UnreadableError
from convo.documents._table_header import (
    column_names,
    header_index,
    holds_data,
    is_caption,
    is_units_row,
    may_be_header,
    rival_header,
)
from convo.documents._table_totals import find_totals, has_total_label
from convo.documents._workbooks import is_workbook, workbook_sheets

_MOST_NOTES = 5
_OTHER_FORMATS = {
    "HTML or XML": re.compile(r"\s*<(?:!doctype|\?xml|html|head|meta|table)\b", re.IGNORECASE),
    "JSON": re.compile(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:'),
    "RTF": re.compile(r"\{\\rtf"),
    "PostScript": re.compile(r"%!PS"),
}


class UnevenRowError(UnreadableError):
    """A row has more cells than the header, so nobody can say which column each is in."""


class Table(NamedTuple):
    sheet: Sheet
    names: list[str]  # none is empty, and no two are the same
    rows: list[Row]  # each has a cell for each name
    notes: list[str]  # every choice that was made, so that none is silent
    may_lack_header: bool  # its first row holds numbers or dates, and was taken as data
    doubts: list[str]  # those of the notes that may change any answer
    is_header_in_doubt: bool
    possible_totals: list[Row]  # which were kept
    units: dict[str, str]  # by column, from a row of units


def read_sheets(data: bytes, max_bytes: int, encoding: str | None = None, delimiter: str | None = None) -> list[Sheet]:
    """The sheets of a workbook that hold something, or the one of a CSV file. Raises `UnreadableError`."""
    if is_workbook(data):
        return _not_empty(workbook_sheets(data, max_bytes))
    return [text_sheet(plain_text(data, [encoding] if encoding else (), strict=bool(encoding)), delimiter)]


def text_sheet(text: str, delimiter: str | None = None) -> Sheet:
    """The same for a CSV file that is decoded already."""
    for name, start in _OTHER_FORMATS.items():
        if start.match(text):
            raise UnreadableError(f"it holds {name}. Save it as CSV or XLSX")
    return _not_empty([csv_sheet(text, delimiter)])[0]


def _not_empty(sheets: list[Sheet]) -> list[Sheet]:
    if filled := [sheet for sheet in sheets if sheet.rows]:
        return filled
    if any(sheet.uncalculated for sheet in sheets):
        raise UnreadableError("it holds only formulas that were never calculated. Open it in a spreadsheet and save it")
    raise UnreadableError("it is empty")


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
    rival = rival_header(rows, index) if header_line is None and not may_lack_header else None
    possible_totals = [body[at] for at in totals.doubtful]
    doubts = _doubts(sheet, rows[index], rival, body, possible_totals)
    notes += doubts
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
    units_rows = [row for row, why in left_out if why == "units"]
    units = {name: str(row.at(at)) for row in units_rows for name, at in zip(distinct, used, strict=True)}
    return Table(sheet, distinct, body, notes, may_lack_header, doubts, rival is not None, possible_totals, units)


def _doubts(sheet: Sheet, header: Row, rival: Row | None, body: list[Row], possible_totals: list[Row]) -> list[str]:
    doubts = []
    if rival:
        doubts.append(
            f"Two rows could be the header. Took {_cite(sheet, header, 'which reads')} "
            f"The other is {_cite(sheet, rival, 'which reads')}"
        )
    headers = [row for row, below in pairwise(body) if row.follows_gap and row != rival and may_be_header(row, below)]
    doubts += _listed([f"Kept {_cite(sheet, row, 'which may be the header of another table')}" for row in headers])
    doubts += _listed([f"Kept {_cite(sheet, row, 'which may be a total')}" for row in possible_totals])
    if sheet.uncalculated:
        doubts.append(
            f"Formulas, as in {sheet.uncalculated}, may never have been calculated: "
            "their saved results are missing, or are all 0."
        )
    return doubts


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
