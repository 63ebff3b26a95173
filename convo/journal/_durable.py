"""Opening a durable run: with `durable`, for a command or the service, or for the whole process with CONVO_RUN."""

import atexit
import itertools
import os
import re
import sys
import threading
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, get_args

from convo.io.base import IOStream, OutputStream
from convo.journal._format import ROOT
from convo.journal._replay import Scope
from convo.journal._run import DoubtPolicy, Run
from convo.journal._store import FileStore, ReadOnlyLog, Store
from convo.runtime._effects import recorder
from convo.runtime._errors import ConfigError
from convo.runtime._exits import final_error, watch_exits
from convo.runtime._job_starts import follow_job_starts
from convo.runtime._jobs import job_of
from convo.runtime._secrets import possible_secrets, redact, remember_keys_in_environment, remember_secret

# An option that merely ends in "key", such as --s3-key, may name a file. Such a value is only kept out of the command.
_SECRET_OPTION = re.compile(r"((api|access|secret|private)[-_]?key|token|secret|password)$", re.IGNORECASE)
_FILE_NAME = re.compile(r"[/\\ ]|\.\w{1,7}$")

_of_process: dict[str, Scope] = {}
_opening = threading.Lock()


@contextmanager
def durable(
    name: str,
    *,
    in_doubt: DoubtPolicy | None = None,
    replay_only: bool = False,
    ignore: Iterable[str] = (),
    park: bool = False,
) -> Iterator[None]:
    """Journal what happens inside the block, so that running the program again carries on where it stopped.

    Model calls, code, tools, answers from a person and `step` calls are recorded under CONVO_HOME. In a rerun, each
    gets its recorded result and is not done again.

    **Failures.** On the next run, a step that failed or was cancelled is treated as follows:

    - If its error ended the run, or was being handled when the error that did was raised, it is tried again. What the
      handler did, such as telling someone, is not done twice, and need not be asked for again.
    - If the program got another result after it, it fails again. That result may be in the same job, in a job that
      started that one, or in a job started since.
    - If the run, or the chat around the step, came to its end all the same, it fails again.
    - If a budget refused it and nothing followed, it is tried again once a limit has changed.
    - Otherwise it is tried again. A cancelled step may have taken effect, so it is then in doubt.

    A replayed error has its class, its message, and those attributes that can be stored. A replayed timeout takes as
    long as it did, because the step waits until the program gives up on it again. A timeout or a cancellation is known
    by the step that it cut short, or by the step that came next. So a job that it stopped between steps, as in your own
    `sleep`, may get further in a replay.

    convo cannot always trace what ended a run, as when a program counts failures and raises its own error at the end.
    Failures that only model calls followed are then tried again. The others are replayed, and the run logs which.
    CONVO_RUN sees an uncaught exception and the last `sys.exit`, but not `raise SystemExit`, so there a failure that
    nothing followed is always tried again.

    **Concurrency.** A job is a task, a thread, or a function given to a `ThreadPoolExecutor`.

    - A job that is started inside the block is in the run. So is every other thread, if the block is in the main thread
      and outside any task, as in a script. To see jobs start, convo wraps `Thread.start`, `ThreadPoolExecutor.submit`
      and asyncio's `create_task` when the first run or budget opens.
    - A job is known by its function and by the order in which it was started. Its work may also move to another job, as
      when workers share a queue.
    - Equal requests from several jobs each go back to their own job, which is wrong if the jobs get other work next
      time. A resumed run that cannot tell whose result is whose stops with `DriftError`.
    - Results are replayed in the order in which they first came. A result is not held back for much longer than its
      step took, so the order can change if your own waits between steps vary widely. A step that depends on the order
      is then drift.
    - A sync call inside a task cannot wait for other tasks. If its task has been given other work than before and the
      request is new, that is drift. Use an async function there.
    - A finished tool is not entered again, so agents that it talked to do not get that conversation back. Its cost
      still counts.
    - With CONVO_RUN, the run belongs to the first process that takes a step.

    **Parking.** `park` replaces the `IOStream`'s input inside the block. An overridden `get_human_input` still answers
    its own questions, and parks the run by raising `EOFError`. A thread that you start yourself keeps the global
    `IOStream`.

    **Keys and budgets.** The journal hides the API keys that convo has seen, the value of any variable that ends in
    `API_KEY`, and the value of an option such as `--api-key`, `--token` or `--password`. An option that names a file,
    such as `--s3-key reports/q1.csv`, is left alone. Under a budget, a call that a killed process left unfinished still
    counts as spent, but one that a power cut did may not.

    Args:
        name: The run's name. A new name starts a run, and an existing one resumes it.
        in_doubt: What to do about code or a tool that a crash left unfinished: "stop" with an error, "retry" it or
            "skip" it. By default CONVO_IN_DOUBT, or else "stop".
        replay_only: Treat anything that is not in the journal as an error, and write nothing. This needs no lock,
            and makes a finished run a regression test.
        ignore: Attributes, such as "App.started", and variables that differ from run to run, and do not make a `step`
            another step. Those in CONVO_IGNORE, separated by commas, are added.
        park: Whether a question for the `IOStream` stops the run with `WaitingError` instead, to wait on disk. Another
            process can then find it with `convo.journal.pending_questions`, answer it, and run this block again.

    Raises:
        RunBusyError: The run is already open.
        DriftError: The program asks for something other than what was recorded.
        InDoubtError: A step was left unfinished, and `in_doubt` is "stop".
        WaitingError: A person must answer, and nobody can be asked now.

    Example:
        ```python
        with convo.durable("report"):
            user.initiate_chat(assistant, message="Write the report.", max_turns=1)
        ```
    """
    ignore = [ignore] if isinstance(ignore, str) else ignore
    with (
        running(open_run(name, in_doubt=in_doubt, replay_only=replay_only, ignore=ignore, always_waits=park)),
        IOStream.set_default(WithoutInput(IOStream.get_default())) if park else nullcontext(),
    ):
        yield


