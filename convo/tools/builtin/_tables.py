"""The tool that describes a table: of a CSV file, or of a SQLite database."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal

from convo.runtime._errors import ConfigError, LimitError
from convo.runtime._limits import MB
from convo.tools._tool import Tool
from convo.tools.builtin._columns import Column
from convo.tools.builtin._csv import read_csv
from convo.tools.builtin._folder import Folder, StrPath
from convo.tools.builtin._sizes import check_limits, fitting, shortened

_CSV_SUFFIXES = (".csv", ".tsv", ".txt")
_FIGURES = "its rows, and each column's type, missing values, and range, sum and mean or most common values"


def table_tool(source: StrPath, *, max_bytes: int = 20 * MB, timeout: float = 30) -> Tool:
    """`describe_table`, for the CSV files in a folder, or for the tables and queries of a SQLite file.

    A table past `max_bytes` is refused, never sampled. `timeout` is for reading a database, in seconds.
    """
    check_limits(max_bytes=max_bytes, timeout=timeout)
    path = Path(source).expanduser()
    if path.suffix.lower() in _CSV_SUFFIXES and not path.is_dir():
        raise ConfigError(f"table_tool takes the folder that holds {path.name}, and the model names the file.")
    if not path.exists() and not path.suffix:
        raise ConfigError(f"There is no folder or database at {path}. Give a folder of CSV files, or a SQLite file.")
    return _for_folder(Folder(path), max_bytes) if path.is_dir() else _for_database(path, max_bytes, timeout)


def _for_folder(folder: Folder, max_bytes: int) -> Tool:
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
        sheet = read_csv(folder.read_text(path, encoding, max_bytes), delimiter, header_line)
        return _description(sheet.names, ((row.line, row.cells) for row in sheet.rows), decimal, "line", sheet.notes)

    return Tool(describe_table, description=f"Describe a CSV file: {_FIGURES}.", idempotent=True)


def _for_database(path: Path, max_bytes: int, timeout: float) -> Tool:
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
            raise ValueError(f"There is no table {table}. There are: {shortened(', '.join(tables), 1_000)}.")
        with database.query(table) as rows:
            names = [column[0] for column in rows.description]
            return _description(names, enumerate(_within(max_bytes, rows), 1), decimal, "row")

    names = shortened(", ".join(database.tables()), 1_000)
    description = f"Describe a table of the database, or the result of a query: {_FIGURES}. The tables: {names}."
    return Tool(describe_table, description=description, idempotent=True)


def _within(max_bytes: int, rows: Iterable[Sequence[object]]) -> Iterator[Sequence[object]]:
    size = 0
    for row in rows:
        size += sum(len(cell) + 1 if isinstance(cell, str | bytes) else 8 for cell in row)
        if size > max_bytes:
            raise LimitError(f"The rows are past this tool's limit of {max_bytes:,} bytes (max_bytes). Select fewer.")
        yield row


def _description(
    names: list[str],
    rows: Iterable[tuple[int, Sequence[object]]],
    decimal: str | None,
    place: str,
    notes: Sequence[str] = (),
) -> str:
    columns, count = [Column(name) for name in names], 0
    for position, cells in rows:
        count += 1
        for column, cell in zip(columns, cells, strict=True):
            column.add(cell, position)
    opening = "\n".join([f"Rows: {count}. Columns: {len(columns)}.", *notes])
    lines, more = fitting(chain([opening], (column.describe(decimal, place) for column in columns)))
    if more:
        lines.append(f"[Cut after {max(len(lines) - 1, 0)} of {len(columns)} columns.]")
    return "\n".join(lines)
