"""Splits Markdown into blocks as it streams, so that a view draws each finished block once.

    splitter = BlockSplitter()
    for piece in stream:
        for block in splitter.feed(piece):
            draw_for_good(block)
        draw_until_next_time(splitter.tail)
    for block in splitter.finish():
        draw_for_good(block)

Each block is whole Markdown by itself. The tail has a bounded size, so drawing takes time linear in the text: a long
code block is closed and opened again, a long table repeats its heading, and a long paragraph is cut at a space.
"""

import re
from typing import NamedTuple

_OPENING = re.compile(r"([ \t]*+(?:(?:[-*+]|\d{1,9}[.)])[ \t]++)?)(`{3,80}+(?!.*`)|~{3,80}+)(.{0,40})")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|: \t]++")
_LIST_ITEM = re.compile(r"(?:[-*+]|\d{1,9}[.)])[ \t]")


class Block(NamedTuple):
    markdown: str
    continues: bool = False  # it is the next part of a block that was cut, so draw it with no gap


class Fence(NamedTuple):
    """The line that opened a code block."""

    indent: int
    marks: str
    info: str


def fence_after(line: str, fence: Fence | None) -> Fence | None:
    """The code block that is open after `line`, given the one that was open before it."""
    if fence is None:
        found = _OPENING.match(line)
        return Fence(len(found[1]), found[2], found[3]) if found else None
    marks = line.strip()
    is_near = len(line) - len(line.lstrip()) < fence.indent + 4
    return None if is_near and marks.startswith(fence.marks) and not marks.strip(fence.marks[0]) else fence


class BlockSplitter:
    """Takes one text, in pieces of any size. The blocks do not depend on where the pieces end.

    Args:
        most_characters: A block is cut when it has about this many. It never has much over three times as many.
        most_lines: A block is cut when it has about this many lines.
    """

    def __init__(self, most_characters: int = 2000, most_lines: int = 40) -> None:
        self._most_characters = most_characters
        self._most_lines = most_lines
        self._finished: list[Block] = []
        self._lines: list[str] = []
        self._size = 0
        self._line = ""  # still being written
        self._fence: Fence | None = None
        self._reopening: list[str] = []  # what the part before a cut had, and this part needs too
        self._margin = 0  # of a code block in a list, which is in none after a cut
        self._continues = False

    @property
    def tail(self) -> Block:
        """What follows the finished blocks, and may yet change. Its `markdown` may be empty."""
        is_closing = self._fence is not None and not self._line.strip(" " + self._fence.marks[0])
        return self._block([*self._lines, self._line] if self._line and not is_closing else self._lines)

    def feed(self, text: str) -> list[Block]:
        """Take the next piece, and return the blocks that it finished."""
        *whole, last = (self._line + text).split("\n")
        for line in whole:
            self._add(self._cut_if_long(line))
        self._line = self._cut_if_long(last)
        finished, self._finished = self._finished, []
        return finished

    def finish(self) -> list[Block]:
        """Say that the text is over, and return the rest of its blocks."""
        finished = self.feed("\n") if self._line else []
        self._end_block()
        return finished + self.feed("")

    def _cut_if_long(self, line: str) -> str:
        start = 0
        while len(line) - start > self._most_characters:
            limit = start + self._most_characters
            end = line.rfind(" ", start + self._most_characters // 2, limit) + 1 or limit
            self._add(line[start:end])
            self._cut()
            start = end
        return line[start:]

    def _add(self, line: str) -> None:
        fence = fence_after(line, self._fence)
        is_closing = self._fence is not None and fence is None
        if self._fence is None and line[:1].strip() and (fence or (self._lines and not self._lines[-1].strip())):
            self._end_block()
        elif not is_closing and self._is_full(line):
            self._cut()
        if self._lines or fence or line.strip():
            self._lines.append(line)
            self._size += len(line) + 1
        ends_block = is_closing and self._fence is not None and self._fence.indent == self._margin
        self._fence = fence
        if ends_block:
            self._end_block()

    def _is_full(self, next_line: str) -> bool:
        """A list or a paragraph may run over, since the start of an item is the better place to cut."""
        share = max(self._size / self._most_characters, len(self._lines) / self._most_lines)
        is_good_place = self._fence or _LIST_ITEM.match(next_line) or next_line.startswith("|")
        return share >= (1 if is_good_place else 2)

    def _cut(self) -> None:
        reopening = self._table_heading()
        self._end_block()
        self._reopening, self._continues = reopening, True
        if self._fence:
            self._reopening, self._margin = [self._fence.marks + self._fence.info], self._fence.indent

    def _table_heading(self) -> list[str]:
        lines = [*self._reopening, *self._lines]
        rules = [at for at in range(1, len(lines)) if _TABLE_RULE.fullmatch(lines[at])]
        heading = lines[rules[-1] - 1 : rules[-1] + 1] if rules and "|" in lines[-1] else []
        return heading if sum(map(len, heading)) < self._most_characters // 2 else []

    def _end_block(self) -> None:
        if (block := self._block(self._lines)).markdown:
            self._finished.append(block)
        self._lines, self._size, self._reopening, self._margin, self._continues = [], 0, [], 0, False

    def _block(self, lines: list[str]) -> Block:
        if not lines:
            return Block("")
        dedented = [line[: self._margin].lstrip() + line[self._margin :] for line in lines]
        closing = [" " * (self._fence.indent - self._margin) + self._fence.marks] if self._fence else []
        return Block("\n".join([*self._reopening, *dedented, *closing]).rstrip(), self._continues)
