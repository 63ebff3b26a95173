"""What a cache has to offer. convo stores only JSON values, under string keys."""

from typing import Any, Protocol, Self

__all__ = ["AbstractCache"]


class AbstractCache(Protocol):
    def get(self, key: str, default: Any = None) -> Any: ...

    def set(self, key: str, value: Any) -> None: ...

    def close(self) -> None:
        """Let go of connections and files. The entries stay."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
