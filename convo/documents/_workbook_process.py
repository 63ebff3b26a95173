"""A program that takes a workbook on stdin, and prints each sheet's title and then its rows, as lines of JSON.

calamine holds a sheet as a full rectangle, and aborts the process if that does not fit. One stray cell in a far corner
is enough, so it gets a process of its own. This file imports nothing from convo, to start quickly.
"""

import datetime
import io
import json
import sys
from collections.abc import Iterator
from contextlib import suppress

DAMAGED, TOO_LARGE = 10, 11

_EXCEL_DIGITS = 15
_BASE_MEMORY = 512 * 1024 * 1024
_MEMORY_PER_BYTE = 20
_BYTES_PER_CELL = 3  # what an empty one takes in the output


def _main(max_bytes: int) -> int:
    from python_calamine import CalamineError

    with suppress(ImportError, ValueError):  # Windows has no such limits, and macOS may refuse this one
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (_BASE_MEMORY + _MEMORY_PER_BYTE * max_bytes,) * 2)
    try:
        for record in _records(sys.stdin.buffer.read(), max_bytes // _BYTES_PER_CELL):
            line = json.dumps(record, separators=(",", ":"))
            if (max_bytes := max_bytes - len(line)) < 0:
                return TOO_LARGE
            print(line)
    except CalamineError as error:
        return TOO_LARGE if "Cell limit" in str(error) else DAMAGED
    except MemoryError:
        return TOO_LARGE
    return 0


def _records(data: bytes, most_cells: int) -> Iterator[object]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for about in workbook.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        yield {"name": about.name, "is_hidden": about.visible != SheetVisibleEnum.Visible}
        sheet = workbook.get_sheet_by_name(about.name)
        if sheet.height * sheet.width > most_cells:
            raise MemoryError
        top, left = sheet.start or (0, 0)
        rows = sheet.to_python()
        for (first, column), (last, last_column) in sheet.merged_cell_ranges or ():
            # A label merged down a column belongs to each of those rows. A number would be counted twice.
            if column == last_column and 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
                label = rows[first - top][column - left]
                for row in rows[first - top + 1 : last - top + 1] if not isinstance(label, int | float) else ():
                    row[column - left] = label
        for number, row in enumerate(rows, top + 1):
            if any(cell != "" for cell in row):
                yield [number, *map(_plain, row)]


def _plain(cell: object) -> str | int | float:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):  # as Excel shows it: 0.3, where the file has 0.30000000000000004
        return int(cell) if cell.is_integer() and abs(cell) < 10**_EXCEL_DIGITS else float(f"{cell:.{_EXCEL_DIGITS}g}")
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return cell if isinstance(cell, int) else str(cell)


if __name__ == "__main__":
    sys.exit(_main(int(sys.argv[1])))
