"""The ways into a durable run."""

import atexit
import inspect
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from convo.journal import _values
from convo.journal._files import FileStore
from convo.journal._history import ROOT
from convo.journal._run import DoubtPolicy, Run
from convo.journal._scope import Scope
from convo.journal._store import Store
from convo.runtime._drive import run_async, run_sync, settle
from convo.runtime._effects import Step
from convo.runtime._errors import ConfigError, Halt
from convo.runtime._gate import current_recorder, perform, recorder
from convo.runtime._secrets import remember_keys_in_environment, remember_named_secrets

T = TypeVar("T")

_of_process: dict[str, Scope] = {}
_opening = threading.Lock()


@contextmanager
def durable(name: str, *, in_doubt: DoubtPolicy | None = None, replay_only: bool = False) -> Iterator[None]:
    """Journal what happens inside, so that running the program again carries on where it stopped.

    `in_doubt` is what to do about code or a tool that a crash left unfinished: "stop" with an error (the default,
    unless CONVO_IN_DOUBT is set), "retry" it or "skip" it. With `replay_only`, anything that is not in the journal is
    an error, which makes a finished run a regression test.
    """
    with running(open_run(name, in_doubt=in_doubt, replay_only=replay_only)):
        yield


def step(function: Callable[..., T], /, *args: Any, name: str | None = None, idempotent: bool = False) -> T:
    """Call `function(*args)` once in a durable run, and give the same result whenever the run is resumed.

    It is for a side effect or a changing value of your own. Await the result if the function is async. Outside a
    durable run this is a plain call.
    """
    if not callable(function):
        raise TypeError(f"step takes a function, as in convo.step(time.time), not its result {function!r}.")
    if current_recorder() is None:
        return function(*args)
    call = partial(function, *args)  # which also flattens a partial
    label = name or getattr(call.func, "__name__", type(call.func).__name__)
    effect = Step(None, label, [*call.args, *call.keywords.items()], idempotent=idempotent)
    drive: Callable[..., Any] = run_async if inspect.iscoroutinefunction(call) else run_sync
    result: T = drive(_step(effect, call))
    return result


def open_run(name: str, store: Store | None = None, *, in_doubt: DoubtPolicy | None = None, **options: Any) -> Run:
    policy: Any = in_doubt or os.environ.get("CONVO_IN_DOUBT") or "stop"
    if policy not in get_args(DoubtPolicy):
        raise ConfigError(f"in_doubt (or CONVO_IN_DOUBT) is 'stop', 'retry' or 'skip', not {policy!r}.")
    store = store or FileStore()
    if options.get("replay_only") and store.read(name) is None:
        raise ConfigError(f"There is no run {name!r} to replay. Record it first, or set CONVO_HOME to where it is.")
    remember_keys_in_environment()
    words = [part for word in sys.orig_argv for part in word.split("=", 1)]  # the command line is stored
    remember_named_secrets((option, value) for option, value in itertools.pairwise(words) if option.startswith("-"))
    log = store.open(name)
    try:
        return Run(name, log, in_doubt=policy, **{"about": _about_program(), **options})
    except BaseException:
        log.close()
        raise


@contextmanager
def running(run: Run) -> Iterator[Run]:
    try:
        with recorder.using(Scope(run, run.history.nodes[ROOT]), reach_threads=True):
            yield run
    except BaseException as error:
        run.close(None if isinstance(error, SystemExit) and not error.code else error)
        raise
    run.close(run.halt)


def run_of_process(name: str) -> Scope:
    """The run that CONVO_RUN names, which lasts until the process ends."""
    with _opening:
        if name not in _of_process:
            run = open_run(name, about=_about_program(from_environment=True))
            _of_process[name] = Scope(run, run.history.nodes[ROOT])
            atexit.register(lambda: run.close(run.halt or getattr(sys, "last_value", None)))
        return _of_process[name]


async def _step(effect: Step, call: Callable[[], Any]) -> Any:
    async def act() -> Any:
        value = await settle(call())
        try:
            return _values.encode(value)
        except TypeError as error:  # it did run, so it must not count as a failure that is safe to try again
            raise _UnstorableResult(str(error)) from None

    return _values.decode(await perform(effect, act))


class _UnstorableResult(Halt, TypeError):
    pass


def _about_program(*, from_environment: bool = False) -> dict[str, Any]:
    """How to run this program again, if it is a plain script. A notebook, a server or a test runner is not."""
    is_script = sys.argv[0].endswith(".py") and sys.argv[0] in sys.orig_argv
    command = [sys.executable, *sys.orig_argv[1:]]
    return {"command": command, "folder": str(Path.cwd()), "from_environment": from_environment} if is_script else {}
