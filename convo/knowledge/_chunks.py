"""Cuts text into passages, at the largest break that makes them fit."""

import re
from collections.abc import Callable, Iterator

# Before a heading; then after a paragraph, a line, a sentence, a clause and a word.
_BREAKS = tuple(map(re.compile, (r"\n(?=#{1,6} )", r"\n\n", r"\n", r"[.!?]\s|[。！？]", r"[,;]\s|[，；、]", r"\s")))
_LONGEST_TOKEN = 32  # spares counting the tokens of what is plainly too long
_TOKENS_PER_CHARACTER = 3  # at worst


def split(text: str, most_tokens: int, count: Callable[[str], int]) -> list[str]:
    passages: list[list[str]] = [[]]
    room = most_tokens
    for piece, tokens in _pieces(text, most_tokens, count, 0):
        if tokens > room:
            passages.append([])
            room = most_tokens
        passages[-1].append(piece)
        room -= tokens
    return [passage for pieces in passages if (passage := "".join(pieces).strip("\n").rstrip())]


def _pieces(text: str, most: int, count: Callable[[str], int], level: int) -> Iterator[tuple[str, int]]:
    if len(text) <= most * _LONGEST_TOKEN and (tokens := count(text)) <= most:
        yield text, tokens
    elif level == len(_BREAKS):
        width = max(most // _TOKENS_PER_CHARACTER, 1)
        for start in range(0, len(text), width):
            yield text[start : start + width], count(text[start : start + width])
    else:
        start = 0
        for found in _BREAKS[level].finditer(text):
            yield from _pieces(text[start : found.end()], most, count, level + 1)
            start = found.end()
        yield from _pieces(text[start:], most, count, level + 1)
