"""Threads for work that goes on beside its starter. There is no limit on their number.

A thread that is done waits a moment for more, since starting one costs as much as convo spends on a short run.
"""

import contextvars
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from convo.runtime._drive import EngineThread, give_up_on
from convo.runtime._job_starts import as_new_job
from convo.runtime._jobs import Job, assign

_LINGER_SECONDS = 1.0

_Work = Callable[[], object]

_idle: list[SimpleQueue[_Work]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def start_job(function: _Work, signal: threading.Event) -> None:
    """Call `function`, which must not raise, in the current context. Setting `signal` cancels its chats."""
    context = contextvars.copy_context()
    context.run(give_up_on, signal)
    job = as_new_job(function)

    def work() -> None:
        assign(threading.current_thread(), Job())
        context.run(job)

    on_a_spare_thread(work)


def on_a_spare_thread(work: _Work) -> None:
    """Call `work`, which must not raise. Raises `RuntimeError` if the system has no more threads."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        EngineThread(target=_work, args=(inbox,), name="convo", daemon=True).start()
    inbox.put(work)


def _work(inbox: SimpleQueue[_Work]) -> None:
    work: _Work | None = inbox.get()
    while work is not None:
        work()
        work = None  # so that the job's objects are freed now
        _idle.append(inbox)
        work = _more_work(inbox)


def _more_work(inbox: SimpleQueue[_Work]) -> _Work | None:
    try:
        return inbox.get(timeout=_LINGER_SECONDS)
    except Empty:
        try:
            _idle.remove(inbox)
        except ValueError:  # it was taken at that very moment
            return inbox.get()
        return None
