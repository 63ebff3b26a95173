"""`convo run`."""

from typing import Any

import click

from convo.cli._team_options import team_options
from convo.cli._terminal import plain_errors


@click.command()
@click.argument("task", required=False)
@click.option(
    "--file",
    "files",
    metavar="PATH",
    multiple=True,
    help="Copy a file to the work folder, and describe it to the model. Repeat it for more. - takes piped data.",
)
@team_options
@click.option("--name", metavar="NAME", help="What to call the run. [default: CONVO_RUN, or a new name]")
@click.option("--resume", metavar="NAME", help="Go on with a run. Its task and options are kept, unless given again.")
@click.option("--no-journal", is_flag=True, help="Keep no journal, so that the run cannot be resumed.")
@click.option("--json", "as_json", is_flag=True, help="Print only the result on stdout, as JSON.")
def run(
    task: str | None,
    files: tuple[str, ...],
    name: str | None,
    resume: str | None,
    no_journal: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Solve TASK: one agent writes code and another runs it, or a team of your own works on it.

    At a terminal, the display and the answers to "Run this code?" are those of `convo chat`. Piped output is a plain
    transcript. If the executor cannot run code, the command ends before it calls a model.

    Without `--file -`, each line of piped input answers one question. Such a line never approves code that would not
    run with input closed.

    `--json` prints `run`, `summary`, `stop_reason`, `cost` and `chat_history`, and for a team with an output type also
    `output` and `output_error`. If an error stops the run, or it waits for an answer, stdout is empty.

    `--resume` needs no task. Options that you give with it are stored for later resumes, except `--json` and any that
    would change a finished step, such as `--yes` after you have answered questions. A run that began with nobody to ask
    does ask about new steps if you resume it at a terminal without `--yes`. Giving `--name` or CONVO_RUN the name of an
    existing run resumes it if the task is the same, and is an error if not.
    """
    if sum((name is not None, resume is not None, no_journal)) > 1:
        raise click.UsageError("Give only one of --name, --resume and --no-journal.")
    if task is not None and not task.strip():
        raise click.UsageError('The task is empty. Give one, as in: convo run "What is 2 to the power of 100?"')
    if files.count("-") > 1:
        raise click.UsageError("There is only one pipe. Give --file - once.")
    with plain_errors():
        from convo.cli._solve import plan, solve

        given = {option: value for option, value in options.items() if value is not None}
        solve(plan(task, given, name=name, resume=resume, journal=not no_journal, files=files), as_json=as_json)
