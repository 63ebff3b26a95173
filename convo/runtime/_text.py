"""Bytes from people's files as text, and text made safe to encode."""

from collections.abc import Sequence
from typing import NamedTuple

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")

# Windows-1250 and Mac Roman are left out: with either, chardet misreads many more short Western files.
# Turkish (cp1254) shares cp1252's Western letters, and keeps short words that have them from passing for Russian.
USUAL_ENCODINGS = ("cp1252", "cp1254", "cp1251", "koi8-r", "gb18030", "big5", "cp932", "euc-jp", "cp949")


class Decoded(NamedTuple):
    text: str
    encoding: str  # a name that `open` takes

    @property
    def is_unicode(self) -> bool:
        """Any other encoding that was detected is a guess, since the same bytes are valid in many."""
        return self.encoding in ("ascii", *_UNICODE)


def decode(data: bytes, encodings: Sequence[str] = (), *, errors: str = "replace") -> Decoded:
    """The text in `data`, less any byte order mark, and the encoding that it was read in.

    Args:
        data: A whole file, or its start.
        encodings: One is taken as the encoding. Several are chosen among, with Unicode, in place of the usual ones.
        errors: As for `bytes.decode`.
    """
    encoding = encodings[0] if len(encodings) == 1 else _likeliest(data, encodings or USUAL_ENCODINGS)
    return Decoded(data.decode(encoding, errors).removeprefix("\ufeff"), encoding)


def _likeliest(data: bytes, encodings: Sequence[str]) -> str:
    import chardet
    from chardet.registry import lookup_encoding

    known = ["ascii", *_UNICODE, *filter(None, map(lookup_encoding, encodings))]
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=known, compat_names=False, no_match_encoding="utf-8"
    )
    return found["encoding"] or "utf-8"  # it names none for binary data


def encodable(text: str, encoding: str = "utf-8") -> str:
    """`text` with a question mark for each character that `encoding` lacks, such as half a surrogate pair."""
    return text.encode(encoding, "replace").decode(encoding)
