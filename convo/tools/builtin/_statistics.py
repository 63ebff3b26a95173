"""What one column of a table holds, in a line. Whatever could be read in two ways is named and not counted."""

from bisect import bisect_right
from decimal import Decimal
from itertools import accumulate

from convo.documents._cells import quoted
from convo.documents._columns import Column, Reading, units_of
from convo.documents._dates import Date
from convo.documents._numbers import Number, written

_COMMONEST = 5


def describe_column(column: Column, decimal: str | None) -> str:
    if numbers := column.numbers(decimal):
        summary, missing = _of_numbers(column, numbers), numbers.missing
    elif dates := column.dates():
        summary, missing = _of_dates(column, dates), dates.missing
    else:
        summary, missing = _of_text(column), column.empty
    return f"{quoted(column.name)}: {summary}; missing {missing}"


def _of_numbers(column: Column, reading: Reading[Number]) -> str:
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


def _of_dates(column: Column, reading: Reading[Date]) -> str:
    if reading.ambiguity:
        return f"ambiguous dates, so no range: {reading.ambiguity}"
    days = {value.day for value in reading.values.values()}
    left_out = _left_out(column, reading.unread, "dates")
    return f"dates; from {min(days)} to {max(days)}, {len(days)} distinct days{left_out}"


def _left_out(column: Column, cells: list[object], kind: str) -> str:
    return f"; left out {column.count(cells)} that are not {kind} ({column.cite(cells[0])})" if cells else ""


def _of_text(column: Column) -> str:
    if not column.counts:
        return "empty"
    commonest = ", ".join(f"{quoted(cell)} ({times})" for cell, times in column.counts.most_common(_COMMONEST))
    summary = f"text; {len(column.counts)} distinct; most common {commonest}"
    if groups := column.spellings():
        return f"{summary}; spellings vary, and count apart, as in {quoted(groups[0][0])} and {quoted(groups[0][1])}"
    return summary
