"""What the steps of the embedded model share: the check for their extra, and ways to wait that can be cancelled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from convo.runtime._drive import cancelled
from convo.runtime._lazy import require

POLL_SECONDS = 0.05


def require_local(*modules: str) -> None:
    for module in modules:
        require(module, extra="local", purpose="The embedded model")


def raise_if_cancelled() -> None:
    """Raising, rather than returning early, keeps half a reply out of caches and histories."""
    if cancelled():
        from concurrent.futures import CancelledError

        raise CancelledError


@contextmanager
def holding(try_acquire: Callable[[], bool], release: Callable[[], None]) -> Iterator[None]:
    """Hold a lock whose owner may be busy with a download that takes minutes."""
    while not try_acquire():
        raise_if_cancelled()
    try:
        yield
    finally:
        release()
