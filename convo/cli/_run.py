"""`convo run`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from convo.cli._terminal import ErrorStream, plain_errors, tell

if TYPE_CHECKING:
    from convo.agents._result import ChatResult
    from convo.teams import Team


@click.command()
@click.argument("task")
@click.option("--team", "team_file", metavar="FILE", help="A team file. [default: an assistant and a user proxy]")
@click.option("--config", metavar="FILE", help="A config list. [default: OAI_CONFIG_LIST, OPENAI_API_KEY, or embedded]")
@click.option(
    "--work-dir",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where code runs, and finds its files. [default: the team's, or coding]",
)
@click.option("--yes", "-y", is_flag=True, help="Run the model's code and tool calls without asking first.")
@click.option("--json", "as_json", is_flag=True, help="Print only the result on stdout, as JSON.")
def run(task: str, team_file: str | None, config: str | None, work_dir: Path | None, yes: bool, as_json: bool) -> None:
    """Solve TASK: one agent writes code and another runs it, or a team of your own works on it."""
    if not task.strip():
        raise click.UsageError('The task is empty. Give one, as in: convo run "What is 2 to the power of 100?"')
    with plain_errors():
        from convo.cli._task import with_file_notes

        with _conversation_on_stderr() if as_json else nullcontext(), _team(team_file, config, work_dir, yes) as team:
            result = team.run(with_file_notes(task, team.work_dir))
        _report(result, as_json=as_json)
    if result.stop_reason == "no_human":
        sys.exit(1)


@contextmanager
def _conversation_on_stderr() -> Iterator[None]:
    from convo.io import IOStream

    with IOStream.set_default(ErrorStream()), redirect_stdout(sys.stderr):  # a team's tools may print too
        yield


def _team(team_file: str | None, config: str | None, work_dir: Path | None, unattended: bool) -> "Team":
    from convo.models._config_lists import choose_model
    from convo.runtime._drive import run_sync
    from convo.teams._file import default_team, load_team
    from convo.teams._models import model_names

    described = default_team() if team_file is None else load_team(team_file)
    model = None if config is None else choose_model(config)
    team = run_sync(described._builder(work_dir, model, unattended, stream=True).build())
    for models in dict.fromkeys(f"{', then '.join(model_names(each))} ({each.source})" for each in team._models):
        tell(f"Model: {models}")
    return team


def _report(result: "ChatResult", *, as_json: bool) -> None:
    import json

    from convo.io._transcript import say
    from convo.runtime._usage import total_tokens

    if as_json:
        keys = ("summary", "stop_reason", "cost", "chat_history")
        click.echo(json.dumps({key: getattr(result, key) for key in keys}, indent=2, default=str))
        return
    usage = result.cost["usage_including_cached_inference"]
    paid = result.cost["usage_excluding_cached_inference"]["total_cost"]
    say(f"\nAnswer: {str(result.summary).strip()}", "green")
    say(f"Stopped: {result.stop_reason}\nTokens: {total_tokens(usage):,}  Cost: ${paid:.4f}")
