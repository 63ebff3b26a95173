"""What the steps of the embedded model share: the check for their extra, and ways to wait that can be cancelled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from convo.runtime._drive import cancelled
from convo.runtime._imports import require

POLL_SECONDS = 0.05


def require_local(*modules: str) -> None:
    """Import `modules`, or raise an error that says how to install the `local` extra."""
    for module in modules:
        require(module, extra="local", purpose="The embedded model")


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if the chat is cancelled. Raising keeps half a reply out of caches and histories."""
    if cancelled():
        from concurrent.futures import CancelledError

        raise CancelledError


@contextmanager
def holding(try_acquire: Callable[[], bool], release: Callable[[], None]) -> Iterator[None]:
    """Hold a lock, and stay cancellable while waiting for it, since its owner may be downloading for minutes.

    Args:
        try_acquire: Waits briefly for the lock, and returns whether it got it.
        release: Releases the lock.
    """
    while not try_acquire():
        raise_if_cancelled()
    try:
        yield
    finally:
        release()
