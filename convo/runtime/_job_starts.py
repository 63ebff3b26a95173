"""Watches a program start its tasks, threads and pool jobs, so that a run or a budget can follow them.

Python has no hook for this, so three of its methods are wrapped, when the first run or budget opens. Outside any run or
budget the wrappers only pass the call on.
"""

import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any

from convo.runtime._drive import EngineThread
from convo.runtime._effects import recorder
from convo.runtime._jobs import Job, assign, current_job, heir, working_on

_wrapping = threading.Lock()
_is_submitting = ContextVar("convo_is_submitting", default=False)


def follow_job_starts() -> None:
    with _wrapping:
        _wrap_once()


@cache
def _wrap_once() -> None:
    from asyncio import BaseEventLoop
    from concurrent.futures import ThreadPoolExecutor

    _wrap(BaseEventLoop, "create_task", _create_task)
    _wrap(threading.Thread, "start", _start_thread)
    _wrap(ThreadPoolExecutor, "submit", _submit)


def _wrap(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: replacement(original, *args, **kwargs)))


def _create_task(original: Callable[..., Any], loop: Any, /, coro: Any, **options: Any) -> Any:
    if (place := _place()) is None:
        return original(loop, coro, **options)
    import asyncio

    # `asyncio.run` is still one thing at a time, so its task goes on with the caller's job.
    is_the_main_task = not loop.is_running() and not asyncio.all_tasks(loop)
    module = frame.f_globals.get("__name__") if (frame := getattr(coro, "cr_frame", None)) else None
    task = original(loop, coro, **options)
    if is_the_main_task:
        assign(task, current_job())
    else:
        task.add_done_callback(assign(task, current_job().start(place, _label(coro, module))).end)
    return task


def _start_thread(original: Callable[..., None], thread: Any, /) -> None:
    # A thread that a pool starts will also work for others.
    if not isinstance(thread, EngineThread) and thread.ident is None and not _is_submitting.get():
        run = thread.run
        if (followed := _followed(run, getattr(thread, "_target", None) or run)) is not run:

            def run_followed() -> None:
                del thread.run  # or the thread and this function would keep each other alive
                followed()

            thread.run = run_followed
    original(thread)


def _submit(original: Callable[..., Any], pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (followed := _followed(function, function)) is function:
        return original(pool, function, *args, **kwargs)
    token = _is_submitting.set(True)
    try:
        return original(pool, followed, *args, **kwargs)
    finally:
        _is_submitting.reset(token)


def as_new_job(function: Callable[[], Any]) -> Callable[[], Any]:
    """`function`, made a job of its own in whichever thread calls it."""
    return _followed(function, as_new_job)


def _followed(function: Callable[..., Any], target: Any) -> Callable[..., Any]:
    if (place := _place()) is None:
        return heir(function)
    while isinstance(target, partial):
        target = target.func
    job = current_job().start(place, _label(target, getattr(target, "__module__", None)))
    return partial(_work_on, job, heir(function))


def _work_on(job: Job, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _is_submitting.set(False)  # in case another library has copied the submitter's context
    with working_on(job):
        return function(*args, **kwargs)


def _place() -> int | None:
    """Where in a durable run the program is. 0 is the top of the run that CONVO_RUN names, which opens on first use."""
    if (journal := recorder.get()) is not None:
        return journal.place
    return 0 if os.environ.get("CONVO_RUN") else None


def _label(function: Any, module: str | None) -> str:
    """Journals store this, so it never names one of convo's own functions, which may be renamed."""
    if str(module).partition(".")[0] == "convo":
        return "convo"
    return str(getattr(function, "__name__", type(function).__name__)).replace("/", "_")
