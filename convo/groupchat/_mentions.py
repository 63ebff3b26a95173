"""Finds agents' names in a model's answer, however it dressed them up."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from convo.models._wire import wire_name

_LATIN = "A-Za-z0-9_"


def mentions(answer: str, names: Sequence[str]) -> Counter[str]:
    """How often each name occurs. A name inside a longer name or word does not count."""
    text = unicodedata.normalize("NFKC", answer.rpartition("</think>")[2])
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), text).replace("\\", "")
    text = re.sub(r"(?<!\w)_+|_+(?!\w)", " ", text)  # Markdown's emphasis
    if exact := [name for name in names if name == answer.strip()]:
        return Counter(exact[:1])
    longest_first = sorted(names, key=len, reverse=True)
    pattern = "|".join(f"({_pattern(name)})" for name in longest_first)
    for flags in (re.NOFLAG, re.IGNORECASE):
        if found := Counter(longest_first[(each.lastindex or 1) - 1] for each in re.finditer(pattern, text, flags)):
            return found
    return Counter()


def _pattern(name: str) -> str:
    words = re.split(r"[\s_-]+", unicodedata.normalize("NFKC", name).strip("_ "))
    spelt = r"[\s_-]?".join(map(re.escape, words))
    # Scripts without spaces have no word boundaries, so only a Latin end needs one.
    before = f"(?<![{_LATIN}])" if name[:1].isascii() else ""
    after = f"(?![{_LATIN}])" if name[-1:].isascii() else ""
    return (
        f"{re.escape(wire_name(name))}(?![{_LATIN}])|{before}{spelt}{after}"
        if not name.isascii()
        else f"{before}{spelt}{after}"
    )
