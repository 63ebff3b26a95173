"""The `memory_limit` of the isolating executors."""

import re

from convo.runtime._errors import ConfigError
from convo.runtime._limits import KB, MB

DEFAULT_MEMORY_LIMIT = "2g"

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", re.IGNORECASE)
_SMALLEST = 16 * MB  # Python alone needs about that


def memory_bytes(limit: int | str) -> int:
    size = _SIZE.fullmatch(str(limit))
    amount = int(float(size[1]) * KB ** " kmgt".index((size[2] or " ").lower())) if size else 0
    if amount < _SMALLEST:
        raise ConfigError(f'memory_limit must be bytes or a size such as "2g", and "16m" or more; not {limit!r}.')
    return amount


def out_of_memory(limit: int) -> str:
    return f"Out of memory: the code was killed at its memory_limit of {limit // MB:,} MB."
