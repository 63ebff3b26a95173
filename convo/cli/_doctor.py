"""`convo doctor`."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from convo.cli._terminal import model_option, one_line, plain_errors
from convo.io._transcript import escape_control_chars
from convo.runtime._errors import ConvoError, ExecutorError

# Whether it works, and what there is to say about it.
Finding = tuple[bool, str]


@click.command()
@click.option("--config", metavar="FILE", help="A config list. [default: as for convo run]")
@model_option
@click.option("--deep", is_flag=True, help="Also try a tool loop, a stream, a structured reply and a group on each.")
def doctor(config: str | None, model: str | None, deep: bool) -> None:
    """Show which models answer and which executors work here, and how to get the others.

    Each configured model is sent one short request, and with --deep about ten more. The exit code is 1 if none can be
    used, or with --deep if any check fails.

    `--deep` checks only hosted models, and you pay for its requests. Each executor runs one line of code. Docker's
    image is pulled only if the default executor would pull it.
    """
    with plain_errors():
        click.secho("Models", bold=True)
        usable = _report_models(config, model, deep)
        click.secho("Executors", bold=True)
        for name, check in _executors():
            _report(name, check)
        click.echo(f"\nBy default, code runs in: {_default_executor()}")
    sys.exit(0 if usable else 1)


def _report(name: str, check: Callable[[], Finding], indent: int = 2) -> bool:
    try:
        works, note = check()
    except (ConvoError, RuntimeError, OSError) as error:
        works, note = False, str(error)
    mark = click.style("ok", fg="green") if works else click.style("no", fg="red")
    click.echo(f"{' ' * indent}{mark}  {name}: {escape_control_chars(one_line(note))}")
    return works


def _report_models(config: str | None, model: str | None, deep: bool) -> bool:
    from convo.cli._model_checks import DEEP_CHECKS, answers
    from convo.models._choice import choose_model

    try:
        choice = choose_model(config, model)
    except ConvoError as error:
        problem = str(error)
        return _report("config list", lambda: (False, problem))
    usable, passed = [], []
    for entry in choice.llm_config["config_list"]:
        is_embedded = entry.get("api_type") == "local"
        name = f"{entry.get('model', 'an entry')} ({choice.source})"
        usable.append(_report(name, _embedded_model if is_embedded else partial(_passes, answers, entry)))
        if deep and usable[-1] and not is_embedded:
            passed += [_report(name, partial(_passes, check, entry), 6) for name, check in DEEP_CHECKS.items()]
    return all(usable + passed) if deep else any(usable)


def _passes(check: Callable[[dict[str, Any]], str], entry: dict[str, Any]) -> Finding:
    return True, check(entry)


def _embedded_model() -> Finding:
    from convo.models._embedded import is_downloaded
    from convo.runtime._imports import require

    require("ctranslate2", extra="local", purpose="The embedded model")
    state = "downloaded" if is_downloaded() else "will be downloaded on first use"
    return True, f"{state}. For a stronger model, give --model, set OPENAI_API_KEY or write an OAI_CONFIG_LIST."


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
