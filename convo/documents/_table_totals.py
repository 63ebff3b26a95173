"""Tells the rows that sum up a table from its data, by their labels and by their arithmetic.

A sum may be off by the rounding of each row. Figures below a total, such as a maximum, are left out with it. A row with
a date of its own is always data.
"""

import re
from decimal import Decimal
from itertools import accumulate, product
from typing import NamedTuple

from convo.documents._cells import Row, is_word
from convo.documents._dates import is_date
from convo.documents._numbers import MARKS, is_number, read_number

_SUMS = (
    r"(?:grand |sub-? ?|sous-)?totals?|sum|(?:gesamt|zwischen|end)?summe|(?:ins)?gesamt|totale|totaal|totalt|totaux"
    r"|somme|suma|summa|soma|razem|celkem|yhteensä|toplam|итого|всего|合计|总计|小计|合計|総計|小計|합계"
)
_MEANS = r"average|mean|durchschnitt|mittelwert|moyenne|promedio"
_COUNTS = r"count|rows|records|anzahl"
_EXTREMES = r"max(?:imum)?|min(?:imum)?"
_SUM, _MEAN, _COUNT, _EXTREME, _STATISTIC = (
    re.compile(rf"(?:{words})\.? ?:?", re.IGNORECASE)
    for words in (_SUMS, _MEANS, _COUNTS, _EXTREMES, rf"{_MEANS}|{_COUNTS}|{_EXTREMES}|median")
)
_NEVER_A_NAME = re.compile(r"(?:grand |sub-? ?|sous-)total|zwischensumme|小计|小計", re.IGNORECASE)
_SUM_IN_A_LABEL = re.compile(rf"\b(?:{_SUMS})\b", re.IGNORECASE)
_IN_A_LABEL = re.compile(rf"\b(?:{_SUMS}|{_MEANS}|{_COUNTS})\b", re.IGNORECASE)
_MOST_ROWS_BELOW = 5
_MOST_WORDS_IN_A_LABEL = 4
_MOST_ROUNDING = Decimal("0.05")  # as a share of the total


class Totals(NamedTuple):
    """Indexes of rows."""

    certain: list[int]
    doubtful: list[int]


def has_total_label(row: Row) -> bool:
    return _IN_A_LABEL.search(" ".join(map(str, row.cells))) is not None


def names_a_total(text: str) -> bool:
    return _SUM_IN_A_LABEL.search(text) is not None


def find_totals(rows: list[Row]) -> Totals:
    """A label is not enough, as Total is also a company. Nor is a sum, as 3 may follow 1 and 2."""
    labelled = {at for at, row in enumerate(rows) if has_total_label(row)}
    if not (data := [at for at in range(len(rows)) if at not in labelled]):
        return Totals([], [])
    judge = _Judge(rows, data, labelled)
    for at in sorted(labelled):
        judge.labelled_sum(at)
    for at in sorted(labelled):
        judge.labelled_statistic(at)
    judge.last_rows()
    judge.extremes()
    return Totals(sorted(judge.certain), sorted(judge.doubtful - judge.certain))


class _Judge:
    def __init__(self, rows: list[Row], data: list[int], labelled: set[int]) -> None:
        self.certain: set[int] = set()
        self.doubtful: set[int] = set()
        self._rows = rows
        self._data = data
        self._typical = rows[data[0]]
        self._date_columns = [at for at, cell in enumerate(self._typical.cells) if is_date(cell)]
        self._sums = _Sums(rows, {at for at in labelled if not self._is_dated(at)})
        self._start = 0  # of the rows since the latest total

    def labelled_sum(self, at: int) -> None:
        words = _words(self._rows[at])
        if not (labels := list(filter(names_a_total, words))):
            return
        matches, is_exact = self._sums.matches(at, self._start), any(map(_SUM.fullmatch, words))
        is_last, is_bare = at > self._data[-1], _lacks_labels(self._rows[at], self._typical)
        if self._is_dated(at):
            if any(matches) or (is_exact and is_last):
                self.doubtful.add(at)
            return
        if is_exact and len(words) == 1:
            is_total = any(matches) or (is_last and is_bare) or bool(_NEVER_A_NAME.match(words[0]))
        elif is_bare:
            is_total = any(matches)
        else:
            is_total = bool(matches) and all(matches) and (is_exact or at - self._start > 1)
        if is_total:
            self.certain.add(at)
            self._start = at + 1
        elif matches and (is_last or is_bare or any(len(each.split()) <= _MOST_WORDS_IN_A_LABEL for each in labels)):
            self.doubtful.add(at)

    def labelled_statistic(self, at: int) -> None:
        """Words such as Records and Mean are common in data, so it takes the right figure or a total beside it."""
        row, words = self._rows[at], _words(self._rows[at])
        if self._is_dated(at) or any(map(names_a_total, words)) or not any(map(is_number, row.cells)):
            return
        is_last, is_beside_total = at > self._data[-1], bool({at - 1, at + 1} & self.certain)
        is_exact = len(words) == 1 and _STATISTIC.fullmatch(words[0]) is not None
        if is_exact and is_last and (is_beside_total or self._has_right_figure(at, words[0])):
            self.certain.add(at)
        elif is_last or (is_exact and (is_beside_total or _lacks_labels(row, self._typical))):
            self.doubtful.add(at)

    def last_rows(self) -> None:
        """Those with no label that we know: figures below the total, or a total in other words or in none."""
        rows, data, last = self._rows, self._data, len(self._rows) - 1
        total = max((at for at in self.certain if at > data[0]), default=last)
        if 0 < last - total <= _MOST_ROWS_BELOW:
            below = [at for at in range(total + 1, last + 1) if not self._is_dated(at)]
            are_all_figures = len(below) == last - total and all(map(self._is_figure, below))
            (self.certain if are_all_figures else self.doubtful).update(below)
        elif data[-1] == last and len(data) > 2 and not self._is_dated(last) and self._sums.is_sum_of_all(last):
            if _lacks_labels(rows[last], self._typical) and (rows[last].cells[0] == "" or len(data) > 3):
                self.certain.add(last)
            elif len(data) > 3:
                self.doubtful.add(last)

    def extremes(self) -> None:
        """Max is also a name, so one of the last rows is in doubt only if it repeats a number from above."""
        rows = self._rows
        for at in range(max(len(rows) - _MOST_ROWS_BELOW, 2), len(rows)):
            if any(map(_EXTREME.fullmatch, _words(rows[at]))) and not self._is_dated(at):
                numbers = [(column, cell) for column, cell in enumerate(rows[at].cells) if is_number(cell)]
                if numbers and all(any(row.at(column) == cell for row in rows[:at]) for column, cell in numbers):
                    self.doubtful.add(at)

    def _is_dated(self, at: int) -> bool:
        """A row with a date of its own is never left out."""
        return any(is_date(self._rows[at].at(column)) for column in self._date_columns)

    def _is_figure(self, at: int) -> bool:
        words = _words(self._rows[at])
        is_statistic = len(words) == 1 and _STATISTIC.fullmatch(words[0]) is not None
        return is_statistic or _lacks_labels(self._rows[at], self._typical)

    def _has_right_figure(self, at: int, label: str) -> bool:
        if _COUNT.fullmatch(label):
            return str(len(self._data)) in map(str, self._rows[at].cells)
        return _MEAN.fullmatch(label) is not None and self._sums.is_mean(at, len(self._data))


