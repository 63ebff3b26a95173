"""The ways into a durable run."""

import atexit
import itertools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from convo.journal._files import FileStore
from convo.journal._history import ROOT
from convo.journal._run import DoubtPolicy, Run
from convo.journal._scope import Scope
from convo.journal._store import Store
from convo.runtime._effects import recorder
from convo.runtime._errors import ConfigError
from convo.runtime._secrets import remember_keys_in_environment, remember_named_secrets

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


def _about_program(*, from_environment: bool = False) -> dict[str, Any]:
    """How to run this program again, if it is a plain script. A notebook, a server or a test runner is not."""
    is_script = sys.argv[0].endswith(".py") and sys.argv[0] in sys.orig_argv
    command = [sys.executable, *sys.orig_argv[1:]]
    return {"command": command, "folder": str(Path.cwd()), "from_environment": from_environment} if is_script else {}
