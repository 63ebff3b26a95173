"""Dates as people and spreadsheets write them: 2024-01-31 or 31.01.2024 or 1/31/24 or 31 Jan 2024 or 2024年1月31日."""

import re
import unicodedata
from datetime import date
from typing import NamedTuple

ORDERS = ("day first", "month first")

# In English, German, French, Spanish, Italian, Portuguese and Dutch. Any start of a name that fits one month will do.
_MONTH_NAMES = (
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_YEAR, _DAY, _NAME = r"(?P<year>\d{4}|\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<month>[^\W\d]{3,10})\.?"
_TIME = r"(?:(?:T|,? )(?P<time>\d\d?:\d\d[\d:.,+\-Z ]*(?:[AP]M|UTC|GMT)?))?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_IN_EITHER_ORDER = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",  # with fewer digits it may be a version, such as 1.2.10
    rf"{_WEEKDAY}{_DAY}(?:\.? |-| de ){_NAME}(?:,? |-| de ){_YEAR}",
    rf"{_WEEKDAY}{_NAME} {_DAY},? (?P<year>\d{{4}})",
)
_BY_ORDER = (
    rf"(?P<day>\d\d?)(?P<mark>[-/])(?P<month>\d\d?)(?P=mark){_YEAR}",
    rf"(?P<month>\d\d?)(?P<mark>[-/])(?P<day>\d\d?)(?P=mark){_YEAR}",
)
_FORMS = {
    order: [re.compile(form + _TIME, re.IGNORECASE) for form in (*_IN_EITHER_ORDER, own)]
    for order, own in zip(ORDERS, _BY_ORDER, strict=True)
}
_YEAR_MAY_BE_FIRST = re.compile(r"\d\d([-/.])(?:0[1-9]|1[0-2])\1(?:0[1-9]|[12]\d|3[01])(?!\d)")
_LONGEST = 60


class Date(NamedTuple):
    day: date
    time: str = ""  # as it was written
    lacks_century: bool = False  # then the year of `day` is not to be shown

    def __str__(self) -> str:
        return f"{self.day} {self.time}".rstrip()


def read_date(cell: object, order: str) -> Date | None:
    """The date in a cell, if those such as 01/02/2024 are in this one of `ORDERS`."""
    if not isinstance(cell, str) or len(cell) > _LONGEST:
        return None
    text = unicodedata.normalize("NFKC", cell)
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS[order])), None)
    if found is None:
        return None
    lacks_century = len(found["year"]) == 2
    year = int(found["year"]) + 2000 * lacks_century
    try:
        return Date(date(year, _month(found["month"]), int(found["day"])), found["time"] or "", lacks_century)
    except ValueError:
        return None


def is_date(cell: object) -> bool:
    return any(read_date(cell, order) for order in ORDERS)


def may_start_with_year(cell: object) -> bool:
    """As 24-01-15 may."""
    return _YEAR_MAY_BE_FIRST.match(str(cell)) is not None


def month_named(word: str) -> int | None:
    """Its number, if `word` is the full or the short name of a month."""
    found = read_date(f"1 {word} 2000", ORDERS[0]) if word.isalpha() else None
    return found.day.month if found else None


def _month(text: str) -> int:
    if text.isdecimal():
        return int(text)
    [number] = (number for number, names in enumerate(_MONTH_NAMES, 1) if f" {text.lower()}" in f" {names}")
    return number
