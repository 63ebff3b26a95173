"""The protocol for caches."""

from typing import Any, Protocol, Self

__all__ = ["AbstractCache"]


class AbstractCache(Protocol):
    """The protocol for a cache of model replies. convo stores only JSON values, under string keys.

    Implement `get`, `set` and `close` to make your own. A subclass is also a context manager that closes on exit.
    """

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value stored under `key`, or `default` if there is none."""

    def set(self, key: str, value: Any) -> None:
        """Store `value`, which must be a JSON value, under `key`, replacing any earlier value."""

    def close(self) -> None:
        """Release connections and files. The entries are kept."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
