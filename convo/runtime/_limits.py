"""What the environment sets: the limits on input, and the folder that holds what convo stores.

Set a limit on `convo.limits`, or as `CONVO_LIMIT_<NAME>`.
"""

import os
from dataclasses import dataclass, fields
from pathlib import Path

from convo.runtime._errors import ConfigError, LimitError

KB = 1024
MB = 1024 * KB


@dataclass(slots=True)
class Limits:
    config_bytes: int = MB
    config_depth: int = 50
    reply_bytes: int = 32 * MB
    output_bytes: int = 32 * KB
    request_bytes: int = MB
    chat_depth: int = 32
    document_bytes: int = 100 * MB
    table_bytes: int = 20 * MB
    attachment_bytes: int = 100 * MB


def _variable(name: str) -> str:
    return f"CONVO_LIMIT_{name.upper()}"


def _from_environment() -> Limits:
    chosen = Limits()
    for field in fields(Limits):
        if text := os.environ.get(_variable(field.name)):
            if not text.isdecimal():
                raise ConfigError(f"{_variable(field.name)} must be a whole number, not {text!r}.")
            setattr(chosen, field.name, int(text))
    return chosen


limits = _from_environment()
"""The limits on input, as attributes that you can set: `convo.limits.output_bytes = 100_000`.

A variable such as `CONVO_LIMIT_OUTPUT_BYTES` sets one too. The page "Extras and limits" lists them all.
"""


def past_limit(subject: str, name: str) -> LimitError:
    """The refusal for `subject`, which names the limit and how to raise it."""
    value = getattr(limits, name)
    if not name.endswith("_bytes"):
        amount = f"{value} levels of nesting"
    else:
        amount = f"{value // MB} MB" if value and value % MB == 0 else f"{value:,} bytes"
    return LimitError(f"{subject} is past the limit of {amount}. Raise convo.limits.{name} or set {_variable(name)}.")


def convo_home() -> Path:
    """Where runs, sessions, indexes and memories are kept."""
    return Path(os.environ.get("CONVO_HOME") or ".convo").expanduser().absolute()


def service_home() -> Path:
    """Where the service keeps its records, journals and work folders."""
    return convo_home() / "service"
