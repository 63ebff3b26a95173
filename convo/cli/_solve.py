"""Carries out a `convo run`, and reports on it."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from typing import Any

import click

from convo.agents._chat import ChatResult
from convo.cli._job import Job, fresh_name, how_to_go_on
from convo.cli._terminal import ErrorStream, tell
from convo.coding._file_notes import files_outside, with_file_notes
from convo.io import IOStream
from convo.io._transcript import escape_control_chars, say
from convo.journal import InDoubtError, JournalError, WaitingError
from convo.journal._durable import open_run, running
from convo.journal._run import DoubtPolicy, Run
from convo.models._config_lists import choose_model
from convo.runtime._chat import total_tokens
from convo.runtime._drive import run_sync
from convo.runtime._errors import ExecutorError
from convo.runtime._events import Event, StepStarted, subscribe
from convo.runtime._limits import convo_home
from convo.teams import Team, TeamFile, load_team
from convo.teams._file import default_team
from convo.teams._models import model_names

PAUSED = 3

_EXIT_CODES = {"no_human": 1, "budget": PAUSED}


class _Paused(click.ClickException):
    exit_code = PAUSED


def solve(job: Job, *, as_json: bool) -> None:
    if job.store is not None:  # made first, since the choice of executor depends on what it will have to hide
        with suppress(OSError):  # the journal will say what is wrong
            convo_home().mkdir(0o700, parents=True, exist_ok=True)
    described = load_team(job.options["team"]) if "team" in job.options else default_team()
    with _conversation_on_stderr() if as_json else nullcontext(), _team(described, job.options) as team:
        _settle_executors(team, resuming=job.earlier is not None)
        # Code may have changed the files since, so a resumed run sends the notes that it sent before.
        message = job.earlier["message"] if job.earlier else with_file_notes(job.task, team.work_dir)
        for path in () if job.earlier else files_outside(job.task, team.work_dir):
            tell(f"Code runs in {team.work_dir}, and may not find {path}. Copy it there, or use --work-dir.")
        about = job.about(message)
        with _journal(job, about, team._in_doubt) as name:
            result = team.run(message)
    _report(result, name, as_json=as_json)
    if result.stop_reason in _EXIT_CODES:
        if name is not None:
            larger = " (with a larger limit)" if result.stop_reason == "budget" else ""
            tell(f"The run stopped short. {how_to_go_on(name, about)}{larger}")
        sys.exit(_EXIT_CODES[result.stop_reason])


@contextmanager
def _conversation_on_stderr() -> Iterator[None]:
    with IOStream.set_default(ErrorStream()), redirect_stdout(sys.stderr):  # a team's tools may print too
        yield


def _team(described: TeamFile, options: dict[str, Any]) -> Team:
    builder = described._builder(
        options.get("work_dir"),
        choose_model(options["config"]) if "config" in options else None,
        options.get("yes", False),
        stream=True,
        executor=options.get("executor"),
        budget={name.removeprefix("max_"): limit for name, limit in options.items() if name.startswith("max_")},
    )
    team = run_sync(builder.build())
    for models in dict.fromkeys(f"{', then '.join(model_names(each))} ({each.source})" for each in team._models):
        tell(f"Model: {models}")
    return team


def _settle_executors(team: Team, *, resuming: bool) -> None:
    """Before a model is paid to write code, make sure that it can run, and say where."""
    for executor in dict.fromkeys(team._executors()):
        try:
            executor._prove()
        except ExecutorError as error:
            if not resuming:
                raise
            tell(f"Code cannot run now, so this run can go only as far as its next block. {error}")
        else:
            tell(f"Code runs in: {executor._whereabouts()}")


@contextmanager
def _journal(job: Job, about: dict[str, Any], in_doubt: DoubtPolicy | None) -> Iterator[str | None]:
    if job.store is None:
        yield None
        return
    name = job.name or fresh_name(job.task, job.store)
    run = open_run(name, job.store, in_doubt=in_doubt, about=about)
    try:
        with running(run), nullcontext() if job.earlier in (None, about) else _remembering(about, run):
            tell(f"Run: {name}" + (" (resumed)" if job.earlier else ""))
            yield name
    except (WaitingError, InDoubtError) as error:
        raise _Paused(escape_control_chars(str(error))) from None
    except JournalError:
        raise  # it says how to go on
    except BaseException:
        tell(f"The run is saved. {how_to_go_on(name, about)}")
        raise


@contextmanager
def _remembering(about: dict[str, Any], run: Run) -> Iterator[None]:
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


def _report(result: ChatResult, name: str | None, *, as_json: bool) -> None:
    if as_json:
        keys = ("summary", "stop_reason", "cost", "chat_history")
        click.echo(json.dumps({"run": name} | {key: getattr(result, key) for key in keys}, indent=2, default=str))
        return
    usage = result.cost["usage_including_cached_inference"]
    paid = result.cost["usage_excluding_cached_inference"]["total_cost"]
    say(f"\nAnswer: {str(result.summary).strip()}", "green")
    say(f"Stopped: {result.stop_reason}\nTokens: {total_tokens(usage):,}  Cost: ${paid:.4f}")
