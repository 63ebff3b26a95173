"""Writes a table's cells as any program can read them, and says what was changed and what is in doubt.

A value is ambiguous if it has two readings and no other value in its column rules one out. Its note gives its line and
both readings. These are left as written: 01/02/2024; a year of two digits, as in 25/03/55; $5m; a column with several
currencies or units; and a day number such as 46027 in a column of dates, whose note says which day a spreadsheet would
mean. Where 1,234 is converted, the note says which decimal mark was taken.
"""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal

from convo.documents._cells import Cell, is_placeholder, quoted
from convo.documents._columns import Column, Reading, V, columns_of, units_of
from convo.documents._dates import Date
from convo.documents._numbers import Number, is_number
from convo.documents._tables import Table

_FLOAT = re.compile(r"[-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?![0-9])")
_NAMES_A_DATE = re.compile(r"(?<![a-z])(?:date|day|fecha)(?![a-z])|datum|日期|日付", re.IGNORECASE)
# A sign starts a formula too, but not before digits alone, as in a telephone number.
_FORMULA = re.compile(r"=.|[-+](?![\d ().]*$).*\w|@.*[(|]", re.DOTALL)
_MOST_LABELS = 1_000
_DAY_ZERO = date(1899, 12, 30)
_LIKELY_DAY_NUMBERS = (20_000, 60_000)  # 1954 to 2064


@dataclass
class CleanTable:
    names: list[str]
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was left out or rewritten, and what to beware of
    doubts: list[str] = field(default_factory=list)  # those of the notes that may change any answer
    ambiguous: dict[str, str] = field(default_factory=dict)  # a sentence for each column whose values are in doubt
    with_gaps: list[str] = field(default_factory=list)  # the columns of numbers that have empty cells
    labels: dict[str, str] = field(default_factory=dict)  # the column of each text, or "" if that is not certain
    units: dict[str, str] = field(default_factory=dict)  # by column; they are no longer in its cells
    is_header_in_doubt: bool = False
    unconverted: list[str] = field(default_factory=list)  # those that are left as written, since they are in doubt

    def as_csv(self) -> bytes:
        text = io.StringIO()
        csv.writer(text, lineterminator="\r\n").writerows(map(as_text, row) for row in [self.names, *self.rows])
        return text.getvalue().encode(errors="replace")

    def escapes(self) -> list[str]:
        """A note on the cells that `as_csv` writes otherwise, if there are any."""
        cell = next((cell for row in [self.names, *self.rows] for cell in row if as_text(cell) != cell), None)
        return [f"Text that looks like a formula has an apostrophe before it: {quoted(as_text(cell))}."] if cell else []

    def is_same_as(self, text: str) -> bool:
        """Whether a program that takes `text` for plain CSV gets these very cells."""
        try:
            return [*filter(None, csv.reader(io.StringIO(text, newline="")))] == [self.names, *self.rows]
        except csv.Error:
            return False


def as_text(cell: str) -> str:
    """With an apostrophe before it, if a spreadsheet would otherwise run it as a formula."""
    is_formula = _FORMULA.match(cell) and not _FLOAT.fullmatch(cell) and not is_number(cell)
    return f"'{cell}" if is_formula else cell


def clean_table(table: Table) -> CleanTable:
    clean = CleanTable(table.names, notes=list(table.notes), doubts=list(table.doubts), units=dict(table.units))
    clean.is_header_in_doubt = table.is_header_in_doubt
    if table.may_lack_header:
        clean.doubts.append("Its first row holds numbers or dates, so it was taken as data, though it may be a header.")
        clean.notes.append(clean.doubts[-1])
    columns = columns_of(table.names, ((row.line, row.cells) for row in table.rows), table.sheet.place)
    numbers = [column.numbers() for column in columns]
    proved = {reading.proved for reading in numbers if reading and reading.proved}
    # Where the comma is the decimal mark, spreadsheets separate cells with something else.
    likely_mark = proved.pop() if len(proved) == 1 else "." if table.sheet.delimiter == "," else None
    rewritten, texts = [], {}
    for column, reading in zip(columns, numbers, strict=True):
        if reading:
            rewritten.append(_plain_numbers(column, reading, likely_mark, clean))
        elif dates := column.dates():
            rewritten.append(_iso_dates(column, dates, clean))
        else:
            rewritten.append(_one_spelling(column, clean))
            texts[column.name] = {rewritten[-1].get(cell, str(cell)) for cell in column.counts}
    clean.labels = _labels(texts, {cell for row in table.possible_totals for cell in row.cells})
    clean.rows = [
        [new.get(cell, str(cell)) for new, cell in zip(rewritten, row.cells, strict=True)] for row in table.rows
    ]
    return clean


