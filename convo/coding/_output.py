"""What code prints, as a terminal would leave it: a line that is drawn again keeps only its last state."""

import codecs
import re
from collections.abc import Iterable, Iterator

from convo.runtime._clip import ClippedBuffer

_RETURN_OR_UP = re.compile(r"\r|\x1b\[(\d{0,3})[AF]")  # nested progress bars move the cursor up
_REDRAWN_LINES = 32
_REDRAWN_CHARACTERS = 16 * 1024


class CodeOutput:
    """Takes any amount of output in bounded memory."""

    def __init__(self) -> None:
        self._settled = ClippedBuffer()
        self._lines = [""]  # the last few, which code can still draw again
        self._row = 0
        self._redraws = False  # whether the next text replaces its line

    def write(self, text: str) -> None:
        first, *rest = _RETURN_OR_UP.split(text.replace("\r\n", "\n"))
        self._type(first)
        for rows_up, following in zip(rest[::2], rest[1::2], strict=True):
            if rows_up is not None:
                self._row = max(0, self._row - int(rows_up or 1))
            self._redraws = True
            self._type(following)
        if sum(map(len, self._lines)) > _REDRAWN_CHARACTERS:
            self._settle()
        elif (old := self._row - _REDRAWN_LINES) > 0:
            self._settled.write("\n".join(self._lines[:old]) + "\n")
            self._lines, self._row = self._lines[old:], _REDRAWN_LINES

    def write_on_new_line(self, text: str) -> None:
        self._settle()
        self._settled.write_on_new_line(text)

    def text(self) -> str:
        self._settle()
        return self._settled.text()

    def _type(self, text: str) -> None:
        first, *rest = text.split("\n")
        if first:
            self._lines[self._row] = first if self._redraws else self._lines[self._row] + first
        drawn_before = len(self._lines) - self._row - 1
        for row, line in enumerate(rest[:drawn_before], self._row + 1):
            self._lines[row] = line or self._lines[row]
        self._lines += rest[drawn_before:]
        self._row += len(rest)
        if text:
            self._redraws = text.endswith("\n")

    def _settle(self) -> None:
        self._settled.write("\n".join(self._lines))
        self._lines, self._row = [""], 0


def text_pieces(chunks: Iterable[bytes]) -> Iterator[str]:
    """Code's output as text. A character may be split between two chunks."""
    return codecs.iterdecode(chunks, "utf-8", errors="replace")
