"""`convo runs`."""

import json
import os
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from convo.cli._terminal import OPTIONS_KEY, plain_errors, resume_hint, tell
from convo.runtime._secrets import MASK

if TYPE_CHECKING:
    from convo.cli._all_runs import AllRuns
    from convo.journal._store import FileStore

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
@click.option("--redis", metavar="URL", envvar="CONVO_REDIS_URL", show_envvar=True, help="See a cluster's runs too.")
@click.pass_context
def runs(context: click.Context, redis: str | None) -> None:
    """Inspect, compare, answer, fork and delete the runs under CONVO_HOME (by default .convo).

    That includes the runs of `convo serve`, or with `--redis` those of a cluster. A served run can be answered only
    through the service, and cannot be deleted until it has ended.
    """
    from convo.cli._all_runs import AllRuns

    context.obj = AllRuns(redis)


@runs.command("list")
@_as_json
@click.pass_obj
def list_runs(store: "FileStore", as_json: bool) -> None:
    """List the runs, latest first."""
    from convo.cli._run_views import summaries, table

    with plain_errors():
        found = summaries(store)
    if found or as_json:
        click.echo(json.dumps(found, indent=2) if as_json else table(found))
    else:
        tell(f"There are no runs under {store.home}.")


@runs.command()
@click.argument("name")
@click.option("--step", metavar="N", type=int, help="Print this step whole: what was sent, and what came back.")
@_as_json
@click.pass_obj
def show(store: "FileStore", name: str, step: int | None, as_json: bool) -> None:
    """Print the conversation of the run NAME, with its numbered steps, and what each agent spent.

    In JSON, the steps are under `timeline`, and each agent's tokens, cost and time are under `agents`. For a model
    call, `--step` prints the messages, tools, settings, reply, tokens, cost and time. The messages are the agent's
    request after its hooks and transforms. convo may then have adapted them to the vendor's API, or shortened them to
    fit the model's context.
    """
    from convo.cli._run_views import description, transcript
    from convo.cli._step_views import whole_step, whole_step_text

    with plain_errors():
        if step is None:
            _print(description(store, name), transcript, as_json=as_json)
        else:
            _print(whole_step(store, name, step), whole_step_text, as_json=as_json)


@runs.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@_as_json
@click.pass_obj
def diff(store: "FileStore", first: str, second: str, as_json: bool) -> None:
    """Show the first step at which the runs A and B differ. Concurrent jobs are compared job by job."""
    from convo.cli._step_views import comparison, comparison_text

    with plain_errors():
        _print(comparison(store, first, second), comparison_text, as_json=as_json)


def _print(facts: dict[str, Any], as_text: Callable[[dict[str, Any]], str], *, as_json: bool) -> None:
    from convo.io import IOConsole

    IOConsole().print(json.dumps(facts, indent=2) if as_json else as_text(facts))


@runs.command()
@click.argument("name")
@click.option("--html", is_flag=True, expose_value=False, help="As one self-contained page. This is the default.")
@click.option("--output", "-o", metavar="FILE", type=click.Path(dir_okay=False), default="-", help="[default: stdout]")
@click.pass_obj
def export(store: "FileStore", name: str, output: str) -> None:
    """Write the run NAME as one HTML page, which has no scripts and loads nothing."""
    from convo.cli._run_page import html_page

    with plain_errors():
        content = html_page(store, name).encode()
        with click.open_file(output, "wb") as file:
            file.write(content)


@runs.command()
@click.argument("name")
@click.argument("new")
@click.option("--at", "step", metavar="STEP", type=int, required=True, help="The last step to keep, as `show` has it.")
@click.option("--edited", is_flag=True, help="Keep those steps' model replies although prompts or the model change.")
@click.pass_obj
def fork(store: "FileStore", name: str, new: str, step: int, edited: bool) -> None:
    """Make the run NEW from the first steps of the run NAME.

    Files are not put back as they were at that step. With `--edited`, each kept model reply goes to the same agent, at
    the same place in the chat with the same task. If the tasks of concurrent jobs have changed too, the jobs are paired
    in the order in which they were started, with a warning. A budget counts the kept steps as spent.
    """
    from convo.journal import _manage

    with plain_errors():
        _manage.fork(store, name, step, new, edited=edited)
        tell(f"Made the run {new}. {resume_hint(new, _manage.about(_manage.history_of(store, new)))}")


