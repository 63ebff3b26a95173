"""What a column of a table holds: numbers, dates or text. Whatever could be read in two ways is named."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from convo.documents._cells import is_placeholder, quoted
from convo.documents._dates import ORDERS, Date, may_start_with_year, read_date
from convo.documents._numbers import MARKS, Number, is_currency, read_number

V = TypeVar("V", Number, Date)

_SAMPLE_CELLS = 200
_BARE_M = re.compile(r"\dm\b")
_IP_ADDRESS = re.compile(r"(?:[12]?\d?\d\.){3}[12]?\d?\d")  # 192.168.100.200 would pass for billions


@dataclass(frozen=True)
class Reading(Generic[V]):
    values: dict[object, V]  # by cell
    unread: list[object]  # neither values nor placeholders for one
    missing: int
    proved: str | None  # the decimal mark or the order of dates, if the cells rule out the other
    ambiguity: str | None  # as in: line 2 has "1,234", which is 1234 or 1.234


class Column:
    """Counts each distinct cell, so that a long table is read once. `place` is the word for a line or a row."""

    def __init__(self, name: str, place: str) -> None:
        self.name = name
        self.counts: Counter[object] = Counter()
        self.empty = 0
        self._place = place
        self._first_seen: dict[object, int] = {}

    def add(self, cell: object, position: int) -> None:
        cell = cell.strip() if isinstance(cell, str) else cell
        if cell is None or cell == "":
            self.empty += 1
        else:
            self.counts[cell] += 1
            self._first_seen.setdefault(cell, position)

    def numbers(self, decimal: str | None = None) -> Reading[Number] | None:
        """None unless most cells are numbers. `decimal` is the decimal mark, if that is known."""
        if all(_IP_ADDRESS.fullmatch(str(cell)) for cell in self.counts):
            return None
        return self._read(read_number, [decimal] if decimal else MARKS)

    def dates(self) -> Reading[Date] | None:
        """None unless most cells are dates."""
        reading = self._read(read_date, ORDERS)
        if reading is None or not (short := [cell for cell, date in reading.values.items() if date.lacks_century]):
            return reading
        is_order_open = reading.ambiguity or all(map(may_start_with_year, short))
        unknown = "whose century and order of day, month and year are" if is_order_open else "whose century is"
        return replace(reading, ambiguity=f"{self.cite(short[0])}, {unknown} not given")

    def mixed_units(self, reading: Reading[Number]) -> str | None:
        """Why these numbers cannot be added up, if they cannot. People leave out a currency, but not a percent sign."""
        units = units_of(reading)
        if len(units) > 1:
            return f"numbers in different units ({', '.join(units)})"
        bare = [cell for cell, number in reading.values.items() if number.value and not number.unit]
        if units and bare and not is_currency(units[0]):
            marked = "percentages" if units == ["%"] else f"numbers in {units[0]}"
            return f"{marked} and plain numbers ({self.cite(bare[0])})"
        if scaled := [cell for cell, number in reading.values.items() if _may_be_millions(cell, number)]:
            return f'numbers whose "m" may mean millions ({self.cite(scaled[0])})'
        return None

    def spellings(self) -> list[list[str]]:
        """Groups of texts that differ only in case, in width or by a final full stop, each in order of appearance."""
        groups: dict[str, list[str]] = {}
        for cell in self.counts:
            if isinstance(cell, str):
                groups.setdefault(unicodedata.normalize("NFKC", cell).casefold().rstrip("."), []).append(cell)
        return [group for group in groups.values() if len(group) > 1]

    def count(self, cells: Iterable[object]) -> int:
        return sum(self.counts[cell] for cell in cells)

    def cite(self, cell: object) -> str:
        return f"{self._place} {self._first_seen[cell]} has {quoted(cell)}"

    def _read(self, read: Callable[[object, str], V | None], ways: Sequence[str]) -> Reading[V] | None:
        cells = [cell for cell in self.counts if not is_placeholder(cell)]
        if not any(read(cell, way) for cell in cells[:: len(cells) // _SAMPLE_CELLS + 1] for way in ways):
            return None
        readings = {way: {cell: value for cell in cells if (value := read(cell, way))} for way in ways}
        ranked = sorted(ways, key=lambda way: -len(readings[way]))
        best, other = readings[ranked[0]], readings[ranked[-1]]
        values = {cell: value for cell in cells if (value := best.get(cell) or other.get(cell))}
        if 2 * self.count(values) <= self.count(cells):
            return None
        # One way is proved only if it reads everything that the other reads, and more.
        proved = ranked[0] if other.keys() < best.keys() else None
        ambiguity = None
        if not proved and (doubts := [cell for cell in other if cell in best and other[cell] != best[cell]]):
            meanings = " or ".join(str(readings[way][doubts[0]]) for way in ways)
            ambiguity = f"{self.cite(doubts[0])}, which is {meanings}"
        missing = self.empty + self.counts.total() - self.count(cells)
        return Reading(values, [cell for cell in cells if cell not in values], missing, proved, ambiguity)


def _may_be_millions(cell: object, number: Number) -> bool:
    """Metres have a space before them, and no currency."""
    return number.unit.endswith("m") and (is_currency(number.unit[:-1]) or _BARE_M.search(str(cell)) is not None)


def columns_of(names: Iterable[str], rows: Iterable[tuple[int, Sequence[object]]], place: str) -> list[Column]:
    """Each row comes with its position."""
    columns = [Column(name, place) for name in names]
    for position, cells in rows:
        for column, cell in zip(columns, cells, strict=True):
            column.add(cell, position)
    return columns


def units_of(reading: Reading[Number]) -> list[str]:
    return sorted({number.unit for number in reading.values.values()} - {""})
