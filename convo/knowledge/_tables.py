"""A CSV file as lines that name their columns, so that a passage from the middle of it makes sense alone."""

import csv
import io
import re
from collections import Counter
from itertools import islice, zip_longest

_DELIMITERS = "\t;,|"  # on a tie the rarer one wins, since a comma may be a decimal mark
_SAMPLE_CHARACTERS = 64_000
_SAMPLE_ROWS = 50


def table_text(text: str) -> str:
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's own way to say it
        text, delimiter = text[hint.end() :], hint[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _regularity(_rows(text[:_SAMPLE_CHARACTERS], each)))
    rows = _rows(text, delimiter)
    # Titles and notes above the table reach less far to the right than its header and its rows do.
    widths = [max(column for column, cell in enumerate(row) if cell) for row in rows[:_SAMPLE_ROWS]]
    usual = max(widths, key=lambda width: (width > 0, widths.count(width), width), default=0)
    start = next((number for number, width in enumerate(widths) if width >= usual), 0)
    lines = [" | ".join(filter(None, row)) for row in rows[: start + 1]]
    for row in rows[start + 1 :]:
        cells = zip_longest(rows[start], row, fillvalue="")
        lines.append(" | ".join(f"{name}: {value}" if name else value for name, value in cells if value))
    return "\n".join(lines)


def _rows(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [cells for row in reader if any(cells := [" ".join(cell.split()) for cell in row])]


def _regularity(rows: list[list[str]]) -> int:
    """How many rows agree on having some number of columns, above one."""
    return max(Counter(len(row) for row in islice(rows, _SAMPLE_ROWS) if len(row) > 1).values(), default=0)
