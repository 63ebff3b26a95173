"""`convo run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from convo.cli._terminal import ErrorStream, plain_errors, tell

if TYPE_CHECKING:
    from convo.agents._result import ChatResult

_MOST_AUTO_REPLIES = 10


@click.command()
@click.argument("task")
@click.option("--config", metavar="FILE", help="A config list. [default: OAI_CONFIG_LIST, OPENAI_API_KEY, or embedded]")
@click.option(
    "--work-dir",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default="coding",
    show_default=True,
    help="Where code runs, and finds its files.",
)
@click.option("--yes", "-y", is_flag=True, help="Run the model's code without asking first.")
@click.option("--json", "as_json", is_flag=True, help="Print only the result on stdout, as JSON.")
def run(task: str, config: str | None, work_dir: Path, yes: bool, as_json: bool) -> None:
    """Solve TASK: one agent writes code, and another runs it."""
    if not task.strip():
        raise click.UsageError('The task is empty. Give one, as in: convo run "What is 2 to the power of 100?"')
    with plain_errors():
        from convo.io import IOStream

        with IOStream.set_default(ErrorStream() if as_json else None):
            result = _solve(task, config, work_dir, unattended=yes)
        _report(result, as_json=as_json)
    if result.stop_reason == "no_human":
        sys.exit(1)


def _solve(task: str, config: str | None, work_dir: Path, *, unattended: bool) -> "ChatResult":
    from convo import AssistantAgent, UserProxyAgent
    from convo.cli._task import with_file_notes
    from convo.models._config_lists import choose_model

    choice = choose_model(config)
    assistant = AssistantAgent("assistant", llm_config={"stream": True, **choice.llm_config})
    names = [str(entry.get("model", "(unnamed)")) for entry in choice.llm_config["config_list"]]
    tell(f"Model: {', then '.join(names)} ({choice.source})")
    user = UserProxyAgent(
        "user",
        human_input_mode="NEVER" if unattended else None,
        max_consecutive_auto_reply=_MOST_AUTO_REPLIES,
        code_execution_config={"work_dir": work_dir},
    )
    return user.initiate_chat(assistant, message=with_file_notes(task, work_dir))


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
