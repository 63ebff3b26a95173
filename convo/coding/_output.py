"""What code prints, as a terminal would leave it: a line that is drawn again keeps only its last state."""

import codecs
import re
from collections.abc import Iterable, Iterator

from convo.coding._live_output import LiveOutput
from convo.runtime._text import ClippedBuffer

_CURSOR_MOVE = re.compile(r"(\r|\x08+|\x1b\[\d{0,3}[AF])")  # nested progress bars move the cursor up
_WORD = re.compile(r"[^\W\d_]+")
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_REDRAWN_LINES = 32
_REDRAWN_CHARACTERS = 16 * 1024


class CodeOutput:
    """Takes any amount of output in bounded memory, and passes it on to `live` as it comes."""

    def __init__(self, live: LiveOutput | None = None) -> None:
        self._live = live
        self._final = ClippedBuffer()
        self._lines = [""]  # the last few, which code can still draw again
        self._row = 0
        self._at_line_start = False  # whether the next text is drawn over its line
        self._drawn_over = ""  # what this line said before

    def write(self, text: str) -> None:
        if self._live:
            self._live.write(text)
        may_move = "\r" in text or "\b" in text or "\x1b" in text  # hundreds of times faster than the pattern
        first, *rest = _CURSOR_MOVE.split(text.replace("\r\n", "\n")) if may_move else [text]
        self._type(first)
        for move, following in zip(rest[::2], rest[1::2], strict=True):
            if move[0] == "\b":
                self._lines[self._row] = self._lines[self._row][: -len(move)]
            else:
                self._finish_drawing()
                self._row = max(0, self._row - (0 if move == "\r" else int(move[2:-1] or 1)))
                self._at_line_start = True
            self._type(following)
        if sum(map(len, self._lines)) > _REDRAWN_CHARACTERS:
            self._finalize_lines()
        elif (old := self._row - _REDRAWN_LINES) > 0:
            self._final.write("\n".join(self._lines[:old]) + "\n")
            self._lines, self._row = self._lines[old:], _REDRAWN_LINES

    def write_on_new_line(self, text: str) -> None:
        if self._live:
            self._live.write(text, on_new_line=True)
        self._finalize_lines()
        self._final.write_on_new_line(text)

    def text(self) -> str:
        self._finalize_lines()
        return self._final.text()

    def _type(self, text: str) -> None:
        first, *rest = text.split("\n")
        if first and self._at_line_start:
            self._drawn_over, self._lines[self._row] = self._lines[self._row], first
        else:
            self._lines[self._row] += first
        if rest:
            self._finish_drawing()
        drawn_before = len(self._lines) - self._row - 1
        for row, line in enumerate(rest[:drawn_before], self._row + 1):
            self._lines[row] = line or self._lines[row]
        self._lines += rest[drawn_before:]
        self._row += len(rest)
        if text:
            self._at_line_start = text.endswith("\n")

    def _finish_drawing(self) -> None:
        """What was drawn over stays, as a line of its own, unless it was an earlier state of the same thing."""
        before, self._drawn_over = self._drawn_over, ""
        if before.strip() and not _is_later_state(self._lines[self._row], before):
            self._lines.insert(self._row, before)
            self._row += 1

    def _finalize_lines(self) -> None:
        self._finish_drawing()
        self._final.write("\n".join(self._lines))
        self._lines, self._row = [""], 0


def _is_later_state(line: str, before: str) -> bool:
    """Bars and counters keep a word from one state to the next, or have none. A blank line wipes one."""
    words, words_before = (set(_WORD.findall(_COLOUR.sub("", each))) for each in (line, before))
    return not line.strip() or not words_before or not words.isdisjoint(words_before)


def text_pieces(chunks: Iterable[bytes]) -> Iterator[str]:
    """Code's output as text. A character may be split between two chunks."""
    return codecs.iterdecode(chunks, "utf-8", errors="replace")
