"""Cuts tool results to fit a message. Unlike `clip`, these keep the start and say how to get the rest."""

from collections.abc import Iterable

from convo.runtime._errors import ConfigError
from convo.runtime._limits import limits

_NOTE_BYTES = 256


def check_limits(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float) or not value > 0:
            raise ConfigError(f"{name} must be a number above 0, not {value!r}.")


def max_result_bytes() -> int:
    """The bytes that a result may take, with some left over for its closing note."""
    return max(limits.output_bytes - _NOTE_BYTES, _NOTE_BYTES)


def lines_that_fit(lines: Iterable[str], size: int | None = None) -> tuple[list[str], bool]:
    """As many whole lines as fit, and whether there were more."""
    kept: list[str] = []
    left = max_result_bytes() if size is None else size
    for line in lines:
        left -= len(line.encode(errors="replace")) + 1
        if left < 0:
            return kept, True
        kept.append(line)
    return kept, False


def slice_that_fits(text: str, start: int) -> str:
    """What fits of a text, from the character at `start`."""
    if start and not 0 < start < len(text):
        raise ValueError(f"start must be from 0 to {max(len(text) - 1, 0)}: there are {len(text)} characters.")
    shown = (
        text[start : start + max_result_bytes()].encode(errors="replace")[: max_result_bytes()].decode(errors="ignore")
    )
    end = start + len(shown)
    if end == len(text):
        return shown
    return f"{shown}\n[Cut at character {end} of {len(text)}. For more, call again with start={end}.]"


def truncate(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}[... cut from {len(text)} characters]"
