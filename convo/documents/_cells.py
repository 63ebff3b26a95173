"""Rows and cells, whichever kind of file they came from."""

import json
import re
import unicodedata
from typing import NamedTuple

from convo.documents._dates import is_date
from convo.documents._numbers import is_number
from convo.runtime._secrets import redact

# Only a workbook has numbers that are not text. An empty cell is "".
Cell = str | int | float

# These mean "no value" only among numbers or dates: in text, NA may be Namibia.
_PLACEHOLDERS = frozenset({"na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "\\n", "-", "--", "–", "—", "?"})
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\ufeff\u200b]")  # colour codes, padding, and marks of no width
_WIDE_SPACES = re.compile("[\xa0\u2007\u2009\u202f]")
_LONGEST_QUOTE = 60


class Row(NamedTuple):
    line: int
    cells: list[Cell]
    follows_gap: bool

    @property
    def filled(self) -> list[Cell]:
        return [cell for cell in self.cells if cell != ""]

    def at(self, column: int) -> Cell:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet(NamedTuple):
    """The rows that hold something, of a CSV file or of one sheet of a workbook."""

    rows: list[Row]
    delimiter: str = ""  # only a CSV file has one
    name: str = ""  # only a workbook's sheet has one
    is_hidden: bool = False
    uncalculated: str = ""  # the address of a formula that seems never to have been calculated

    @property
    def place(self) -> str:
        """The word for what `Row.line` counts."""
        return "line" if self.delimiter else "row"


def tidied(text: str) -> str:
    """A cell's text without the differences that nobody can see."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _WIDE_SPACES.sub(" ", _INVISIBLE.sub("", text)))
    text = text.strip()
    # Exports write ="007" to keep Excel from reading a number.
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def is_value(cell: object) -> bool:
    return is_number(cell) or is_date(cell)


def is_placeholder(cell: object) -> bool:
    return isinstance(cell, str) and cell.lower() in _PLACEHOLDERS


def is_word(cell: Cell) -> bool:
    return cell != "" and not is_placeholder(cell) and not is_value(cell)


def repeated_label(text: str) -> str:
    """What the lower rows of a merged cell get. A label belongs to each of them, but a number must count once."""
    return "" if is_number(text) else text


def quoted(cell: object) -> str:
    """A cell as a message shows it: short, on one line, and with no key."""
    if isinstance(cell, bytes):
        return f"[blob of {len(cell)} bytes]"
    if len(text := redact(str(cell))) > _LONGEST_QUOTE:
        text = f"{text[:_LONGEST_QUOTE]}[... cut from {len(text)} characters]"
    return json.dumps(text, ensure_ascii=False)
