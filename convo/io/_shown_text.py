"""What a view shows of a text that comes in pieces: never a key or the stop word, nor the start of either."""

import re
import string

from convo.io._blocks import Fence, fence_after
from convo.runtime._secrets import redact
from convo.runtime._wording import STOP_WORD

_WORD_CHARACTERS = string.ascii_letters + string.digits + string.punctuation
_LONGEST_KEY = 512
_LONGEST_FENCE_LINE = 200
_PARTS = re.compile(r"(\s++)|[!-~]++|[^\s!-~]++")
_STOP = re.compile(rf"(?<!\w)(\*\*|[*`\"']|){STOP_WORD}(?!\w)[.!]?\1[.!]?")


class WholeWords:
    """Holds back the last word until it is whole, since a key that came in pieces could not be struck out."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> str:
        text = redact(self._held + piece)
        end = max(len(text.rstrip(_WORD_CHARACTERS)), len(text) - _LONGEST_KEY)
        self._held = text[end:]
        return text[:end]

    def finish(self) -> str:
        held, self._held = self._held, ""
        return held


class ModelText:
    """Takes what a model writes, and gives it less the stop word and the blank lines at either end.

    A program keeps the stop word, unless that has a line to itself. The result does not depend on where pieces end.
    """

    def __init__(self) -> None:
        self._words = WholeWords()
        self._gap: list[str] = []  # white space, which shows only if something follows it
        self._line = ""
        self._fence: Fence | None = None
        self._has_begun = False
        self._follows_stop_word = False

    def feed(self, piece: str) -> str:
        return self._shown(self._words.feed(piece))

    def finish(self) -> str:
        return self._shown(self._words.finish())

    def _shown(self, text: str) -> str:
        shown = []
        for part in _PARTS.finditer(text):
            if part[1]:
                self._add_space(part[1])
            elif word := self._without_stop_word(part[0]):
                gap = "".join(self._gap)
                shown += [gap if self._has_begun else gap.rpartition("\n")[2], word]
                self._line = (self._line + word)[:_LONGEST_FENCE_LINE]
                self._gap, self._has_begun = [], True
        return "".join(shown)

    def _add_space(self, space: str) -> None:
        if "\n" in space:
            self._fence, self._line = fence_after(self._line, self._fence), ""
        self._line = (self._line + space.rpartition("\n")[2])[:_LONGEST_FENCE_LINE]
        self._gap.append(space)
        self._follows_stop_word = False

    def _without_stop_word(self, word: str) -> str:
        if self._follows_stop_word:
            word = word.lstrip("。！")
        rest = _STOP.sub("", word) if STOP_WORD in word else word
        if self._fence and (self._line + rest).strip(" \t`~"):
            self._follows_stop_word = False
            return word
        self._follows_stop_word = rest != word or not rest
        if rest != word and not rest.strip("*"):
            self._gap = ["".join(self._gap).rstrip(" ")]
        return rest


def model_text(text: str) -> str:
    """`ModelText`, for a text that is whole."""
    shown = ModelText()
    return shown.feed(text) + shown.finish()