def _labels(texts: dict[str, set[str]], in_doubt: set[Cell]) -> dict[str, str]:
    """The texts of the columns that have few. One that is in several columns, or may name a total, gets no column."""
    columns_with = Counter(text for each in texts.values() for text in set(map(str.casefold, each)))
    return {
        text: name if columns_with[text.casefold()] == 1 and text not in in_doubt and as_text(text) == text else ""
        for name, each in texts.items()
        if len(each) <= _MOST_LABELS
        for text in each
    }


def _plain_numbers(
    column: Column, reading: Reading[Number], likely_mark: str | None, clean: CleanTable
) -> dict[object, str]:
    name, units = quoted(column.name), units_of(reading)
    if units:
        clean.units[column.name] = clean.units.get(column.name, "") + " ".join(units)
    if mixed := column.mixed_units(reading):
        clean.ambiguous[column.name] = f"{name} has {mixed}, and is left as written."
        clean.unconverted.append(column.name)
        return {}
    if ambiguity := reading.ambiguity:
        likely = column.numbers(likely_mark) if likely_mark else None
        outcome = f"The decimal mark was taken to be {quoted(likely_mark)}." if likely else "It is left as written."
        clean.ambiguous[column.name] = f"{name} has ambiguous numbers: {ambiguity}. {outcome}"
        if likely is None:
            clean.unconverted.append(column.name)
            return {}
        reading = likely
    new = {cell: f"{number.value:f}" for cell, number in reading.values.items() if not _is_plain(cell, number)}
    if new:
        clean.notes.append(
            f"{name}{''.join(f', in {unit},' for unit in units)} has plain numbers now: {_example(new)}."
        )
    if reading.missing:
        clean.with_gaps.append(column.name)
    _point_out_day_numbers(column, reading, clean)
    return new | _without_placeholders(column, reading, "numbers", clean)


def _is_plain(cell: object, number: Number) -> bool:
    return not isinstance(cell, str) or (_FLOAT.fullmatch(cell) is not None and Decimal(cell) == number.value)


def _point_out_day_numbers(column: Column, reading: Reading[Number], clean: CleanTable) -> None:
    (low, high), numbers = _LIKELY_DAY_NUMBERS, reading.values.values()
    if _NAMES_A_DATE.search(column.name) and all(low < each.value < high and not each.unit for each in numbers):
        first = int(next(iter(numbers)).value)
        clean.ambiguous[column.name] = (
            f"{quoted(column.name)} may hold dates as a spreadsheet's day numbers, "
            f"in which {first} is {_DAY_ZERO + timedelta(first)}."
        )


def _iso_dates(column: Column, reading: Reading[Date], clean: CleanTable) -> dict[object, str]:
    name = quoted(column.name)
    if reading.ambiguity:
        clean.ambiguous[column.name] = f"{name} has ambiguous dates: {reading.ambiguity}. It is left as written."
        return {}
    new = {cell: str(value) for cell, value in reading.values.items() if not _ISO_DATE.match(str(cell))}
    if new:
        clean.notes.append(f"{name} has ISO dates now: {_example(new)}.")
    return new | _without_placeholders(column, reading, "dates", clean)


def _without_placeholders(column: Column, reading: Reading[V], kind: str, clean: CleanTable) -> dict[object, str]:
    name = quoted(column.name)
    if reading.missing:
        clean.notes.append(f"{name} has no value in {reading.missing} of the rows.")
    if unread := reading.unread:
        clean.notes.append(
            f"{name} has other things than {kind} in {column.count(unread)} of the rows: {column.cite(unread[0])}."
        )
    return dict.fromkeys(filter(is_placeholder, column.counts), "")


def _one_spelling(column: Column, clean: CleanTable) -> dict[object, str]:
    if all(str(cell).lower() in ("true", "false") for cell in column.counts):
        return {cell: str(cell).lower() for cell in column.counts}
    new: dict[object, str] = {}
    groups = column.spellings()
    for group in filter(_are_one_word, groups):
        usual = max(group, key=lambda text: (column.counts[text], _is_as_usually_typed(text), text[0].isupper()))
        new |= {text: usual for text in group if text != usual}
    if new:
        clean.notes.append(f"{quoted(column.name)} has one spelling for each value now: {_example(new)}.")
    if apart := next((group for group in groups if not _are_one_word(group)), None):
        clean.notes.append(f"{quoted(column.name)} has both {quoted(apart[0])} and {quoted(apart[1])}.")
    return new


def _are_one_word(spellings: Iterable[str]) -> bool:
    """In a code or a symbol, such as aB3 or mW, the case may matter."""
    return all(
        len(text) > 1
        and not any(map(str.isdigit, text))
        and text in (text.lower(), text.upper(), text.title(), text.capitalize())
        for text in spellings
    )


def _is_as_usually_typed(text: str) -> bool:
    return unicodedata.is_normalized("NFKC", text) and not text.endswith(".") and not text.isupper()


def _example(new: dict[object, str]) -> str:
    old, text = next(iter(new.items()))
    return f"{quoted(old)} became {quoted(text)}"
