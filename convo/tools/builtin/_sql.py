"""The tool that queries a SQLite database."""

import json
from collections.abc import Iterable
from itertools import chain, islice

from convo.runtime._secrets import redact
from convo.tools._tool import Tool
from convo.tools.builtin._files import StrPath
from convo.tools.builtin._sizes import check_limits, lines_that_fit, truncate

_LONGEST_VALUE = 2_000


def sql_tool(database: StrPath, *, max_rows: int = 100, timeout: float = 10) -> Tool:
    """Make the tool `query_database`, which reads a SQLite file and cannot change it.

    The tool's description shows the model the schema as it is now.

    The schema is cut at 8 KB. A result is the column names and then the rows, as JSON arrays, with each text cut at
    2,000 characters. Rows past `max_rows` are not fetched.

    The text of a query is never inspected, so comments, `WITH`, JSON functions and full-text search all work. SQLite
    itself keeps the rules:

    - The file is opened read-only.
    - An authorizer refuses `ATTACH`, `VACUUM INTO`, temporary tables, transactions, extensions, and any `PRAGMA` that
      does more than look something up.
    - Run-time limits allow 1 MB for a value, 500 columns and 100 KB of SQL.
    - A progress handler checks the clock between SQLite's steps. One slow function call on a very long text can
      therefore overrun `timeout`.

    Args:
        database: The path of the file.
        max_rows: The most rows to return for one query.
        timeout: The seconds that a query may take.

    Raises:
        ConfigError: If the file is missing or is not a SQLite database, or a limit is not above 0.
    """
    from convo.tools.builtin._database import Database

    check_limits(max_rows=max_rows, timeout=timeout)
    source = Database(database, timeout)

    def query_database(query: str) -> str:
        """Run a query.

        Args:
            query: One SELECT statement, in SQLite's dialect.
        """
        with source.query(query) as rows:
            names = [column[0] for column in rows.description]
            lines, too_long = lines_that_fit(map(_line, chain([names], islice(rows, max_rows))))
            count = max(len(lines) - 1, 0)
            if too_long:
                note = f"Cut after {count} rows, as no more fit. Select fewer columns, or use LIMIT and OFFSET."
            elif rows.fetchone() is not None:
                note = f"Cut at the limit of {count} rows; there are more. Aggregate, filter, or use OFFSET."
            else:
                note = "1 row." if count == 1 else f"{count} rows."
        return "\n".join([*lines, f"({note})"])

    description = (
        f"Query a read-only SQLite database. Returns the column names, then up to {max_rows} rows, as JSON arrays. "
        f"The schema:\n{source.schema()}"
    )
    return Tool(query_database, description=description, idempotent=True)


def _line(row: Iterable[object]) -> str:
    values = [truncate(redact(value), _LONGEST_VALUE) if isinstance(value, str) else value for value in row]
    return json.dumps(values, ensure_ascii=False, default=lambda blob: f"[blob of {len(blob)} bytes]")
