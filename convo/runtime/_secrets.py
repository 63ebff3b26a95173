"""The API keys that this process has seen, kept so that they can be struck from whatever is shown or stored."""

from collections.abc import Iterable

MASK = "[key hidden]"

# Shorter values are stand-ins such as "placeholder", which local servers accept and ordinary text contains.
_SHORTEST_KEY = 16

_known: set[str] = set()


def remember_secret(value: object) -> None:
    if isinstance(value, str) and len(value) >= _SHORTEST_KEY:
        _known.add(value)


def redact(text: str, also: Iterable[str] = ()) -> str:
    for secret in sorted((*_known, *also), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text
