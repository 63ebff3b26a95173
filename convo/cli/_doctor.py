"""`convo doctor`."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from convo.cli._terminal import one_line, plain_errors
from convo.runtime._errors import ConvoError, ExecutorError

_TIMEOUT_SECONDS = 20

# Whether it works, and what there is to say about it.
Finding = tuple[bool, str]


@click.command()
@click.option("--config", metavar="FILE", help="A config list. [default: as for convo run]")
def doctor(config: str | None) -> None:
    """Show which models answer and which executors work here, and how to get the others.

    Each configured model is sent one short request. The exit code is 1 if none can be used.
    """
    with plain_errors():
        usable = _section("Models", _models(config))
        _section("Executors", _executors())
        click.echo(f"\nBy default, code runs in: {_default_executor()}")
    sys.exit(0 if usable else 1)


def _section(title: str, checks: Iterator[tuple[str, Callable[[], Finding]]]) -> bool:
    click.secho(f"{title}", bold=True)
    any_works = False
    for name, check in checks:
        try:
            works, note = check()
        except (ConvoError, RuntimeError, OSError) as error:
            works, note = False, str(error)
        any_works = any_works or works
        mark = click.style("ok", fg="green") if works else click.style("no", fg="red")
        click.echo(f"  {mark}  {name}: {one_line(note)}")
    return any_works


def _models(config: str | None) -> Iterator[tuple[str, Callable[[], Finding]]]:
    from convo.models._config_lists import choose_model

    try:
        choice = choose_model(config)
    except ConvoError as error:
        problem = str(error)
        yield "config list", lambda: (False, problem)
        return
    for entry in choice.llm_config["config_list"]:
        check = _embedded_model if entry.get("api_type") == "local" else partial(_hosted_model, entry)
        yield f"{entry.get('model', 'an entry')} ({choice.source})", check


def _hosted_model(entry: dict[str, Any]) -> Finding:
    from convo.models._wrapper import OpenAIWrapper

    probe = {"max_retries": 0, "timeout": _TIMEOUT_SECONDS, "stream": False, "cache_seed": None}
    OpenAIWrapper(**{"max_tokens": 16, **entry, **probe}).create(prompt="Say OK.")
    return True, "answers"


def _embedded_model() -> Finding:
    from convo.models._embedded import is_downloaded
    from convo.runtime._imports import require

    require("ctranslate2", extra="local", purpose="The embedded model")
    state = "downloaded" if is_downloaded() else "will be downloaded on first use"
    return True, f"{state}. For a stronger model, set OPENAI_API_KEY or write an OAI_CONFIG_LIST."


def _executors() -> Iterator[tuple[str, Callable[[], Finding]]]:
    from convo import coding

    yield "sandbox", _sandbox
    yield "docker", _docker
    yield "jupyter", partial(_runs_code, coding.JupyterCodeExecutor, "keeps variables between blocks")
    yield "local", partial(_runs_code, coding.LocalCommandLineCodeExecutor, "no isolation")


def _runs_code(kind: Callable[..., Any], note: str) -> Finding:
    from convo.coding._config import trial

    problem = trial(kind)
    return problem is None, problem or note


def _sandbox() -> Finding:
    from convo.coding._config import DEFAULT_WORK_DIR
    from convo.coding._sandbox import SandboxCodeExecutor, back_end, folder_problem

    if problem := folder_problem(Path(DEFAULT_WORK_DIR)):
        return False, problem
    return _runs_code(SandboxCodeExecutor, f"isolated by {back_end().name}")


def _docker() -> Finding:
    from convo.coding._config import DEFAULT_WORK_DIR, docker_trial
    from convo.coding._docker import connect, default_image, pull_problem
    from convo.coding._sandbox import folder_problem

    image = default_image()
    # A check-up downloads an image only if the default executor would.
    if not connect().images(image) and folder_problem(Path(DEFAULT_WORK_DIR)) is None:
        problem = pull_problem(image)
        return problem is None, problem or f"no code was tried: {image} is not here yet, and can be pulled"
    problem = docker_trial()
    return problem is None, problem or f"isolated, in {image}"


def _default_executor() -> str:
    from convo.coding._config import executor_from_settings

    try:
        return executor_from_settings({})._describe_isolation().partition(",")[0]
    except ExecutorError as error:
        return f"nothing. {one_line(error)}"
