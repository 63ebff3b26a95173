"""Bytes from people's files as text, and text made safe to encode."""

from collections.abc import Sequence
from typing import NamedTuple


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(data: bytes, encodings: Sequence[str] = ()) -> Decoded:
    """The text in `data`, and the encoding that it was read in. `encodings` are tried before any other."""
    from bs4 import UnicodeDammit

    found = UnicodeDammit(data, known_definite_encodings=encodings)
    return Decoded(found.unicode_markup or "", found.original_encoding or "utf-8")
