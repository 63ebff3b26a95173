"""The keys that this process has seen, to strike from what it shows or stores, and the files to hide from code."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

MASK = "[key hidden]"

# Shorter values are stand-ins such as "placeholder", which local servers accept and ordinary text contains.
_SHORTEST_KEY = 16

_known: set[str] = set()
_private_paths: set[Path] = set()


def remember_secret(value: object) -> None:
    if isinstance(value, str) and len(value) >= _SHORTEST_KEY and value not in _known:
        _known.update([value, json.dumps(value)[1:-1]])  # a journal is struck out as JSON


def remember_named_secrets(settings: Iterable[tuple[str, object]]) -> None:
    """Remember the values of those settings of a model whose names say that they are secret."""
    for value in possible_secrets(settings):
        remember_secret(value)


def possible_secrets(settings: Iterable[tuple[str, object]]) -> list[str]:
    """The values that may be secret, going by their names. `--s3-key` shows that some are not."""
    return [
        value
        for name, value in settings
        if is_secret_name(name) and isinstance(value, str) and len(value) >= _SHORTEST_KEY
    ]


def is_secret_name(name: str) -> bool:
    return name.lower().endswith(("key", "token", "secret", "password"))


def remember_keys_in_environment() -> None:
    """A tool may show a key that no model here uses."""
    for name in os.environ:
        if name.endswith("API_KEY"):
            remember_secret(os.environ.get(name))


def count_secrets() -> int:
    """It only grows. While it stays the same, so does what `redact` makes of a text."""
    return len(_known)


def redact(text: str, also: Iterable[str] = ()) -> str:
    secrets = (*_known, *also)
    if any(map(text.__contains__, secrets)):
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, MASK)
    return text


def redact_reversibly(text: str) -> tuple[str, list[str | None]]:
    """`redact(text)`, and for each mask in it a fingerprint of the secret, or None if it was a mask already."""
    pattern = re.compile("|".join(map(re.escape, [*sorted(_known, key=len, reverse=True), MASK])))
    return pattern.sub(MASK, text), [None if each == MASK else _fingerprint(each) for each in pattern.findall(text)]


def restore(text: str, fingerprints: Sequence[str | None]) -> tuple[str, bool]:
    """Undo `redact_reversibly` for the secrets that this process has seen. Also returns whether it has seen all."""
    secrets: dict[str | None, str] = {None: MASK, **{_fingerprint(each): each for each in _known.copy()}}
    first, *pieces = text.split(MASK)
    restored = (secrets.get(each, MASK) + piece for each, piece in zip(fingerprints, pieces, strict=True))
    return first + "".join(restored), secrets.keys() >= set(fingerprints)


@cache
def _fingerprint(secret: str) -> str:
    """Short and slow to compute, so that it is of little use for guessing a password."""
    import hashlib

    return hashlib.pbkdf2_hmac("sha256", secret.encode(errors="replace"), b"convo", 20_000, dklen=4).hex()


def keep_private(path: Path) -> None:
    """Have isolating executors hide this config list, cache or journal, whatever it is called."""
    _private_paths.add(path.resolve())


def private_paths() -> list[Path]:
    return sorted(_private_paths.copy())
