"""What one column of a table holds, in a line. Whatever could be read in two ways is named and not counted."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from itertools import accumulate

from convo.runtime._secrets import redact
from convo.tools.builtin._numbers import MARKS, Number, read_number, written
from convo.tools.builtin._sizes import shortened

# These mean "no value" only among numbers or dates: in text, NA may be Namibia.
_PLACEHOLDERS = frozenset({"na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "\\n", "-", "--", "–", "—", "?"})
_DATE_FORMATS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%Y-%m-%d"),
)
_TIME_OF_DAY = re.compile(r"[T ]\d\d?:\d\d.*")
_COMMONEST = 5


class Column:
    def __init__(self, name: str) -> None:
        self.name = name
        self._counts: Counter[object] = Counter()
        self._first_seen: dict[object, int] = {}
        self._empty = 0

    def add(self, cell: object, place: int) -> None:
        cell = cell.strip() if isinstance(cell, str) else cell
        if cell is None or cell == "":
            self._empty += 1
        else:
            self._counts[cell] += 1
            self._first_seen.setdefault(cell, place)

    def describe(self, decimal: str | None, place: str) -> str:
        """`place` is the word for where a cell is: a line of a file, or a row of a query."""
        cells = [cell for cell in self._counts if not (isinstance(cell, str) and cell.lower() in _PLACEHOLDERS)]
        missing = self._empty + self._counts.total() - self._count(cells)
        if summary := cells and (self._as_numbers(cells, decimal, place) or self._as_dates(cells, place)):
            return f"{_quoted(self.name)}: {summary}; missing {missing}"
        return f"{_quoted(self.name)}: {self._as_text()}; missing {self._empty}"

    def _as_numbers(self, cells: list[object], decimal: str | None, place: str) -> str | None:
        readings = [
            {cell: number for cell in cells if (number := read_number(cell, mark))}
            for mark in ([decimal] if decimal else MARKS)
        ]
        numbers, other = max(readings, key=len), min(reversed(readings), key=len)
        if 2 * self._count(numbers | other) <= self._count(cells):
            return None
        # One mark is proved only if it reads everything that the other reads, and more.
        is_proved = other.keys() < numbers.keys()
        if not is_proved and (doubts := [cell for cell in other if cell in numbers and other[cell] != numbers[cell]]):
            values = " or ".join(written(reading[doubts[0]].value) for reading in readings)
            return (
                f"ambiguous numbers, so no statistics: {self._cite(doubts[0], place)}, which is {values}. "
                'Call again with decimal="." or decimal=","'
            )
        numbers = other | numbers
        if len(units := sorted({number.unit for number in numbers.values()} - {""})) > 1:
            return f"numbers in different units ({', '.join(units)}), so no statistics"
        if units == ["%"] and (bare := [cell for cell, number in numbers.items() if number.value and not number.unit]):
            return f"percentages and plain numbers, so no statistics: {self._cite(bare[0], place)}"
        summary = f"numbers{''.join(f' in {unit}' for unit in units)}; {self._statistics(numbers)}"
        if rest := [cell for cell in cells if cell not in numbers]:
            summary += f"; left out {self._count(rest)} that are not numbers ({self._cite(rest[0], place)})"
        return summary

    def _statistics(self, numbers: Mapping[object, Number]) -> str:
        ordered = sorted((number.value, self._counts[cell]) for cell, number in numbers.items())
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

    def _as_dates(self, cells: list[object], place: str) -> str | None:
        days = {cell: _TIME_OF_DAY.sub("", str(cell)) for cell in cells}
        readings = [reading for form in _DATE_FORMATS if (reading := _dates(set(days.values()), form))]
        if not readings:
            return None
        first, last = readings[0], readings[-1]
        for cell, day in days.items():
            if first[day] != last[day]:
                return f"ambiguous dates, so no range: {self._cite(cell, place)}, which is {first[day]} or {last[day]}"
        return f"dates; from {min(first.values())} to {max(first.values())}, {len(set(first.values()))} distinct days"

    def _as_text(self) -> str:
        if not self._counts:
            return "empty"
        commonest = ", ".join(f"{_quoted(cell)} ({times})" for cell, times in self._counts.most_common(_COMMONEST))
        summary = f"text; {len(self._counts)} distinct; most common {commonest}"
        spellings: dict[str, object] = {}
        for cell in self._counts:
            plain = unicodedata.normalize("NFKC", str(cell)).casefold().rstrip(".")
            if (earlier := spellings.setdefault(plain, cell)) != cell:
                return f"{summary}; spellings vary, and count apart, as in {_quoted(earlier)} and {_quoted(cell)}"
        return summary

    def _count(self, cells: Iterable[object]) -> int:
        return sum(self._counts[cell] for cell in cells)

    def _cite(self, cell: object, place: str) -> str:
        return f"{place} {self._first_seen[cell]} has {_quoted(cell)}"


def _dates(texts: Iterable[str], form: str) -> dict[str, date] | None:
    try:
        return {text: datetime.strptime(text, form).date() for text in texts}
    except ValueError:
        return None


def _quoted(cell: object) -> str:
    if isinstance(cell, bytes):
        return f"[blob of {len(cell)} bytes]"
    return json.dumps(shortened(redact(str(cell)), 60), ensure_ascii=False)