def _words(row: Row) -> list[str]:
    return [str(cell) for cell in row.cells if is_word(cell)]


def _lacks_labels(row: Row, typical: Row) -> bool:
    return any(cell != "" and row.at(at) == "" and not is_number(cell) for at, cell in enumerate(typical.cells))


class _Sums:
    def __init__(self, rows: list[Row], skipped: set[int]) -> None:
        self._rows = rows
        self._skipped = skipped
        self._running: dict[tuple[int, str, bool], list[Decimal]] = {}

    def matches(self, index: int, start: int) -> list[bool]:
        """For each number in a row, whether it is the sum of the rows from `start`, of all above, or of all others."""
        columns = self._columns_with_numbers(index)
        return [any(self._is_sum(index, start, column, mark) for mark in MARKS) for column in columns]

    def is_sum_of_all(self, index: int) -> bool:
        """Its last number is tried first. Most rows fail that, which spares reading their other columns."""
        columns = self._columns_with_numbers(index)
        is_last_a_sum = bool(columns) and any(self._is_sum(index, 0, columns[-1], mark) for mark in MARKS)
        return is_last_a_sum and all(self.matches(index, 0))

    def is_mean(self, index: int, count: int) -> bool:
        """Whether a number in a row is the mean of the `count` rows of data above, to as many places as it has."""
        for column, mark in product(self._columns_with_numbers(index), MARKS):
            if number := read_number(self._rows[index].at(column), mark):
                mean = self._running_sums(column, mark)[index] / count
                if 2 * abs(mean - number.value) <= _last_place(number.value):
                    return True
        return False

    def _columns_with_numbers(self, index: int) -> list[int]:
        return [at for at, cell in enumerate(self._rows[index].cells) if is_number(cell) and cell not in (0, "0")]

    def _is_sum(self, index: int, start: int, column: int, mark: str) -> bool:
        if (number := read_number(self._rows[index].at(column), mark)) is None:
            return False
        running = self._running_sums(column, mark)
        above, below = running[index], running[-1] - running[index + 1]
        with_labelled = self._running_sums(column, mark, skips=False)[index]  # "Total Care" may be one of the rows
        sums = [(above - running[start], index - start), (above, index), (above + below, len(self._rows) - 1)]
        return any(each and _rounds_to(each, count, number.value) for each, count in [*sums, (with_labelled, index)])

    def _running_sums(self, column: int, mark: str, *, skips: bool = True) -> list[Decimal]:
        skipped = self._skipped if skips else set()
        if (key := (column, mark, bool(skipped))) not in self._running:
            cells = ("" if at in skipped else row.at(column) for at, row in enumerate(self._rows))
            values = (number.value if (number := read_number(cell, mark)) else Decimal() for cell in cells)
            self._running[key] = list(accumulate(values, initial=Decimal()))
        return self._running[key]


def _rounds_to(exact: Decimal, count: int, total: Decimal) -> bool:
    """Each of `count` rows, and their total, may have been rounded for display by half of its last place."""
    if (place := _last_place(total)) >= 1:
        return exact == total
    return abs(exact - total) <= max(place, min(place * (count + 1) / 2, abs(total) * _MOST_ROUNDING))


def _last_place(value: Decimal) -> Decimal:
    return Decimal(1).scaleb(min(int(value.as_tuple().exponent), 0))
