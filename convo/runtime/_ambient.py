"""A setting that holds for everything inside a `with` block."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

from convo.runtime._drive import is_sync

T = TypeVar("T")


class Ambient(Generic[T]):
    """A context variable that also reaches the threads which a script starts, since those inherit no context.

    That holds only for a block in the main thread and outside any task. Anywhere else, as in a server, other threads
    are about other business.
    """

    def __init__(self, name: str) -> None:
        self._variable: ContextVar[T | None] = ContextVar(name, default=None)
        self._of_script: T | None = None

    def get(self) -> T | None:
        value = self._variable.get()
        return self._of_script if value is None else value

    @contextmanager
    def using(self, value: T, *, reach_threads: bool = False) -> Iterator[None]:
        token, before = self._variable.set(value), self._of_script
        shared = reach_threads and current_worker() is threading.main_thread()
        if shared:
            self._of_script = value
        try:
            yield
        finally:
            if shared:
                self._of_script = before
            self._variable.reset(token)


def blocks_a_loop() -> bool:
    """Whether this is a sync call on a loop's thread, which would wait for ever on anything that the loop must do."""
    return is_sync() and current_worker() is not threading.current_thread()


def current_worker() -> object:
    """The task that is running, or else the thread."""
    asyncio = sys.modules.get("asyncio")
    in_loop = asyncio is not None and getattr(asyncio, "_get_running_loop", lambda: None)() is not None
    return (asyncio and in_loop and asyncio.current_task()) or threading.current_thread()
