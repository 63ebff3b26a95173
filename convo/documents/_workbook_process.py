"""A program that takes a workbook on stdin, and prints each sheet's title and then its rows, as lines of JSON.

calamine holds a sheet as a full rectangle, and aborts the process if that does not fit. One stray cell in a far corner
is enough, so it gets a process of its own. This file imports nothing from convo, to start quickly.
"""

import datetime
import io
import json
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

DAMAGED, TOO_LARGE = 10, 11

_EXCEL_DIGITS = 15
_BASE_MEMORY = 512 * 1024 * 1024
_MEMORY_PER_BYTE = 20
_BYTES_PER_CELL = 3  # what an empty one takes in the output
_FORMULA_TAG = re.compile(rb"[<:]f[ >/]")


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
    except (zipfile.BadZipFile, ElementTree.ParseError):
        return DAMAGED
    except MemoryError:
        return TOO_LARGE
    return 0


def _records(data: bytes, most_cells: int) -> Iterator[object]:
    from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    uncalculated = dict(_uncalculated_formulas(data))
    for about in workbook.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        is_hidden = about.visible != SheetVisibleEnum.Visible
        yield {"name": about.name, "is_hidden": is_hidden, "uncalculated": uncalculated.get(about.name, "")}
        try:
            sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=True)
            merged = sheet.merged_cell_ranges or []
        except MergedCellsNotSupported:  # in an ODS file
            sheet, merged = workbook.get_sheet_by_name(about.name, load_merged_cells=False), []
        if sheet.height * sheet.width > most_cells:
            raise MemoryError
        top, left = sheet.start or (0, 0)
        rows: list[list[object]] = [list(row) for row in sheet.to_python()]
        for (first, column), (last, last_column) in merged:
            # Text that is merged down a column is repeated in a list, since only the caller can tell if it is a number.
            if column == last_column and 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
                label = rows[first - top][column - left]
                for row in rows[first - top + 1 : last - top + 1] if not isinstance(label, int | float) else ():
                    row[column - left] = [label]
        for number, row in enumerate(rows, top + 1):
            if any(cell != "" for cell in row):
                yield [number, *map(_plain, row)]


def _uncalculated_formulas(data: bytes) -> Iterator[tuple[str, str]]:
    """The name of each sheet of an XLSX file that has one, and its address. calamine gives no formulas."""
    if not data.startswith(b"PK"):
        return
    archive = zipfile.ZipFile(io.BytesIO(data))
    parts = {name.lower(): name for name in archive.namelist()}
    book, links = parts.get("xl/workbook.xml"), parts.get("xl/_rels/workbook.xml.rels")
    if not book or not links:
        return
    targets = {link.get("Id"): link.get("Target", "") for link in ElementTree.fromstring(archive.read(links))}
    for sheet in ElementTree.fromstring(archive.read(book)).iterfind("{*}sheets/{*}sheet"):
        target = next((targets.get(value, "") for key, value in sheet.items() if key.endswith("}id")), "")
        if part := parts.get((target[1:] if target.startswith("/") else f"xl/{target}").lower()):
            yield sheet.get("name", ""), _first_uncalculated(archive.read(part))


def _first_uncalculated(sheet: bytes) -> str:
    """Libraries that write workbooks do not calculate. Some save no result, and others 0 for every formula."""
    if not _FORMULA_TAG.search(sheet):
        return ""
    first, are_all_zero = "", True
    for _, element in ElementTree.iterparse(io.BytesIO(sheet)):
        tag = element.tag.rpartition("}")[2]
        if tag == "c" and element.find("{*}f") is not None:
            address: str = element.get("r", "a cell")
            result = element.findtext("{*}v")
            is_text = element.get("t") == "inlineStr" or (element.get("t") == "str" and result is not None)
            if not result and not is_text:
                return address
            first, are_all_zero = first or address, are_all_zero and result == "0"
        elif tag == "row":
            element.clear()
    return first if are_all_zero else ""


def _plain(cell: object) -> object:
    if isinstance(cell, list):
        return [_plain(cell[0])]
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
