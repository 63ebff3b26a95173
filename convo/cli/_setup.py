"""What `convo run` and `convo chat` both do first: name a run, settle its options, and make a builder of its team."""

import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from convo.cli._terminal import tell
from convo.journal._store import FileStore
from convo.models._choice import ModelChoice, choose_model
from convo.runtime._limits import convo_home
from convo.runtime._secrets import redact
from convo.teams import load_team
from convo.teams._builder import Builder
from convo.teams._file import default_team, example_named

PAUSED_EXIT_CODE = 3
EXIT_CODES = {"no_human": 1, "budget": PAUSED_EXIT_CODE}  # by stop reason

_PATH_OPTIONS = ("team", "config", "work_dir")
_MODEL_OPTIONS = ("config", "model")
_WORDS_IN_A_NAME = 4
_LONGEST_STEM = 32


def fresh_name(task: str, store: FileStore) -> str:
    stem = "-".join(re.findall(r"[^\W_]+", redact(task).lower())[:_WORDS_IN_A_NAME])[:_LONGEST_STEM].rstrip("-")
    taken = store.names()
    while (name := f"{stem or 'run'}-{secrets.token_hex(3)}") in taken:
        pass
    return name


def go_on_in(folder: Path, given: dict[str, Any]) -> dict[str, Any]:
    """Change to the folder that a run began in, and return the `given` options as they read from there."""
    if folder.is_dir() and not folder.samefile("."):
        given = {option: _absolute_if_path(option, value) for option, value in given.items()}
        tell(f"Going on in {folder}")
        os.chdir(folder)
    return given


def merged_options(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    replaced = _MODEL_OPTIONS if given.keys() & _MODEL_OPTIONS else ()  # either one takes the place of both
    return {option: value for option, value in stored.items() if option not in replaced} | dict(given)


def make_home() -> None:
    """Before a team is built, since the choice of executor depends on what it will have to hide."""
    with suppress(OSError):  # the journal will say what is wrong
        convo_home().mkdir(0o700, parents=True, exist_ok=True)


def builder_for(options: Mapping[str, Any], *, prefers_kernel: bool = False) -> Builder:
    described = load_team(options["team"]) if "team" in options else default_team()
    return described._builder(
        options.get("work_dir"),
        chosen_model(options),
        options.get("yes", False),
        stream=True,
        executor=options.get("executor"),
        prefers_kernel=prefers_kernel,
        budget=budget_limits(options),
    )


def chosen_model(options: Mapping[str, Any]) -> ModelChoice | None:
    return choose_model(options.get("config"), options.get("model")) if options.keys() & _MODEL_OPTIONS else None


def budget_limits(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix("max_"): limit for name, limit in options.items() if name.startswith("max_")}


def _absolute_if_path(option: str, value: Any) -> Any:
    is_a_name = (option == "config" and value in os.environ) or (option == "team" and example_named(value))
    return str(Path(value).expanduser().absolute()) if option in _PATH_OPTIONS and not is_a_name else value
