"""Text from outside: decoded from bytes, made safe to encode, and cut to a size."""

from collections.abc import Sequence
from typing import NamedTuple

from convo.runtime._limits import limits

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


_NOTE = "\n[... {:,} bytes of output cut here; the limit is convo.limits.output_bytes ...]\n"


class ClippedBuffer:
    """Takes any amount of text in bounded memory, and gives back at most `limits.output_bytes` of it.

    The cut is in the middle, since the start shows what ran and the end shows how it went.
    """

    def __init__(self) -> None:
        self._limit = limits.output_bytes
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    @property
    def overflowed(self) -> bool:
        return self._size > self._limit

    def write(self, text: str) -> None:
        data = text.encode(errors="replace")
        self._size += len(data)
        self._head += data[: self._limit - len(self._head)]
        self._tail += data
        del self._tail[: max(0, len(self._tail) - self._limit)]

    def write_on_new_line(self, text: str) -> None:
        self.write(text if not self._tail or self._tail.endswith(b"\n") else "\n" + text)

    def text(self) -> str:
        if not self.overflowed:
            return self._head.decode()
        # The note counts towards the limit, so that clipping twice cuts once.
        half = max(0, self._limit - len(_NOTE.format(self._size))) // 2
        head = self._head[:half].decode(errors="ignore")  # a cut may fall inside a character
        tail = self._tail[len(self._tail) - half :].decode(errors="ignore")
        return head + _NOTE.format(self._size - len(head.encode()) - len(tail.encode())) + tail


def clip(text: str) -> str:
    buffer = ClippedBuffer()
    buffer.write(text)
    return buffer.text() if buffer.overflowed else text
