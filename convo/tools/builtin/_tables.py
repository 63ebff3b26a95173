"""The tool that describes a table, column by column, from a CSV file, a workbook or a SQLite database."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import accumulate, chain
from pathlib import Path
from typing import Literal

from convo.documents._cells import Sheet, quoted
from convo.documents._columns import Column, Reading, columns_of, units_of
from convo.documents._dates import Date
from convo.documents._numbers import Number, written
from convo.documents._refusals import naming
from convo.documents._tables import UnevenRowError, find_table, read_sheets
from convo.documents._workbooks import WORKBOOK_KINDS, TooManyCellsError
from convo.runtime._errors import ConfigError, LimitError
from convo.runtime._limits import MB
from convo.tools._tool import Tool
from convo.tools.builtin._files import Folder, StrPath
from convo.tools.builtin._sizes import check_limits, lines_that_fit, max_result_bytes, truncate

_COMMON_VALUES_SHOWN = 5

_TABLE_KINDS = ("csv", "tsv", "txt", *WORKBOOK_KINDS)
_WHAT_IS_DESCRIBED = "its rows, and each column's type, missing values, and range, sum and mean or most common values"


def table_tool(source: StrPath, *, max_bytes: int = 20 * MB, timeout: float = 30) -> Tool:
    """Make the tool `describe_table`, for the CSV files and workbooks in a folder, or the tables of a SQLite file.

    Each sheet of a workbook is described in turn. The model can override what is detected with `delimiter`,
    `header_line` and `encoding`. `std` is the sample standard deviation. In a CSV file, a spreadsheet's day numbers are
    read as numbers.

    - If no other value in the column settles what `1,234` or `1.234` means, there are no statistics. The result names
      the line, and asks for `decimal`.
    - If none settles what `01/02/2024` means, there is no range of dates, and the result says why.
    - A column with several currencies or units has no statistics.
    - A few words among numbers are left out and counted, with the line of the first.
    - Numbers in the header, too many cells in a row or an unclosed quote give an error that names the line.

    Args:
        source: The folder, or the SQLite file.
        max_bytes: A larger table is refused, never sampled. The default is 20 MB.
        timeout: For reading a database, in seconds.

    Raises:
        ConfigError: If `source` is neither a folder nor a SQLite file, or a limit is not above 0.
    """
    check_limits(max_bytes=max_bytes, timeout=timeout)
    path = Path(source).expanduser()
    if path.suffix.lower()[1:] in _TABLE_KINDS and not path.is_dir():
        raise ConfigError(f"table_tool takes the folder that holds {path.name}, and the model names the file.")
    if not path.exists() and not path.suffix:
        raise ConfigError(f"There is no folder or database at {path}. Give a folder of CSV files, or a SQLite file.")
    return _folder_tool(Folder(path), max_bytes) if path.is_dir() else _database_tool(path, max_bytes, timeout)


def _folder_tool(folder: Folder, max_bytes: int) -> Tool:
    def describe_table(
        path: str,
        decimal: Literal[".", ","] | None = None,
        delimiter: str | None = None,
        header_line: int | None = None,
        encoding: str | None = None,
    ) -> str:
        """Describe a file.

        Args:
            path: The file, relative to the top folder.
            decimal: The decimal mark, if numbers such as 1,234 leave it in doubt.
            delimiter: The character between cells, if the wrong one was found.
            header_line: The line that names the columns, from 1, if the wrong one was found. 0 if none does.
            encoding: Needed only if the file is not Unicode.
        """
        data = folder.read_bytes(path, max_bytes)
        with naming(path):
            try:
                sheets = read_sheets(data, max_bytes, encoding, delimiter)
                first, *others = (_describe_sheet(sheet, header_line, decimal, len(sheets)) for sheet in sheets)
            except TooManyCellsError:
                raise LimitError(f"unpacked, it is past this tool's limit of {max_bytes:,} bytes (max_bytes)") from None
            except UnevenRowError as error:
                raise UnevenRowError(
                    f"{error}. If the file is right, call again with delimiter or header_line"
                ) from None
        kept, more = lines_that_fit(others, max_result_bytes() - len(first.encode(errors="replace")))
        return "\n".join([first, *kept, *[f"[Cut after {len(kept) + 1} of {len(sheets)} sheets.]"] * more])

    # A tool's description and parameters are part of each request in a journal, so stored runs need them as they are.
    return Tool(describe_table, description=f"Describe a CSV file: {_WHAT_IS_DESCRIBED}.", idempotent=True)


def _describe_sheet(sheet: Sheet, header_line: int | None, decimal: str | None, sheets: int) -> str:
    table = find_table(sheet, header_line)
    title = f"Sheet {quoted(sheet.name)}{' (hidden)' * sheet.is_hidden}:\n" if sheet.name else ""
    if table.may_lack_header:
        line = table.rows[0].line
        doubt = (
            f"{sheet.place.capitalize()} {line} holds numbers or dates, so it may be data and not the header. "
            f"Call again with header_line={line} if it names the columns, or header_line=0 if no line does."
        )
        if sheets == 1:
            raise ValueError(doubt)
        return title + doubt
    rows = [(row.line, row.cells) for row in table.rows]
    return title + _describe_rows(table.names, rows, decimal, sheet.place, table.notes)


def _database_tool(path: Path, max_bytes: int, timeout: float) -> Tool:
    from convo.tools.builtin._database import Database

    database = Database(path, timeout)

    def describe_table(table: str, decimal: Literal[".", ","] | None = None) -> str:
        """Describe a table.

        Args:
            table: The name of a table or a view, or a SELECT statement.
            decimal: The decimal mark of numbers that are stored as text, if such as 1,234 leave it in doubt.
        """
        tables = database.tables()
        if table.lower() in map(str.lower, tables):
            table = 'SELECT * FROM "{}"'.format(table.replace('"', '""'))
        elif table.isidentifier():
            raise ValueError(f"There is no table {table}. There are: {truncate(', '.join(tables), 1_000)}.")
        with database.query(table) as rows:
            names = [column[0] for column in rows.description]
            return _describe_rows(names, enumerate(_limit_rows(max_bytes, rows), 1), decimal, "row")

    names = truncate(", ".join(database.tables()), 1_000)
    description = (
        f"Describe a table of the database, or the result of a query: {_WHAT_IS_DESCRIBED}. The tables: {names}."
    )
    return Tool(describe_table, description=description, idempotent=True)


def _limit_rows(max_bytes: int, rows: Iterable[Sequence[object]]) -> Iterator[Sequence[object]]:
    size = 0
    for row in rows:
        size += sum(len(cell) + 1 if isinstance(cell, str | bytes) else 8 for cell in row)
        if size > max_bytes:
            raise LimitError(f"The rows are past this tool's limit of {max_bytes:,} bytes (max_bytes). Select fewer.")
        yield row


def _describe_rows(
    names: list[str],
    rows: Iterable[tuple[int, Sequence[object]]],
    decimal: str | None,
    place: str,
    notes: Sequence[str] = (),
) -> str:
    columns = columns_of(names, rows, place)
    count = columns[0].counts.total() + columns[0].empty
    opening = "\n".join([f"Rows: {count}. Columns: {len(columns)}.", *notes])
    lines, more = lines_that_fit(chain([opening], (_describe_column(column, decimal) for column in columns)))
    if more:
        lines.append(f"[Cut after {max(len(lines) - 1, 0)} of {len(columns)} columns.]")
    return "\n".join(lines)


def _describe_column(column: Column, decimal: str | None) -> str:
    """Summarise a column in one line. Values that could be read in two ways are reported, and get no statistics."""
    if numbers := column.numbers(decimal):
        summary, missing = _describe_numbers(column, numbers), numbers.missing
    elif dates := column.dates():
        summary, missing = _describe_dates(column, dates), dates.missing
    else:
        summary, missing = _describe_text(column), column.empty
    return f"{quoted(column.name)}: {summary}; missing {missing}"


def _describe_numbers(column: Column, reading: Reading[Number]) -> str:
    if reading.ambiguity:
        return f'ambiguous numbers, so no statistics: {reading.ambiguity}. Call again with decimal="." or decimal=","'
    if mixed := column.mixed_units(reading):
        return f"{mixed}, so no statistics"
    unit = "".join(f" in {unit}" for unit in units_of(reading))
    return f"numbers{unit}; {_statistics(column, reading)}{_left_out(column, reading.unread, 'numbers')}"


def _statistics(column: Column, reading: Reading[Number]) -> str:
    ordered = sorted((number.value, column.counts[cell]) for cell, number in reading.values.items())
    ranks = list(accumulate(times for _, times in ordered))
    count = ranks[-1]
    total = sum((value * times for value, times in ordered), Decimal())
    mean = total / count
    low, high = (ordered[bisect_right(ranks, rank)][0] for rank in ((count - 1) // 2, count // 2))
    figures = {"min": ordered[0][0], "median": (low + high) / 2, "max": ordered[-1][0], "sum": total, "mean": mean}
    if count > 1:
        squares = sum(((value - mean) ** 2 * times for value, times in ordered), Decimal())
        figures["std"] = (squares / (count - 1)).sqrt()
    return ", ".join(f"{name} {written(value)}" for name, value in figures.items())


def _describe_dates(column: Column, reading: Reading[Date]) -> str:
    if reading.ambiguity:
        return f"ambiguous dates, so no range: {reading.ambiguity}"
    days = {value.day for value in reading.values.values()}
    left_out = _left_out(column, reading.unread, "dates")
    return f"dates; from {min(days)} to {max(days)}, {len(days)} distinct days{left_out}"


def _left_out(column: Column, cells: list[object], kind: str) -> str:
    return f"; left out {column.count(cells)} that are not {kind} ({column.cite(cells[0])})" if cells else ""


def _describe_text(column: Column) -> str:
    if not column.counts:
        return "empty"
    commonest = ", ".join(
        f"{quoted(cell)} ({times})" for cell, times in column.counts.most_common(_COMMON_VALUES_SHOWN)
    )
    summary = f"text; {len(column.counts)} distinct; most common {commonest}"
    if groups := column.spellings():
        return f"{summary}; spellings vary, and count apart, as in {quoted(groups[0][0])} and {quoted(groups[0][1])}"
    return summary
