"""Jobs, and the settings that they inherit.

A job is one line of work that a program started: a task, a thread, or a function that it gave to a pool. The threads
that the engine starts for itself are not jobs: they work on the job that waits for them.
"""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_DEEPEST = 6  # beyond this a job counts as its starter's sibling, or one that starts its successor would chain for ever
_JOB = "_convo_job"  # an attribute of the task or thread that works on it


class Job:
    """A job is named after its function, and after how many of those its starter had begun in the same place.

    So it has the same name whenever the program runs, whichever job happens to be quickest.

    Attributes:
        starter: The job that started it, if that was seen.
        place: The part of a durable run in which it was started.
        began: When, by `time.perf_counter`.
    """

    def __init__(self, starter: "Job | None" = None, place: int = 0, name: str = "") -> None:
        self.starter = starter
        self.place = place
        self.name = name
        self._depth: int = starter._depth + 1 if starter and starter.place == place else 0
        self.began = time.perf_counter()
        self.has_ended = False
        self._started: dict[int, Counter[str]] = {}
        self._children: dict[int, WeakValueDictionary[str, Job]] = {}  # by place

    def start(self, place: int, function: str) -> "Job":
        if self._depth >= _DEEPEST and self.starter and self.place == place:
            return self.starter.start(place, function)
        if place not in self._started:
            self._children.setdefault(place, WeakValueDictionary())
            self._started.setdefault(place, Counter())
        started = self._started[place]
        child = Job(self, place, f"{function}#{started[function]}")
        started[function] += 1
        self._children[place][child.name] = child
        return child

    def end(self, *_: object) -> None:
        self.has_ended = True

    def has_started_any(self, place: int) -> bool:
        return place in self._started

    def is_over(self, place: int, names: Sequence[str]) -> bool:
        """Whether the descendant with this path of names has ended, or can no longer be started."""
        if not names:
            return self.has_ended
        if place in self._children and (child := self._children[place].get(names[0])):
            return child.is_over(place, names[1:])
        function, _, number = names[0].rpartition("#")
        return self.has_ended or int(number) < self._started.get(place, Counter())[function]


def current_worker() -> object:
    """The task that is running, or else the thread."""
    asyncio = sys.modules.get("asyncio")
    in_loop = asyncio is not None and getattr(asyncio, "_get_running_loop", lambda: None)() is not None
    return (asyncio and in_loop and asyncio.current_task()) or threading.current_thread()


def current_job() -> Job:
    return job_of(current_worker())


def job_of(worker: object) -> Job:
    return getattr(worker, _JOB, None) or assign(worker, Job())


def assign(worker: object, job: Job) -> Job:
    setattr(worker, _JOB, job)
    return job


@contextmanager
def working_on(job: Job) -> Iterator[None]:
    """Lend this task or thread to `job`, which ends with the block."""
    worker = current_worker()
    before = getattr(worker, _JOB, None)
    assign(worker, job)
    try:
        yield
    finally:
        job.end()
        setattr(worker, _JOB, before)


@dataclass(slots=True)
class _Block(Generic[T]):
    value: T
    is_inherited: bool
    outer: "_Block[T] | None"
    is_open: bool = True


_ambients: list["Ambient[Any]"] = []


class Ambient(Generic[T]):
    """A context variable that can also reach threads and pools, which inherit no context."""

    def __init__(self, name: str) -> None:
        self._own: ContextVar[_Block[T] | None] = ContextVar(name, default=None)
        self._inherited: ContextVar[_Block[T] | None] = ContextVar(f"{name}_inherited", default=None)
        self._of_script: T | None = None
        _ambients.append(self)

    def get(self) -> T | None:
        block = self._own.get() or (self._inherited.get() and self._block())  # which saves a call, nearly always
        return self._of_script if block is None else block.value

    @contextmanager
    def using(self, value: T, *, reach_threads: bool = False, inherited: bool = False) -> Iterator[None]:
        """Set the value for a block.

        Args:
            value: What `get` gives.
            reach_threads: Whether every thread sees it, if the block is in the main thread and outside any task.
                Anywhere else, as in a server, other threads are about other business.
            inherited: Whether the threads and pool jobs that are started inside the block see it, while it lasts.
        """
        shared = reach_threads and current_worker() is threading.main_thread()
        block = _Block(value, inherited and not shared, self._block())
        token, before = self._own.set(block), self._of_script
        if shared:
            self._of_script = value
        try:
            yield
        finally:
            block.is_open = False
            if shared:
                self._of_script = before
            self._own.reset(token)

    def _block(self) -> _Block[T] | None:
        if (block := self._own.get()) is not None:
            return block
        block = self._inherited.get()
        while block is not None and not block.is_open:
            block = block.outer
        return block if block is not None and block.is_inherited else None


def heir(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, made to inherit the present blocks in whichever thread calls it."""
    blocks = [(each._inherited, block) for each in _ambients if (block := each._block()) and block.is_inherited]
    if not blocks:
        return function

    def inheriting(*args: Any, **kwargs: Any) -> T:
        tokens = [variable.set(block) for variable, block in blocks]
        try:
            return function(*args, **kwargs)
        finally:
            for token in tokens:
                token.var.reset(token)

    return inheriting
