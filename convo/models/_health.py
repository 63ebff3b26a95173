"""What the process has learned about each endpoint: a circuit breaker, and the pace of `api_rate_limit`."""

import threading
import time
from collections.abc import Hashable
from functools import lru_cache

FAILURES_TO_OPEN = 4
REST_SECONDS = 30.0


class Health:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures = 0
        self._resting_until = 0.0
        self._next_slot = 0.0

    def admits(self) -> bool:
        """False while the endpoint rests. After a rest, one caller goes ahead to see whether it is back."""
        if self._failures < FAILURES_TO_OPEN:
            return True
        with self._lock:
            if time.monotonic() < self._resting_until:
                return False
            self._resting_until = time.monotonic() + REST_SECONDS
            return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self) -> None:
        with self._lock:
            self._failures += 1
            self._resting_until = time.monotonic() + REST_SECONDS

    def wait_for_slot(self, calls_per_second: float) -> float:
        """Book the next call, and return the seconds until it is due."""
        with self._lock:
            now = time.monotonic()
            due = max(now, self._next_slot)
            self._next_slot = due + 1 / calls_per_second
            return due - now


@lru_cache(maxsize=1024)
def health_of(endpoint: Hashable) -> Health:
    """Shared across agents, since a service makes new ones for each request."""
    return Health()
