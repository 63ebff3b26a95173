"""Numbers as people and spreadsheets write them: 1,234.50 or 1.234,50 or 1 234,5 € or ($12) or 15%."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

MARKS = (".", ",")

_CODES = "USD|EUR|GBP|CHF|CNY|RMB|JPY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|KRW"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\$|[€£¥₹₩₽₺₪₫฿元円]|{_CODES}|kr\.?|Fr\.|zł|Kč)"
_MEASURE = r"(?:%|[mk]?g|lbs?|oz|[mck]?m|m?[lL]|m?s|min|h|k?Wh?|°[CF]|pcs)"
_DRESSED = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>{_CURRENCY}|%)? ?(?P<inner>-?)(?P<digits>[\d.,' ]*\d)"
    rf"(?P<exponent>[eE][-+]?\d{{1,3}})?(?P<trailing>-?) ?(?P<after>{_CURRENCY}|{_MEASURE})?"
)
_BRACKETED = re.compile(rf"^({_CURRENCY})? ?\((.*)\)")  # an accountant's minus
_NO_CENTS = re.compile(r"(?<=\d)([.,])--?(?!\d)")  # a price such as 12,-
_PHONE = re.compile(r"\+\d+(?:(?: \d+)+|(?:\.\d+){2,})")
_LOOKALIKES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_LONGEST = 60


def _digits_with(mark: str, group: str) -> re.Pattern[str]:
    """Groups are of three, or of two as in India. A whole number with a leading zero is a code, such as 00501."""
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{group}' ])(?:(?:\d{{3}}(?P=group))*|(?:\d\d(?P=group))+)\d{{3}}"
    return re.compile(rf"(?P<whole>0|[1-9]\d*|\d+(?=[{mark}])|{grouped})?(?:[{mark}](?P<fraction>\d+))?")


_DIGITS = {".": _digits_with(".", ","), ",": _digits_with(",", ".")}
_PLAIN = {mark: re.compile(rf"-?(?:0|[1-9]\d*)(?:[{mark}]\d+)?") for mark in MARKS}


class Number(NamedTuple):
    value: Decimal
    unit: str = ""

    def __str__(self) -> str:
        return written(self.value)


def read_number(cell: object, mark: str) -> Number | None:
    """The number in a cell, if `mark` is the decimal mark."""
    if isinstance(cell, int | float):
        return Number(value) if (value := Decimal(repr(cell))).is_finite() else None
    if not isinstance(cell, str) or len(cell) > _LONGEST or not _has_only_plain_digits(cell):
        return None
    if _PLAIN[mark].fullmatch(cell):  # most are, and this is several times quicker
        return Number(Decimal(cell.replace(",", ".")))
    text = unicodedata.normalize("NFKC", cell).translate(_LOOKALIKES)
    if _PHONE.fullmatch(text):
        return None
    text = _NO_CENTS.sub(r"\g<1>00", _BRACKETED.sub(r"-\1\2", text))
    dressed = _DRESSED.fullmatch(text)
    digits = dressed and _DIGITS[mark].fullmatch(dressed["digits"])
    if not dressed or not digits or len(sign := dressed["sign"] + dressed["inner"] + dressed["trailing"]) > 1:
        return None
    whole = re.sub(r"\D", "", digits["whole"] or "0")
    value = Decimal(f"{sign}{whole}.{digits['fraction'] or ''}{dressed['exponent'] or ''}")
    return Number(value, (dressed["before"] or "") + (dressed["after"] or ""))


def is_number(cell: object) -> bool:
    return any(read_number(cell, mark) for mark in MARKS)


def is_currency(unit: str) -> bool:
    return re.fullmatch(_CURRENCY, unit) is not None


def is_unit(text: str) -> bool:
    """Whether this is a unit alone, as under a header: kg, or anything short in brackets."""
    return re.fullmatch(rf"(?:in )?(?:{_CURRENCY}|{_MEASURE})|[(\[].{{1,12}}[)\]]", text) is not None


def written(value: Decimal) -> str:
    """With a decimal point and no grouping. Whole numbers are exact, and others have 15 digits at most."""
    return (
        f"{value.to_integral():f}" if value == value.to_integral() and value.adjusted() < 28 else f"{float(value):.15g}"
    )


def _has_only_plain_digits(text: str) -> bool:
    """Normalising would turn a raised digit, as in 10², into one more of the number's own."""
    return text.isascii() or all(each.isdecimal() for each in text if each.isdigit())
