"""The options that `convo run`, `chat` and `eval` share: the team, its model, where its code runs, and a budget."""

import math
from collections.abc import Callable
from functools import reduce

import click

from convo.cli._terminal import model_option

_Command = Callable[..., None]


def _finite(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a limit. Give a number.")
    return value


def _options(*, work_dir_help: str, yes_help: str) -> Callable[[_Command], _Command]:
    options = (
        click.option(
            "--team",
            metavar="FILE",
            help="A team file, or an example such as data_analysis. [default: an assistant and a user proxy]",
        ),
        click.option(
            "--config", metavar="FILE", help="A config list. [default: OAI_CONFIG_LIST, OPENAI_API_KEY, or embedded]"
        ),
        model_option,
        click.option(
            "--work-dir",
            metavar="DIR",
            type=click.Path(file_okay=False),
            help=work_dir_help,
        ),
        click.option(
            "--executor",
            type=click.Choice(["local", "sandbox", "docker", "jupyter"], case_sensitive=False),
            help="What runs the code. [default: the team's, or the best that works here]",
        ),
        click.option(
            "--yes",
            "-y",
            is_flag=True,
            default=None,
            help=yes_help,
        ),
        click.option("--max-usd", metavar="USD", type=click.FloatRange(0), callback=_finite, help="The most to spend."),
        click.option(
            "--max-tokens", metavar="N", type=click.IntRange(0), help="The most tokens, of all model calls together."
        ),
        click.option("--max-calls", metavar="N", type=click.IntRange(0), help="The most model calls."),
        click.option(
            "--max-seconds", metavar="N", type=click.FloatRange(0), callback=_finite, help="The most time to take."
        ),
    )
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


team_options = _options(
    work_dir_help="Where code runs, and finds its files. [default: the team's, or coding]",
    yes_help="Run the model's code and tool calls without asking first, except tools that require approval.",
)
evaluation_options = _options(
    work_dir_help="Where to make a work folder for each case. [default: under CONVO_HOME]",
    yes_help="Run the model's code even if it cannot be isolated here. Nobody is asked in any case.",
)
