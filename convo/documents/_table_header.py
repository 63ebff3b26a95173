"""Finds the row that names a table's columns, below any title or details of the export."""

import re
from collections import Counter
from itertools import pairwise

from convo.documents._cells import Cell, Row, is_placeholder, is_value, is_word
from convo.documents._dates import is_date
from convo.documents._numbers import is_number, is_unit

_SAMPLE_ROWS = 100
_MOST_ROWS_ABOVE = 30
_YEAR = re.compile(r"(?:19|20)\d\d")
_TITLE = re.compile(r"\w (?:report|export|statement|overview)$", re.IGNORECASE)
_CAPTION = re.compile(
    r"[#*©] |```|[^:]{1,30}:(?: |$)|page \d|end of |\d+ (?:rows|records)\b"
    r"|(?:\w+ )?(?:exported|generated|printed|created) (?:on|by|at|from|with)\b",
    re.IGNORECASE,
)


def header_index(rows: list[Row]) -> int:
    """The row that opens the table. `holds_data` says whether it can be a header."""
    sample = rows[:_SAMPLE_ROWS]
    widths = Counter(len(row.filled) for row in sample)
    # Titles and footnotes, of one cell each, may outnumber the rows of a short table.
    usual = max(widths, key=lambda width: (widths[width] / (4 if width == 1 else 1), width))
    # A title fills fewer cells than the rows do. So may a header, by one, above a column of row labels.
    index = next(at for at, row in enumerate(sample) if _width(row) >= usual)
    for at in range(index + 1, min(len(sample) - 1, _MOST_ROWS_ABOVE)):
        if _starts_anew(sample[index:at], sample[at], sample[at + 1]):
            index = at
    return index - 1 if index and _is_header_with_gaps(rows, index - 1, usual) else index


def rival_header(rows: list[Row], index: int) -> Row | None:
    """Another row that could as well be the header as the one at `index`."""
    header, after = rows[index], rows[index + 1 : index + _SAMPLE_ROWS]
    for row, below in pairwise(rows[: index + 1]):
        if len(row.filled) < 2 or not all(map(is_word, row.filled)) or is_caption(row):
            continue
        if below is not header:
            if len(below.filled) >= len(row.filled) - 1 and _names_over_values(row, below):
                return row  # of another table, or only a list of the export's details
        elif not header.follows_gap and len(row.filled) >= len(header.filled) - 1 and not _has_repeats(header):
            return row
    if len(after) > 1 and may_be_header(after[0], after[1]) and not is_units_row(after[0], after[1]):
        names = _names_over_values(after[0], after[1])
        if after[0].cells != header.cells and not any(names.intersection(row.cells) for row in after[1:]):
            return after[0]  # a word that recurs, such as "pending", is data
    return None


def may_be_header(row: Row, below: Row) -> bool:
    return len(row.filled) > 1 and all(map(is_word, row.filled)) and bool(_names_over_values(row, below))


def holds_data(rows: list[Row], index: int) -> bool:
    """Whether a row has values where a header has names. A year or a date is a fine name for a column of others."""
    below = rows[index + 1 : index + _SAMPLE_ROWS]
    for column, cell in enumerate(rows[index].cells):
        others = [row.at(column) for row in below if row.at(column) != ""]
        if _is_year(cell):
            if others and all(map(_is_year, others)):
                return True
        elif is_number(cell) or (is_date(cell) and any(map(is_date, others))):
            return True
    return False


def column_names(header: Row, above: Row | None) -> list[str]:
    """One for each cell. A row of group names just above fills the gaps, and tells apart names that repeat."""
    names = [" ".join(str(cell).split()) for cell in header.cells]
    if above is None or header.follows_gap or len(above.filled) < 2 or is_caption(above):
        return names
    counts, group = Counter(names), ""
    for column, name in enumerate(names):
        own = " ".join(str(above.at(column)).split())
        group = own or group
        names[column] = own if not name else f"{group} {name}".strip() if counts[name] > 1 else name
    return names


def is_caption(row: Row) -> bool:
    """Whether it reads like "Source: the till" or "# Exported on Monday"."""
    return len(row.filled) <= 2 and _CAPTION.match(str(row.filled[0])) is not None


def is_units_row(row: Row, below: Row) -> bool:
    units = [column for column, cell in enumerate(row.cells) if cell != "" and not is_placeholder(cell)]
    return all(is_unit(str(row.at(at))) for at in units) and any(is_number(below.at(at)) for at in units)


def _is_header_with_gaps(rows: list[Row], index: int, usual: int) -> bool:
    """Whether this row is the header, although it leaves some columns without a name."""
    row, below = rows[index : index + 2]
    if 2 * len(row.filled) <= usual or holds_data(rows, index) or is_caption(row):
        return False
    is_all_text = not any(is_value(cell) for each in rows[index : index + _SAMPLE_ROWS] for cell in each.cells)
    return holds_data(rows, index + 1) or (is_all_text and not below.follows_gap and len(row.filled) == usual - 1)


def _starts_anew(above: list[Row], row: Row, below: Row) -> bool:
    """Whether `row` is the real header, although the rows above it are as wide as the table's usual row."""
    names_over_values = _names_over_values(row, below)
    if not names_over_values or any(map(is_value, row.filled)) or row.cells == above[0].cells:
        return False
    widest = max(map(_width, above))
    if _width(row) < widest or is_units_row(row, below):
        return False
    if len(above) > 2 and all(map(is_word, above[0].filled)) and all(is_value(each.filled[-1]) for each in above[1:]):
        return False  # they are a table already
    if widest == 1 or (widest == 2 and (row.follows_gap or is_caption(above[0]))):
        return True
    if len(above) == 1 and _TITLE.search(str(above[0].filled[0])):
        return True
    # Or it is the lower half of a header, whose upper half has gaps or repeats the names of groups.
    return _width(row) > widest or (len(above) == 1 and len(names_over_values) > 1 and _has_repeats(above[0]))


def _names_over_values(row: Row, below: Row) -> set[Cell]:
    return {cell for at, cell in enumerate(row.cells) if is_word(cell) and is_value(below.at(at))}


def _has_repeats(row: Row) -> bool:
    return len(set(row.filled)) < len(row.filled)


def _width(row: Row) -> int:
    return len(row.filled) + (row.cells[0] == "" and len(row.filled) > 1 and all(map(_may_be_name, row.filled)))


def _may_be_name(cell: Cell) -> bool:
    return not is_number(cell) or _is_year(cell)


def _is_year(cell: Cell) -> bool:
    return _YEAR.fullmatch(str(cell)) is not None
