"""A table as lines that name their columns, so that a passage from the middle of it makes sense alone."""

from collections.abc import Iterator
from itertools import zip_longest

from convo.documents._cells import Sheet
from convo.documents._csv import csv_sheet
from convo.documents._table_header import column_names, header_index, holds_data
from convo.documents._workbooks import TooManyCellsError, workbook_sheets
from convo.runtime._limits import limits, past_limit


def csv_text(text: str) -> str:
    """Every cell as it was written, titles and totals included."""
    try:
        return "\n".join(_lines(csv_sheet(text)))
    except ValueError:  # its words are still worth finding
        return text


def workbook_text(data: bytes) -> str:
    """The same for each sheet, under its name."""
    try:
        sheets = workbook_sheets(data, limits.document_bytes)
    except TooManyCellsError:
        raise past_limit("its unpacked size", "document_bytes") from None
    return "\n\n".join("\n".join([f"Sheet: {sheet.name}", *_lines(sheet)]) for sheet in sheets if sheet.rows)


def _lines(sheet: Sheet) -> Iterator[str]:
    if not (rows := sheet.rows):
        return
    index = header_index(rows)
    names = [] if holds_data(rows, index) else column_names(rows[index], rows[index - 1] if index else None)
    for at, row in enumerate(rows):
        cells = zip_longest(names if at > index else (), row.cells, fillvalue="")
        yield " ".join(
            " | ".join(f"{name}: {cell}" if name else str(cell) for name, cell in cells if cell != "").split()
        )
