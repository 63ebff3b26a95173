"""Plain text, told apart from binary data."""

import re
from collections.abc import Sequence

from convo.documents._refusals import UnreadableError
from convo.runtime._text import Decoded, decode

# Not those that text does hold: backspace, white space, DOS's end-of-file mark and the escape that starts a colour.
_CONTROL = re.compile(r"[\0-\x06\x0e-\x19\x1c-\x1f]")
PDF_SIGNATURE = b"%PDF-"

_SAMPLE_CHARACTERS = 64_000
_MOST_CONTROL_SHARE = 0.05  # compressed data has about 0.09, and a log may hold a few


def plain_text(data: bytes, encodings: Sequence[str] = (), *, strict: bool = False) -> str:
    """The text of `plain_decoded`."""
    return plain_decoded(data, encodings, strict=strict).text


def plain_decoded(data: bytes, encodings: Sequence[str] = (), *, strict: bool = False) -> Decoded:
    """`data` as `decode` reads it. Binary data is refused, and so is a bad byte if `strict`."""
    if data.startswith(PDF_SIGNATURE):  # one may be all ASCII
        raise UnreadableError("it is a PDF, not a text file")
    try:
        decoded = decode(data, encodings, errors="strict" if strict else "replace")
    except UnicodeDecodeError:
        raise UnreadableError(f"it is not {' or '.join(encodings)} text. Name its encoding, or name none") from None
    sample = decoded.text[:_SAMPLE_CHARACTERS]
    controls = _CONTROL.findall(sample)
    # Some exports separate their fields with a control character, but not with NUL.
    if "\0" in controls and len(controls) > _MOST_CONTROL_SHARE * len(sample):
        raise UnreadableError("it is binary, not a text file")
    return decoded


def raised(text: str) -> str:
    """A superscript as plain text. Unmarked, ten to the sixth would read as 106."""
    return f"^{text}" if re.match(r"[-+−]?\d", text) else text
