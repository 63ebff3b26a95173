"""The keys that this process has seen, to strike from what it shows or stores, and the files to hide from code."""

import os
from collections.abc import Iterable
from pathlib import Path

MASK = "[key hidden]"

# Shorter values are stand-ins such as "placeholder", which local servers accept and ordinary text contains.
_SHORTEST_KEY = 16

_known: set[str] = set()
_private_paths: set[Path] = set()


def remember_secret(value: object) -> None:
    if isinstance(value, str) and len(value) >= _SHORTEST_KEY:
        _known.add(value)


def remember_named_secrets(settings: Iterable[tuple[str, object]]) -> None:
    """Remember the values of those settings or options whose names say that they are secret."""
    for name, value in settings:
        if name.lower().endswith(("key", "token", "secret", "password")):
            remember_secret(value)


def remember_keys_in_environment() -> None:
    """A tool may show a key that no model here uses."""
    for name, value in os.environ.items():
        if name.endswith("API_KEY"):
            remember_secret(value)


def redact(text: str, also: Iterable[str] = ()) -> str:
    for secret in sorted((*_known, *also), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def keep_private(path: Path) -> None:
    """Have isolating executors hide this config list, cache or journal, whatever it is called."""
    _private_paths.add(path.resolve())


def private_paths() -> list[Path]:
    return sorted(_private_paths.copy())
