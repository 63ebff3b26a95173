"""Which sheets of a workbook are parts of one table, such as one for each month, and that table.

Their names differ only in a period, as "Week 1" and "Week 2" do. A sheet called "Total" is never such a part.
"""

import re
from collections.abc import Iterable

from convo.documents._cells import quoted
from convo.documents._clean_table import CleanTable
from convo.documents._dates import month_named
from convo.documents._table_totals import names_a_total

_PERIOD = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)|\b(?:q|h|w|wk|kw|week|quarter) ?\d\d?\b|\d\d?[月월]")


def periods(names: Iterable[str]) -> list[str]:
    """The most names that differ only in a period. The same columns prove nothing: Budget and Actual have them too."""
    groups: dict[str, list[str]] = {}
    for name in names:
        lower = name.lower()
        pattern = re.sub(r"[^\W\d_]+", lambda word: "M" if month_named(word[0]) else word[0], lower)
        if (pattern != lower or _PERIOD.search(lower)) and not names_a_total(name):
            groups.setdefault(re.sub(r"\d+", "0", pattern), []).append(name)
    return max(groups.values(), key=len, default=[])


def combined(sheets: dict[str, CleanTable]) -> CleanTable | None:
    """Their rows, with a column for the sheet's name. None unless they are several, and can be added up."""
    if len(sheets) < 2 or any(map(names_a_total, sheets)):
        return None
    first, *others = sheets.values()
    if any((each.names, each.units) != (first.names, first.units) for each in others):
        return None
    label = "sheet"
    while label in first.names:
        label += "_"
    whole = CleanTable([label, *first.names], [[name, *row] for name, each in sheets.items() for row in each.rows])
    for name, each in sheets.items():
        where = f"Sheet {quoted(name)}: "
        whole.doubts += [where + doubt for doubt in each.doubts]
        whole.ambiguous = {column: where + doubt for column, doubt in each.ambiguous.items()} | whole.ambiguous
        whole.with_gaps += [column for column in each.with_gaps if column not in whole.with_gaps]
        for text, column in each.labels.items():
            whole.labels[text] = column if whole.labels.get(text, column) == column else ""
        whole.unconverted += each.unconverted
        whole.is_header_in_doubt |= each.is_header_in_doubt
    return whole
