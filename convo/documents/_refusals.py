"""Why a file is not read. Each cause is one clause, as in "it is encrypted", for the caller to put after its name."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from convo.runtime._errors import ConvoError, LimitError
from convo.runtime._limits import limits, past_limit

ENCRYPTED = "it is encrypted. Save a copy without the password"

_LONGEST_DETAIL = 200


class UnreadableError(ConvoError, ValueError):
    """A file is damaged, encrypted or in a format that is not read."""


def within_limit(sizes: Iterable[int]) -> None:
    """Stops as soon as the sizes so far come to too much, so `sizes` may do the unpacking as it goes."""
    total = 0
    for size in sizes:
        total += size
        if total > limits.document_bytes:
            raise past_limit("its unpacked size", "document_bytes")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turns a cause into a sentence that says which file it is about."""
    try:
        yield
    except (UnreadableError, LimitError) as error:
        raise type(error)(f"Cannot read {name}: {str(error).rstrip('.')}.") from None


@contextmanager
def reporting_damage() -> Iterator[None]:
    """Each format's library has errors of its own, and lets others through."""
    try:
        yield
    except ConvoError:
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:_LONGEST_DETAIL].rstrip(".") or type(error).__name__
        raise UnreadableError(f"it is damaged ({detail})") from error
