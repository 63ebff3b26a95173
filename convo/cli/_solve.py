"""The work of `convo run`: plan the job, build the team, run it and report. `_run.py` has only the options."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from convo.agents._chat import ChatResult
from convo.agents._code_runner import code_runner_of, team_keeps_variables
from convo.cli._pipes import answers_from_a_pipe
from convo.cli._setup import (
    EXIT_CODES,
    PAUSED_EXIT_CODE,
    builder_for,
    fresh_name,
    go_on_in,
    make_home,
    merged_options,
)
from convo.cli._terminal import OPTIONS_KEY, ErrorStream, resume_hint, tell
from convo.coding._attachments import attach, split_attachments, with_attachments
from convo.coding._file_notes import files_outside, with_file_notes
from convo.io import IOStream
from convo.io._items import Totals
from convo.io._transcript import escape_control_chars, say
from convo.journal import InDoubtError, JournalError, WaitingError, _manage
from convo.journal._durable import open_run, running
from convo.journal._run import DoubtPolicy, Run
from convo.journal._store import FileStore
from convo.runtime._chat import total_tokens
from convo.runtime._drive import run_sync
from convo.runtime._errors import ConfigError, ExecutorError
from convo.runtime._events import Event, StepStarted, subscribe
from convo.runtime._secrets import MASK
from convo.teams import Team
from convo.teams._models import model_lines

if TYPE_CHECKING:
    from convo.cli._display import Display


_PIPE = "-"
_KERNEL_KEY = "began_with_kernel"  # in a journal's `about`


@dataclass(frozen=True)
class Job:
    """What to run: the command line's task and options, on top of those that a resumed run has stored."""

    task: str
    options: dict[str, Any]
    store: FileStore | None
    name: str | None = None
    earlier: dict[str, Any] | None = None  # the `about` of the run that this goes on with
    files: tuple[str, ...] = ()

    def about(self, message: str) -> dict[str, Any]:
        facts = {"task": self.task, "message": message, OPTIONS_KEY: self.options}
        return {"folder": str(Path.cwd())} | (self.earlier or {}) | facts

    def message(self, work_dir: Any) -> str:
        """Code may have changed the files since, so a resumed run sends the notes on them that it sent before."""
        if self.earlier and self.earlier["task"] == self.task:
            return str(self.earlier["message"])
        if not self.files:
            return with_file_notes(self.task, work_dir)
        names = [attach(_piped_data() if file == _PIPE else Path(file), work_dir) for file in self.files]
        tell(escape_control_chars(f"Attached: {', '.join(str(work_dir / name) for name in names)}"))
        return with_attachments(self.task, names, work_dir)


def _piped_data() -> BinaryIO:
    if sys.stdin is None or sys.stdin.isatty():
        raise click.UsageError('--file - takes piped data, as in: cat sales.csv | convo run --file - "Summarise"')
    return sys.stdin.buffer


def plan(
    task: str | None,
    given: dict[str, Any],
    *,
    name: str | None = None,
    resume: str | None = None,
    journal: bool = True,
    files: tuple[str, ...] = (),
) -> Job:
    """The job for a new or a resumed run. To resume, this also changes to the folder that the run began in."""
    # Taken out, or the engine would open that run a second time, and so would any code that uses convo itself.
    from_variable = os.environ.pop("CONVO_RUN", None) or None
    name = next((each for each in (resume, name, from_variable) if each is not None), None) if journal else None
    store = FileStore() if journal else None
    if store is None or name is None or (resume is None and not store.read(name)):
        if task is None:
            raise click.UsageError("Give a TASK, or go on with an earlier one with --resume NAME.")
        return Job(task, given, store, name, files=files)
    history = _manage.history_of(store, name)
    earlier = _manage.about(history)
    if OPTIONS_KEY not in earlier:
        raise ConfigError(f"The run {name!r} is not one of `convo run`. {resume_hint(name, earlier)}")
    is_new_task = task is not None and not _is_stored_as(task, earlier["task"])
    if is_new_task and not history.edited:
        raise ConfigError(
            f"The run {name!r} has another task. Choose a new name for this one. {resume_hint(name, earlier)}"
        )
    if files and not is_new_task:
        tell(f"The run {name!r} keeps its first files. To add one: convo chat --continue {shlex.quote(name)}")
    files = tuple(file if file == _PIPE else str(Path(file).expanduser().absolute()) for file in files)
    options = merged_options(earlier[OPTIONS_KEY], go_on_in(Path(earlier["folder"]), given))
    return Job(task if task and is_new_task else earlier["task"], options, store, name, earlier, files)


def _is_stored_as(task: str, stored: str) -> bool:
    """Whether the tasks match. A masked secret in the stored one matches any word, as it may not be known yet."""
    return re.fullmatch(r"\S+".join(map(re.escape, stored.split(MASK))), task) is not None or task == stored


class _Paused(click.ClickException):
    exit_code = PAUSED_EXIT_CODE


