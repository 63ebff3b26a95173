"""Splits the text of a CSV file into rows, by whichever delimiter it has."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice

from convo.documents._cells import Cell, Row, Sheet, is_value, is_word, tidied
from convo.documents._numbers import is_number
from convo.documents._refusals import UnreadableError

_DELIMITERS = "\t;|,"  # the first wins a tie, since commas also occur in numbers and in prose
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_RULE = re.compile(r"(?::?[-=+]{3,}:?)?")  # a line drawn under the header
_SAMPLE_CHARACTERS = 256_000
_SAMPLE_ROWS = 100
_END = "\uffff"  # no text holds this


def csv_sheet(text: str, delimiter: str | None = None) -> Sheet:
    """Raises `UnreadableError`, naming the line, if the text cannot be split."""
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = (delimiter or _find_delimiter(text[:_SAMPLE_CHARACTERS])).replace("\\t", "\t")
    if len(delimiter) != 1:
        raise ValueError(f"delimiter must be one character, not {delimiter!r}.")
    rows = list(_rows(text, delimiter))
    if delimiter == "," and (title := _title_with_commas(text, rows)):
        rows[0] = rows[0]._replace(cells=[title])
    return Sheet(rows, delimiter)


def _title_with_commas(text: str, rows: list[Row]) -> str | None:
    """A first line that has a space after its commas, as prose does, above a header that has none."""
    if len(rows) < 3 or not all(map(is_word, rows[1].filled)) or not any(map(is_value, rows[2].cells)):
        return None
    first, second, *_ = *filter(str.strip, text[:_SAMPLE_CHARACTERS].splitlines()), ""
    return (
        tidied(first) if 0 < first.count(", ") == first.count(",") and '"' not in first and ", " not in second else None
    )


def _find_delimiter(sample: str) -> str:
    first, *others = [line.strip() for line in sample.strip().splitlines()[:_SAMPLE_ROWS]] or [""]
    if "," not in first and all(is_number(line) for line in others if "," in line):
        return max(_DELIMITERS[:-1], key=lambda each: _agreement(sample, each))  # any commas are inside numbers
    return max(_DELIMITERS, key=lambda each: _agreement(sample, each))


def _agreement(sample: str, delimiter: str) -> int:
    """The most rows that split into the same number of cells, with no row between them that does not split at all."""
    widths: list[int] = []
    with suppress(UnreadableError):
        widths.extend(len(row.cells) for row in islice(_rows(sample, delimiter), _SAMPLE_ROWS))
    return max((max(Counter(run).values()) for splits, run in groupby(widths, lambda n: n > 1) if splits), default=0)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold something. A quote left open would swallow the rest, so an extra line checks for that."""
    lines = io.StringIO(text.rstrip("\x1a") + "\n" + _END, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line, follows_gap = 1, False
    try:
        for raw in reader:
            if raw == [_END]:
                return
            if raw and raw[-1].endswith(_END):
                raise csv.Error("a quote is never closed")
            cells: list[Cell] = list(map(tidied, raw))
            if any(cells) and not all(_RULE.fullmatch(str(cell)) for cell in cells):
                yield Row(line, cells, follows_gap)
            line, follows_gap = reader.line_num + 1, not any(cells)
    except csv.Error as error:
        raise UnreadableError(f"line {line} is not valid CSV: {error}") from None
