"""The default judge's rule: whether a reply holds the expected answer.

Both texts are split into words, signs and numbers. The expected ones must all be in the reply, in a row.
"""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Context
from fractions import Fraction
from typing import NamedTuple

from convo.documents._numbers import read_number

_SPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        (r"(?<=\d)(?:\{,\}|\\,|[\xa0\u2009\u202f'’])(?=\d{3}(?!\d))", ","),  # other marks between thousands
        (r"(?<=\d)(?=[¼-¾⅐-⅞])", " "),  # or 1½ would become 11/2
        (r"⁻?[⁰¹²³⁴-⁹]+", r"^\g<0>"),  # or 10² would become 102
        (r"\^\{(-?\d+)\}", r"^\1"),
        (r"-\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"-\1/\2"),
        (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r" \1/\2"),
        (r"\\(?=[$%])", ""),
    ]
]
_LOOKALIKES = str.maketrans("−–‑⁄‘’“”", "---/''\"\"")
_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese have no spaces between words
_INDIC_SCRIPTS = "\u0900-\u0963\u0971-\u0dff"  # their vowel signs are parts of words, but `\w` leaves them out
_LETTER = rf"(?:[^\W_{_UNSPACED_SCRIPTS}]|[{_INDIC_SCRIPTS}])"
_DIGITS = r"(?:\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)"
_TOKEN = re.compile(
    rf"""
    (?P<minus>(?<!{_LETTER})(?<![)\]%-])-)?
    (?:
        (?P<compound>{_DIGITS}(?:(?:[-:]|\^-?){_DIGITS})+ | \d+(?:/\d+){{2,}})  # a range, a date, a time or a power
      | (?:(?P<whole>\d+)\ (?=\d/\d))? (?P<over>\d+)/(?P<under>[1-9]\d*) (?![.,]?\d)
      | (?>(?P<digits>{_DIGITS}) (?P<exponent>e[-+]?\d{{1,3}}\b)?) (?![a-z]+\d) (?P<percent>\ ?(?:%|per\ ?cent\b))?
    )
    | {_LETTER}+(?:(?<=\d)\.\d+)* [+\#]*  # with the rest of v1.2, C++ or C#
    | \^-?\d+  # the 2 of m^2 is no answer
    | [^\s*_`]  # Markdown's emphasis is passed over
    """,
    re.VERBOSE,
)
_LIST = re.compile(r"\d, +-?\d|[(\[{].*\d,-?\d")
_FLOAT_PRECISION = Context(prec=15)
_LONGEST_FRACTION = 1000  # in digits. `int` refuses a few thousand.


class _Number(NamedTuple):
    value: Fraction
    is_percentage: bool = False

    def equals(self, other: "_Number") -> bool:
        """25% is both 25 and 0.25, since a task may ask for either."""
        if self.value == other.value or self.is_percentage == other.is_percentage:
            return self.value == other.value
        return self.value == other.value * 100 if self.is_percentage else self.value * 100 == other.value


_Token = str | _Number


def holds_answer(reply: str, expected: str) -> bool:
    """Whether `reply` holds `expected`, which is how a case is judged by default.

    Numbers are compared as numbers, so "$1,060.00" holds "1060", and none of "180", "18.5" and "-18" holds "18". Text
    is compared by whole words, in any letter case.

    | Expected | Is held by | Is not held by |
    |---|---|---|
    | `1060` | `$1,060.`, `1060.0`, `1.06e3` | `10600`, `1060.5`, `-1060`, `1.060`, the range `1060-1070` |
    | `0.5` | `1/2`, `50%`, `0,5`, `\\frac{1}{2}` | `0.51`, `half` |
    | `25%` | `25 percent`, `25`, `0.25` | `0.25%` |
    | `Paris` | `PARIS!`, `**Paris**` | `Parisian` |
    | `007` | `Agent 007` | `7` |

    Example:
        ```python
        assert holds_answer("She pays $1,060.", "1060")
        ```
    """
    if _LIST.search(expected) and _holds(reply.replace(",", ", "), expected.replace(",", ", ")):
        return True  # the comma of (3,4) was no decimal mark
    return _holds(reply, expected)


def _holds(reply: str, expected: str) -> bool:
    wanted, said = list(_tokens(expected.strip().removesuffix("."))), list(_tokens(reply))
    if not wanted:  # it is only signs that are usually passed over, such as * or $
        return expected.strip() in reply.split()
    return any(all(map(_same, wanted, said[at : at + len(wanted)])) for at in range(len(said) - len(wanted) + 1))


def _same(wanted: _Token, said: _Token) -> bool:
    return wanted.equals(said) if isinstance(wanted, _Number) and isinstance(said, _Number) else wanted == said


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(_normalised(text)):
        sign = -1 if found["minus"] else 1
        if found["over"] and len(found[0]) <= _LONGEST_FRACTION:
            yield _Number(sign * (int(found["whole"] or 0) + Fraction(int(found["over"]), int(found["under"]))))
        elif not found["digits"]:
            yield found[0]
        elif (value := _value(found["digits"] + (found["exponent"] or ""))) is not None:
            yield _Number(sign * value, bool(found["percent"]))
        elif "," in found[0]:  # a list with no spaces
            for part in re.split("(,)", found[0]):
                yield from _tokens(part)
        else:  # a code such as 007, or a version
            yield found[0]


def _normalised(text: str) -> str:
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    text = unicodedata.normalize("NFKC", text).casefold().translate(_LOOKALIKES)
    text = "".join(" " if unicodedata.category(each) == "Sc" else each for each in re.sub(r"-[$€£¥₹]", "-", text))
    return re.sub(r"(?<=\d)\*+(?=\d)", "×", text)  # which would pass for emphasis


def _value(written: str) -> Fraction | None:
    """A comma is a decimal mark only where it cannot be one between thousands."""
    if (number := read_number(written, ".") or read_number(written, ",")) is None:
        return None
    # Code prints 0.1 + 0.2 as 0.30000000000000004.
    is_float = "." in written and len(number.value.as_tuple().digits) in (16, 17)
    return Fraction(_FLOAT_PRECISION.plus(number.value) if is_float else number.value)
