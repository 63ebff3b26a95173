"""Finds the table in a CSV file as people save it: under a title, among empty rows, above a total or a footnote."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from convo.tools.builtin._numbers import is_number
from convo.tools.builtin._sizes import shortened

_DELIMITERS = "\t;|,"  # the first wins a tie, since commas also occur in numbers and in prose
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_TOTAL = re.compile(r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|合计|总计|小计|合計):?", re.IGNORECASE)
_SAMPLE_ROWS = 100
_MOST_NOTES = 5


class Row(NamedTuple):
    line: int
    cells: list[str]
    follows_gap: bool

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Sheet(NamedTuple):
    names: list[str]
    rows: list[Row]
    notes: list[str]  # every choice that was made, so that none is silent


def read_csv(text: str, delimiter: str | None, header_line: int | None) -> Sheet:
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = delimiter or max(_DELIMITERS, key=lambda each: _agreement(text, each))
    if len(delimiter := delimiter.replace("\\t", "\t")) != 1:
        raise ValueError(f"delimiter must be one character, not {delimiter!r}.")
    rows = list(_rows(text, delimiter))
    if not rows:
        raise ValueError("The file is empty.")
    if header_line == 0:
        start, header = 0, [""] * max(len(row.cells) for row in rows)
    else:
        start = _header_index(rows, header_line) + 1
        header = rows[start - 1].cells
    left_out = [(row, "above the header") for row in rows[: max(start - 1, 0)]]
    body = _body(rows[start:], header, left_out)
    notes = [
        f"Left out line {row.line}, {why}: {shortened(delimiter.join(row.filled), 60)!r}"
        for row, why in sorted(left_out)[:_MOST_NOTES]
    ]
    if len(left_out) > _MOST_NOTES:
        notes.append(f"Left out {len(left_out) - _MOST_NOTES} more such lines.")
    if short := [row.line for row in body if any(header[len(row.cells) :])]:
        notes.append(f"Rows that end early, whose last values count as missing: {len(short)}, from line {short[0]}.")
    used = [at for at, name in enumerate(header) if name or any(any(row.cells[at : at + 1]) for row in body)]
    for row in body:
        row.cells[:] = [row.cells[at] if at < len(row.cells) else "" for at in used]
    return Sheet([header[at] or f"column {at + 1}" for at in used], body, notes)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold something. A quote left open would swallow the rest, so an extra line checks for that."""
    reader = csv.reader(
        io.StringIO(text.rstrip("\x1a") + "\n\0", newline=""), delimiter=delimiter, skipinitialspace=True
    )
    line, follows_gap = 1, False
    try:
        for raw in reader:
            if raw == ["\0"]:
                return
            if raw and raw[-1].endswith("\0"):
                raise csv.Error("a quote is never closed")
            if any(cells := [_unguarded(cell.strip()) for cell in raw]):
                yield Row(line, cells, follows_gap)
            line, follows_gap = reader.line_num + 1, not any(cells)
    except csv.Error as error:
        raise ValueError(f"Line {line} cannot be read as CSV: {error}.") from None


def _unguarded(cell: str) -> str:
    """Exports write ="007" to keep Excel from reading a number."""
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _agreement(text: str, delimiter: str) -> int:
    """How many of the first rows this delimiter splits into the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(ValueError):
        widths.update(len(row.cells) for row in islice(_rows(text, delimiter), _SAMPLE_ROWS))
    return max((rows for width, rows in widths.items() if width > 1), default=0)


def _header_index(rows: list[Row], header_line: int | None) -> int:
    if header_line is not None:
        if header_line not in (lines := [row.line for row in rows]):
            raise ValueError(f"No row starts on line {header_line}. Give another header_line, or 0 for no header.")
        return lines.index(header_line)
    sample = rows[:_SAMPLE_ROWS]
    [(usual, _)] = Counter(len(row.filled) for row in reversed(sample)).most_common(1)
    # A title fills fewer cells than the rows do. So may a header, by one, above a column of row labels.
    index = next(
        at for at, row in enumerate(sample) if len(row.filled) + (not row.cells[0] and len(row.filled) > 1) >= usual
    )
    numbers = [cell for cell in rows[index].filled if is_number(cell)]
    if not all(re.fullmatch(r"(?:19|20)\d\d", cell) for cell in numbers):  # a year is a fine name for a column
        raise ValueError(
            f"Line {rows[index].line} holds numbers, so it may be data and not the header. Call again with "
            f"header_line={rows[index].line} if it names the columns, or header_line=0 if no line does."
        )
    return index


def _body(rows: list[Row], header: list[str], left_out: list[tuple[Row, str]]) -> list[Row]:
    footer = end = len(rows)
    while sum(map(bool, header)) > 1 and end > 1 and len(rows[end - 1].filled) == 1:
        end -= 1
        if rows[end].follows_gap or (footer == end + 1 and len(rows[end].cells) == 1):
            footer = end
    left_out += [(row, "a footnote") for row in rows[footer:]]
    body = []
    for row in rows[:footer]:
        label, *others = row.filled
        if row.cells == header:
            left_out.append((row, "the header again"))
        elif _TOTAL.fullmatch(label) and others and all(map(is_number, others)):
            left_out.append((row, "a total"))
        elif any(row.cells[len(header) :]):
            raise ValueError(
                f"Line {row.line} has {len(row.cells)} cells, and the header has {len(header)}. A value that holds "
                "the delimiter needs quotes. If the file is right, call again with delimiter or header_line."
            )
        else:
            body.append(row)
    return body
