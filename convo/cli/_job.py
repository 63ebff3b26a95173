"""What a `convo run` is to do: what its command line says, on top of what its journal remembers."""

import os
import re
import secrets
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from convo.cli._terminal import tell
from convo.journal import _manage
from convo.journal._store import FileStore
from convo.runtime._errors import ConfigError
from convo.runtime._secrets import MASK, redact

# In a journal's `about`, this key marks a run of `convo run`, and holds the options that it was given.
OPTIONS = "convo_run"

_PATHS = ("team", "config", "work_dir")
_WORDS_IN_A_NAME = 4
_LONGEST_STEM = 32


@dataclass(frozen=True)
class Job:
    task: str
    options: dict[str, Any]
    store: FileStore | None
    name: str | None = None
    earlier: dict[str, Any] | None = None  # the `about` of the run that this goes on with

    def about(self, message: str) -> dict[str, Any]:
        facts = {"task": self.task, "message": message, "folder": str(Path.cwd())}
        return facts | (self.earlier or {}) | {OPTIONS: self.options}


def plan(
    task: str | None, given: dict[str, Any], *, name: str | None = None, resume: str | None = None, journal: bool = True
) -> Job:
    """To resume a run, this also moves to the folder that it began in."""
    # Taken out, or the engine would open that run a second time, and so would any code that uses convo itself.
    from_variable = os.environ.pop("CONVO_RUN", None) or None
    name = next((each for each in (resume, name, from_variable) if each is not None), None) if journal else None
    store = FileStore() if journal else None
    if store is None or name is None or (resume is None and not store.read(name)):
        if task is None:
            raise click.UsageError("Give a TASK, or go on with an earlier one with --resume NAME.")
        return Job(task, given, store, name)
    earlier = _manage.about(_manage.history_of(store, name))
    if OPTIONS not in earlier:
        raise ConfigError(f"The run {name!r} is not one of `convo run`. {how_to_go_on(name, earlier)}")
    if task is not None and not _is_stored_as(task, earlier["task"]):
        raise ConfigError(
            f"The run {name!r} has another task. Choose a new name for this one. {how_to_go_on(name, earlier)}"
        )
    if (folder := Path(earlier["folder"])).is_dir() and not folder.samefile("."):
        given = {option: _from_here(option, value) for option, value in given.items()}
        tell(f"Going on in {folder}")
        os.chdir(folder)
    return Job(earlier["task"], earlier[OPTIONS] | given, store, name, earlier)


def fresh_name(task: str, store: FileStore) -> str:
    stem = "-".join(re.findall(r"[^\W_]+", redact(task).lower())[:_WORDS_IN_A_NAME])[:_LONGEST_STEM].rstrip("-")
    taken = store.names()
    while (name := f"{stem or 'run'}-{secrets.token_hex(3)}") in taken:
        pass
    return name


def how_to_go_on(name: str, about: dict[str, Any]) -> str:
    if OPTIONS in about:
        return f"To go on with it: convo run --resume {shlex.quote(name)}"
    ways = f"with CONVO_RUN={shlex.quote(name)} or under convo.durable({name!r})"
    program = f"`{shlex.join(about['command'])}` in {about['folder']}" if "command" in about else "its program"
    return f"To go on with it, run {program} again, {ways}."


def _is_stored_as(task: str, stored: str) -> bool:
    """A key that was struck from the stored task may not be known to this process yet."""
    return re.fullmatch(r"\S+".join(map(re.escape, stored.split(MASK))), task) is not None or task == stored


def _from_here(option: str, value: Any) -> Any:
    is_path = option in _PATHS and not (option == "config" and value in os.environ)
    return str(Path(value).expanduser().absolute()) if is_path else value