class WithoutInput:
    """A stream with nobody at it, so that a run which always waits parks at each question. It prints to `output`."""

    def __init__(self, output: OutputStream | None = None) -> None:
        self._output = output

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        if self._output is not None:
            self._output.print(*objects, sep=sep, end=end, flush=flush)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        raise EOFError


def open_run(
    name: str,
    store: Store | None = None,
    *,
    in_doubt: DoubtPolicy | None = None,
    ignore: Iterable[str] = (),
    **options: Any,
) -> Run:
    policy: Any = in_doubt or os.environ.get("CONVO_IN_DOUBT") or "stop"
    if policy not in get_args(DoubtPolicy):
        raise ConfigError(f"in_doubt (or CONVO_IN_DOUBT) is 'stop', 'retry' or 'skip', not {policy!r}.")
    store = store or FileStore()
    remember_keys_in_environment()
    for option, value in _options():
        if possible_secrets([(option, value)]) and (_SECRET_OPTION.search(option) or not _FILE_NAME.search(value)):
            remember_secret(value)
    follow_job_starts()
    if not options.get("replay_only"):
        log = store.open(name)
    elif (records := store.read(name)) is not None:
        log = ReadOnlyLog(records, name)
    else:
        raise ConfigError(f"There is no run {name!r} to replay. Record it first, or set CONVO_HOME to where it is.")
    try:
        if "about" not in options:
            options["about"] = _about_program()
        options.setdefault("hidden_options", possible_secrets(_options()))
        ignored = [each.strip() for each in (*ignore, *os.environ.get("CONVO_IGNORE", "").split(","))]
        return Run(name, log, in_doubt=policy, ignore=ignored, **options)
    except BaseException:
        log.close()
        raise


@contextmanager
def running(run: Run) -> Iterator[Run]:
    """Record and replay the block's effects in `run`, and close the run afterwards."""
    try:
        with _recording(run):
            yield run
    except BaseException as error:
        run.close(_unless_success(error))
        raise
    run.close(run.halt)


@asynccontextmanager
async def a_running(run: Run) -> AsyncIterator[Run]:
    """`running`, for a loop that has other runs to get on with while this one's last line goes to the disk."""
    try:
        with _recording(run):
            yield run
    except BaseException as error:
        await run.a_close(_unless_success(error))
        raise
    await run.a_close(run.halt)


def _recording(run: Run) -> AbstractContextManager[None]:
    return recorder.using(Scope(run, run.history.nodes[ROOT]), reach_threads=True, inherited=not run.is_version_1)


def run_of_process(name: str) -> Scope:
    """The run that CONVO_RUN names, which lasts until the process ends."""
    with _opening:
        if name not in _of_process:
            run = open_run(name, about=_about_program(from_environment=True), is_whole_process=True)
            _of_process[name] = Scope(run, run.history.nodes[ROOT], job=job_of(threading.main_thread()))
            watch_exits()
            atexit.register(lambda: run.close(run.halt or _unless_success(final_error())))
        return _of_process[name]


def _unless_success(error: BaseException | None) -> BaseException | None:
    return None if isinstance(error, SystemExit) and not error.code else error


def _options() -> list[tuple[str, str]]:
    """The options on this process's command line, each with the word that follows it."""
    words = [part for word in sys.orig_argv for part in word.split("=", 1)]
    return [(option, value) for option, value in itertools.pairwise(words) if option.startswith("-")]


def _about_program(*, from_environment: bool = False) -> dict[str, Any]:
    """How to run this program again, if it is a plain script. A notebook, a server or a test runner is not."""
    is_script = sys.argv[0].endswith(".py") and sys.argv[0] in sys.orig_argv
    command = [redact(word, possible_secrets(_options())) for word in (sys.executable, *sys.orig_argv[1:])]
    return {"command": command, "folder": str(Path.cwd()), "from_environment": from_environment} if is_script else {}
