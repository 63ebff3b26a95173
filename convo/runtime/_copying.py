"""What `copy.deepcopy` does with the parts of an agent that cannot be copied as they are."""

import threading
from typing import Self


class SharedByCopies:
    """Stands for something outside the agent, such as a file, a server or a model, so every copy uses the same one."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


class CopyableLock:
    """A lock, for `with`, whose copy is a new one that nobody holds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __deepcopy__(self, memo: object) -> "CopyableLock":
        return CopyableLock()
