"""`convo run`."""

import math
from typing import Any

import click

from convo.cli._terminal import model_option, plain_errors


def _finite(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a limit. Give a number.")
    return value


@click.command()
@click.argument("task", required=False)
@click.option("--team", metavar="FILE", help="A team file. [default: an assistant and a user proxy]")
@click.option("--config", metavar="FILE", help="A config list. [default: OAI_CONFIG_LIST, OPENAI_API_KEY, or embedded]")
@model_option
@click.option(
    "--work-dir",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Where code runs, and finds its files. [default: the team's, or coding]",
)
@click.option(
    "--executor",
    type=click.Choice(["local", "sandbox", "docker", "jupyter"], case_sensitive=False),
    help="What runs the code. [default: the team's, or the first of sandbox, docker and local that works]",
)
@click.option(
    "--yes",
    "-y",
    is_flag=True,
    default=None,
    help="Run the model's code and tool calls without asking first, except tools that require approval.",
)
@click.option("--max-usd", metavar="USD", type=click.FloatRange(0), callback=_finite, help="The most to spend.")
@click.option("--max-tokens", metavar="N", type=click.IntRange(0), help="The most tokens, of all model calls together.")
@click.option("--max-calls", metavar="N", type=click.IntRange(0), help="The most model calls.")
@click.option("--max-seconds", metavar="N", type=click.FloatRange(0), callback=_finite, help="The most time to take.")
@click.option("--name", metavar="NAME", help="What to call the run. [default: CONVO_RUN, or a new name]")
@click.option("--resume", metavar="NAME", help="Go on with a run. Its task and options are kept, unless given again.")
@click.option("--no-journal", is_flag=True, help="Keep no journal, so that the run cannot be resumed.")
@click.option("--json", "as_json", is_flag=True, help="Print only the result on stdout, as JSON.")
def run(
    task: str | None, name: str | None, resume: str | None, no_journal: bool, as_json: bool, **options: Any
) -> None:
    """Solve TASK: one agent writes code and another runs it, or a team of your own works on it."""
    if sum((name is not None, resume is not None, no_journal)) > 1:
        raise click.UsageError("Give only one of --name, --resume and --no-journal.")
    if task is not None and not task.strip():
        raise click.UsageError('The task is empty. Give one, as in: convo run "What is 2 to the power of 100?"')
    with plain_errors():
        from convo.cli._solve import plan, solve

        given = {option: value for option, value in options.items() if value is not None}
        solve(plan(task, given, name=name, resume=resume, journal=not no_journal), as_json=as_json)
