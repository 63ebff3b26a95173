"""Tells the rows that sum up a table from its data, by their labels and by their arithmetic."""

import re
from decimal import Decimal
from itertools import accumulate
from typing import NamedTuple

from convo.documents._cells import Row, is_word
from convo.documents._numbers import MARKS, is_number, read_number

_WORDS = (
    r"(?:grand |sub-? ?|sous-)?totals?|sum|(?:gesamt|zwischen|end)?summe|(?:ins)?gesamt|totale|totaal|totalt|totaux"
    r"|somme|suma|summa|soma|razem|celkem|yhteensä|toplam|итого|всего|合计|总计|小计|合計|総計|小計|합계"
    r"|average|mean|durchschnitt|mittelwert|moyenne|promedio|count|rows|records|anzahl"
)
_LABEL = re.compile(rf"(?:{_WORDS}) ?:?", re.IGNORECASE)
_IN_A_LABEL = re.compile(rf"\b(?:{_WORDS})\b", re.IGNORECASE)
_MOST_ROWS_BELOW = 5


class Totals(NamedTuple):
    """Indexes of rows."""

    certain: list[int]
    doubtful: list[int]


def has_total_label(row: Row) -> bool:
    return _IN_A_LABEL.search(" ".join(map(str, row.cells))) is not None


def find_totals(rows: list[Row]) -> Totals:
    """A label is not enough, as Total is also a company. Nor is a sum, as 3 may follow 1 and 2."""
    labelled = {at for at, row in enumerate(rows) if has_total_label(row)}
    data = [at for at in range(len(rows)) if at not in labelled]
    totals, sums, start = Totals([], []), _Sums(rows, labelled), 0
    if not data:
        return totals
    for at in sorted(labelled):
        row, matches = rows[at], sums.matches(at, start)
        words = [str(cell) for cell in row.cells if is_word(cell)]
        is_exact = any(map(_LABEL.fullmatch, words))
        if _lacks_labels(row, rows[data[0]]):
            is_total = any(matches) or (is_exact and len(words) == 1)
        else:
            adds_up = bool(matches) and all(matches) and (is_exact or at - start > 1)
            is_total = adds_up or (is_exact and len(words) == 1 and at > data[-1] and not totals.doubtful)
        if is_total:
            totals.certain.append(at)
            start = at + 1
        elif matches and (is_exact or at > data[-1]):
            totals.doubtful.append(at)
    _judge_last_rows(rows, data, sums, totals)
    return totals


def _judge_last_rows(rows: list[Row], data: list[int], sums: "_Sums", totals: Totals) -> None:
    """Those with no label that we know: figures below the total, or a total in other words or in none."""
    last, typical = len(rows) - 1, rows[data[0]]
    below = range(totals.certain[-1] + 1, len(rows)) if totals.certain else range(0)
    if 0 < len(below) <= _MOST_ROWS_BELOW and all(_lacks_labels(rows[at], typical) for at in below):
        totals.certain.extend(below)
    elif data[-1] == last and len(data) > 2 and sums.may_be_sum(last) and all(sums.matches(last, 0)):
        if _lacks_labels(rows[last], typical) and (rows[last].cells[0] == "" or len(data) > 3):
            totals.certain.append(last)
        elif len(data) > 3:
            totals.doubtful.append(last)


def _lacks_labels(row: Row, typical: Row) -> bool:
    return any(cell != "" and row.at(at) == "" and not is_number(cell) for at, cell in enumerate(typical.cells))


class _Sums:
    def __init__(self, rows: list[Row], skipped: set[int]) -> None:
        self._rows = rows
        self._skipped = skipped
        self._running: dict[tuple[int, str], list[Decimal]] = {}

    def matches(self, index: int, start: int) -> list[bool]:
        """For each number in a row, whether it is the sum of the rows from `start`, of all above, or of all others."""
        columns = self._columns_with_numbers(index)
        return [any(self._is_sum(index, start, column, mark) for mark in MARKS) for column in columns]

    def may_be_sum(self, index: int) -> bool:
        """Whether its last number adds up. Most rows fail this, which spares reading their other columns."""
        columns = self._columns_with_numbers(index)
        return bool(columns) and any(self._is_sum(index, 0, columns[-1], mark) for mark in MARKS)

    def _columns_with_numbers(self, index: int) -> list[int]:
        return [at for at, cell in enumerate(self._rows[index].cells) if is_number(cell) and cell not in (0, "0")]

    def _is_sum(self, index: int, start: int, column: int, mark: str) -> bool:
        if (number := read_number(self._rows[index].at(column), mark)) is None:
            return False
        running = self._running_sums(column, mark)
        above, below = running[index], running[-1] - running[index + 1]
        # The rows and their total were each rounded for display.
        places = -int(number.value.as_tuple().exponent)
        slack = Decimal(1).scaleb(-places) if places > 0 else 0
        return any(
            each and abs(each - number.value) <= slack for each in (above - running[start], above, above + below)
        )

    def _running_sums(self, column: int, mark: str) -> list[Decimal]:
        if (column, mark) not in self._running:
            cells = ("" if at in self._skipped else row.at(column) for at, row in enumerate(self._rows))
            values = (number.value if (number := read_number(cell, mark)) else Decimal() for cell in cells)
            self._running[column, mark] = list(accumulate(values, initial=Decimal()))
        return self._running[column, mark]
