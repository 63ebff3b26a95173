"""The two drivers of the engine's coroutines.

Each piece of logic is one coroutine, which awaits only what this module offers. Under `run_async` those awaits
suspend as usual. Under `run_sync` they block and never suspend, so one `send(None)` runs the coroutine to its end: a
sync chat needs no event loop, stays on the caller's thread, and works in a notebook.

Some functions only choose a coroutine, and return it without awaiting it: each one in the chain of a waiting chat is
one more to resume, and for the garbage collector to search. They choose when they are called, so await them at once.

asyncio is imported inside functions, so that a sync program does not pay for it.
"""

import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from convo.runtime._jobs import assign, current_job, current_worker

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

CLEAN_UP_SECONDS = 5.0

_blocking = contextvars.ContextVar("convo_blocking", default=False)
_cancel_signal: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("convo_cancel", default=None)
_own_methods: dict[tuple[type, str], object] = {}  # those that `is_replaced` has found to be the originals

is_sync = _blocking.get


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    token = _blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except RuntimeError as error:
        # Python wraps a StopIteration that leaves a coroutine. A sync caller expects the one that their code raised.
        if isinstance(error.__cause__, StopIteration) and "coroutine raised" in str(error):
            raise error.__cause__ from None
        raise
    finally:
        _blocking.reset(token)
    coroutine.close()
    raise RuntimeError("A sync chat tried to wait for an event loop. Use the a_ form of this call instead.")


def run_async(coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """Await this at once, or at least in the caller's context. Otherwise use `run_async_later`."""
    return _without_blocking(coroutine) if _blocking.get() else coroutine


async def run_async_later(job: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """`run_async`, for a task to run, or for a program to await wherever it likes."""
    return await run_async(job())


async def _without_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    token = _blocking.set(False)
    try:
        return await coroutine
    finally:
        _blocking.reset(token)


def call_method(target: object, name: str, /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
    """Call the public `name` or `a_name`, whichever suits the driver, so that a subclass's override runs."""
    if _blocking.get():
        return _given(getattr(target, name)(*args, **kwargs))
    result = getattr(target, f"a_{name}")(*args, **kwargs)
    return result if type(result) is CoroutineType else await_if_needed(result)


async def _given(value: T) -> T:
    return value


def is_replaced(target: object, owner: type, name: str) -> bool:
    """Whether a subclass or a patch stands in for the method that `owner` was defined with."""
    attribute = getattr(target, name, None)
    method = getattr(attribute, "__func__", attribute)  # a static method is the function itself
    if method is not None and method is _own_methods.get((owner, name)):
        return False
    code = getattr(method, "__code__", None)  # unlike the function's own name, functools.wraps does not copy this
    if code is None or code.co_qualname != f"{owner.__qualname__}.{name}" or method.__module__ != owner.__module__:
        return True
    _own_methods[owner, name] = method
    return False


async def await_if_needed(result: Awaitable[T] | T) -> T:
    """The value of what a user's callback returned, whether that callback was sync or async."""
    if not inspect.isawaitable(result):
        return result
    if _blocking.get():
        return _await_blocking(result)
    return await result


async def sleep(seconds: float) -> None:
    if _blocking.get():
        time.sleep(seconds)
    else:
        import asyncio

        await asyncio.sleep(seconds)


async def wait_for_signal(signal: "Future[None]", seconds: float) -> bool:
    """Wait until another task or thread sets `signal`. Returns False if the time ran out first."""
    if _blocking.get():
        from concurrent.futures import CancelledError

        with suppress(TimeoutError, CancelledError):
            signal.exception(seconds)
    else:
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed since
                loop.call_soon_threadsafe(woken.set)

        signal.add_done_callback(wake)
        timer = loop.call_later(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
    return signal.done()


async def run_blocking(function: Callable[[], T], *, cancellable: bool = False) -> T:
    """Call a function that blocks: directly in a sync chat, and in a thread of its own in an async one.

    A `cancellable` function polls `cancelled()`, and a cancelled chat waits for it to clean up.
    """
    if _blocking.get():
        return function()
    import asyncio

    signal = threading.Event()
    future = asyncio.wrap_future(start_thread(function, signal))
    try:
        return await (asyncio.shield(future) if cancellable else future)
    except asyncio.CancelledError:
        signal.set()
        if cancellable:
            future.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([future], timeout=CLEAN_UP_SECONDS)
        raise


async def run_with_timeout(seconds: float | None, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run a job on a stack of its own, and raise `TimeoutError` if it is not done in time.

    A thread cannot be stopped, so in a sync chat the job is left to finish.
    """
    if _blocking.get():
        signal = threading.Event()
        try:
            return start_thread(partial(_run_job, job), signal).result(seconds)
        finally:
            signal.set()
    import asyncio

    return await asyncio.wait_for(asyncio.ensure_future(job()), seconds)


def give_up_on(signal: threading.Event) -> None:
    """Have `cancelled` follow `signal` in this context."""
    _cancel_signal.set(signal)


def cancelled() -> bool:
    """Whether the chat that started this thread has given up on it."""
    signal = _cancel_signal.get()
    return signal is not None and signal.is_set()


def seconds_between_looks() -> float:
    """How long a wait may last before it asks `cancelled` again. A task is told, and a plain thread never is."""
    return 0.05 if _blocking.get() and _cancel_signal.get() is not None else 3600.0


async def gather(jobs: Sequence[Callable[[], Coroutine[Any, Any, T]]]) -> list[T]:
    """Run jobs side by side, as tasks or as threads. Results come in order, and a failure cancels the rest."""
    if len(jobs) == 1:
        return [await jobs[0]()]
    if _blocking.get():
        signal = threading.Event()
        futures = [start_thread(partial(_run_job, job), signal) for job in jobs]
        try:
            return [future.result() for future in futures]
        finally:
            signal.set()
    import asyncio

    tasks = [asyncio.ensure_future(job()) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


def start_thread(function: Callable[[], T], signal: threading.Event | None = None) -> "Future[T]":
    """Run a function in the current context on a new daemon thread.

    No pool: a few slow tools would starve every other chat, and a pending `input()` would block the exit.
    """
    from concurrent.futures import Future

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        if signal is not None:
            give_up_on(signal)
        try:
            future.set_result(function())
        except StopIteration as error:  # an asyncio future cannot carry this one
            future.set_exception(RuntimeError(f"{function!r} raised {error!r}"))
        except BaseException as error:
            future.set_exception(error)

    thread = EngineThread(target=contextvars.copy_context().run, args=(run,), name="convo", daemon=True)
    assign(thread, current_job())
    thread.start()
    return future


class EngineThread(threading.Thread):
    """A thread that works on its starter's job."""


def _run_job(job: Callable[[], Coroutine[Any, Any, T]]) -> T:
    return run_sync(job())


def _await_blocking(awaitable: Awaitable[T]) -> T:
    import asyncio

    async def wait() -> T:
        _blocking.set(False)
        return await awaitable

    if asyncio._get_running_loop() is None:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # leaves the thread's own loop in place
            return runner.run(wait())
    # This thread's loop is waiting for us, as in a notebook, so another thread has to run the awaitable.
    return start_thread(lambda: asyncio.run(wait())).result()


def blocks_a_loop() -> bool:
    """Whether this is a sync call on a loop's thread, which would wait for ever on anything that the loop must do."""
    return is_sync() and current_worker() is not threading.current_thread()