@runs.command()
@click.argument("name")
@click.pass_obj
def delete(store: "FileStore", name: str) -> None:
    """Delete the journal of the run NAME, even a damaged one. The files that its code made stay.

    If it is a turn of a served session, the prompts that `show` prints for later turns lose its messages.
    """
    from convo.journal import _manage

    with plain_errors():
        _manage.delete(store, name)
    tell(f"Deleted the run {name}.")


@runs.command()
@click.option("--keep-days", metavar="DAYS", type=click.FloatRange(0), required=True, help="Keep runs newer than this.")
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
@click.pass_obj
def prune(store: "AllRuns", keep_days: float, dry_run: bool) -> None:
    """Delete the journals of old runs that have ended, and list them. Unfinished runs and all files stay.

    That includes runs that failed, and the chats of `convo chat`. Neither can go on without its journal.

    It also includes served runs that were cancelled. The service's sessions stay, but the prompts that `show` prints
    for their remaining turns lose the messages of the deleted ones.
    """
    from convo.journal._errors import RunBusyError

    count = 0
    with plain_errors():
        for name in store.ended_before(keep_days):
            with suppress(RunBusyError):  # someone has just opened it again
                if not dry_run:
                    store.delete(name)
                click.echo(name)
                count += 1
    tell(f"{'Would delete' if dry_run else 'Deleted'} {count:,} run{'' if count == 1 else 's'}.")


@runs.command()
@click.argument("name")
@click.argument("text")
@click.option("--step", metavar="N", type=int, help="Which step this answers, if several are open.")
@click.option("--no-continue", is_flag=True, help="Only record the answer.")
@click.pass_obj
def answer(store: "FileStore", name: str, text: str, step: int | None, no_continue: bool) -> None:
    """Answer the question that the run NAME is waiting on, and go on with the run.

    TEXT is yes to approve a tool call, or else the reason not to; where the question offers Enter, give "". For a
    step in doubt it is retry or skip. To try a step that failed again, give its --step and retry.

    A run of `convo run` is resumed. For a plain script, the recorded command is run again in its folder, with your
    present environment, so answer only journals that you trust. The exit code is that of the run or the script. For
    anything else, such as a notebook or a fork of a script that names its own run, convo says how to go on.
    """
    from convo.cli._run_views import printable
    from convo.journal import _manage

    with plain_errors():
        node = _manage.answer(store, name, text, step)
        tell(printable(f"Answered step {node.id} ({node.title})."))
        about = _manage.about(_manage.history_of(store, name))
        if no_continue or not (OPTIONS_KEY in about or _can_run_again(about)):
            tell(resume_hint(name, about))
        elif OPTIONS_KEY in about:
            from convo.cli._solve import plan, solve

            solve(plan(None, {}, resume=name), as_json=False)
        else:
            sys.exit(_run_again(store, name, about))


def _can_run_again(about: dict[str, Any]) -> bool:
    """A script that names its own run would go on with the original, and not with a fork of it."""
    if any(MASK in word for word in about.get("command", ())):  # it would be given the mask in place of the key
        return False
    gets_this_run = "forked_from" not in about or about.get("from_environment", False)
    return bool("command" in about and gets_this_run and Path(about["folder"]).is_dir())


def _run_again(store: "FileStore", name: str, about: dict[str, Any]) -> int:
    import subprocess

    # With CONVO_RUN, what a script does outside its own `durable` block would count as part of the run.
    named = name if about["from_environment"] else ""
    environment = os.environ | {"CONVO_HOME": str(store.home), "CONVO_RUN": named}
    before = store.read(name)
    tell(f"Running {shlex.join(about['command'])} in {about['folder']}")
    with subprocess.Popen(about["command"], cwd=about["folder"], env=environment) as program:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal tells the program too, which may need to clean up
        signal.signal(signal.SIGTERM, lambda *_: program.terminate())
    if store.read(name) == before:
        tell(f"convo: warning: the program did not go on with the run {name}. The answer is kept.")
    return program.returncode if program.returncode >= 0 else 128 - program.returncode