def solve(job: Job, *, as_json: bool) -> None:
    if job.store is not None:
        make_home()
    builder = builder_for(job.options)
    display = _display() if sys.stdout and sys.stdout.isatty() and not as_json else None
    with (
        _conversation_on_stderr() if as_json else nullcontext(),
        nullcontext() if sys.stdin and sys.stdin.isatty() else answers_from_a_pipe(),
        run_sync(builder.build()) as team,
    ):
        for line in model_lines(team._models):
            tell(line)
        _check_executors(team, resuming=job.earlier is not None)
        message = job.message(team.work_dir)
        attached = {Path(file).name for file in job.files}
        for path in () if job.earlier else files_outside(job.task, team.work_dir):
            if Path(path).name not in attached:
                tell(f"Code runs in {team.work_dir}, and may not find {path}. Copy it there, or use --work-dir.")
        about = job.about(message) | _settle_kernel_claim(team, job.earlier)
        with _journal(job, about, team._in_doubt) as name, display.following() if display else nullcontext():
            result = team.run(message)
    output = team._output_fields(result)
    if display:
        display.conclude(result, output)
        display.screen.say(str(_totals(result)), gap=True)
    else:
        _report(result, output, name, as_json=as_json)
    if result.stop_reason in EXIT_CODES:
        if name is not None:
            larger = " (with a larger limit)" if result.stop_reason == "budget" else ""
            tell(f"The run stopped short. {resume_hint(name, about)}{larger}")
        sys.exit(EXIT_CODES[result.stop_reason])
    if problem := output.get("output_error"):
        raise click.ClickException(escape_control_chars(problem))


def _settle_kernel_claim(team: Team, earlier: dict[str, Any] | None) -> dict[str, Any]:
    """A run may go on with another executor, but must repeat what its prompts said. Returns what to store of that."""
    if earlier is None:
        return {_KERNEL_KEY: True} if team_keeps_variables(team._agents()) else {}
    for runner in filter(None, map(code_runner_of, team._agents())):
        runner.claims_kernel = _KERNEL_KEY in earlier
    return {}


def _display() -> "Display":
    from convo.cli._display import Display

    return Display(lambda message: split_attachments(message)[0], is_chat=False)


@contextmanager
def _conversation_on_stderr() -> Iterator[None]:
    with IOStream.set_default(ErrorStream()), redirect_stdout(sys.stderr):  # a team's tools may print too
        yield


def _check_executors(team: Team, *, resuming: bool) -> None:
    """Before a model is paid to write code, make sure that it can run, and say where."""
    for executor in dict.fromkeys(team._executors()):
        try:
            executor._check_can_run()
        except ExecutorError as error:
            if not resuming:
                raise
            tell(f"Code cannot run now, so this run can go only as far as its next block. {error}")
        else:
            tell(f"Code runs in: {executor._describe_isolation()}")


@contextmanager
def _journal(job: Job, about: dict[str, Any], in_doubt: DoubtPolicy | None) -> Iterator[str | None]:
    if job.store is None:
        yield None
        return
    name = job.name or fresh_name(job.task, job.store)
    run = open_run(name, job.store, in_doubt=in_doubt, about=about)
    try:
        with running(run), nullcontext() if job.earlier in (None, about) else _saving_options(about, run):
            tell(f"Run: {name}" + (" (resumed)" if job.earlier else ""))
            yield name
    except (WaitingError, InDoubtError) as error:
        raise _Paused(escape_control_chars(str(error))) from None
    except JournalError:
        raise  # it says how to go on
    except BaseException:
        tell(f"The run is saved. {resume_hint(name, about)}")
        raise


@contextmanager
def _saving_options(about: dict[str, Any], run: Run) -> Iterator[None]:
    """Store changed options at the first new step, by when the replay has shown that they suit the run."""

    def store(event: Event) -> None:
        if isinstance(event, StepStarted):
            unsubscribe()
            run.write(run.history.header_with(about))

    unsubscribe = subscribe(store)
    try:
        yield
    finally:
        unsubscribe()


def _report(result: ChatResult, output: dict[str, Any], name: str | None, *, as_json: bool) -> None:
    if as_json:
        keys = ("summary", "stop_reason", "cost", "chat_history")
        fields = {"run": name} | {key: getattr(result, key) for key in keys} | output
        click.echo(json.dumps(fields, indent=2, default=str))
        return
    totals = _totals(result)
    say(f"\nAnswer: {str(result.summary).strip()}", "green")
    if output and not output["output_error"]:
        say(f"Output: {json.dumps(output['output'], ensure_ascii=False)}", "green")
    say(f"Stopped: {result.stop_reason}\nTokens: {totals.tokens:,}  Cost: ${totals.cost:.4f}")


def _totals(result: ChatResult) -> Totals:
    paid = result.cost["usage_excluding_cached_inference"]["total_cost"]
    return Totals(total_tokens(result.cost["usage_including_cached_inference"]), paid)
